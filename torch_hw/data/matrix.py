"""Rows of features, dense or sparse. Only checked arrays get in, so compiled loops may trust them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from torch_hw.data.rows import Rows
from torch_hw.runtime import memory, threads
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.jit import jit

_DENSEST_SPARSE = 0.4  # share of non-zeros above which dense rows are the faster and hardly the larger
_WIDEST_LOOKUP = 1 << 24  # columns for which a table indexed by column beats sorting
_NARROWEST_SPARSE = 8
_VALUES_A_PIECE = 1 << 19
_FARTHEST_IN_FLOAT32 = 300  # spreads from zero


@dataclass(frozen=True, eq=False)
class Matrix:
    """Dense: `values` is [rows, columns]. Sparse: CSR, with sorted indices and no repeats."""

    shape: tuple[int, int]
    values: np.ndarray
    indices: Any = None  # int32, or int64 until `select_columns` narrows a matrix of 2**31 columns or more
    indptr: Any = None  # int64

    @classmethod
    def dense(cls, values: np.ndarray) -> "Matrix":
        return cls((values.shape[0], values.shape[1]), np.ascontiguousarray(values))

    @classmethod
    def csr(cls, shape: tuple[int, int], values: np.ndarray, indices: np.ndarray, indptr: np.ndarray) -> "Matrix":
        index_type = np.int32 if shape[1] < 2**31 else np.int64
        return cls(shape, plain(values, values.dtype), plain(indices, index_type), plain(indptr, np.int64))

    @classmethod
    def indicators(cls, shape: tuple[int, int], indices: np.ndarray, indptr: np.ndarray, dtype: DTypeLike) -> "Matrix":
        """Sparse rows of ones, whose values take no memory."""
        matrix = cls(shape, np.broadcast_to(np.ones((), dtype), len(indices)), indices, indptr)
        vars(matrix)["all_ones"] = True
        return matrix

    @classmethod
    def from_scipy(cls, matrix: Any) -> "Matrix":
        return cls.csr(matrix.shape, matrix.data, matrix.indices, matrix.indptr)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def sparse(self) -> bool:
        return self.indptr is not None

    @property
    def row_size(self) -> float:
        """Stored values in an average row."""
        return self.values.size / max(1, len(self))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (self.indices.nbytes + self.indptr.nbytes if self.sparse else 0)

    @cached_property
    def all_ones(self) -> bool:
        """Whether this is sparse indicator data, whose values a loop need not read."""
        return self.sparse and bool((self.values[:64] == 1).all() and (self.values == 1).all())

    @property
    def has_nan(self) -> bool:
        return bool(np.isnan(self.values.min(initial=0)))

    @cached_property
    def gaps(self) -> tuple[Ints, Ints]:
        """The missing cells' places among the values, and their columns."""
        places = np.flatnonzero(np.isnan(self.values))
        return places, self.indices[places] if self.sparse else places % self.width

    @property
    def arrays(self) -> Rows:
        if not self.sparse:
            return Rows(None, None, self.values.reshape(-1), self.width)
        return Rows(self.indptr, self.indices.view(np.uint32), None if self.all_ones else self.values, self.width)

    def row_sums(self) -> np.ndarray:
        if not self.sparse:
            return self.values.sum(1, np.float64)
        return np.diff(np.append(0, np.cumsum(self.values, dtype=np.float64))[self.indptr])

    def with_values(self, values: np.ndarray) -> "Matrix":
        return Matrix(self.shape, values, self.indices, self.indptr)

    def astype(self, dtype: DTypeLike) -> "Matrix":
        return self if self.values.dtype == dtype else self.with_values(self.values.astype(dtype))

    def to_scipy(self) -> Any:
        if not self.sparse:
            return self.to_sparse().to_scipy()
        indptr = self.indptr.astype(self.indices.dtype) if self.values.size < 2**31 else self.indptr
        return sp.csr_matrix((self.values, self.indices, indptr), self.shape)

    def to_dense(self) -> "Matrix":
        if not self.sparse:
            return self
        size = len(self) * self.width * self.values.itemsize
        memory.require(size, "a dense copy of the sparse rows", "choose settings that keep them sparse")
        return Matrix.dense(self.to_scipy().toarray())

    def to_sparse(self) -> "Matrix":
        if self.sparse:
            return self
        indptr = np.zeros(len(self) + 1, np.int64)
        np.cumsum(np.count_nonzero(self.values, axis=1), out=indptr[1:])
        values, indices = np.empty(indptr[-1], self.values.dtype), np.empty(indptr[-1], np.int32)
        threads.over_range(partial(_gather_nonzeros, self.values, indptr, values, indices), len(self), self.values.size)
        return Matrix(self.shape, values, indices, indptr)

    def in_best_layout(self) -> "Matrix":
        """Dense or sparse as the values suggest, so that the container never changes a result."""
        stored = self.values.size if self.sparse else sum_over(self.values.ravel(), _count_nonzeros)
        sparse = stored <= _DENSEST_SPARSE * len(self) * self.width and self.width >= _NARROWEST_SPARSE
        return self.to_sparse() if sparse else self.to_dense()

    def take(self, rows: np.ndarray | slice) -> "Matrix":
        if not self.sparse:
            return Matrix.dense(self.values[rows] if isinstance(rows, slice) else self.values.take(rows, 0))
        if not isinstance(rows, slice):
            return self._gathered(rows)
        if rows.stop - rows.start == len(self):
            return self
        indptr = self.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Matrix((len(indptr) - 1, self.width), self.values[entries], self.indices[entries], indptr - indptr[0])

    def _gathered(self, rows: Ints) -> "Matrix":
        """SciPy's indexing costs as much for a few rows as a small fit does."""
        starts = self.indptr[:-1][rows]
        indptr = np.append(0, np.cumsum(self.indptr[1:][rows] - starts))
        indices = np.empty(indptr[-1], self.indices.dtype)
        _gather_runs(self.indices, starts, indptr, indices)
        if self.all_ones:
            return Matrix((len(starts), self.width), np.ones(len(indices), self.values.dtype), indices, indptr)
        values = np.empty(len(indices), self.values.dtype)
        _gather_runs(self.values, starts, indptr, values)
        return Matrix((len(starts), self.width), values, indices, indptr)

    def column_counts(self) -> Ints:
        """The values that a sparse matrix stores in each column."""
        counts = np.zeros(self.width, np.int32)
        _count_columns(self.indices, counts)
        return counts

    def used_columns(self) -> np.ndarray:
        """The columns in which a sparse matrix stores anything."""
        if self.width > _WIDEST_LOOKUP:
            return np.unique(self.indices).astype(np.int64)
        return np.flatnonzero(self.column_counts() > 0)

    def select_columns(self, columns: np.ndarray, lookup: np.ndarray | None = None) -> "Matrix":
        """Only `columns`, which are sorted and distinct. `lookup` is their `column_lookup`, if that is at hand."""
        if len(columns) == self.width:
            return self
        if not self.sparse:
            return Matrix.dense(self.values.take(columns, 1))
        if not len(columns):
            return Matrix.dense(np.zeros((len(self), 0), self.values.dtype))
        if lookup is None and self.width <= 64 * self.values.size:
            lookup = column_lookup(columns, self.width)
        if lookup is None:
            indices = np.searchsorted(columns, self.indices)
            return self.keep_entries(columns.take(indices, mode="clip") == self.indices, indices, len(columns))
        values, indices, indptr = (np.empty_like(array) for array in (self.values, self.indices, self.indptr))
        _renumber(self.values, self.indices, self.indptr, lookup, values, indices, indptr)
        return Matrix((len(self), len(columns)), values[: indptr[-1]], indices[: indptr[-1]], indptr)

    def keep_entries(self, kept: np.ndarray, indices: np.ndarray, width: int) -> "Matrix":
        """The sparse entries marked in `kept`, renumbered to `indices` in a matrix `width` wide."""
        if kept.all():
            return Matrix.csr((len(self), width), self.values, indices, self.indptr)
        indptr = self.indptr - np.searchsorted(np.flatnonzero(~kept), self.indptr)
        return Matrix.csr((len(self), width), self.values[kept], indices[kept], indptr)


