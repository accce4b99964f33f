"""A learned scaling of columns: x becomes (x - shift) * factor, in training after outliers are limited."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Indices, Values, bounds, entry
from torch_hw.features.statistics import limited
from torch_hw.runtime import memory, threads
from torch_hw.runtime.arrays import Floats, aligned_zeros
from torch_hw.runtime.jit import inline, jit

_MOST_SHIFTED = 0.3  # share of the columns past which sparse rows become dense


@dataclass(frozen=True, eq=False)
class Scaler:
    """Its numbers are float64 where the model is, or where float32 would blur a column."""

    shift: Floats
    factor: Floats
    limits: Floats | None = None  # [2, columns]

    @classmethod
    def identity(cls, width: int, dtype: DTypeLike) -> "Scaler":
        return cls(np.zeros(width, dtype), np.ones(width, dtype))

    @cached_property
    def table(self) -> Floats:
        """For `scale_row`."""
        limits = np.repeat([[-np.inf], [np.inf]], len(self.shift), 1) if self.limits is None else self.limits
        return np.array([self.shift, self.factor, *limits], self.shift.dtype)

    def makes_dense(self, X: Matrix) -> bool:
        return not X.sparse or int(np.count_nonzero(self.shift)) > _MOST_SHIFTED * X.width

    def apply(self, X: Matrix, dtype: DTypeLike) -> Matrix:
        """Offsets come off before the values are narrowed to `dtype`."""
        if self.makes_dense(X):
            size = 2 * len(X) * X.width * np.dtype(dtype).itemsize
            memory.require(size, "the scaled rows", "use scale auto or maxabs, which keep sparse rows sparse")
            out, arrays = aligned_zeros(X.shape, dtype), X.arrays
            threads.over_range(lambda start, stop: _scale(*arrays, self.table, out, start, stop), len(X), out.size)
            return Matrix.dense(out)
        X = X if self.limits is None else limited(X, self.limits)
        if len(shifted := np.flatnonzero(self.shift)):
            indptr = np.arange(len(X) + 1) * len(shifted)
            shifts = sp.csr_matrix((np.tile(self.shift[shifted], len(X)), np.tile(shifted, len(X)), indptr), X.shape)
            X = Matrix.from_scipy(X.to_scipy() - shifts)
        return X.with_values((X.values * self.factor[X.indices]).astype(dtype, copy=False))


def scaled(X: Matrix, scaler: Scaler | None, dtype: DTypeLike) -> Matrix:
    return X.astype(dtype) if scaler is None else scaler.apply(X, dtype)


@inline
def _scaled_value(x: float, table: Floats, column: int) -> float:
    low, high = table[2, np.uintp(column)], table[3, np.uintp(column)]
    x = low if x < low else x
    return ((high if x > high else x) - table[0, np.uintp(column)]) * table[1, np.uintp(column)]


@inline
def scale_row(
    indptr: Indices, indices: Indices, values: Values, width: int, row: int, table: Floats, out: Floats
) -> None:
    start, stop = bounds(indptr, row, width)
    if indices is not None:
        for column in range(width):
            out[column] = -table[0, column] * table[1, column]
    for offset in range(stop - start):
        column, x = entry(indices, values, start, start + offset)
        out[np.uintp(column)] = _scaled_value(x, table, column)


@jit
def _scale(
    indptr: Indices, indices: Indices, values: Values, width: int, table: Floats, out: Floats, start: int, stop: int
) -> None:
    for row in range(start, stop):
        scale_row(indptr, indices, values, width, row, table, out[row])
