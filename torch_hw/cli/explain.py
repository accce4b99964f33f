"""The `explain` command."""

import argparse
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from torch_hw.cli.apply import read_rows, rows_parser, stored_model
from torch_hw.data.options import TableOptions
from torch_hw.data.reading import read_labelled
from torch_hw.data.source import Source
from torch_hw.data.table import name_finder
from torch_hw.learners.model import Model
from torch_hw.learners.options import Settings, check_value
from torch_hw.report.explanations import permutation_importance, row_effects
from torch_hw.report.results import Results
from torch_hw.report.text import aligned, score_text, short_name
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import note, printable
from torch_hw.runtime.shuffle import shuffled
from torch_hw.search.metrics import DEFAULT_METRIC, METRICS, Metric
from torch_hw.store import runs

_MOST_LINES = 20


def explain(arguments: Sequence[str], program: str) -> None:
    parser = rows_parser(program, "Rank the input columns by what shuffling each costs on the labelled rows of FILE.")
    add = parser.add_argument
    add("--row", type=int, metavar="N", help="instead show what decided this data row, counted from 1")
    add("--label", metavar="COLUMN", help="FILE's label column (default: that of the training file)")
    add("--metric", choices=METRICS, metavar="NAME", help="%(choices)s (default: the run's own)")
    add("--repeats", type=int, default=5, metavar="N", help="shuffles of each column (default: %(default)s)")
    add("--rows", type=int, default=5000, metavar="N", help="the most to use, drawn at random (default: %(default)s)")
    add("--seed", type=int, default=0, help="(default: %(default)s)")
    add("--out", metavar="DIR", help="the folder for importance.png (default: the run's own)")
    add("--no-plot", dest="plot", action="store_false", help="leave out the picture")
    add("--json", action="store_true", help="print the results as one JSON object")
    args = parser.read(arguments)
    results, lines = (_importance if args.row is None else _one_row)(args, stored_model(args))
    print(runs.to_json(results) if args.json else "\n".join(lines))


def _run_metric(run: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((run / runs.METRICS).read_bytes())["metric"])
    return DEFAULT_METRIC


def _importance(args: argparse.Namespace, model: Model) -> tuple[Results, list[str]]:
    if not (1 <= args.repeats <= 1000 and args.rows >= 2):
        raise InputError("--repeats must be from 1 to 1,000, and --rows 2 or more")
    seed, options = check_value(Settings, "random_state", args.seed), TableOptions(args.label, header=args.header)
    source, schema = Source(args.file, args.encoding), replace(model.schema, label_names=model.label_names)
    X, labels = read_labelled(source, schema, model.width, model.settings.dtype, options)
    rows = np.sort(shuffled(len(X), seed)[: args.rows])
    X, labels, folder = X.take(rows), labels[rows], runs.folder_of(args.run)
    metric = Metric(args.metric or _run_metric(Path(args.run)), len(model.classes), model.positive)
    score = metric.overall(model.host_scores(X), labels, model.log_probabilities)
    if np.isnan(score):
        raise InputError(f"{args.file}: {metric.name} is undefined, as the rows are all of one class")
    names, falls = permutation_importance(model, X, labels, metric, args.repeats, seed)
    order = np.argsort(-falls.mean(1), kind="stable").tolist()
    results: Results = {"metric": metric.name, "score": score, "rows": len(X), "repeats": args.repeats}
    for key, values in ("importance", falls.mean(1)), ("spread", falls.std(1)):
        results[key] = {names[at]: float(values[at]) for at in order}
    table = [
        [short_name(name, 40), *(score_text(results[key][name], metric.name, "") for key in ("importance", "spread"))]
        for name in list(results["importance"])[:_MOST_LINES]
    ]
    lines = [
        f"{metric.name} on {len(X):,} rows: {score_text(score, metric.name)}",
        *aligned([["column", "loss when shuffled", "sd"], *table]),
    ]
    lines += [f"  (--json has all {len(names):,} columns)"] * (len(names) > _MOST_LINES)
    if args.plot:
        from torch_hw.report import plots  # matplotlib loads only when asked for

        path = Path(args.out or folder) / "importance.png"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            plots.save(plots.importance_bars, path, results)
        except OSError as error:
            if args.out:
                raise
            note(f"{path}: cannot draw here ({error.strerror}); choose a folder with --out")
        else:
            results["plot"] = str(path)
            lines.append(f"plot: {printable(str(path))}")
    return results, lines


def _one_row(args: argparse.Namespace, model: Model) -> tuple[Results, list[str]]:
    (rows,) = read_rows(args, model)
    if not 1 <= args.row <= len(rows.X):
        raise InputError(f"--row must be from 1 to {len(rows.X):,}, the data rows of {args.file}, not {args.row}")
    found, names = row_effects(model, rows.X, args.row - 1), model.label_names
    predicted, rival = found["prediction"], found["rival"]
    toward, against = (1, 0) if rival is None else (predicted, rival)
    results: Results = {"row": args.row} | found
    results |= {"prediction": names[predicted], "toward": names[toward], "against": names[against]}
    results["importance"] = {name: abs(effect) for name, effect in results["contributions"].items()}
    del results["rival"]

    def cell(name: str) -> str:
        if rows.table is None or not (own := name_finder(rows.table.names)(name)):
            return ""
        return short_name(rows.table.take(np.array([args.row - 1])).cells(own).texts[0])

    table = [
        [short_name(name, 40), cell(name), f"{effect:+.4g}"]
        for name, effect in list(results["contributions"].items())[:_MOST_LINES]
    ]
    how = "what the score loses when only that column is made typical"
    how = "exact: they add up to the difference" if found["exact"] else how
    return results, [
        f"row {args.row}: {short_name(names[predicted])}",
        f"score for {short_name(names[toward])} against {short_name(names[against])}: "
        f"{found['score']:+.4g}, and {found['baseline']:+.4g} for a typical row",
        *aligned([["column", "value", "effect"], *table], (0, 1)),
        f"  (effects are {how})",
    ]