def column_lookup(columns: np.ndarray, width: int) -> np.ndarray | None:
    """Each column's place among `columns`, or -1; None if the matrix is too wide for such a table."""
    if width > _WIDEST_LOOKUP:
        return None
    lookup = np.full(width, -1, np.int32)
    lookup[columns] = np.arange(len(columns), dtype=np.int32)
    return lookup


@jit
def _count_columns(indices: Ints, counts: Ints) -> None:
    for column in indices:
        counts[np.uintp(column)] += 1


@jit
def _gather_runs(source: np.ndarray, starts: Ints, ends: Ints, target: np.ndarray) -> None:
    for run, start in enumerate(starts):
        for at in range(ends[run], ends[run + 1]):
            target[np.uintp(at)] = source[np.uintp(start + at - ends[run])]


@jit
def _renumber(
    values: Floats, indices: Ints, indptr: Ints, lookup: Ints, new_values: Floats, new_indices: Ints, ends: Ints
) -> None:
    kept = ends[0] = 0
    for at in range(len(indices)):  # apart from the rest, so that the cache misses overlap
        new_indices[at] = lookup[np.uintp(indices[at])]
    for row in range(len(indptr) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            column = new_indices[np.uintp(at)]
            new_values[np.uintp(kept)], new_indices[np.uintp(kept)] = values[np.uintp(at)], column
            kept += column >= 0
        ends[row + 1] = kept


def plain(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Contiguous, aligned and writable: one array type for Numba, and no warning from torch."""
    array = np.asarray(array)
    if array.dtype == dtype and array.flags.carray:
        return array
    with np.errstate(over="ignore"):
        return np.array(array, dtype, order="C")


def _count_nonzeros(values: Floats) -> int:
    return int(np.count_nonzero(values != 0))  # several times as fast on booleans


def sum_over(flat: Floats, measure: Callable[[Floats], float]) -> float:
    """Of pieces that stay in cache."""
    if len(flat) <= _VALUES_A_PIECE:
        return float(measure(flat))
    spans = threads.spans(len(flat), _VALUES_A_PIECE)
    return sum(threads.run(lambda span: float(measure(flat[span])), spans, len(flat) / 16))


@jit
def _gather_nonzeros(dense: Floats, indptr: Ints, values: Floats, indices: Ints, start: int, stop: int) -> None:
    for row in range(start, stop):
        at, column = indptr[row], 0
        while at < indptr[row + 1] and column < dense.shape[1]:
            values[at], indices[at] = dense[row, column], column
            at += dense[row, column] != 0
            column += 1


def is_far(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether a column lies so far from zero that float32 would blur its spread."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.minimum(abs(low), abs(high)) > _FARTHEST_IN_FLOAT32 * (high - low)


def narrowest(values: np.ndarray, dtype: str) -> np.ndarray:
    """[rows, columns] values in float32, unless `dtype` is float64 or that would blur a column."""
    if dtype == "float64" or values.dtype == np.float32 or not values.size:
        return values.astype(dtype, copy=False)
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    # The middle of a sample, so that a few zeros or typos do not hide a column's offset.
    sample = np.sort(values[:: 1 + len(values) // 32], 0)
    present = np.count_nonzero(sample == sample, 0)
    low, high = np.take_along_axis(sample, np.stack([present // 4, 3 * present // 4]), 0)
    far = is_far(low, high) | np.isnan(low)
    is_exact = np.array_equal(narrow[:, far], values[:, far], equal_nan=True)
    return narrow if is_exact and not np.isinf(narrow).any() else values
