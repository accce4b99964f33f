"""Compiled loops that work on the memory of CPU tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.cpu import dual, kernel_rows, primal, products, walk
from torch_hw.backends.cpu.points import IndexedPoints
from torch_hw.backends.gram import Gram
from torch_hw.backends.lanes import Expansions, Lanes, Problem, Schedule
from torch_hw.backends.points import Points
from torch_hw.backends.tensors import TorchBackend
from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import Kernel
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Ints
from torch_hw.trees.forest import Forest

_WIDEST_LOOPED_ROW = 32  # dense rows wider than this are better served by a matrix product
_ROWS_WORTH_A_PRODUCT = 16
_LANES_A_THREAD = 256


@dataclass(frozen=True)
class CpuBackend(TorchBackend):
    """It leaves large dense products to torch."""

    def train_linear(
        self, problems: Sequence[Problem], schedule: Schedule, checkpoints: Sequence[int] = ()
    ) -> Iterator[list[Tensor]]:
        return primal.train(problems, schedule, checkpoints, self)

    def train_kernel(self, gram: Gram, lanes: Lanes, schedule: Schedule) -> Expansions:
        return dual.train(gram, lanes, schedule, self)

    def lane_bytes(self, features: int) -> int:
        return 3 * (features + 64) * self.dtype.itemsize

    def is_busy_with(self, lanes: int) -> bool:
        return lanes >= _LANES_A_THREAD * threads.count()

    def linear_scores(self, X: Matrix, weights: Tensor, rows: Ints | None = None, folds: Ints | None = None) -> Tensor:
        few_rows = len(X if rows is None else rows) < _ROWS_WORTH_A_PRODUCT * weights.shape[1]
        if X.sparse or X.width <= _WIDEST_LOOPED_ROW or few_rows:
            return torch.from_numpy(products.scores(X, weights.numpy(), rows, folds))
        return super().linear_scores(X, weights, rows, folds)

    def points(self, X: Matrix, kernels: Sequence[Kernel]) -> Points:
        if (X.sparse or X.width <= _WIDEST_LOOPED_ROW) and not callable(kernels[0].name):
            return IndexedPoints(X, kernels, self)
        return super().points(X, kernels)

    def add_kernel_rows(
        self, scores: Tensor, first: int, base: Tensor, kernels: Sequence[Kernel], steps: Tensor, rows: Tensor
    ) -> None:
        values, chosen = base.numpy(), rows.numpy().astype(np.uint32)
        work = (first, kernel_rows.Scratch.of(scores.shape[1], values.dtype), kernel_rows.strip(values.dtype))
        for kernel, factors, target in zip(kernels, steps.numpy(), scores.numpy()):
            kernel_rows.add_finished(values, chosen, np.ascontiguousarray(factors.T), kernel.numbers, target, *work)

    def add_kernel_sums(
        self, sums: Tensor, first: int, base: Tensor, kernel: Kernel, coefficients: Tensor, starts: Ints
    ) -> None:
        values = base.numpy()
        spare = np.empty((kernel_rows.ROWS_AT_ONCE, values.shape[1]), values.dtype)
        sizes = kernel_rows.strip(values.dtype), kernel_rows.strip(values.dtype, 2)
        kernel_rows.add_sums(values, kernel.numbers, coefficients.numpy(), first, starts, sums.numpy(), spare, *sizes)

    def votes(self, forest: Forest, X: Matrix, depths: Sequence[int]) -> Tensor:
        return torch.from_numpy(walk.votes(forest, X, depths))

    def each[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], work: float
    ) -> list[Result]:
        return threads.run(function, items, work)
