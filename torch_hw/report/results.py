"""A run's results as plain data: what `--json` prints, metrics.json holds, and the tables and plots read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.labels import decide
from torch_hw.data.matrix import Matrix
from torch_hw.learners.model import Model
from torch_hw.search.engine import Search
from torch_hw.search.metrics import Metric
from torch_hw.store.model_file import portable_settings

Results = dict[str, Any]


def model_results(model: Model, data: Dataset) -> Results:
    counts = np.bincount(data.labels)
    results = {
        "model": model.learner.name,
        "title": model.learner.title,
        "params": portable_settings(model.settings),
        "shown_params": model.learner.telling_settings(model.settings),
        "rows": len(data),
        "features": model.width,
        "classes": model.schema.label_names,
        "majority_class": int(counts.argmax()),
        "majority_accuracy": float(counts.max() / len(data)),
    }
    if curve := model.learner.curve(model.state):
        results["curve"] = {"name": curve[0], "values": curve[1].tolist()}
    return results


def search_results(search: Search, metric: Metric, folds: int) -> Results:
    data = search.prepared.data
    majority = np.zeros((len(data), data.outputs), np.float32)
    commonest = np.bincount(data.labels).argmax()
    majority[:, commonest if data.outputs > 1 else 0] = 1 if data.outputs > 1 else commonest
    cells = zip(search.candidates, search.means.tolist(), search.deviations.tolist())
    grid = [
        {"point": candidate.point, "params": candidate.params, "mean": mean, "std": std}
        for candidate, mean, std in cells
    ]
    return {
        "metric": metric.name,
        "folds": folds,
        "cv_score": grid[search.best]["mean"],
        "cv_std": grid[search.best]["std"] if search.fold_scores.shape[1] > 1 else None,
        "majority_score": metric.overall(majority, data.labels),
        "best_index": search.best,
        "grid": grid,
    }


def held_back_results(model: Model, X: Matrix, labels: np.ndarray, metric: Metric | None = None) -> Results:
    """On a test file."""
    scores, classes = model.host_scores(X), len(model.classes)
    confusion = np.bincount((labels * classes + decide(scores))[labels >= 0], minlength=classes**2).reshape(
        classes, classes
    )
    with np.errstate(invalid="ignore"):
        precision, recall = confusion.diagonal() / confusion.sum(0), confusion.diagonal() / confusion.sum(1)
    results = {
        "test_rows": len(X),
        "test_accuracy": float(confusion.trace() / len(X)),
        "precision": precision.tolist(),
        "recall": recall.tolist(),
        "confusion": confusion.tolist(),
    }
    if metric:
        results["test_score"] = metric.overall(scores, labels)
    return results | model.learner.test_details(model.state, model.settings, model.inputs(X), labels, model.runtime)


def is_number(value: float | None) -> bool:
    """JSON has null where memory has NaN."""
    return value is not None and value == value


@dataclass(frozen=True)
class Panel:
    """The grid along two axes, with any others held fixed."""

    fixed: dict[str, Any]
    row_axis: str | None
    column_axis: str | None
    rows: list[Any]
    columns: list[Any]
    cells: list[list[int | None]]  # indices into the grid

    def holds(self, index: int) -> bool:
        return any(index in row for row in self.cells)


def panels(grid: Sequence[dict[str, Any]]) -> list[Panel]:
    names = list(dict.fromkeys(name for cell in grid for name in cell["point"]))
    varying = [name for name in names if len({repr(cell["point"].get(name)) for cell in grid}) > 1] or names
    row_axis, column_axis = [None, None, *varying][-2:]
    groups: dict[tuple[Any, ...], dict[tuple[Any, Any], int]] = {}
    for index, cell in enumerate(grid):
        point = cell["point"]
        groups.setdefault(tuple(map(point.get, varying[:-2])), {})[point.get(row_axis), point.get(column_axis)] = index
    found = []
    for fixed, at in groups.items():
        rows, columns = (list(dict.fromkeys(side)) for side in zip(*at))
        cells = [[at.get((row, column)) for column in columns] for row in rows]
        found.append(Panel(dict(zip(varying, fixed)), row_axis, column_axis, rows, columns, cells))
    return found
