"""The kernel perceptron's two forms. Both keep every row's score up to date, so only a mistake costs anything."""

from collections.abc import Iterator, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torch_hw.loops.blocks import BLOCK, DeviceLanes, Stepper
from torch_hw.loops.lanes import Course, Lanes
from torch_hw.loops.scan import choose_scan
from torch_hw.runtime import threads
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.jit import jit

_WORK_A_CALL = 1 << 31  # score updates, if every visit were a mistake
BYTES_A_CELL = 48  # of one lane and one row, over all the tables below


class GramMatrices(Protocol):
    """See `features.gram.Gram`."""

    base: Tensor | None
    block_size: int

    @property
    def kernels(self) -> Sized: ...
    def matrices(self) -> Iterator[Tensor]: ...
    def among(self, rows: Tensor) -> Tensor: ...
    def add_scores(self, scores: Tensor, rows: Tensor, coefficients: Tensor) -> None: ...


class Tally(NamedTuple):
    """What training under one kernel leaves. All but `mistakes` are [lanes, rows]."""

    alpha: Tensor  # int32 mistake counts
    mean_alpha: Tensor  # alpha averaged over all of a lane's steps
    scores: Tensor  # of every row, held-out ones too, under the last alpha
    mean_scores: Tensor | None  # the same under the averaged alpha
    mistakes: Tensor  # [epochs, lanes]


def train(gram: GramMatrices, lanes: Lanes, course: Course, runtime: Runtime, mean_scores: bool) -> Iterator[Tally]:
    """One tally for each of the kernels."""
    if runtime.backend == "numba" and gram.base is not None:
        share = runtime.part(1 / len(gram.kernels))
        return (_train_directly(matrix, lanes, course, share, mean_scores) for matrix in gram.matrices())
    return iter(_train_in_blocks(gram, lanes, course, runtime, mean_scores))


def _mean_alpha(alpha: Tensor, waited: Tensor, steps: Tensor, runtime: Runtime) -> Tensor:
    """A mistake made after t of a lane's steps counts for the remaining steps - t. `waited` sums those t."""
    return (alpha * steps - waited).to(runtime.dtype) / steps


def _train_directly(matrix: Tensor, lanes: Lanes, course: Course, runtime: Runtime, mean_scores: bool) -> Tally:
    rows = len(matrix)
    scores = runtime.zeros(len(lanes), rows)
    alpha, waited = np.zeros(scores.shape, np.int32), np.zeros(scores.shape, np.int64)
    steps, mistakes = np.zeros(len(lanes), np.int64), np.zeros((course.epochs, len(lanes)), np.int64)
    shared = (matrix.numpy(), course.labels, lanes.owners, lanes.folds, lanes.signs.astype(scores.numpy().dtype))
    tables = (scores.numpy(), alpha, waited, steps, mistakes)

    def visit(first_epoch: int, order: np.ndarray, own: slice) -> None:
        count = own.stop - own.start
        for span in threads.spans(len(order), _WORK_A_CALL // (rows * count)):
            _sweep(*shared, *tables, order[span], first_epoch * rows + span.start, own.start, own.stop)
            runtime.advance((span.stop - span.start) * count / (course.visits * len(lanes)))

    for epochs, order in course.stages():
        shares = threads.spans(len(lanes), -(-len(lanes) // threads.count()))
        threads.run(partial(visit, epochs.start, order), shares, len(order) * len(lanes) * rows / 100)
    counts = torch.from_numpy(alpha)
    mean = _mean_alpha(counts, torch.from_numpy(waited), torch.from_numpy(steps)[:, None], runtime)
    signs = runtime.tensor(lanes.signs[course.labels].T, runtime.dtype)
    return Tally(counts, mean, scores, (mean * signs) @ matrix if mean_scores else None, torch.from_numpy(mistakes))


@jit
def _sweep(
    gram: Any,
    labels: Any,
    owners: Any,
    folds: Any,
    signs: Any,
    scores: Any,
    alpha: Any,
    waited: Any,
    steps: Any,
    mistakes: Any,
    order: Any,
    visits_before: int,
    first_lane: int,
    last_lane: int,
) -> None:
    rows = len(gram)
    for visit in range(len(order)):
        row = order[visit]
        for lane in range(first_lane, last_lane):
            if owners[row] == folds[lane]:
                continue
            y = signs[labels[row], lane]
            if y * scores[lane, row] <= 0:
                alpha[lane, row] += 1
                waited[lane, row] += steps[lane]
                mistakes[(visits_before + visit) // rows, lane] += 1
                for other in range(rows):
                    scores[lane, other] += y * gram[row, other]
            steps[lane] += 1


def _train_in_blocks(
    gram: GramMatrices, lanes: Lanes, course: Course, runtime: Runtime, mean_scores: bool
) -> Sequence[Tally]:
    kernels, count = len(gram.kernels), len(course.labels)
    on_device, scan = DeviceLanes([lanes], course, runtime), choose_scan(runtime.backend)
    scores = runtime.zeros(kernels, len(lanes), count)
    alpha, waited = torch.zeros_like(scores, dtype=torch.int32), torch.zeros_like(scores, dtype=torch.int64)
    steps = waited.new_zeros(len(lanes), 1)

    def add_scores(target: Tensor, rows: Tensor, coefficients: Tensor) -> None:
        if runtime.device.type == "cpu":  # a GPU would have to stop to say which rows matter
            erred = coefficients.any(2).any(0)
            rows, coefficients = rows[erred], coefficients[:, erred]
        if len(rows):
            gram.add_scores(target, rows, coefficients)

    def step(order: Tensor) -> None:
        rows, signs, trains = on_device.read(order)
        margins = scores.index_select(2, rows).mT.contiguous()
        signs = signs.expand_as(margins).contiguous()
        taken, _ = scan(margins, gram.among(rows).contiguous(), signs, signs * trains, None, 0.0)
        erred, trains = (taken != 0).mT, trains[0].T.long()
        alpha.index_add_(2, rows, erred.int())
        waited.index_add_(2, rows, erred * (steps + trains.cumsum(1) - trains))
        steps.add_(trains.sum(1, keepdim=True))
        add_scores(scores, rows, taken)

    size = gram.block_size if runtime.backend == "numba" else min(BLOCK, gram.block_size)
    stepper, so_far = Stepper(step, size, course, runtime), [waited.new_zeros(kernels, len(lanes))]
    for _, order in course.stages(every_epoch=True):
        stepper.visit(order)
        so_far.append(alpha.sum(2))
    mistakes, mean = torch.stack(so_far, 1).diff(dim=1), _mean_alpha(alpha, waited, steps, runtime)

    averaged = torch.zeros_like(scores) if mean_scores else None
    if averaged is not None:
        for rows in torch.arange(count, device=runtime.device).split(gram.block_size):
            add_scores(averaged, rows, mean[:, :, rows].mT * on_device.signs[:, on_device.labels[rows]])
    return [
        Tally(alpha[at], mean[at], scores[at], None if averaged is None else averaged[at], mistakes[at])
        for at in range(kernels)
    ]
