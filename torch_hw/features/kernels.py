"""Kernels in two stages: a base that needs the rows (distances or inner products), and a cheap finish.

Every gamma and degree of one kernel is a different finish of the same base.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.loops.blocks import DeviceRows
from torch_hw.loops.products import sparse_product
from torch_hw.runtime import threads
from torch_hw.runtime.context import NUMPY_TYPES, Runtime

NAMES = ("rbf", "poly", "linear", "precomputed")
KernelFunction = Callable[[Tensor, Tensor], Tensor]
_SPARSEST_DENSE = 0.03  # share of non-zeros down to which a dense product is the faster
_LARGEST_SAFE_EXPONENT = 300  # gamma * |x|^2 up to which float32 distances give K to about 1e-4
_CPU_TILE = 1 << 19  # values that stay in cache from the product to the finish
_LARGEST_BLOCK = 256


class Kernel(NamedTuple):
    name: str | KernelFunction
    gamma: float
    degree: int
    coef0: float

    def finish(self, base: Tensor, out: Tensor | None = None) -> Tensor:
        if self.name == "rbf":
            return torch.mul(base, -self.gamma, out=out).exp_()
        if self.name == "poly":
            return torch.mul(base, self.gamma, out=out).add_(self.coef0).pow_(self.degree)
        return base


class Block(NamedTuple):
    """A few dense rows, ready to be compared with `Points`."""

    rows: Tensor
    norms: Tensor  # squared lengths, as a column


class Points:
    """Rows on the device, with which blocks of other rows are compared."""

    def __init__(self, X: Matrix, kernels: Sequence[Kernel], runtime: Runtime) -> None:
        self.name, self.runtime, self.count = kernels[0].name, runtime, len(X)
        small = len(X) * X.width * X.values.itemsize <= runtime.budget / 4
        if self.name == "precomputed" or callable(self.name) or (small and X.row_size >= _SPARSEST_DENSE * X.width):
            X = X.to_dense()
        self.centre: np.ndarray | None = None
        self.precision = NUMPY_TYPES[runtime.dtype]
        norms = _squared_lengths(X)
        # |u|^2 + |v|^2 - 2uv cancels when rows lie far from the origin, as measured in kernel widths.
        if self.name == "rbf" and max(kernel.gamma for kernel in kernels) * norms.max() > _LARGEST_SAFE_EXPONENT:
            self.precision = NUMPY_TYPES[runtime.precise]
            self.centre = None if X.sparse else X.values.mean(0, np.float64).astype(self.precision)
        self.columns = X.used_columns() if X.sparse else None
        X, self.norms = self._prepare(X)
        self.indptr, self.rows = X.indptr, DeviceRows(X, runtime)
        itemsize = X.values.itemsize
        self.block_size = int(np.clip(runtime.budget // 8 // ((X.width + 1) * itemsize), 1, _LARGEST_BLOCK))
        room = runtime.budget // (8 * itemsize * len(kernels))
        self.tile_size = min(room, _CPU_TILE) if runtime.device.type == "cpu" else room

    def _prepare(self, X: Matrix) -> tuple[Matrix, Tensor]:
        X = X.astype(self.precision)
        if self.centre is not None:
            X = Matrix.dense(X.to_dense().values - self.centre)
        norms = self.runtime.tensor(_squared_lengths(X))
        return X if self.columns is None else X.select_columns(self.columns), norms

    def block_of(self, X: Matrix) -> Block:
        X, norms = self._prepare(X)
        return Block(self.runtime.tensor(X.to_dense().values), norms[:, None])

    def take(self, rows: Tensor) -> Block:
        return Block(self.rows.take(rows), self.norms[rows, None])

    def _from_products(self, products: Tensor, block: Block, norms: Tensor) -> Tensor:
        if self.name == "rbf":
            torch.add(norms, products, alpha=-2, out=products).add_(block.norms)
        return products.to(self.runtime.dtype)

    def _dense_base(self, block: Block, rows: Tensor, norms: Tensor) -> Tensor:
        if not callable(self.name):
            return self._from_products(block.rows @ rows.T, block, norms)
        values = torch.as_tensor(self.name(block.rows, rows), dtype=self.runtime.dtype, device=rows.device)
        if values.shape != (wanted := (len(block.rows), len(rows))):
            raise ValueError(f"a kernel must return [rows of A, rows of B] = {wanted}, not {tuple(values.shape)}")
        return values.detach()

    def base_within(self, block: Block, rows: Tensor) -> Tensor:
        """The base among the rows of `take(rows)`."""
        if self.name == "precomputed":
            return block.rows[:, rows]
        return self._dense_base(block, block.rows, block.norms.T)

    def spans(self, rows: int) -> list[slice]:
        return threads.spans(self.count, max(16, self.tile_size // rows))

    def base_tiles(self, block: Block) -> Iterator[tuple[slice, Tensor]]:
        """The [block, points] base, a span of points at a time."""
        points = self.rows
        by_column = block.rows.T.contiguous() if points.sparse else block.rows
        for span in self.spans(len(block.rows)):
            if self.name == "precomputed":
                yield span, block.rows[:, span]
            elif points.sparse:
                entries = slice(self.indptr[span.start], self.indptr[span.stop])
                indptr = points.indptr[span.start : span.stop + 1] - entries.start
                products = sparse_product(points.values[entries], points.indices[entries], indptr, by_column)
                yield span, self._from_products(products.T, block, self.norms[span])
            else:
                yield span, self._dense_base(block, points.values[span], self.norms[span])


def _squared_lengths(X: Matrix) -> np.ndarray:
    with np.errstate(over="ignore"):
        if not X.sparse:
            return np.einsum("ij,ij->i", X.values, X.values)
        return X.with_values(X.values**2).to_scipy() @ np.ones(X.width, X.values.dtype)


def expand(points: Points, kernel: Kernel, coefficients: Tensor, X: Matrix) -> Tensor:
    """The sum over points i of coefficients[i] * K(point i, x), for every row x."""
    scores = points.runtime.zeros(len(X), coefficients.shape[1])
    few_points = points.tile_size // (points.count + X.width)
    for rows in threads.spans(len(X), max(points.block_size, few_points)):
        for span, base in points.base_tiles(points.block_of(X.take(rows))):
            scores[rows].addmm_(kernel.finish(base, None if callable(kernel.name) else base), coefficients[span])
    return scores
