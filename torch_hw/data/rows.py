"""One way for compiled loops to walk a row, whatever the layout.

Loops take the four values of `Matrix.arrays`. Without `indptr` and `indices` the rows are dense, and
without `values` every stored value is 1. Numba compiles only the branch that applies.
"""

from typing import Any

import numpy as np

from torch_hw.runtime import simd
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.jit import inline

type Indices = Ints | None
type Values = Floats | None


@inline
def bounds(indptr: Indices, row: int, width: int) -> tuple[int, int]:
    if indptr is None:
        return row * width, (row + 1) * width
    return indptr[row], indptr[row + 1]


@inline
def entry(indices: Indices, values: Values, start: int, at: int) -> tuple[Any, Any]:
    """The column and the value of entry `at` of the row that begins at `start`."""
    column = at - start if indices is None else np.intp(indices[np.uintp(at)])
    return column, np.float32(1) if values is None else values[np.uintp(at)]


@inline
def prefetch(array: Indices | Values, offset: int | np.integer) -> None:
    if array is not None:
        simd.prefetch(array, offset)
