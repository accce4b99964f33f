"""A run on one screen."""

from collections.abc import Iterator

import numpy as np

from torch_hw.learners.sgd import RUN_SETTINGS
from torch_hw.report.panels import Panel, panels
from torch_hw.report.results import Results, is_number, ranked
from torch_hw.report.text import aligned, score_text, settings_text, short_name, value_text
from torch_hw.runtime.notes import printable

_MOST_ROWS, _MOST_COLUMNS, _MOST_CLASSES = 8, 10, 8


def summary(results: Results) -> str:
    """It reads the results of every released version, so later keys may be absent."""
    size = f"{results['rows']:,} rows, {results['features']:,} features, {len(results['classes'])} classes"
    lines, majority = [f"{results['title']}: {size}"], short_name(results["classes"][results["majority_class"]])
    searched = results["grid"][results["best_index"]]["params"] if "grid" in results else {}
    chosen = settings_text({name: results["params"][name] for name in [*results["shown_params"], *searched]})
    if "grid" in results:
        lines += _search(results, majority, chosen)
    else:
        baseline = f"majority-class baseline ({majority}): {score_text(results['majority_accuracy'])}"
        lines += [*_test(results), baseline, f"settings: {chosen}"]
    if "confusion" in results:
        lines += _classes(results["classes"], results, "test")
    elif "held_out" in results:
        lines += _classes(results["classes"], results["held_out"], "held-out")
    return "\n".join([*lines, f"run: {printable(results['run'])}"])


def _search(results: Results, majority: str, chosen: str) -> Iterator[str]:
    metric = results["metric"]
    spread = "pooled" if results["cv_std"] is None else f"sd {score_text(results['cv_std'], metric, '')}"
    yield f"CV {metric}: {score_text(results['cv_score'], metric)} ({spread} over folds)"
    yield f"majority-class baseline ({majority}): {score_text(results['majority_score'], metric)}"
    yield from _test(results)
    if "threshold" in results:
        positive = short_name(results["classes"][results["positive"]])
        yield f"threshold: {positive} is predicted above a probability of {results['threshold']:.3g}"
    yield f"best: {chosen}"
    if "command" in results:
        yield f"again: {printable(results['command'])}"
    yield from _comparison(results)
    yield from _grid(results)


def _comparison(results: Results) -> list[str]:
    if "comparison" not in results:
        return []
    metric = results["metric"]
    rows = [["model", f"CV {metric}", "sd", "at"]]
    for entry in ranked(results["comparison"], results["model"], metric):
        params = settings_text({name: value for name, value in entry["params"].items() if name not in RUN_SETTINGS})
        sample = f" (on {entry['rows']:,} rows)" if entry.get("rows", results["rows"]) < results["rows"] else ""
        scores = score_text(entry["cv_score"], metric), score_text(entry["cv_std"], metric, "")
        rows.append([entry["model"], *scores, params + sample])
    return ["", *aligned(rows, (0, 3))]


def grid_table(
    results: Results, panel: Panel, rows: slice = slice(None), columns: slice = slice(None)
) -> list[list[str]]:
    """A panel as rows of text. The winner has a star, and a derived rho0 follows its score."""
    shown = [at for cells in panel.cells for at in cells if at is not None]
    stepped = [(at, results["grid"][at]) for at in shown if "step" in (panel.row_axis, panel.column_axis)]
    rates = {at: f"{entry['params']['rho0']:.1e}".replace("e-0", "e-").replace("e+00", "") for at, entry in stepped}
    room = max(map(len, rates.values()), default=0)

    def cell(index: int | None) -> str:
        if index is None:
            return ""
        entry = results["grid"][index]
        text = score_text(entry["mean"], results["metric"], "") if is_number(entry["mean"]) else "diverged"
        text += "*" if index == results["best_index"] else " "
        return text + rates.get(index, "").ljust(room)

    corner = " \\ ".join(filter(None, [panel.row_axis, panel.column_axis]))
    pad = " " * (1 + room)
    table = [[corner, *(value_text(value) + pad for value in panel.columns[columns])]]
    for value, indices in zip(panel.rows[rows], panel.cells[rows]):
        table.append([value_text(value) if panel.row_axis else "", *map(cell, indices[columns])])
    return table


def _window(size: int, around: int, most: int) -> slice:
    start = max(0, min(around - most // 2, size - most))
    return slice(start, start + most)


def _top(results: Results, panel: Panel) -> float | None:
    means = (results["grid"][index]["mean"] for row in panel.cells for index in row if index is not None)
    return (min if results["metric"] == "log_loss" else max)(filter(is_number, means), default=None)


def _grid(results: Results) -> Iterator[str]:
    grid, best, metric = results["grid"], results["best_index"], results["metric"]
    if len(grid) == 1:
        return
    every = panels(grid)
    panel = next((panel for panel in every if panel.holds(best)), every[0])
    row, column = next(((r, cells.index(best)) for r, cells in enumerate(panel.cells) if best in cells), (0, 0))
    stepped = "step" in (panel.row_axis, panel.column_axis)
    rows = _window(len(panel.rows), row, _MOST_ROWS)
    columns = _window(len(panel.columns), column, 6 if stepped else _MOST_COLUMNS)
    table = grid_table(results, panel, rows, columns)
    where = f" at {settings_text(panel.fixed)}" if panel.fixed else ""
    yield ""
    yield f"{results['folds']}-fold {metric}{where}" + (", each followed by its rho0 = step / C" if stepped else "")
    yield from aligned(table)
    if 1 < len(every) <= 4:
        tops = (f"{settings_text(own.fixed)}: {score_text(_top(results, own), metric, '')}" for own in every)
        yield f"  best at {'; '.join(tops)}"
    if (len(table) - 1) * (len(table[0]) - 1) < len(grid):
        yield f"  (scores.csv has all {len(grid)} candidates)"
    if "finer" in results:
        yield f"  finer: {results['finer']}"


def _test(results: Results) -> Iterator[str]:
    if "test_accuracy" not in results:
        return
    metric = results.get("metric", "accuracy")
    other = "" if metric == "accuracy" else f", {metric} {score_text(results['test_score'], metric)}"
    yield f"test accuracy: {score_text(results['test_accuracy'])} of {results['test_rows']:,} rows{other}"
    if "vote_accuracy" in results:
        yield (
            f"single trees: mean {score_text(results['tree_accuracy_mean'])}, variance "
            f"{results['tree_accuracy_variance']:.2g}; their majority vote: {score_text(results['vote_accuracy'])}"
        )


def _classes(classes: list[str], results: Results, rows: str) -> Iterator[str]:
    confusion, names = np.array(results["confusion"]), list(map(short_name, classes))
    errors = confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    table = [[f"{rows} class", "precision", "recall", "| predicted:", *(names[at][:10] for at in shown)]]
    for at in shown:
        scores = (score_text(results[name][at]) for name in ("precision", "recall"))
        table.append([names[at], *scores, "|".ljust(12), *map(str, confusion[at, shown])])
    yield ""
    yield from aligned(table)
    if len(shown) < len(names):
        yield f"  (the {len(shown)} most confused of {len(names)} classes; metrics.json has all)"
    yield ""
