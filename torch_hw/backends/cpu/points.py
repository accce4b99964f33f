"""A kernel's base for sparse or narrow rows, at a cost that follows a row's non-zeros."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.cpu.kernel_rows import store_some, strip
from torch_hw.backends.points import CACHED_VALUES, SPARSEST_DENSE, Block, Points
from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Rows, bounds, entry
from torch_hw.runtime import simd, threads
from torch_hw.runtime.arrays import Floats, Ints, aligned_zeros
from torch_hw.runtime.jit import jit
from torch_hw.runtime.memory import SIDE


class _ColumnIndex(NamedTuple):
    """Points by column: frequent columns as dense rows of `table`, and the others as lists."""

    slots: Ints  # [columns]: the row of `table`, or -1
    table: Floats  # [frequent + 1, points and padding]; the last row is added to every product
    indptr: Ints
    points: Ints
    values: Floats


class IndexedPoints(Points):
    def _lay_out(self, X: Matrix, norms: Floats) -> None:
        factor, self.strip = -2 if self.name == "rbf" else 1, strip(self.precision)
        slots, lists = np.arange(X.width), (np.zeros(X.width + 1, np.int64), np.zeros(0, np.int32), norms[:0])
        if X.sparse:
            most_frequent = self.backend.memory.count(len(X) * X.values.itemsize, SIDE)
            frequent = X.column_counts() >= max(SPARSEST_DENSE * len(X), X.values.size / most_frequent)
            rare = Matrix.from_scipy(X.keep_entries(~frequent[X.indices], X.indices, X.width).to_scipy().T.tocsr())
            slots = np.where(frequent, frequent.cumsum() - 1, -1)
            lists = (rare.indptr, rare.indices, factor * rare.values)
            X = X.select_columns(np.flatnonzero(frequent)).to_dense()
        # A spare strip lets loads run past the end; an odd stride in cache lines spreads rows over the cache.
        table = aligned_zeros((X.width + 1, ((len(X) + len(self.strip)) // 16 + 1 | 1) * 16), self.precision)
        table[:-1, : len(X)], table[-1, : len(X)] = factor * X.values.T, norms
        self.index = _ColumnIndex(slots, table, *lists)
        self.tile_size = min(self.tile_size, CACHED_VALUES)
        self.run = max(256, CACHED_VALUES // len(table) // 64 * 64)  # points whose columns stay in cache

    def block_of(self, X: Matrix) -> Block:
        return Block(*self._prepare(X))

    def take(self, rows: Tensor) -> Block:
        return self.block_of(self.X.take(rows.numpy()))

    def among(self, rows: Tensor) -> Tensor:
        points = IndexedPoints(self.X.take(rows.numpy()), self.kernels, self.backend)
        return points.base(points.block_of(points.X), slice(0, len(rows)))

    def each(self, function: Callable[[slice], None], spans: list[slice], pairs: int) -> None:
        threads.run(function, spans, pairs)

    def base(self, block: Block, span: slice, out: Tensor | None = None) -> Tensor:
        shape, narrow = (len(block.rows), span.stop - span.start), self.backend.host_dtype
        base = np.empty(shape, self.precision) if out is None or self.precision != narrow else out.numpy()
        spare = (np.empty(len(self.index.table), np.int64), np.empty(len(self.index.table), self.precision))
        rows: Matrix = block.rows
        for first in range(span.start, span.stop, self.run):
            last = min(first + self.run, span.stop)
            _products(rows.arrays, block.norms, self.index, first, last, base, span.start, spare, self.strip)
        if self.precision == narrow:
            return torch.from_numpy(base)
        if out is None:
            return torch.from_numpy(base.astype(narrow))
        out.numpy()[:] = base
        return out


@jit
def _products(
    X: Rows,
    offsets: Floats,
    index: _ColumnIndex,
    first: int,
    last: int,
    out: Floats,
    origin: int,
    spare: tuple[Ints, Floats],
    size: simd.Width,
) -> None:
    """out[i, j - origin] = offsets[i] + the product of row i with point j, for the points in first..last."""
    starts, factors = spare
    stride = index.table.shape[1]
    for row in range(len(offsets)):
        start, stop = bounds(X, row)
        frequent = 0
        for at in range(start, stop):
            column, x = entry(X, start, at)
            starts[frequent], factors[frequent] = index.slots[column] * stride, x
            frequent += index.slots[column] >= 0
        for point in range(first, last, len(size)):
            sums = simd.load(index.table, index.table.size - stride + point, size) + offsets[row]
            for at in range(frequent):
                sums = simd.fma(factors[at], simd.load(index.table, starts[at] + point, size), sums)
            store_some(out, row * out.shape[1] + point - origin, last - point, sums, size)
        for at in range(start, stop if frequent < stop - start else start):
            column, x = entry(X, start, at)
            low, end = index.indptr[column], index.indptr[column + 1]
            high = end if first else low
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if index.points[middle] < first else (low, middle)
            while x != 0 and low < end and index.points[low] < last:
                out[row, np.uintp(index.points[low] - origin)] += x * index.values[low]
                low += 1
