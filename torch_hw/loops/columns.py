"""Reductions over columns. Sparse rows stay sparse."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.loops.rows import bounds, entry
from torch_hw.runtime import threads
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.jit import jit

_VALUES_A_CALL = 1 << 26  # stored values between two chances to answer Ctrl-C


class ColumnStats(NamedTuple):
    """Of each column, zeros included."""

    filled: np.ndarray  # share of rows that are not zero
    mean: np.ndarray
    mean_square: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        variance = self.mean_square - self.mean**2
        # Far from zero, that difference is only rounding; the range then gives the right magnitude.
        return np.where(variance > 1e-13 * self.mean_square, variance, (self.high - self.low) ** 2 / 12)


def column_stats(X: Matrix, rows: np.ndarray | None = None) -> ColumnStats:
    rows = np.arange(len(X)) if rows is None else rows
    filled, total, squares = np.zeros((3, X.width))
    low, high = np.full(X.width, np.inf, X.values.dtype), np.full(X.width, -np.inf, X.values.dtype)
    for span in threads.spans(len(rows), int(_VALUES_A_CALL / (1 + X.row_size))):
        _measure(*X.arrays, rows[span], filled, total, squares, low, high)
    has_zero = filled < len(rows)
    low, high = np.where(has_zero, np.minimum(low, 0), low), np.where(has_zero, np.maximum(high, 0), high)
    return ColumnStats(
        filled / len(rows), total / len(rows), squares / len(rows), low.astype(float), high.astype(float)
    )


@jit
def _measure(
    indptr: Any,
    indices: Any,
    values: Any,
    width: int,
    rows: Any,
    filled: Any,
    total: Any,
    squares: Any,
    low: Any,
    high: Any,
) -> None:
    for row in rows:
        start, stop = bounds(indptr, row, width)
        for offset in range(stop - start):
            column, x = entry(indices, values, start, start + offset)
            column = np.uintp(column)
            filled[column] += x != 0
            total[column] += x
            squares[column] += np.float64(x) * x
        for offset in range(stop - start):  # a loop of its own, so that both vectorise
            column, x = entry(indices, values, start, start + offset)
            column = np.uintp(column)
            low[column] = x if x < low[column] else low[column]
            high[column] = x if x > high[column] else high[column]


def add_rows(sums: Tensor, X: Matrix, groups: np.ndarray, weights: np.ndarray | None, runtime: Runtime) -> None:
    """Add each row, times its weight, to row `groups[row]` of the contiguous [groups, columns] `sums`."""
    if runtime.backend == "numba":
        _add_rows(*X.arrays, groups, weights, sums.numpy())
        return
    values, group = runtime.tensor(X.values, sums.dtype), runtime.tensor(groups, torch.int64)
    row = torch.arange(len(X), device=runtime.device)[:, None]
    cells: tuple[Tensor, ...] = (group,)
    if X.sparse:
        row = torch.repeat_interleave(runtime.tensor(np.diff(X.indptr)), output_size=len(values))
        cells = (group[row], runtime.tensor(X.indices, torch.int64))
    if weights is not None:
        values = values * runtime.tensor(weights, sums.dtype)[row]
    sums.index_put_(cells, values, accumulate=True)  # unlike index_add_, this is repeatable on CUDA


@jit
def _add_rows(indptr: Any, indices: Any, values: Any, width: int, groups: Any, weights: Any, sums: Any) -> None:
    for row in range(len(groups)):
        target = sums[groups[row]]
        weight = 1.0 if weights is None else weights[row]
        start, stop = bounds(indptr, row, width)
        for offset in range(stop - start):
            column, x = entry(indices, values, start, start + offset)
            target[np.uintp(column)] += weight * x
