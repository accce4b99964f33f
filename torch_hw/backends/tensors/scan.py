"""The sequential part of the block form, and the tables that it reads.

For visit j of a block, with margins m and coefficients a of the block's rows:

    u = step[j]  where y[j] * m[j] <= margin, else 0
    m = (1 - rate[j]) * m + gram[j] * u
    a = (1 - rate[j]) * a,  a[j] = u

Bodies subtract rate * m and never form 1 - rate, which float32 cannot hold for small rates.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.lanes import Lanes, Schedule
from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.context import Runtime

BLOCK = 64  # visits a scan


class Visits(NamedTuple):
    """Each is [groups, lanes, visits]. Where a lane skips a row, its step, rate and share are 0."""

    y: Tensor
    steps: Tensor
    rates: Tensor
    shares: Tensor  # of the weights after this visit in the mean

    def block(self, at: int) -> "Visits":
        return Visits(*(table[..., at * BLOCK : (at + 1) * BLOCK] for table in self))


class Scanned(NamedTuple):
    """The weights become (1 - lost) * w + taken @ rows, and their mean gains kept * w + averaged @ rows."""

    taken: Tensor  # [groups, lanes, BLOCK]
    lost: Tensor  # [groups, lanes, 1]
    averaged: Tensor
    kept: Tensor


Scan = Callable[[Tensor, Tensor, Visits, float, bool], Scanned]


def scan(margins: Tensor, gram: Tensor, visits: Visits, margin: float, averages: bool) -> Scanned:
    """`gram` is [groups, BLOCK, BLOCK]. `margins` is overwritten."""
    taken, averaged = torch.zeros_like(margins), torch.zeros_like(margins)
    lost, kept = torch.zeros_like(margins[..., :1]), torch.zeros_like(margins[..., :1])
    columns = (table.split(1, 2) for table in (margins, taken, *visits))
    for products, m, a, y, step, rate, share in zip(gram.split(1, 1), *columns):
        u = torch.where(y * m <= margin, step, 0)
        margins.addcmul_(margins, rate, value=-1).addcmul_(products, u)
        taken.addcmul_(taken, rate, value=-1)
        lost.addcmul_(1 - lost, rate)
        a.copy_(u)
        if averages:
            averaged.addcmul_(taken, share)
            kept.addcmul_(1 - lost, share)
    return Scanned(taken, lost, averaged, kept)


class DeviceLanes:
    """Groups of equally many lanes on the device, from problems that differ only in their folds and candidates."""

    def __init__(self, problems: Sequence[Lanes], groups: Ints, schedule: Schedule, runtime: Runtime) -> None:
        def floats(array: np.ndarray) -> Tensor:
            return runtime.tensor(array, runtime.dtype)

        first, tables = problems[0], [lanes.table(schedule.epochs) for lanes in problems]
        fold, positive, C, rho0, first_averaged, averaged_steps = (
            np.concatenate([column[groups] for column in columns])[..., None] for columns in zip(*tables)
        )
        self.rule, self.labels = first.rule, runtime.tensor(first.labels, torch.int64)
        self.offsets = runtime.tensor(np.arange(len(problems)).repeat(len(groups))[:, None] * len(first.labels))
        self.owners = runtime.tensor(np.concatenate([lanes.owners for lanes in problems]))
        self.fold, self.positive = runtime.tensor(fold, torch.int32), runtime.tensor(positive)
        self.C, self.clock = floats(C), floats(C / rho0 + schedule.first_step)
        self.first_averaged, self.share = runtime.tensor(first_averaged), floats(1 / averaged_steps)
        self.t = torch.zeros_like(self.first_averaged)
        self.row_weights = None if first.row_weights is None else floats(first.row_weights)
        costs = [
            lanes.class_weights[table.fold[groups]]
            for lanes, table in zip(problems, tables)
            if lanes.class_weights is not None
        ]
        self.costs = floats(np.concatenate(costs)) if costs else None

    def visit(self, order: Tensor) -> tuple[Tensor, Visits]:
        """For [groups, visits] rows padded with -1: the rows, and their tables. Each lane's t moves on."""
        rows = order.clamp(min=0)
        labels = self.labels[rows][:, None]
        trains = (self.owners[rows + self.offsets][:, None] != self.fold) & (order >= 0)[:, None]
        after = trains.cumsum(2).add_(self.t)
        self.t.copy_(after[..., -1:])
        y = (labels == self.positive).to(self.C.dtype).mul_(2).sub_(1)
        if self.rule.shrinks:
            rates = torch.where(trains, self.C / (self.clock + (after - 1)), 0)
            steps = y * (rates * self.C)
        else:
            rates, steps = torch.zeros_like(y), y * trains
        if self.row_weights is not None:
            steps *= self.row_weights[rows][:, None]
        if self.costs is not None:
            steps *= self.costs.gather(2, labels.expand_as(steps))
        shares = (trains & (after > self.first_averaged)) * self.share if self.rule.averaged else rates
        return rows, Visits(y, steps, rates, shares)
