"""The Gram matrices of one set of rows under several kernels that share a base."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import Kernel, Points
from torch_hw.runtime import threads
from torch_hw.runtime.context import Runtime

_VALUES_A_FINISH = 1 << 18


class Gram:
    """The base is cached whole if it fits the budget. Otherwise each block of it is worked out when needed."""

    def __init__(self, X: Matrix, kernels: Sequence[Kernel], runtime: Runtime, passes: int = 1) -> None:
        """`passes` is how often `matrices` may be called."""
        self.kernels, self.runtime = kernels, runtime
        self.keeps_base = len(kernels) * passes > 1
        self.points = Points(X, kernels, runtime)
        self.block_size = self.points.block_size
        self.base: Tensor | None = None
        # The CPU's direct sweep also holds one finished matrix, which a lone kernel writes over its base.
        copies = 2 if runtime.backend == "numba" and self.keeps_base else 1
        if kernels[0].name == "precomputed":
            self.base = self.points.rows.values
        elif copies * len(X) ** 2 * runtime.dtype.itemsize <= runtime.budget * 3 / 4:
            self.base = runtime.zeros(len(X), len(X))
            every_row = torch.arange(len(X), device=runtime.device)
            for rows in threads.spans(len(X), self.block_size):
                for span, tile in self.points.base_tiles(self.points.take(every_row[rows])):
                    self.base[rows, span] = tile

    def matrices(self) -> Iterator[Tensor]:
        """Each kernel's whole matrix, valid until the next is asked for."""
        base = self.base
        assert base is not None
        matrix = self.runtime.zeros(*base.shape) if self.keeps_base else base
        for kernel in self.kernels:
            if kernel.name not in ("rbf", "poly"):
                yield base
                continue
            for rows in threads.spans(len(base), _VALUES_A_FINISH // len(base)):
                kernel.finish(base[rows], matrix[rows])
            yield matrix

    def among(self, rows: Tensor) -> Tensor:
        """[kernels, rows, rows]."""
        if self.base is None:
            base = self.points.base_within(self.points.take(rows), rows)
        else:
            base = self.base[rows[:, None], rows]
        return torch.stack([kernel.finish(base) for kernel in self.kernels])

    def add_scores(self, scores: Tensor, rows: Tensor, coefficients: Tensor) -> None:
        """scores[kernel, lane, j] += the sum over i of coefficients[kernel, i, lane] * K(rows[i], j)."""
        if self.base is None:
            tiles = self.points.base_tiles(self.points.take(rows))
        else:
            cached = self.base
            tiles = ((span, cached[:, span].index_select(0, rows)) for span in self.points.spans(len(rows)))
        for span, base in tiles:
            spare = torch.empty_like(base)
            for at, kernel in enumerate(self.kernels):
                scores[at, :, span].addmm_(coefficients[at].T, kernel.finish(base, spare))
