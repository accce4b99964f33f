"""Rows laid out so that a kernel's base between them and a block of other rows is quick to work out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import LARGEST_SAFE_EXPONENT, Kernel
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import NUMPY_TYPES, Floats, Ints
from torch_hw.runtime.memory import PIECE

SPARSEST_DENSE = 0.03  # share of non-zeros down to which dense storage gives the faster product
CACHED_VALUES = 1 << 17  # that stay in a core's own cache from one pass to the next
LARGEST_BLOCK = 256


class Block(NamedTuple):
    """Rows that are ready to be compared with `Points`, in the form that those take."""

    rows: Any
    norms: Any  # squared lengths


def squared_lengths(X: Matrix) -> Floats:
    with np.errstate(over="ignore"):
        if not X.sparse:
            return np.einsum("ij,ij->i", X.values, X.values)
        rows = np.repeat(np.arange(len(X)), np.diff(X.indptr))
        return np.bincount(rows, X.values**2, len(X)).astype(X.values.dtype)


class Points(ABC):
    block_size = fill_size = LARGEST_BLOCK  # rows that are compared with them at once: in training, and for a cache
    tile_size: int  # values of the base that are held at once

    def __init__(self, X: Matrix, kernels: Sequence[Kernel], backend: Backend) -> None:
        self.X, self.kernels, self.name, self.backend = X, kernels, kernels[0].name, backend
        self.centre: Floats | None = None
        self.precision = backend.host_dtype
        # |u|^2 + |v|^2 - 2uv cancels when rows lie far from the origin, as measured in kernel widths.
        gamma = max(kernel.gamma for kernel in kernels)
        if self.name == "rbf" and gamma * float(squared_lengths(X).max()) > LARGEST_SAFE_EXPONENT:
            self.precision = NUMPY_TYPES[backend.precise]
            self.centre = None if X.sparse else X.values.mean(0, np.float64).astype(self.precision)
        self.columns = X.used_columns() if X.sparse else None
        self.tile_size = backend.memory.count(16, PIECE)
        self._lay_out(*self._prepare(X))

    def _prepare(self, X: Matrix) -> tuple[Matrix, Floats]:
        X = X.astype(self.precision)
        if self.centre is not None:
            X = Matrix.dense(X.to_dense().values - self.centre)
        norms = squared_lengths(X) if self.name == "rbf" else np.zeros(len(X), self.precision)
        return X if self.columns is None else X.select_columns(self.columns), norms

    def spans(self, rows: int) -> list[slice]:
        """The points in runs whose base with that many rows makes a tile."""
        return threads.spans(len(self.X), max(16, self.tile_size // rows // 64 * 64))

    def each(self, function: Callable[[slice], None], spans: list[slice], pairs: int) -> None:
        """Call `function` on independent spans that work out `pairs` values of the base in all."""
        for span in spans:
            function(span)

    def sums(self, X: Matrix, coefficients: Tensor, starts: Ints) -> Tensor:
        """For every row, [runs of points, m] sums of K(point, row) times the contiguous [m, points] coefficients."""
        sums = self.backend.zeros(len(X), len(starts) - 1, len(coefficients))

        def add(rows: slice) -> None:
            block, own = self.block_of(X.take(rows)), sums[rows]
            for span in self.spans(len(block.rows)):
                self.backend.add_kernel_sums(
                    own, span.start, self.base(block, span), self.kernels[0], coefficients, starts
                )

        size = max(self.block_size, self.tile_size // (len(self.X) + X.width))
        self.each(add, threads.spans(len(X), size), len(X) * len(self.X))
        return sums

    @abstractmethod
    def _lay_out(self, X: Matrix, norms: Floats) -> None: ...

    @abstractmethod
    def block_of(self, X: Matrix) -> Block: ...

    @abstractmethod
    def take(self, rows: Tensor) -> Block:
        """Some of the points themselves."""

    @abstractmethod
    def among(self, rows: Tensor) -> Tensor:
        """The base between some of the points."""

    @abstractmethod
    def base(self, block: Block, span: slice, out: Tensor | None = None) -> Tensor:
        """The [block, span of the points] base, in the contiguous `out` if there is one."""
