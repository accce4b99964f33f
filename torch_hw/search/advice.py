"""What a search's result suggests trying next."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from torch_hw.learners.base import AXIS_SETTINGS, Axes, rounded
from torch_hw.learners.options import accepts, is_auto
from torch_hw.runtime.notes import note
from torch_hw.search.engine import Search, search

Spelling = Callable[[Axes], str]  # a grid as the user would type it
_LARGEST_HABITUAL_C = 1000


def advise(result: Search, spell: Spelling) -> None:
    task, majority = result.task, np.bincount(result.task.labels).argmax()
    if (result.predictions == majority).all():
        cure = "try balanced class weights"
        if task.metric.classes == 2:
            cure = "choose by f1 or balanced_accuracy, which sets a threshold"
        note(f"the best model predicts only the majority class, {task.data.classes[majority]}, in the folds; {cure}")
    if not _explains_C(result, spell):
        for axis, factor in _rising_edges(result):
            grid = _around(result, {axis: [1, factor, factor**2]})
            note(f"the best {axis} is on the edge of the grid and scores still rise toward it; try {spell(grid)}")


def finer_grid(result: Search) -> Axes:
    """Around the winner, on each axis that had several numbers."""
    return _around(result, {axis: [0.5, 1, 2] for axis in result.winner.point if len(_line(result, axis)) > 1})


def _around(result: Search, factors: dict[str, list[float]]) -> Axes:
    """The winner's parameters, some of them times several factors."""
    grid = {name: [value] for name, value in result.winner.params.items()}
    for axis, times in factors.items():
        (value,) = grid[name := AXIS_SETTINGS.get(axis, axis)]
        values = [
            max(1, round(value * factor**0.5)) if isinstance(value, int) else rounded(value * factor)
            for factor in times
        ]
        grid[name] = sorted({value for value in values if accepts(result.learner.settings, name, value)})
    return grid


def _line(result: Search, axis: str) -> dict[Any, float]:
    """The merits of the candidates that differ from the winner only in a number on that axis."""
    winner = result.winner
    if type(winner.point[axis]) not in (int, float):
        return {}
    return {
        other.point[axis]: result.task.metric.sign * mean
        for other, mean in zip(result.candidates, result.means)
        if type(other.point.get(axis)) in (int, float)
        and other.point | {axis: winner.point[axis]} == winner.point
        and other.request is winner.request
    }


def _rising_edges(result: Search) -> list[tuple[str, float]]:
    """The axes at whose end the winner beats its neighbour, each with a factor that leads on."""
    edges, noise = [], (result.spread or 0) / len(result.task.sizes) ** 0.5
    for axis, value in result.winner.point.items():
        values = sorted(line := _line(result, axis))
        if len(values) > 1 and value in (values[0], values[-1]) and value != 0:
            neighbour, factor = (values[1], 0.3) if value == values[0] else (values[-2], 3.0)
            # A default axis is short, so its ends often win by chance.
            if line[value] - line[neighbour] > 1e-9 + noise * (axis not in result.winner.request.given_axes):
                edges.append((axis, factor))
    return edges


def _explains_C(result: Search, spell: Spelling) -> bool:
    """Notes it if the values of C look like scikit-learn's, and the conversion does plainly better."""
    winner, task = result.winner, result.task
    request, rows = winner.request, len(task.data)
    grids = request.grids or [request.axes]
    given = sorted({value for axes in grids for value in axes.get("C", []) if not is_auto(value)})
    is_default_run = "epochs" in winner.params and "rho0" not in request.given_axes
    if not given or given[-1] > min(rows, _LARGEST_HABITUAL_C) or not is_default_run or task.team.size > 1:
        return False
    converted = [rounded(value * rows) for value in given]
    others = {name: [value] for name, value in winner.point.items() if name not in ("C", "step")}
    better = search([replace(request, grids=[others | {"C": converted[:: -max(1, len(given) // 3)]}])], task)
    if task.metric.sign * (better.score - result.score) < max(0.005, (result.spread or 0) / len(task.sizes) ** 0.5):
        return False
    note(
        f"C weighs the mean loss here, so scikit-learn's C must be multiplied by the {rows:,} rows: "
        f"{spell({'C': converted})} scores {better.score:.3f}, and this grid {result.score:.3f}"
    )
    return True
