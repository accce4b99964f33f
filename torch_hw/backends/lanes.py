"""What the sequential learners hand to a back end. A *lane* is one binary model in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.data.labels import class_pairs
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaler import Scaler
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.jit import jit
from torch_hw.runtime.shuffle import visit_order

_VISITS_A_STAGE = 1 << 22


@dataclass(frozen=True, eq=False)
class Schedule:
    """The order of visits, which all lanes share."""

    rows: int
    epochs: int
    seed: int = 0
    shuffle: bool = True
    first_step: int = 0  # t at the start
    places: Ints | None = None  # if only some rows are visited: the number of each among those, else -1
    _latest: dict[range, Ints] = field(default_factory=dict)

    def of_rows(self, rows: Ints) -> "Schedule":
        """The visits to these rows alone, which are numbered from 0."""
        places = np.full(self.rows, -1, np.int32)
        places[rows] = np.arange(len(rows))
        return replace(self, places=places)

    def stages(self, checkpoints: Sequence[int] = (), rule: "Rule | None" = None) -> Iterator[tuple[range, Ints]]:
        """Runs of whole epochs, and their visits. None spans a checkpoint, or the start of the rule's mean."""
        ends = {*range(0, self.epochs, max(1, _VISITS_A_STAGE // self.rows)), *checkpoints, self.epochs}
        ends |= {int(self.epochs * (1 - rule.averaged))} if rule else set()
        for start, stop in pairwise(sorted(ends)):
            epochs = range(start, stop)
            if (order := self._latest.get(epochs)) is None:
                order = visit_order(self.rows, epochs, self.seed, self.shuffle)
                if self.rows * self.epochs <= _VISITS_A_STAGE:  # for the next pair of classes
                    self._latest[epochs] = order
            if self.places is not None:
                kept = np.empty(len(order) + 1, np.uint32)
                order = kept[: _renumber(order, self.places, kept)]
            yield epochs, order


@jit
def _renumber(order: Ints, places: Ints, kept: Ints) -> int:
    count = 0
    for row in order:
        kept[np.uintp(count)] = places[row]
        count += places[row] >= 0
    return count


class Rule(NamedTuple):
    """What a visit does. The defaults are the SVM's four lines; the perceptron has no margin, and a rate of 1."""

    margin: float = 1.0
    shrinks: bool = True
    intercept: float = 0.0  # the square of the constant feature
    averaged: float = 0.0  # the share of the steps, at the end, over which the mean is taken: 0, 1/2 or 1

    def averages_in(self, epochs: range, schedule: Schedule) -> bool:
        return bool(self.averaged) and epochs.start >= int(schedule.epochs * (1 - self.averaged))


class LaneTable(NamedTuple):
    """One number for each lane."""

    fold: Ints
    positive: Ints  # the class whose y is +1
    C: Floats
    rho0: Floats
    first_averaged: Ints  # of the lane's steps
    averaged_steps: Ints  # at least 1


@dataclass(frozen=True, eq=False)
class Lanes:
    """A lane for each (fold, candidate, output), in that order. It skips the rows whose owner is its fold."""

    labels: Ints  # int32
    owners: Ints  # int32
    classes: int
    folds: int
    C: Floats  # of each candidate
    rho0: Floats
    rule: Rule
    pairs: bool = False  # whether an output is a pair of classes, which sees only their rows, or one against the rest
    row_weights: Floats | None = None
    class_weights: Floats | None = None  # [folds, classes]

    @cached_property
    def sides(self) -> Ints:
        """[outputs, 2]: the class whose y is -1, or -1 for all the rest, and the class whose y is +1."""
        if self.pairs:
            return class_pairs(self.classes)
        return np.array([(-1, label) for label in range(int(self.classes == 2), self.classes)])

    def __len__(self) -> int:
        return self.folds * len(self.C) * len(self.sides)

    def weights(self, fold: int) -> Floats:
        """Each row's own weight, times its class's."""
        weights = np.ones(len(self.labels)) if self.row_weights is None else self.row_weights
        return weights if self.class_weights is None else weights * self.class_weights[fold, self.labels]

    def of_pair(self, rows: Ints, pair: Ints) -> "Lanes":
        """The lanes of one pair, over its own rows."""
        return replace(
            self,
            labels=(self.labels[rows] == pair[1]).astype(np.int32),
            owners=self.owners[rows],
            classes=2,
            pairs=False,
            row_weights=None if self.row_weights is None else self.row_weights[rows],
            class_weights=None if self.class_weights is None else self.class_weights[:, pair],
        )

    def groups(self, by_fold: bool) -> Ints:
        """[groups, lanes] numbers of the lanes that see the same pair's rows and, if `by_fold`, hold out the same."""
        lanes = np.arange(len(self)).reshape(self.folds, len(self.C), -1)
        lanes = lanes.transpose(2, 0, 1) if self.pairs else lanes[None]
        return np.ascontiguousarray(lanes).reshape(len(lanes) * (self.folds if by_fold else 1), -1)

    def table(self, epochs: int) -> LaneTable:
        fold, candidate, output = np.indices((self.folds, len(self.C), len(self.sides))).reshape(3, -1)
        steps = np.zeros(len(fold), np.int64)
        if self.rule.averaged:
            cells = (self.owners.astype(np.int64) + 1) * self.classes + self.labels
            held = np.bincount(cells, minlength=(self.folds + 1) * self.classes).reshape(-1, self.classes)
            rows = held.sum(0) - held[1:]
            steps = epochs * (rows[:, self.sides].sum(2)[fold, output] if self.pairs else rows.sum(1)[fold])
        first = (steps * (1 - self.rule.averaged)).astype(np.int64)
        averaged = np.maximum(1, steps - first)
        return LaneTable(fold, self.sides[output, 1], self.C[candidate], self.rho0[candidate], first, averaged)


@dataclass(frozen=True, eq=False)
class Problem:
    """Linear lanes and their rows."""

    X: Matrix
    lanes: Lanes
    scalers: Sequence[Scaler] = ()  # if any, one for each fold, to be applied to a few rows at a time
    start: Tensor | None = None  # weights to carry on from
    signed: bool = False  # whether X holds indicators, equally many a row, that stand for 2X - 1

    @cached_property
    def scaling(self) -> Floats | None:
        """The tables of all the scalers."""
        if self.signed:
            return Scaler(*np.repeat([[0.5], [2]], self.X.width, 1).astype(self.X.values.dtype)).table[None]
        return np.stack([scaler.table for scaler in self.scalers]) if self.scalers else None


class Expansions(NamedTuple):
    """Kernel lanes' coefficients, each [kernels, lanes, rows]. A lane whose scores overflowed has NaN."""

    last: Tensor
    mean: Tensor | None
    updates: Tensor  # [kernels, lanes, epochs] counts, for a rule that does not shrink
