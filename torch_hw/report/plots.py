"""Heat maps, training curves and confusion matrices."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from torch_hw.report.fonts import legible
from torch_hw.report.panels import Panel, panels
from torch_hw.report.results import Results
from torch_hw.report.text import is_share, score_text, settings_text, short_name, value_text
from torch_hw.runtime import files
from torch_hw.runtime.arrays import Floats

_MOST_PANELS, _MOST_ANNOTATED, _MOST_TICKS, _MOST_BARS = 6, 14, 40, 25


def save(draw: Callable[..., Figure], path: Path, *arguments: Any) -> None:
    # A class name with dollar signs is text, not mathematics.
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}), files.atomic(path) as file:
        draw(*arguments).savefig(file, format="png", dpi=130)


def save_run_plots(results: Results, file: Callable[[str], Path]) -> None:
    """Whichever the run has. `file` gives the path for a name."""
    if len(results.get("grid", ())) > 1:
        save(heat_map, file("grid.png"), results)
    if "curve" in results:
        save(curves, file("curve.png"), {results["title"]: results["curve"]}, results["curve"]["name"])
    if "confusion" in results or "held_out" in results:
        save(confusion_matrix, file("confusion.png"), results)
    if "held_out" in results:
        save(trade_off, file("roc.png"), results, "false_positive_rate", "recall")
        save(trade_off, file("precision_recall.png"), results, "recall", "precision")


def _annotated(
    axes: Axes, values: Floats, texts: list[list[str]], rows: Sequence[str], columns: Sequence[str], **style: Any
) -> AxesImage:
    image = axes.imshow(values, aspect="auto", **style)
    for set_ticks, names in (axes.set_yticks, rows), (axes.set_xticks, columns):
        step = 1 + len(names) // _MOST_TICKS
        set_ticks(range(0, len(names), step), [legible(name) for name in names[::step]])
    if sum(map(len, columns)) > 60 or max(map(len, columns)) > 10:
        axes.tick_params("x", labelrotation=90)
    if max(values.shape) <= _MOST_ANNOTATED:
        is_dark = ~np.isnan(values) & (image.to_rgba(values)[..., :3] @ [0.3, 0.6, 0.1] < 0.5)
        for (row, column), dark in np.ndenumerate(is_dark):
            colour = "white" if dark else "black"
            axes.text(column, row, texts[row][column], ha="center", va="center", color=colour, size=8)
    return image


def _panel(axes: Axes, panel: Panel, results: Results, means: Floats, style: dict[str, Any]) -> AxesImage:
    def text(index: int | None) -> str:
        if index is None:
            return ""
        return (
            "diverged" if np.isnan(means[index]) else score_text(results["grid"][index]["mean"], results["metric"], "")
        )

    values = np.array([[np.nan if index is None else means[index] for index in row] for row in panel.cells])
    rows = [value_text(value) if panel.row_axis else "" for value in panel.rows]
    texts = [list(map(text, row)) for row in panel.cells]
    image = _annotated(axes, values, texts, rows, list(map(value_text, panel.columns)), **style)
    for row, indices in enumerate(panel.cells):
        if results["best_index"] in indices:
            corner = indices.index(results["best_index"]) - 0.5, row - 0.5
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, color="red", linewidth=2, clip_on=False))
    across, up = ("step = rho0 · C" if axis == "step" else axis or "" for axis in (panel.column_axis, panel.row_axis))
    axes.set(xlabel=across, ylabel=up, title=settings_text(panel.fixed))
    return image


def heat_map(results: Results) -> Figure:
    grid, metric, best = results["grid"], results["metric"], results["best_index"]
    every = panels(grid)
    shown = every if len(every) <= _MOST_PANELS else [panel for panel in every if panel.holds(best)]
    means = np.array([cell["mean"] for cell in grid], float) * (100 if is_share(metric) else 1)
    # A few hopeless candidates would otherwise leave all the good ones the same colour.
    is_loss = metric == "log_loss"
    low, high = np.nanpercentile(means, [0, 85] if is_loss else [15, 100])
    style = {"cmap": "viridis_r" if is_loss else "viridis", "vmin": min(low, high - 1e-3), "vmax": high}
    across, down = min(3, len(shown)), -(-len(shown) // 3)
    width = 1 + 0.62 * min(_MOST_ANNOTATED, len(shown[0].columns))
    height = 1 + 0.42 * min(_MOST_ANNOTATED, max(2, len(shown[0].rows)))
    figure = Figure((max(5.5, 1 + across * width), 0.4 + down * height), layout="constrained")
    for at, panel in enumerate(shown, 1):
        image = _panel(figure.add_subplot(down, across, at), panel, results, means, style)
    figure.colorbar(image, ax=figure.axes, label=metric + " (%)" * is_share(metric), extend="max" if is_loss else "min")
    figure.suptitle(f"{results['title']}: {results['folds']}-fold {metric}, best outlined")
    return figure


def curves(by_name: Mapping[str, Results], quantity: str) -> Figure:
    """A panel for each curve, since their scales are unrelated."""
    across = min(2, len(by_name))
    down = -(-len(by_name) // across)
    figure = Figure((1 + 4.3 * across, 0.4 + 2.9 * down), layout="constrained")
    for at, (name, curve) in enumerate(by_name.items(), 1):
        axes, points = figure.add_subplot(down, across, at), np.array(curve["values"], float)
        epochs = curve.get("epochs") or np.arange(1, len(points) + 1)
        axes.plot(epochs, points, marker="o" if len(points) <= 50 else None, markersize=3)
        scale = "log" if points.max() > 100 * points.min() > 0 else "linear"
        axes.set(xlabel="epoch", ylabel=quantity, title=name, yscale=scale)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def confusion_matrix(results: Results) -> Figure:
    is_test = "confusion" in results
    counts = np.array((results if is_test else results["held_out"])["confusion"])
    names = [short_name(name) for name in results["classes"]]
    side = 3 + 0.3 * min(len(names), 26)
    figure = Figure((side + 1.5, side), layout="constrained")
    axes = figure.add_subplot()
    shares = 100 * counts / np.maximum(1, counts.sum(1, keepdims=True))
    image = _annotated(axes, shares, counts.astype(str).tolist(), names, names, cmap="Blues", vmin=0, vmax=100)
    title = f"test accuracy {score_text(results['test_accuracy'])}" if is_test else "held-out rows"
    axes.set(xlabel="predicted class", ylabel="true class", title=title)
    figure.colorbar(image, label="share of the true class (%)")
    return figure


def trade_off(results: Results, across: str, up: str) -> Figure:
    """The ROC or the precision-recall curve of the held-out rows, with a dot where the model decides."""
    figure, held_out = Figure((5.2, 4.4), layout="constrained"), results["held_out"]
    axes, confusion, lines, names = figure.add_subplot(), np.array(held_out["confusion"]), [], []
    for curve in held_out["curves"]:
        label, start = curve["class"], [0] * (up == "recall")
        others = np.delete(confusion, label, 0)
        point = {name: held_out[name][label] for name in ("recall", "precision")}
        point["false_positive_rate"] = others[:, label].sum() / max(1, others.sum())
        lines += axes.plot(start + curve[across], start + curve[up])
        axes.plot(*np.array([point[across], point[up]], float), "o", color=lines[-1].get_color())
        names.append(legible(short_name(results["classes"][label])))
    for text, name in zip(axes.legend(lines, ["class"] * len(lines)).get_texts(), names):
        text.set_text(name)  # given to `legend`, a name that starts with an underscore would be hidden
    axes.set(xlabel=across.replace("_", " "), ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.set_title(f"{results['title']}: held-out rows")
    axes.grid(alpha=0.3)
    return figure


def importance_bars(results: Results) -> Figure:
    names = list(results["importance"])[:_MOST_BARS][::-1]
    figure = Figure((6.5, 1.2 + 0.26 * len(names)), layout="constrained")
    axes = figure.add_subplot()
    losses, spreads = ([results[key][name] for name in names] for key in ("importance", "spread"))
    axes.barh(range(len(names)), losses, xerr=spreads)
    axes.set_yticks(range(len(names)), [legible(short_name(name, 32)) for name in names])
    axes.set(xlabel=f"loss of {results['metric']} when the column is shuffled, with its sd")
    return figure
