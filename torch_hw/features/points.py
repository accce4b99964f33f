"""Rows laid out so that a kernel's base between them and a block of other rows is quick to work out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import Kernel
from torch_hw.loops import kernel_rows
from torch_hw.loops.blocks import DeviceRows
from torch_hw.loops.products import WIDEST_LOOPED_ROW, sparse_product
from torch_hw.runtime import threads
from torch_hw.runtime.context import NUMPY_TYPES, Runtime, aligned_zeros
from torch_hw.runtime.errors import InputError

_LARGEST_SAFE_EXPONENT = 300  # gamma * |x|^2 up to which float32 distances give K to about 1e-4
_SPARSEST_DENSE = 0.03  # share of non-zeros down to which dense storage gives the faster product
_CACHED_VALUES = 1 << 17  # that stay in a core's own cache from one pass to the next
_LARGEST_BLOCK = 256


class Block(NamedTuple):
    """Rows that are ready to be compared with `Points`."""

    rows: Any
    norms: Any  # squared lengths


def _squared_lengths(X: Matrix) -> np.ndarray:
    with np.errstate(over="ignore"):
        if not X.sparse:
            return np.einsum("ij,ij->i", X.values, X.values)
        rows = np.repeat(np.arange(len(X)), np.diff(X.indptr))
        return np.bincount(rows, X.values**2, len(X)).astype(X.values.dtype)


class Points(ABC):
    block_size = _LARGEST_BLOCK
    tile_size: int  # values of the base that are held at once

    def __init__(self, X: Matrix, kernels: Sequence[Kernel], runtime: Runtime) -> None:
        self.name, self.runtime, self.count = kernels[0].name, runtime, len(X)
        self.centre: np.ndarray | None = None
        self.precision = NUMPY_TYPES[runtime.dtype]
        # |u|^2 + |v|^2 - 2uv cancels when rows lie far from the origin, as measured in kernel widths.
        gamma = max(kernel.gamma for kernel in kernels)
        if self.name == "rbf" and gamma * float(_squared_lengths(X).max()) > _LARGEST_SAFE_EXPONENT:
            self.precision = NUMPY_TYPES[runtime.precise]
            self.centre = None if X.sparse else X.values.mean(0, np.float64).astype(self.precision)
        self.columns = X.used_columns() if X.sparse else None
        self.tile_size = runtime.budget // (64 * len(kernels))
        self._lay_out(*self._prepare(X))

    def _prepare(self, X: Matrix) -> tuple[Matrix, np.ndarray]:
        X = X.astype(self.precision)
        if self.centre is not None:
            X = Matrix.dense(X.to_dense().values - self.centre)
        norms = _squared_lengths(X) if self.name == "rbf" else np.zeros(len(X), self.precision)
        return X if self.columns is None else X.select_columns(self.columns), norms

    def spans(self, rows: int) -> list[slice]:
        """The points in runs whose base with that many rows makes a tile."""
        return threads.spans(self.count, max(16, self.tile_size // rows // 64 * 64))

    def for_each(self, function: Callable[[slice], None], spans: list[slice], pairs: int) -> None:
        """Call `function` on independent spans that work out `pairs` values of the base in all."""
        for span in spans:
            function(span)

    @abstractmethod
    def _lay_out(self, X: Matrix, norms: np.ndarray) -> None: ...

    @abstractmethod
    def block_of(self, X: Matrix) -> Block: ...

    @abstractmethod
    def base(self, block: Block, span: slice, out: Tensor | None = None) -> Tensor:
        """The [block, span of the points] base, in the contiguous `out` if there is one."""


class TensorPoints(Points):
    """Matrix products in torch, on any device."""

    def _lay_out(self, X: Matrix, norms: np.ndarray) -> None:
        runtime, itemsize = self.runtime, X.values.itemsize
        self.indptr, self.rows, self.norms = X.indptr, DeviceRows(X, runtime), runtime.tensor(norms)
        self.block_size = int(np.clip(runtime.budget // 8 // ((X.width + 1) * itemsize), 1, _LARGEST_BLOCK))
        if runtime.device.type == "cpu":
            self.tile_size = min(self.tile_size, 4 * _CACHED_VALUES)

    def block_of(self, X: Matrix) -> Block:
        X, norms = self._prepare(X)
        return Block(self.runtime.tensor(X.to_dense().values), self.runtime.tensor(norms))

    def take(self, rows: Tensor) -> Block:
        return Block(self.rows.take(rows), self.norms[rows])

    def base(self, block: Block, span: slice, out: Tensor | None = None) -> Tensor:
        points = self.rows
        if not points.sparse:
            return self.between(block, Block(points.values[span], self.norms[span]), out)
        entries = slice(self.indptr[span.start], self.indptr[span.stop])
        indptr = points.indptr[span.start : span.stop + 1] - entries.start
        products = sparse_product(points.values[entries], points.indices[entries], indptr, block.rows.T)
        return self._from_products(products.T, block.norms, self.norms[span], out)

    def between(self, left: Block, right: Block, out: Tensor | None = None) -> Tensor:
        if not callable(self.name):
            direct = out if left.rows.dtype == self.runtime.dtype else None
            return self._from_products(torch.mm(left.rows, right.rows.T, out=direct), left.norms, right.norms, out)
        values = torch.as_tensor(self.name(left.rows, right.rows)).detach()
        if values.shape != (wanted := (len(left.rows), len(right.rows))):
            raise InputError(f"a kernel must return [rows of A, rows of B] = {wanted}, not {tuple(values.shape)}")
        return (self.runtime.zeros(*wanted) if out is None else out).copy_(values)

    def _from_products(self, products: Tensor, left: Tensor, right: Tensor, out: Tensor | None) -> Tensor:
        if self.name == "rbf":
            torch.add(right, products, alpha=-2, out=products).add_(left[:, None])
        return products.to(self.runtime.dtype) if out is None else out.copy_(products)


class IndexedPoints(Points):
    """A compiled loop for sparse or narrow rows, whose cost follows a row's non-zeros."""

    def _lay_out(self, X: Matrix, norms: np.ndarray) -> None:
        factor, self.strip = -2 if self.name == "rbf" else 1, kernel_rows.strip(self.precision)
        slots, lists = np.arange(X.width), (np.zeros(X.width + 1, np.int64), np.zeros(0, np.int32), norms[:0])
        if X.sparse:
            least = len(X) * max(_SPARSEST_DENSE, 4 * X.values.nbytes / self.runtime.budget)
            frequent = np.bincount(X.indices, minlength=X.width) >= least
            rare = Matrix.from_scipy(X.keep_entries(~frequent[X.indices], X.indices, X.width).to_scipy().T.tocsr())
            slots, lists = (
                np.where(frequent, frequent.cumsum() - 1, -1),
                (rare.indptr, rare.indices, factor * rare.values),
            )
            X = X.select_columns(np.flatnonzero(frequent)).to_dense()
        # A spare strip lets loads run past the end; an odd stride in cache lines spreads rows over the cache.
        table = aligned_zeros((X.width + 1, ((len(X) + len(self.strip)) // 16 + 1 | 1) * 16), self.precision)
        table[:-1, : len(X)], table[-1, : len(X)] = factor * X.values.T, norms
        self.index = kernel_rows.ColumnIndex(slots, table, *lists)
        self.tile_size = min(self.tile_size, _CACHED_VALUES)
        self.run = max(256, _CACHED_VALUES // len(table) // 64 * 64)  # points whose columns stay in cache

    def block_of(self, X: Matrix) -> Block:
        return Block(*self._prepare(X))

    def for_each(self, function: Callable[[slice], None], spans: list[slice], pairs: int) -> None:
        threads.run(function, spans, pairs)

    def base(self, block: Block, span: slice, out: Tensor | None = None) -> Tensor:
        shape, narrow = (len(block.rows), span.stop - span.start), NUMPY_TYPES[self.runtime.dtype]
        base = np.empty(shape, self.precision) if out is None or self.precision != narrow else out.numpy()
        spare = tuple(np.empty(len(self.index.table), kind) for kind in (np.int64, self.precision))
        rows = (*block.rows.arrays, block.norms, self.index)
        for first in range(span.start, span.stop, self.run):
            kernel_rows.products(*rows, first, min(first + self.run, span.stop), base, span.start, spare, self.strip)
        if self.precision == narrow:
            return torch.from_numpy(base)
        return torch.from_numpy(base).to(self.runtime.dtype) if out is None else out.copy_(torch.from_numpy(base))


def points_of(X: Matrix, kernels: Sequence[Kernel], runtime: Runtime) -> Points:
    if callable(kernels[0].name):
        return TensorPoints(X.to_dense(), kernels, runtime)
    if runtime.backend == "numba" and (X.sparse or X.width <= WIDEST_LOOPED_ROW):
        return IndexedPoints(X, kernels, runtime)
    small = len(X) * X.width * X.values.itemsize <= runtime.budget / 4
    return TensorPoints(X.to_dense() if small and X.row_size >= _SPARSEST_DENSE * X.width else X, kernels, runtime)


def expand(points: Points, kernel: Kernel, coefficients: Tensor, X: Matrix) -> Tensor:
    """For every row x, the sum over points i of K(point i, x) times the contiguous [outputs, points] coefficients."""
    runtime = points.runtime
    scores = runtime.zeros(len(X), len(coefficients))

    def score(rows: slice) -> None:
        block = points.block_of(X.take(rows))
        for span in points.spans(len(block.rows)):
            base = points.base(block, span)
            if runtime.backend == "numba":
                out = scores.numpy()[rows]
                arrays = (base.numpy(), kernel.numbers, coefficients.numpy(), span.start, out)
                kernel_rows.add_expansions(*arrays, kernel_rows.strip(out.dtype))
            else:
                scores[rows].addmm_(kernel.finish(base, base), coefficients[:, span].T)

    size = max(points.block_size, points.tile_size // (points.count + X.width))
    points.for_each(score, threads.spans(len(X), size), len(X) * points.count)
    return scores
