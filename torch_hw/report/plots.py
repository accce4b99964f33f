"""Heat maps, training curves and confusion matrices."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from torch_hw.report.results import Results, panels
from torch_hw.report.text import is_share, score_text, settings_text, short_name, value_text
from torch_hw.runtime import files

_MOST_PANELS, _MOST_ANNOTATED, _MOST_TICKS = 6, 14, 40


def save(draw: Callable[..., Figure], path: Path, *arguments: Any) -> None:
    # A class name with dollar signs is text, not mathematics.
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}), files.atomic(path) as file:
        draw(*arguments).savefig(file, format="png", dpi=130)


def save_run_plots(results: Results, file: Callable[[str], Path]) -> None:
    """Whichever of the three the run has. `file` gives the path for a name."""
    if len(results.get("grid", ())) > 1:
        save(heat_map, file("grid.png"), results)
    if "curve" in results:
        curve = results["curve"]
        save(curves, file("curve.png"), {results["title"]: curve["values"]}, curve["name"])
    if "confusion" in results:
        save(confusion_matrix, file("confusion.png"), results)


def _annotated(
    axes: Any, values: np.ndarray, texts: Any, rows: Sequence[str], columns: Sequence[str], **style: Any
) -> Any:
    image = axes.imshow(values, aspect="auto", **style)
    for set_ticks, names in (axes.set_yticks, rows), (axes.set_xticks, columns):
        step = 1 + len(names) // _MOST_TICKS
        set_ticks(range(0, len(names), step), names[::step])
    if sum(map(len, columns)) > 60 or max(map(len, columns)) > 10:
        axes.tick_params("x", labelrotation=90)
    if max(values.shape) <= _MOST_ANNOTATED:
        for (row, column), value in np.ndenumerate(values):
            dark = value == value and np.dot(image.to_rgba(value)[:3], [0.3, 0.6, 0.1]) < 0.5
            axes.text(
                column, row, texts[row][column], ha="center", va="center", color="white" if dark else "black", size=8
            )
    return image


def heat_map(results: Results) -> Figure:
    grid, metric, best = results["grid"], results["metric"], results["best_index"]
    every = panels(grid)
    shown = every if len(every) <= _MOST_PANELS else [panel for panel in every if panel.holds(best)]
    means = np.array([cell["mean"] for cell in grid], float)
    factor = 100 if is_share(metric) else 1
    # A few hopeless candidates would otherwise leave all the good ones the same colour.
    low, high = factor * np.nanpercentile(means, 15), factor * np.nanmax(means)
    across, down = min(3, len(shown)), -(-len(shown) // 3)
    width = 1 + 0.62 * min(_MOST_ANNOTATED, len(shown[0].columns))
    height = 1 + 0.42 * min(_MOST_ANNOTATED, max(2, len(shown[0].rows)))
    figure = Figure((max(5.5, 1 + across * width), 0.4 + down * height), layout="constrained")
    for at, panel in enumerate(shown, 1):
        axes = figure.add_subplot(down, across, at)
        values = np.array([[np.nan if index is None else means[index] for index in row] for row in panel.cells])
        texts = [
            [
                "" if index is None else "diverged" if np.isnan(means[index]) else score_text(means[index], metric, "")
                for index in row
            ]
            for row in panel.cells
        ]
        rows = [value_text(value) if panel.row_axis else "" for value in panel.rows]
        image = _annotated(
            axes,
            factor * values,
            texts,
            rows,
            [*map(value_text, panel.columns)],
            cmap="viridis",
            vmin=min(low, high - 1e-3),
            vmax=high,
        )
        for row, indices in enumerate(panel.cells):
            if best in indices:
                axes.add_patch(
                    Rectangle(
                        (indices.index(best) - 0.5, row - 0.5),
                        1,
                        1,
                        fill=False,
                        color="red",
                        linewidth=2,
                        clip_on=False,
                    )
                )
        names = {"step": "step = rho0 · C", None: ""}
        axes.set(
            xlabel=names.get(panel.column_axis, panel.column_axis),
            ylabel=names.get(panel.row_axis, panel.row_axis),
            title=settings_text(panel.fixed),
        )
    figure.colorbar(image, ax=figure.axes, label=metric + " (%)" * is_share(metric), extend="min")
    figure.suptitle(f"{results['title']}: {results['folds']}-fold {metric}, best outlined")
    return figure


def curves(by_name: Mapping[str, Sequence[float]], quantity: str) -> Figure:
    """A panel for each curve, since their scales are unrelated."""
    across = min(2, len(by_name))
    down = -(-len(by_name) // across)
    figure = Figure((1 + 4.3 * across, 0.4 + 2.9 * down), layout="constrained")
    for at, (name, values) in enumerate(by_name.items(), 1):
        axes, points = figure.add_subplot(down, across, at), np.array(values, float)
        axes.plot(np.arange(1, len(points) + 1), points, marker="o" if len(points) <= 50 else None, markersize=3)
        axes.set(
            xlabel="epoch",
            ylabel=quantity,
            title=name,
            yscale="log" if points.max() > 100 * points.min() > 0 else "linear",
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def confusion_matrix(results: Results) -> Figure:
    counts, names = np.array(results["confusion"]), [short_name(name) for name in results["classes"]]
    side = 3 + 0.3 * min(len(names), 26)
    figure = Figure((side + 1.5, side), layout="constrained")
    axes = figure.add_subplot()
    shares = 100 * counts / np.maximum(1, counts.sum(1, keepdims=True))
    image = _annotated(axes, shares, counts.astype(str), names, names, cmap="Blues", vmin=0, vmax=100)
    axes.set(
        xlabel="predicted class", ylabel="true class", title=f"test accuracy {score_text(results['test_accuracy'])}"
    )
    figure.colorbar(image, label="share of the true class (%)")
    return figure
