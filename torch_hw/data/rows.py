"""One way for compiled loops to walk a row, whatever the layout."""

from typing import NamedTuple

import numpy as np

from torch_hw.runtime import simd
from torch_hw.runtime.arrays import Floats, Ints, float32, intp
from torch_hw.runtime.jit import inline

type Indices = Ints | None
type Values = Floats | None


class Rows(NamedTuple):
    """A `Matrix` in a loop. Numba compiles only the branch that applies to an argument which is None."""

    indptr: Indices  # None, with `indices`, for dense rows
    indices: Indices
    values: Values  # flat, or None if every stored value is 1
    width: int


@inline
def index_or(array: Indices, at: int, default: int) -> int:
    return default if array is None else intp(array[np.uintp(at)])


@inline
def value_or_one(array: Values, at: int) -> float:
    return float32(1) if array is None else array[np.uintp(at)]


@inline
def bounds(X: Rows, row: int) -> tuple[int, int]:
    return index_or(X.indptr, row, row * X.width), index_or(X.indptr, row + 1, (row + 1) * X.width)


@inline
def entry(X: Rows, start: int, at: int) -> tuple[int, float]:
    """The column and the value of entry `at` of the row that begins at `start`."""
    return index_or(X.indices, at, at - start), value_or_one(X.values, at)


@inline
def prefetch(array: Indices | Values, offset: int) -> None:
    if array is not None:
        simd.prefetch(array, offset)
