"""The SVM's lanes and its data-derived settings, for any learner that ends in a linear SVM.

Each lane runs, from w = 0 and t = 0, for one example at a time:

    r = rho0 / (1 + rho0 * t / C)
    g = w - C * y * x  if y * w.x <= 1, else w
    w = w - r * g
    t = t + 1

which minimises w.w / 2 + C * mean(max(0, 1 - y * w.x)).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import class_weights, signs
from torch_hw.data.matrix import Matrix
from torch_hw.learners import options
from torch_hw.learners.base import State, StateReader, rounded
from torch_hw.loops import svm
from torch_hw.loops.lanes import Course, SvmLanes
from torch_hw.loops.products import linear_scores
from torch_hw.runtime import memory, threads
from torch_hw.runtime.context import Runtime, host
from torch_hw.runtime.errors import InputError

AXIS_SETTINGS = {"step": "rho0"}
_GRID_SIDE = 6
_LANES_A_THREAD = 256  # enough to keep threads evenly busy; larger batches only hold more memory


@dataclass(eq=False, repr=False)
class SgdSettings(options.Settings):
    C: Any = options.option("auto", options.POSITIVE_OR_AUTO, "weight of the mean hinge loss against the regulariser")
    rho0: Any = options.option("auto", options.POSITIVE_OR_AUTO, "the first learning rate")
    epochs: int = options.epochs()
    fit_intercept: bool = options.option(True, options.boolean, "leave out the intercept, a constant feature of 1")
    shuffle: bool = options.shuffle()


S = TypeVar("S", bound=SgdSettings)


def default_axes(settings: SgdSettings, rows: int, q: float) -> dict[str, list[Any]]:
    """C, and the first step rho0 * C. Both scale as 1 / q, where q is a row's mean squared length."""
    axes = {"C": np.geomspace(10, max(1e5, 100 * rows), _GRID_SIDE), "step": np.geomspace(0.003, 1, _GRID_SIDE)}
    if settings.rho0 != "auto":
        del axes["step"]
    return {name: [rounded(value / q) for value in values] for name, values in axes.items()}


def settle(settings: S, point: dict[str, Any], rows: int, measure_q: Callable[[S], float]) -> S:
    settings = replace(settings, **{name: value for name, value in point.items() if name != "step"})
    if "auto" not in (settings.C, settings.rho0):
        return settings
    q = measure_q(settings)
    # A longer run can afford a smaller step, which leaves less noise in the last iterate.
    step = point.get("step") or rounded(min(1.0, 30 / (rows * settings.epochs) ** 0.5) / q)
    if settings.C == "auto":
        settings.C = rounded(max(1e3, 10 * rows) / q if settings.rho0 == "auto" else step / settings.rho0)
    if settings.rho0 == "auto":
        settings.rho0 = min(1.0, rounded(step / settings.C))
    return settings


def seconds(rows: int, width: int, row_size: float, epochs: int, lanes: int) -> tuple[float, float]:
    visits = rows * epochs
    return visits * (2e-8 + lanes * row_size * 8e-11), visits * (1e-6 + (lanes + 64) * width * 4e-13)


class Group(NamedTuple):
    """Candidates and folds that train on the same rows."""

    X: Matrix
    folds: Folds
    candidates: Sequence[SgdSettings]
    out: Tensor  # [slots, candidates, outputs], for the held-out scores


def _course(data: Dataset, settings: SgdSettings) -> Course:
    weights = None if data.weights is None else data.weights.astype(settings.dtype)
    return Course(data.labels, settings.epochs, settings.random_state, settings.shuffle, weights)


def _class_weights(data: Dataset, folds: Folds, setting: Any) -> np.ndarray:
    if setting is None:
        return np.ones((len(folds), len(data.classes)))
    return class_weights(setting, data.classes, folds.training_totals(data))


def _lanes(X: Matrix, data: Dataset, folds: Folds, candidates: Sequence[SgdSettings], class_weight: Any) -> SvmLanes:
    """A lane for each (fold, candidate, output), in that order."""
    fold, candidate, output = np.indices((len(folds), len(candidates), data.outputs), np.int32).reshape(3, -1)
    C, rho0 = np.array([(settings.C, settings.rho0) for settings in candidates])[candidate].T
    y = signs(len(data.classes))[:, output]
    pushes = C * y * _class_weights(data, folds, class_weight).T[:, fold]
    return SvmLanes(folds.owners, fold, y, X, C, rho0, pushes, candidates[0].fit_intercept)


