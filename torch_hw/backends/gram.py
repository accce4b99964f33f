"""The Gram matrices of one set of rows under several kernels that share a base."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.points import Block
from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import Kernel
from torch_hw.runtime.memory import MAIN, PIECE

_PRECOMPUTED_BLOCK = 256


class Gram:
    """The base is cached whole if it fits the budget. Otherwise each block of it is worked out when needed."""

    def __init__(self, X: Matrix, kernels: Sequence[Kernel], backend: Backend, cache: bool = True) -> None:
        self.X, self.kernels, self.backend = X, kernels, backend
        self.base: Tensor | None = None
        if kernels[0].name == "precomputed":
            self.base, self.block_size = backend.tensor(X.to_dense().values), _PRECOMPUTED_BLOCK
            return
        self.points = points = backend.points(X, kernels)
        self.block_size = points.block_size
        if cache and backend.memory.fits(len(X) ** 2 * backend.dtype.itemsize, MAIN):
            self.base = base = backend.zeros(len(X), len(X))

            def fill(rows: slice) -> None:
                points.base(points.block_of(X.take(rows)), slice(0, len(X)), base[rows])

            spans = backend.memory.spans(len(X), 8 * len(X), PIECE, 8 * len(X) * points.fill_size)
            points.each(fill, spans, len(X) ** 2)

    def among(self, rows: Tensor) -> Tensor:
        """The base within each block of [..., rows] rows: [..., rows, rows]."""
        if self.base is not None:
            return self.base[rows[..., None], rows[..., None, :]]
        return self.points.among(rows) if rows.ndim == 1 else torch.stack(list(map(self.points.among, rows)))

    def add_scores(self, scores: Tensor, rows: Tensor, steps: Tensor) -> None:
        """scores[kernel, lane, j] += the sum over i of steps[kernel, lane, i] * K(rows[i], j)."""
        if self.base is not None:
            self.backend.add_kernel_rows(scores, 0, self.base, self.kernels, steps, rows)
            return
        block: Block = self.points.take(rows)
        in_order = torch.arange(len(rows), device=rows.device)

        def add(span: slice) -> None:
            self.backend.add_kernel_rows(
                scores, span.start, self.points.base(block, span), self.kernels, steps, in_order
            )

        self.points.each(add, self.points.spans(len(rows)), len(rows) * len(self.X))

    def rows(self, rows: Tensor) -> Tensor:
        """The [rows, all rows] base."""
        if self.base is None:
            return self.points.base(self.points.take(rows), slice(0, len(self.X)))
        return self.base.index_select(0, rows)
