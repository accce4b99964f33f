"""The Gram matrices of one set of rows under several kernels that share a base."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import Kernel
from torch_hw.features.points import Block, TensorPoints, points_of
from torch_hw.loops import kernel_rows
from torch_hw.runtime import threads
from torch_hw.runtime.context import Runtime

_PRECOMPUTED_BLOCK = 256


class Gram:
    """The base is cached whole if it fits the budget. Otherwise each block of it is worked out when needed."""

    def __init__(self, X: Matrix, kernels: Sequence[Kernel], runtime: Runtime) -> None:
        self.X, self.kernels, self.runtime = X, kernels, runtime
        self.base: Tensor | None = None
        if kernels[0].name == "precomputed":
            self.base, self.block_size = runtime.tensor(X.to_dense().values), _PRECOMPUTED_BLOCK
            return
        self.points = points = points_of(X, kernels, runtime)
        self.block_size = points.block_size
        if len(X) ** 2 * runtime.dtype.itemsize <= runtime.budget * 5 / 8:
            self.base = base = runtime.zeros(len(X), len(X))

            def fill(rows: slice) -> None:
                points.base(points.block_of(X.take(rows)), slice(0, len(X)), base[rows])

            size = min(self.block_size, runtime.budget // (64 * len(X)))
            points.for_each(fill, threads.spans(len(X), size), len(X) ** 2)

    def _block(self, rows: Tensor) -> Block:
        if isinstance(self.points, TensorPoints):
            return self.points.take(rows)
        return self.points.block_of(self.X.take(rows.numpy()))

    def among(self, rows: Tensor) -> Tensor:
        """The [rows, rows] base."""
        if self.base is not None:
            return self.base[rows[:, None], rows]
        if isinstance(self.points, TensorPoints):
            return self.points.between(block := self._block(rows), block)
        some = self.X.take(rows.numpy())
        points = points_of(some, self.kernels, self.runtime)
        return points.base(points.block_of(some), slice(0, len(rows)))

    def add_scores(self, scores: Tensor, rows: Tensor, coefficients: Tensor) -> None:
        """scores[kernel, lane, j] += the sum over i of coefficients[kernel, i, lane] * K(rows[i], j)."""
        if self.base is not None:
            self._add(scores, self.base.index_select(0, rows), 0, coefficients)
            return
        block = self._block(rows)

        def add(span: slice) -> None:
            self._add(scores, self.points.base(block, span), span.start, coefficients)

        self.points.for_each(add, self.points.spans(len(rows)), len(rows) * len(self.X))

    def _add(self, scores: Tensor, base: Tensor, first: int, coefficients: Tensor) -> None:
        if self.runtime.backend == "numba":
            values, rows = base.numpy(), np.arange(len(base), dtype=np.uint32)
            work = (first, kernel_rows.Scratch.of(scores.shape[1], values.dtype), kernel_rows.strip(values.dtype))
            for kernel, factors, target in zip(self.kernels, coefficients.numpy(), scores.numpy()):
                kernel_rows.add_finished(values, rows, factors, kernel.numbers, target, *work)
            return
        spare = torch.empty_like(base)
        for kernel, factors, target in zip(self.kernels, coefficients, scores):
            target[:, first : first + base.shape[1]].addmm_(factors.T, kernel.finish(base, spare))