def _lane_bytes(X: Matrix, data: Dataset, runtime: Runtime) -> int:
    """Of the lanes of one candidate in one fold, which are never parted."""
    size = data.outputs * svm.lane_bytes(X.width, len(data.classes), runtime)
    memory.require(size, f"weights for {X.width:,} features and {len(data.classes)} classes", "use fewer of either")
    return size


def fit(
    X: Matrix, data: Dataset, settings: SgdSettings, runtime: Runtime, trace: bool, class_weight: Any = None
) -> State:
    _lane_bytes(X, data, runtime)
    whole = Folds.whole(len(X))
    lanes, objective = _lanes(X, data, whole, [settings], class_weight), []
    for (weights,) in svm.train([lanes], _course(data, settings), runtime, trace):
        if trace:
            objective.append(_objective(lanes, data, weights, runtime))
    if not np.isfinite(host(weights)).all():
        raise InputError(f"training diverged with rho0={settings.rho0:g} and C={settings.C:g}; lower rho0")
    return {"weights": weights} | ({"objective": runtime.tensor(np.array(objective), runtime.dtype)} if trace else {})


def _objective(lanes: SvmLanes, data: Dataset, weights: Tensor, runtime: Runtime) -> float:
    """Summed over the outputs."""
    with np.errstate(over="ignore", invalid="ignore"):
        margins = lanes.signs.take(data.labels, 0) * host(linear_scores(lanes.X, weights.unsqueeze(1), runtime))
        losses = (abs(lanes.pushes).take(data.labels, 0) * np.maximum(0, 1 - margins)).sum(1)
        loss = np.mean(losses if data.weights is None else losses * data.weights)
        return float(np.square(host(weights), dtype=float).sum() / 2 + loss)


def check(state: StateReader, width: int, outputs: int) -> None:
    state.read("weights", width + 1, outputs)
    if "objective" in state:
        state.read("objective", "epochs", infinite=True)


def curve(state: State) -> tuple[str, np.ndarray] | None:
    return ("objective: ½ w·w + C · mean hinge", host(state["objective"])) if "objective" in state else None


def _batches(groups: Iterable[Group], data: Dataset, runtime: Runtime) -> Iterator[list[Group]]:
    """Groups cut into pieces, and pieces gathered into batches, so that each batch fits the budget."""
    batch: list[Group] = []
    size = lanes = 0
    for X, folds, candidates, out in groups:
        unit = _lane_bytes(X, data, runtime)
        copy = 0 if X is data.X and runtime.device.type == "cpu" else X.nbytes
        units = max(1, runtime.budget // 2 // unit)
        for some_folds in threads.spans(len(folds), units // len(candidates)):
            for some in threads.spans(len(candidates), units):
                piece = Group(X, folds.subset(some_folds), candidates[some], out[folds.slots(some_folds), some])
                count = len(piece.folds) * len(piece.candidates)
                batch.append(piece)
                size, lanes = size + copy + unit * count, lanes + count * data.outputs
                # Stop before another piece like this one would overflow, while its rows are not yet made.
                full = size + copy + unit * count > runtime.budget * 3 / 4
                if full or (runtime.backend == "numba" and lanes >= _LANES_A_THREAD * threads.count()):
                    yield batch
                    batch.clear()
                    size = lanes = 0
    if batch:
        yield batch


def held_out_scores(
    groups: Iterable[Group], data: Dataset, fits: int, runtime: Runtime, class_weight: Any = None
) -> None:
    """Fill every group's `out`. `fits` is the number of (fold, candidate) pairs in all of them."""
    for batch in _batches(groups, data, runtime):
        share = sum(len(group.folds) * len(group.candidates) for group in batch) / fits
        _score_batch(batch, data, runtime.part(share), class_weight)


def _score_batch(batch: list[Group], data: Dataset, runtime: Runtime, class_weight: Any) -> None:
    problems = [_lanes(X, data, folds, candidates, class_weight) for X, folds, candidates, _ in batch]
    (trained,) = svm.train(problems, _course(data, batch[0].candidates[0]), runtime)
    for (X, folds, _, out), weights in zip(batch, trained):
        # A lane that diverged in any feature must show it in its scores, so that is put into its bias.
        weights[-1] += _zero_or_nan(weights)
        by_fold = weights.view(len(weights), len(folds), -1)
        linear_scores(X, by_fold, runtime, folds.rows, folds.fold_of_slot, out.view(len(out), -1))


def _zero_or_nan(weights: Tensor) -> Tensor:
    if weights.device.type != "cpu":
        return weights.sum(0) * 0
    with np.errstate(over="ignore", invalid="ignore"):  # NumPy, since torch's threads would spin on afterwards
        return torch.from_numpy(weights.numpy().sum(0) * 0)
