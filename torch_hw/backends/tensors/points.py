"""A kernel's base by matrix products, on any device."""

import torch
from torch import Tensor

from torch_hw.backends.points import CACHED_VALUES, LARGEST_BLOCK, Block, Points
from torch_hw.backends.tensors.rows import DeviceRows, sparse_product
from torch_hw.data.matrix import Matrix
from torch_hw.runtime.arrays import Floats
from torch_hw.runtime.devices import CPU
from torch_hw.runtime.memory import PIECE


class TensorPoints(Points):
    def _lay_out(self, X: Matrix, norms: Floats) -> None:
        backend = self.backend
        self.indptr, self.rows, self.norms = X.indptr, DeviceRows(X, backend), backend.tensor(norms)
        fitting = backend.memory.count((X.width + 1) * X.values.itemsize, PIECE)
        self.block_size = min(fitting, LARGEST_BLOCK)
        self.fill_size = self.block_size if backend.device == CPU else min(fitting, 16 * LARGEST_BLOCK)
        if backend.device == CPU:
            self.tile_size = min(self.tile_size, 4 * CACHED_VALUES)

    def block_of(self, X: Matrix) -> Block:
        X, norms = self._prepare(X)
        return Block(self.backend.tensor(X.to_dense().values), self.backend.tensor(norms))

    def take(self, rows: Tensor) -> Block:
        return Block(self.rows.take(rows), self.norms[rows])

    def among(self, rows: Tensor) -> Tensor:
        return self._between(block := self.take(rows), block, None)

    def base(self, block: Block, span: slice, out: Tensor | None = None) -> Tensor:
        points = self.rows
        if not points.sparse:
            return self._between(block, Block(points.values[span], self.norms[span]), out)
        entries = slice(self.indptr[span.start], self.indptr[span.stop])
        indptr = points.indptr[span.start : span.stop + 1] - entries.start
        products = sparse_product(points.values[entries], points.indices[entries], indptr, block.rows.T)
        return self._from_products(products.T, block.norms, self.norms[span], out)

    def _between(self, left: Block, right: Block, out: Tensor | None) -> Tensor:
        if callable(self.name):
            products = self.kernels[0].base(left.rows, right.rows).detach()
        else:
            products = torch.mm(left.rows, right.rows.T, out=out if left.rows.dtype == self.backend.dtype else None)
        return self._from_products(products, left.norms, right.norms, out)

    def _from_products(self, products: Tensor, left: Tensor, right: Tensor, out: Tensor | None) -> Tensor:
        if self.name == "rbf":
            torch.add(right, products, alpha=-2, out=products).add_(left[:, None])
        return products.to(self.backend.dtype).contiguous() if out is None else out.copy_(products)
