"""Linear SVMs in sweeps that fit the budget, for any learner that ends in one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.lanes import Problem
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import output_count
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaler import Scaler, scaled
from torch_hw.learners import sgd
from torch_hw.learners.base import Seconds, Size
from torch_hw.modules.base import Tensors, vote
from torch_hw.modules.linear import is_offset, unscale
from torch_hw.modules.votes import for_indicators
from torch_hw.runtime import memory, threads
from torch_hw.runtime.arrays import NUMPY_TYPES, copy_into, host
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import MAIN, PIECE

_MOST_POINTS = 30  # of an averaged run's curve
_BYTES_A_PIECE = 1 << 22


class Group(NamedTuple):
    """Candidates and folds that train on the same rows."""

    trained: Matrix | None  # as the SVM sees them, or None if they are scaled as they are visited
    X: Matrix  # before scaling
    folds: Folds
    scalers: Sequence[Scaler]  # if any, one for each fold
    candidates: Sequence[sgd.SgdSettings]
    out: Tensor  # [slots, candidates, outputs], for the held-out scores
    signed: bool = False  # see `Problem`

    def part(self, folds: slice, candidates: slice) -> "Group":
        some, out = self.folds.subset(folds), self.out[self.folds.slots(folds), candidates]
        return self._replace(folds=some, scalers=self.scalers[folds], candidates=self.candidates[candidates], out=out)


def seconds(candidates: Sequence[sgd.SgdSettings], size: Size) -> Seconds:
    visits, pairs = sgd.visits(candidates[0], size.rows), sgd.has_pairs(candidates[0], size.classes)
    # A row is in a pair with each other class.
    groups, lanes = (size.classes - 1, len(candidates)) if pairs else (1, len(candidates) * output_count(size.classes))
    cpu = visits * size.folds * groups * (1.5e-8 + lanes * 4e-10 + size.row_size * (3e-10 + lanes * 6e-11))
    gpu = visits * (6e-7 + size.folds * groups * (lanes + 64) * size.width * 2e-13)
    return Seconds(cpu + 2e-8 * size.rows * size.folds * len(candidates), gpu)


def curve_epochs(settings: sgd.SgdSettings) -> list[int]:
    """Those after which the objective is recorded."""
    count = min(settings.epochs, _MOST_POINTS) if settings.average else settings.epochs
    return [settings.epochs * (at + 1) // count for at in range(count)]


def _require_room(width: int, outputs: int, backend: Backend) -> int:
    """For one candidate in one fold, whose lanes are never parted. Returns its bytes."""
    size = outputs * backend.lane_bytes(width)
    memory.require(size, f"{outputs:,} weight vectors of {width:,} features", "use fewer features or classes")
    return size


def fit(problem: Problem, settings: sgd.SgdSettings, backend: Backend, curve: bool, first_step: int = 0) -> Tensors:
    _require_room(problem.X.width, len(problem.lanes), backend)
    schedule, objective = sgd.schedule(len(problem.X), settings, first_step), []
    for (weights,) in backend.train_linear([problem], schedule, curve_epochs(settings) if curve else ()):
        if curve:
            objective.append(_objective(problem, weights, backend))
    if not np.isfinite(host(weights)).all():
        raise InputError(f"training diverged with rho0={settings.rho0:g} and C={settings.C:g}; lower rho0")
    return {"weights": weights} | ({"objective": backend.tensor(np.array(objective), backend.dtype)} if curve else {})


def _objective(problem: Problem, weights: Tensor, backend: Backend) -> float:
    """Summed over the outputs."""
    X, lanes, loss = problem.X, problem.lanes, 0.0
    every_class = np.arange(lanes.classes)[:, None]
    is_negative = (every_class == lanes.sides[:, 0]) | (not lanes.pairs)
    y = np.where(every_class == lanes.sides[:, 1], 1, -is_negative.astype(np.float32))
    costs = abs(y) / np.maximum(1, np.bincount(lanes.labels, minlength=lanes.classes) @ abs(y))
    costs = (costs if lanes.class_weights is None else costs * lanes.class_weights.T).astype(y.dtype)
    table = backend.tensor(for_indicators(host(weights)), backend.dtype) if problem.signed else weights
    with np.errstate(over="ignore", invalid="ignore"):
        for span in threads.spans(len(X), 4 * _BYTES_A_PIECE // (len(lanes) + X.width * bool(problem.scalers) + 4)):
            rows, labels = X.take(span), lanes.labels[span]
            rows = scaled(rows, problem.scalers[0], backend.host_dtype) if problem.scalers else rows
            hinges = np.maximum(0, 1 - y.take(labels, 0) * host(backend.linear_scores(rows, table.unsqueeze(1))))
            losses = np.einsum("ij,ij->i", hinges, costs.take(labels, 0))
            loss += np.sum(losses if lanes.row_weights is None else losses * lanes.row_weights[span], dtype=float)
        return float(np.square(host(weights), dtype=float).sum() / 2 + lanes.C[0] * loss)


def _batches(groups: Iterable[Group], data: Dataset, backend: Backend) -> Iterator[list[Group]]:
    """Groups cut into pieces, and pieces gathered into batches, so that each batch fits the budget."""
    batch: list[Group] = []
    size = held = lanes = 0
    for group in groups:
        folds, candidates, classes = group.folds, group.candidates, len(data.classes)
        outputs = output_count(classes, sgd.has_pairs(candidates[0], classes))
        unit = _require_room(group.X.width + classes, outputs, backend)
        copy = 0 if group.trained is None or group.trained is data.X else group.trained.nbytes
        units = backend.memory.count(unit, MAIN)
        for some_folds in threads.spans(len(folds), units // len(candidates)):
            for some in threads.spans(len(candidates), units):
                piece = group.part(some_folds, some)
                batch.append(piece)
                count = len(piece.folds) * len(piece.candidates)
                size, held, lanes = size + copy + unit * count, held + copy, lanes + count * outputs
                # Stop before another piece like this one would overflow, while its rows are not yet made.
                fits = backend.memory.fits(size + copy + unit * count, MAIN)
                fits &= backend.host_memory.fits(held + copy, MAIN)
                if not fits or backend.is_busy_with(lanes):
                    yield batch
                    batch.clear()
                    size = held = lanes = 0
    if batch:
        yield batch


def held_out_scores(groups: Iterable[Group], data: Dataset, fits: int, backend: Backend) -> None:
    """Fill every group's `out`. `fits` is the number of (fold, candidate) pairs in all of them."""
    for batch in _batches(groups, data, backend):
        share = sum(len(group.folds) * len(group.candidates) for group in batch) / fits
        _score_batch(batch, data, backend.part(share))


