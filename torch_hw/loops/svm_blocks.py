"""The SVM in block form, for any device: matrix products around a short sequential scan."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from torch_hw.loops.blocks import BLOCK, DeviceLanes, DeviceRows, Stepper
from torch_hw.loops.lanes import Course, SvmLanes
from torch_hw.loops.scan import choose_scan
from torch_hw.runtime.context import Runtime

_MOST_BLOCKS_A_STEP = 16
TABLES_A_VISIT = 10  # [visits, lanes] tensors that a step holds at once


class _Batch:
    """Groups of the same shape, trained side by side by batched products."""

    def __init__(self, groups: Sequence[SvmLanes], course: Course, runtime: Runtime) -> None:
        def stacked(arrays: list[np.ndarray]) -> Tensor:
            return runtime.tensor(np.stack(arrays), runtime.dtype)

        count, features, lanes = len(groups), groups[0].X.width + 1, len(groups[0])
        self.rows = [DeviceRows(group.X, runtime) for group in groups]
        self.lanes = DeviceLanes(groups, course, runtime)
        self.intercept = float(groups[0].intercept)
        self.C = stacked([group.C for group in groups])[:, None]
        self.clock = stacked([group.C / group.rho0 for group in groups])[:, None]
        self.pushes = stacked([group.pushes for group in groups])
        weights = course.row_weights
        self.row_weights = None if weights is None else runtime.tensor(weights, runtime.dtype)
        self.t = torch.zeros(count, 1, lanes, dtype=torch.int64, device=runtime.device)
        self.weights = runtime.zeros(count, features, lanes)
        self.scan = choose_scan(runtime.backend)
        block_bytes = BLOCK * count * (3 * features + TABLES_A_VISIT * lanes) * runtime.dtype.itemsize
        blocks = min(_MOST_BLOCKS_A_STEP, runtime.budget // 4 // block_bytes, -(-len(course.labels) // BLOCK))
        self.stepper = Stepper(self.step, BLOCK * max(1, blocks), course, runtime)

    def step(self, order: Tensor) -> None:
        rows, signs, trains = self.lanes.read(order)
        x = torch.stack([matrix.take(rows) for matrix in self.rows])
        x = torch.nn.functional.pad(x, (0, 1), value=self.intercept)
        t = self.t + trains.cumsum(1) - trains.long()
        self.t += trains.sum(1, keepdim=True)
        rates = torch.where(trains, self.C / (self.clock + t), 0)
        steps = rates * self.pushes.index_select(1, self.lanes.labels[rows])
        if self.row_weights is not None:
            steps *= self.row_weights[rows, None]

        x, signs, steps, rates = (
            table.unflatten(1, (-1, BLOCK)).transpose(0, 1).contiguous() for table in (x, signs, steps, rates)
        )
        gram = x @ x.mT
        for block in range(len(x)):
            margins = x[block] @ self.weights
            taken, lost = self.scan(margins, gram[block], signs[block], steps[block], rates[block], 1.0)
            self.weights.addcmul_(self.weights, lost, value=-1).baddbmm_(x[block].mT, taken)


def train(problems: Sequence[SvmLanes], course: Course, runtime: Runtime, trace: bool) -> Iterator[list[Tensor]]:
    batches = []
    for _, alike in groupby(problems, lambda lanes: (len(lanes), lanes.X.width)):
        groups = list(alike)
        batches.append(_Batch(groups, course, runtime.part(len(groups) / len(problems))))
    for epochs, order in course.stages(trace):
        for batch in batches:
            batch.stepper.visit(order)
        if trace or epochs.stop == course.epochs:
            yield [weights for batch in batches for weights in batch.weights]
