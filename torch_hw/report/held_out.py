"""A search's held-out predictions and its table of scores, as CSV."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from torch_hw.data.table import Cells
from torch_hw.report.text import csv_cells, csv_text
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Ints
from torch_hw.search.engine import Search


def held_out_csv(search: Search, places: Ints, kept: Mapping[str, Cells]) -> Iterator[str]:
    """In the file's order. `places` has each row's place among the file's data rows, which are numbered from 1."""
    task, names = search.task, csv_cells(search.task.schema.label_names or [])
    rows = task.rows if task.data.origin is None else task.data.origin[task.rows]
    order, predictions, decisions = rows.argsort(), search.predictions, search.decisions
    scores = decisions[:, 0] if decisions.shape[1] == 1 else decisions.max(1)
    ids = [(csv_cells(cells.texts), cells.codes) for cells in kept.values()]
    yield csv_text([["row", *kept, "truth", "prediction", "score"]])
    for span in threads.spans(len(order), 1 << 16):
        slots = order[span]
        columns = [
            places[rows[slots]] + 1,
            *(texts[codes[rows[slots]]] for texts, codes in ids),
            names[task.labels[slots]],
            names[predictions[slots]],
            scores[slots],
        ]
        layout = "%s," * (len(columns) - 1) + "%.7g\n"
        yield "".join([layout % row for row in zip(*(column.tolist() for column in columns))])


def scores_csv(searches: Sequence[Search]) -> str:
    names = list(dict.fromkeys(name for result in searches for c in result.candidates for name in c.point | c.params))
    count = max(result.fold_scores.shape[1] for result in searches)
    folds = [f"fold_{n + 1}" for n in range(count)] if count > 1 else ["pooled"]
    rows: list[list[Any]] = [["model", *names, "mean", "std", *folds]]
    for result in searches:
        numbers = np.column_stack([result.means, result.deviations, result.fold_scores]).tolist()
        for candidate, row in zip(result.candidates, numbers):
            rows.append([result.learner.name, *map((candidate.point | candidate.params).get, names), *row])
    return csv_text(rows)
