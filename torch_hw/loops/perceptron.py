"""The choice between the kernel perceptron's two forms.

Both keep every row's score up to date, a block of visits at a time, so only a mistake costs anything.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_hw.loops import perceptron_blocks, perceptron_numba
from torch_hw.loops.lanes import Course, GramMatrices, Lanes, Ledger
from torch_hw.runtime.context import Runtime

BYTES_A_CELL = 48  # of one kernel, lane and row, over all the tables


class Tally(NamedTuple):
    """What training leaves. All but `mistakes` are [kernels, lanes, rows]."""

    alpha: Tensor  # int32 mistake counts
    mean_alpha: Tensor  # alpha averaged over all of a lane's steps
    scores: Tensor  # of every row, held-out ones too, under the last alpha
    mean_scores: Tensor | None  # the same under the averaged alpha
    mistakes: Tensor  # [kernels, lanes, epochs]


def train(gram: GramMatrices, lanes: Lanes, course: Course, runtime: Runtime, mean_scores: bool) -> Tally:
    form = perceptron_numba if runtime.backend == "numba" else perceptron_blocks
    shape = (len(gram.kernels), len(lanes), len(course.labels))
    ledger = Ledger(
        runtime.zeros(*shape),
        runtime.zeros(*shape, dtype=torch.int32),
        runtime.zeros(*shape, dtype=torch.int64),
        runtime.zeros(*shape[:2], 1, dtype=torch.int64),
        runtime.zeros(*shape[:2], course.epochs, dtype=torch.int64),
    )
    form.train(gram, lanes, course, ledger, runtime)
    # A mistake made after t of a lane's steps counts for the remaining steps - t.
    mean_alpha = (ledger.alpha * ledger.steps).sub_(ledger.waited).to(runtime.dtype).div_(ledger.steps)
    averaged = runtime.zeros(*shape) if mean_scores else None
    if averaged is not None:
        signs = runtime.tensor(lanes.signs[course.labels], runtime.dtype)
        form.add_all_rows(gram, averaged, (mean_alpha.mT * signs).contiguous(), runtime)
    return Tally(ledger.alpha, mean_alpha, ledger.scores, averaged, ledger.mistakes)
