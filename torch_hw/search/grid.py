"""Grids of settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.learners.base import Learner
from torch_hw.learners.options import Settings, check_value, options_of
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing

MOST_CANDIDATES = 100_000
Axes = dict[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Candidate:
    point: dict[str, Any]  # its value on each axis
    settings: Any
    params: dict[str, Any]  # the settings that the point decides


def checked_axes(learner: Learner[Any], axes: Mapping[str, Any]) -> Axes:
    if not isinstance(axes, Mapping):
        raise InputError(f"a grid is a dict of lists of values, not {axes!r}")
    tunable = [name for name, item in options_of(learner.settings).items() if item.metadata["tunable"]]
    checked = {}
    for name, values in axes.items():
        if name not in tunable:
            raise InputError(
                f"Invalid parameter {name!r}: the {learner.title} can be searched over {listing(tunable, 20)}"
            )
        if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
            raise InputError(f"the grid's {name} must be a list of values, not {values!r}")
        checked[name] = [check_value(learner.settings, name, value) for value in values]
    return checked


def with_default_axes(learner: Learner[Any], settings: Settings, data: Dataset, given: Axes) -> list[Axes]:
    """The learner's default grid, with the `given` axes in place of its own and beside them.

    Default axes follow the data as the learner sees it, so each kernel or scaling gets a grid of its own.
    """
    outer = {name: values for name, values in given.items() if name not in learner.lane_settings}
    inner = {name: values for name, values in given.items() if name in learner.lane_settings}
    grids = []
    for point in _points(outer):
        fixed = replace(settings, **point, **{name: values[0] for name, values in inner.items()})
        grids.append({name: [value] for name, value in point.items()} | learner.default_axes(fixed, data) | inner)
    return grids


def _points(axes: Axes) -> list[dict[str, Any]]:
    _check_size(prod(map(len, axes.values())))
    return [dict(zip(axes, values)) for values in product(*axes.values())]


def _check_size(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise InputError(f"{count:,} candidates are past the limit of {MOST_CANDIDATES:,}; give fewer values")


def candidates_of(learner: Learner[Any], settings: Settings, data: Dataset, grids: Sequence[Axes]) -> list[Candidate]:
    _check_size(sum(prod(map(len, axes.values())) for axes in grids))
    candidates = []
    for axes in grids:
        for point in _points(dict(sorted(axes.items()))):
            settled = learner.settle(settings, data, point)
            names = [learner.axis_settings.get(name, name) for name in point]
            params = {name: getattr(settled, name) for name in names}
            candidates.append(Candidate({name: point[name] for name in axes}, settled, params))
    return candidates


def rising_edges(candidates: Sequence[Candidate], means: np.ndarray, best: int) -> list[tuple[str, str]]:
    """(axis, "larger" or "smaller") wherever the winner is at the end of an axis and beats its neighbour."""
    winner, edges = candidates[best].point, []
    for axis, value in winner.items():
        if isinstance(value, bool) or not isinstance(value, int | float):
            continue
        line = {
            other.point[axis]: mean
            for other, mean in zip(candidates, means)
            if isinstance(other.point.get(axis), int | float) and other.point | {axis: value} == winner
        }
        values = sorted(line)
        if len(values) > 1 and value in (values[0], values[-1]) and value != 0:
            neighbour, direction = (values[1], "smaller") if value == values[0] else (values[-2], "larger")
            if means[best] > line[neighbour] + 1e-9:
                edges.append((axis, direction))
    return edges