def _score_batch(batch: list[Group], data: Dataset, backend: Backend) -> None:
    problems = []
    for group in batch:
        lanes = sgd.lanes(data, group.folds, group.candidates, backend)
        if group.trained is None:
            problems.append(Problem(group.X, lanes, group.scalers))
        else:
            problems.append(Problem(group.trained, lanes, signed=group.signed))
    # Left unfinished, so that the rows stay on the device while they are scored.
    training = backend.train_linear(problems, sgd.schedule(len(data), batch[0].candidates[0]))
    for group, problem, weights in zip(batch, problems, next(training)):
        table, folds = _for_held_out_rows(group, weights, backend), group.folds
        size = backend.memory.count(4 * table[0, 0].nbytes, PIECE, _BYTES_A_PIECE * (1 if weights.is_cpu else 64))
        for span in threads.spans(len(folds.rows), size):
            margins = backend.linear_scores(group.X, table, folds.rows[span], folds.fold_of_slot[span])
            margins = margins.view(len(margins), len(group.candidates), -1)
            if problem.lanes.pairs:  # votes alone would hide a lane that diverged
                margins = vote(margins, len(data.classes)) + 0 * margins.sum(2, keepdim=True)
            copy_into(group.out[span], margins)


def _for_held_out_rows(group: Group, weights: Tensor, backend: Backend) -> Tensor:
    """[features + 1, folds, lanes] weights of the unscaled rows, whose outliers are not limited."""
    table = host(weights).reshape(len(weights), len(group.folds), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        table[-1] += 0 * np.einsum("ijk->jk", table)  # a lane that diverged in any feature must show it in its scores
    if group.signed:
        return backend.tensor(for_indicators(table[:, 0])[:, None], backend.dtype)
    dtype = backend.precise if any(map(is_offset, group.scalers)) else backend.dtype
    table = table.astype(NUMPY_TYPES[dtype], copy=False)
    for fold, scaler in enumerate(group.scalers):
        unscale(table[:, fold], scaler)
    return backend.tensor(table)
