"""A learned scaling of columns: x becomes (x - shift) * factor, in training after outliers are limited."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Rows, Values, bounds, entry
from torch_hw.features.statistics import limited
from torch_hw.runtime import memory, simd, threads
from torch_hw.runtime.arrays import Floats, aligned_zeros
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Vec, Width

_MOST_SHIFTED = 0.3  # share of the columns past which sparse rows become dense
_STRIP, _ONE = simd.width(8), simd.width(1)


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
        """For `scale_row`: [4, columns]."""
        limits = np.repeat([[-np.inf], [np.inf]], len(self.shift), 1) if self.limits is None else self.limits
        return np.array([self.shift, self.factor, *limits], self.shift.dtype)

    def makes_dense(self, X: Matrix) -> bool:
        return not X.sparse or int(np.count_nonzero(self.shift)) > _MOST_SHIFTED * X.width

    def apply(self, X: Matrix, dtype: DTypeLike) -> Matrix:
        """Offsets come off before the values are narrowed to `dtype`."""
        if self.makes_dense(X):
            size = 2 * len(X) * X.width * np.dtype(dtype).itemsize
            memory.require(size, "the scaled rows", "use scale auto or maxabs, which keep sparse rows sparse")
            out = aligned_zeros(X.shape, dtype)
            threads.over_range(partial(_scale, X.arrays, self.table, out), len(X), out.size)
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
def scale_values(x: Vec, shift: Vec, factor: Vec, low: Vec, high: Vec) -> Vec:
    return (simd.at_most(simd.at_least(x, low), high) - shift) * factor


@inline
def _store_scaled(x: Vec, table: Floats, column: int, out: Floats, size: Width) -> None:
    width = table.shape[1]
    shift, factor = simd.load(table, column, size), simd.load(table, width + column, size)
    low, high = simd.load(table, 2 * width + column, size), simd.load(table, 3 * width + column, size)
    simd.store(out, column, simd.cast(scale_values(simd.cast(x, table), shift, factor, low, high), out))


@inline
def _scale_strips(values: Values, start: int, table: Floats, out: Floats) -> None:
    """The last strip overlaps the one before, since masked stores are slow on some processors."""
    if values is not None:
        for at in range(0, len(out), len(_STRIP)):
            column = min(at, len(out) - len(_STRIP))
            _store_scaled(simd.load(values, start + column, _STRIP), table, column, out, _STRIP)


@inline
def scale_row(X: Rows, row: int, table: Floats, out: Floats) -> None:
    start, stop = bounds(X, row)
    if X.indices is None and X.width >= len(_STRIP):
        _scale_strips(X.values, start, table, out)
        return
    for column in range(0 if X.indices is None else X.width):
        out[column] = -table[0, column] * table[1, column]
    for at in range(start, stop):
        column, value = entry(X, start, at)
        _store_scaled(simd.full(table, value, _ONE), table, column, out, _ONE)


@jit
def _scale(X: Rows, table: Floats, out: Floats, start: int, stop: int) -> None:
    for row in range(start, stop):
        scale_row(X, row, table, out[row])
