"""Linear lanes in block form."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.lanes import Problem, Schedule
from torch_hw.backends.tensors.replay import Stepper
from torch_hw.backends.tensors.rows import DeviceRows
from torch_hw.backends.tensors.scan import BLOCK, DeviceLanes, Scan
from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.memory import SIDE

TABLES_A_VISIT = 12  # [lanes, visits] tensors that a step holds at once
_MOST_BLOCKS_A_STEP = 16


class _Batch:
    """Problems of one shape, as groups of lanes that see the same rows, trained side by side by batched products."""

    def __init__(self, problems: Sequence[Problem], schedule: Schedule, runtime: Runtime, scan: Scan) -> None:
        first, self.scan, self.count = problems[0], scan, len(problems)
        self.sides = first.lanes.sides if first.lanes.pairs else None
        self.labels = first.lanes.labels
        self.width = first.X.width
        self.groups = first.lanes.groups(by_fold=bool(first.scalers))
        self.rows = [DeviceRows(problem.X, runtime) for problem in problems]
        self.lanes = DeviceLanes([problem.lanes for problem in problems], self.groups, schedule, runtime)
        groups, lanes = self.count * len(self.groups), self.groups.shape[1]
        pair = self.groups[:, 0] % len(first.lanes.sides) * first.lanes.pairs
        self.order_of_group = runtime.tensor(np.tile(pair, self.count))
        tables = [table for problem in problems if (table := problem.scaling) is not None]
        self.scaling = None
        if tables:
            by_group = np.concatenate([table[np.arange(len(self.groups)) % len(table)] for table in tables])
            self.scaling = runtime.tensor(by_group).unsqueeze(2).unbind(1)
        # The bias comes after the features, and then zeros, since products are faster at a multiple of 8.
        self.weights = runtime.zeros(groups, lanes, (self.width + 8) // 8 * 8)
        self.mean = torch.zeros_like(self.weights) if first.lanes.rule.averaged else None
        if first.start is not None:
            self.weights[0, :, : self.width + 1] = first.start.T
        block_bytes = BLOCK * groups * (4 * self.width + BLOCK + TABLES_A_VISIT * lanes) * runtime.dtype.itemsize
        blocks = min(_MOST_BLOCKS_A_STEP, runtime.memory.count(block_bytes, SIDE), -(-schedule.rows // BLOCK))
        self.shape = (1 if self.sides is None else len(self.sides), BLOCK * blocks)

    def orders(self, order: Ints) -> list[Ints]:
        if self.sides is None:
            return [order]
        labels = self.labels[order]
        return [order[(labels == one) | (labels == other)] for one, other in self.sides]

    def step(self, order: Tensor, averages: bool) -> None:
        rows, visits = self.lanes.visit(order[self.order_of_group])
        parts = [matrix.take(own) for matrix, own in zip(self.rows, rows.reshape(self.count, -1))]
        values = (torch.cat(parts) if self.count > 1 else parts[0]).unflatten(0, rows.shape)
        if self.scaling:
            shift, factor, low, high = self.scaling
            values = values.clamp(low, high).sub_(shift).mul_(factor)
        x = self.weights.new_zeros(*rows.shape, self.weights.shape[2])
        x[..., : self.width] = values
        x[..., self.width].fill_(self.lanes.rule.intercept)
        blocks = x.unflatten(1, (-1, BLOCK))
        for at, (block, gram) in enumerate(zip(blocks.unbind(1), (blocks @ blocks.mT).unbind(1))):
            found = self.scan(self.weights @ block.mT, gram, visits.block(at), self.lanes.rule.margin, averages)
            if averages and self.mean is not None:
                self.mean.addcmul_(self.weights, found.kept).baddbmm_(found.averaged, block)
            self.weights.addcmul_(self.weights, found.lost, value=-1).baddbmm_(found.taken, block)

    def results(self) -> list[Tensor]:
        weights = self.weights
        if self.mean is not None:
            counted = (self.lanes.t - self.lanes.first_averaged) * self.lanes.share
            weights = torch.where(counted > 0, self.mean / counted, weights)
        by_lane = torch.from_numpy(self.groups.ravel().argsort()).to(weights.device)
        return [own[by_lane, : self.width + 1].T.contiguous() for own in weights.view(self.count, -1, weights.shape[2])]


def _shape(problem: Problem) -> tuple[object, ...]:
    return problem.X.width, problem.X.values.dtype, problem.lanes.folds, len(problem.lanes), bool(problem.scalers)


def train(
    problems: Sequence[Problem], schedule: Schedule, checkpoints: Sequence[int], runtime: Runtime, scan: Scan
) -> Iterator[list[Tensor]]:
    batches = [_Batch(list(alike), schedule, runtime, scan) for _, alike in groupby(problems, _shape)]
    steppers: list[Stepper] = []
    averaged = None
    for epochs, order in schedule.stages(checkpoints, problems[0].lanes.rule):
        if averaged != (averaged := problems[0].lanes.rule.averages_in(epochs, schedule)):
            visits = schedule.rows * schedule.epochs // 2
            steppers = [
                Stepper(partial(b.step, averages=averaged), b.shape, runtime, visits // b.shape[1]) for b in batches
            ]
        for batch, stepper in zip(batches, steppers):
            stepper.visit(batch.orders(order), len(epochs) / schedule.epochs * batch.count / len(problems))
        if epochs.stop in (*checkpoints, schedule.epochs):
            yield [weights for batch in batches for weights in batch.results()]
