"""Grids of settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.learners.base import AXIS_SETTINGS, Axes, Learner
from torch_hw.learners.options import check_value, is_auto, options_of
from torch_hw.learners.prepared import Prepared
from torch_hw.learners.sgd import RUN_SETTINGS
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing

MOST_CANDIDATES = 100_000


@dataclass(frozen=True, eq=False)
class Request:
    """A learner and what the user wants searched."""

    learner: Learner[Any]
    settings: Any
    axes: Axes = field(default_factory=dict)  # in place of the default grid's own, and beside them
    grids: Sequence[Axes] | None = None  # in place of the whole default grid
    prepared: Prepared | None = None  # in place of the task's rows, as a pipeline's earlier steps give them
    outer: dict[str, Any] = field(default_factory=dict)  # the parameters of those steps

    @classmethod
    def pinned(cls, learner: Learner[Any], settings: Any, axes: Axes | None = None) -> "Request":
        """The default grid, in which a setting that is not "auto" pins its axis."""
        items = options_of(learner.settings)
        given = {
            name: [getattr(settings, name)]
            for name in learner.lane_settings
            if getattr(settings, name) != items[name].default
        }
        return cls(learner, settings, given | checked_axes(learner, axes or {}))

    @classmethod
    def of(cls, learner: Learner[Any], given: Axes) -> "Request":
        """From one or more values for any settings, as flags give them. Those of other learners are ignored."""
        own = {name: values for name, values in given.items() if name in options_of(learner.settings)}
        settings = learner.settings.checked({name: values[0] for name, values in own.items()})
        return cls.pinned(learner, settings, {name: values for name, values in own.items() if len(values) > 1})

    @property
    def given_axes(self) -> set[str]:
        """Those on which the user gave several values."""
        return {name for axes in self.grids or [self.axes] for name, values in axes.items() if len(values) > 1}


@dataclass(frozen=True, eq=False)
class Candidate:
    point: dict[str, Any]  # its value on each axis
    settings: Any
    params: dict[str, Any]  # the settings that, with those of the request, reproduce it
    request: Request
    prepared: Prepared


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


def _default_grids(request: Request, data: Dataset) -> list[Axes]:
    """Default axes follow the other settings, so each kernel or scaling, or "auto" among numbers, gets its own."""
    learner = request.learner
    inner = {
        name: values
        for name, values in request.axes.items()
        if name in learner.lane_settings and (len(values) == 1 or not any(map(is_auto, values)))
    }
    outer = {name: values for name, values in request.axes.items() if name not in inner}
    grids = []
    for point in _points(outer):
        fixed = replace(request.settings, **point, **{name: values[0] for name, values in inner.items()})
        pinned = {name: [value] for name, value in point.items()}  # they lead the grid, and replace default axes
        grids += [pinned | axes | pinned | inner for axes in learner.default_grids(fixed, data)]
    return grids


def _points(axes: Axes) -> list[dict[str, Any]]:
    _check_size(prod(map(len, axes.values())))
    return [dict(zip(axes, values)) for values in product(*axes.values())]


def _check_size(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise InputError(f"{count:,} candidates are past the limit of {MOST_CANDIDATES:,}; give fewer values")


def candidates_of(request: Request, prepared: Prepared) -> list[Candidate]:
    grids = _default_grids(request, prepared.data) if request.grids is None else request.grids
    _check_size(sum(prod(map(len, axes.values())) for axes in grids))
    candidates, settings = [], request.settings
    for axes in grids:
        for point in _points(dict(sorted(axes.items()))):
            resolved = request.learner.resolve(settings, prepared.data, point)
            names = [AXIS_SETTINGS.get(name, name) for name in point]
            # Given back alone, a derived rho0 would select the textbook run.
            if is_auto(point.get("rho0", getattr(settings, "rho0", None))):
                names += [name for name in RUN_SETTINGS if hasattr(settings, name)]
            params = {name: getattr(resolved, name) for name in names}
            candidates.append(Candidate({name: point[name] for name in axes}, resolved, params, request, prepared))
    return candidates
