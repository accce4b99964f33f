"""Training rows with their labels, and the folds that hold some of them out."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from torch_hw.data.labels import check_classes, output_count
from torch_hw.data.matrix import Matrix
from torch_hw.runtime.errors import InputError

MOST_ROWS = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Dataset:
    X: Matrix
    labels: np.ndarray  # int32 indices into `classes`
    classes: np.ndarray
    weights: np.ndarray | None = None  # float64, one a row
    has_missing: bool = False  # whether X holds NaN, to be filled from each fold's training rows
    origin: np.ndarray | None = None  # each row's place among those that the user gave, if some are left out
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if len(self.labels) != len(self.X):
            raise InputError(f"inconsistent numbers of samples: X has {len(self.X)} rows and y {len(self.labels)}")
        if len(self.X) > MOST_ROWS:
            raise InputError(f"{len(self.X):,} rows are past the limit of {MOST_ROWS:,}; use a sample")

    @classmethod
    def checked(cls, *fields: Any, **named: Any) -> "Dataset":
        data = cls(*fields, **named)
        check_classes(data.classes, len(data))
        return data

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def outputs(self) -> int:
        return output_count(len(self.classes))

    def remember[Value](self, key: Hashable, measure: Callable[[], Value]) -> Value:
        """Something about these rows that is worked out only once."""
        if key not in self._memo:
            self._memo[key] = measure()
        return self._memo[key]

    def take(self, rows: np.ndarray) -> "Dataset":
        weights = None if self.weights is None else self.weights[rows]
        origin = rows.astype(np.int64, copy=False) if self.origin is None else self.origin[rows]
        return Dataset(self.X.take(rows), self.labels[rows], self.classes, weights, self.has_missing, origin)


@dataclass(frozen=True, eq=False)
class Folds:
    """Folds that hold out disjoint sets of rows, so that one number a row describes them all.

    Fold k trains on the rows whose owner is not k, and is scored on rows[starts[k]:starts[k + 1]].
    A position in `rows` is a slot: held-out scores are listed by slot.
    """

    owners: np.ndarray  # int32; -1 for a row that every fold trains on
    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_owners(cls, owners: np.ndarray, count: int) -> "Folds":
        # The narrowest type lets NumPy use its radix sort.
        order = np.argsort((owners + 1).astype(np.min_scalar_type(count)), kind="stable")
        ends = np.cumsum(np.bincount(owners + 1, minlength=count + 1))
        return cls(owners.astype(np.int32), order[ends[0] :], ends - ends[0])

    @classmethod
    def whole(cls, rows: int) -> "Folds":
        """One fold that holds nothing out: a single fit."""
        return cls(np.full(rows, -1, np.int32), np.zeros(0, np.int64), np.zeros(2, np.int64))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def fold_of_slot(self) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.starts))

    def training_rows(self, fold: int = 0) -> np.ndarray:
        return np.flatnonzero(self.owners != fold)

    def slots(self, span: slice) -> slice:
        return slice(int(self.starts[span.start]), int(self.starts[span.stop]))

    def subset(self, span: slice) -> "Folds":
        """The folds of `span`, numbered from 0."""
        if span.stop - span.start == len(self):
            return self
        inside = (self.owners >= span.start) & (self.owners < span.stop)
        starts = self.starts[span.start : span.stop + 1]
        owners = np.where(inside, self.owners - span.start, -1).astype(np.int32)
        return Folds(owners, self.rows[self.slots(span)], starts - starts[0])

    def among(self, rows: np.ndarray) -> "Folds":
        """The same folds over only these rows, less any fold that then holds nothing out."""
        places = np.full(len(self.owners), -1)
        places[rows] = np.arange(len(rows))
        held = places[self.rows]
        sizes = np.bincount(self.fold_of_slot[held >= 0], minlength=len(self))
        numbers = np.append(np.where(sizes, np.sign(sizes).cumsum() - 1, -1), -1).astype(np.int32)
        return Folds(numbers[self.owners[rows]], held[held >= 0], np.append(0, sizes[sizes > 0].cumsum()))

    def one_by_one(self) -> Iterator[tuple["Folds", slice]]:
        """Each fold alone, with its slots."""
        for fold in range(len(self)):
            yield self.subset(slice(fold, fold + 1)), self.slots(slice(fold, fold + 1))

    def training_totals(self, data: Dataset) -> np.ndarray:
        """The weight of each fold's training rows in each class: [folds, classes]."""
        classes = len(data.classes)
        cells = (self.owners.astype(np.int64) + 1) * classes + data.labels
        held = np.bincount(cells, data.weights, (len(self) + 1) * classes).reshape(-1, classes)
        return (held.sum(0) - held[1:]).astype(np.float64)
