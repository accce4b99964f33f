"""The block form in plain torch, for any device: matrix products around a short sequential scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.gram import Gram
from torch_hw.backends.lanes import Expansions, Lanes, Problem, Schedule
from torch_hw.backends.points import SPARSEST_DENSE, Points
from torch_hw.backends.tensors import dual, primal, scan
from torch_hw.backends.tensors.points import TensorPoints
from torch_hw.backends.tensors.rows import DeviceRows, dense_rows, sparse_product
from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import Kernel
from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.memory import PIECE, SIDE
from torch_hw.trees.forest import Forest

_BYTES_A_PIECE = 1 << 26


@dataclass(frozen=True)
class TorchBackend(Backend):
    scan = staticmethod(scan.scan)

    def train_linear(
        self, problems: Sequence[Problem], schedule: Schedule, checkpoints: Sequence[int] = ()
    ) -> Iterator[list[Tensor]]:
        return primal.train(problems, schedule, checkpoints, self, self.scan)

    def train_kernel(self, gram: Gram, lanes: Lanes, schedule: Schedule) -> Expansions:
        return dual.train(gram, lanes, schedule, self, self.scan)

    def lane_bytes(self, features: int) -> int:
        return (4 * (features + 8) + scan.BLOCK * primal.TABLES_A_VISIT) * self.dtype.itemsize

    def is_busy_with(self, lanes: int) -> bool:
        return False

    def linear_scores(self, X: Matrix, weights: Tensor, rows: Ints | None = None, folds: Ints | None = None) -> Tensor:
        slots = len(X if rows is None else rows)
        scores = self.zeros(slots, weights.shape[2], dtype=weights.dtype)
        starts = [0, slots] if folds is None else np.searchsorted(folds, np.arange(weights.shape[1] + 1)).tolist()
        for fold, (first, last) in enumerate(pairwise(starts)):
            for piece in self.host_memory.spans(last - first, 16 * (1 + X.row_size), PIECE, _BYTES_A_PIECE):
                span = slice(first + piece.start, first + piece.stop)
                chosen, table = span if rows is None else rows[span], weights[:, fold]
                if X.sparse:
                    part = X.take(chosen)
                    values, indices = self.tensor(part.values, weights.dtype), self.tensor(part.indices)
                    scores[span] = sparse_product(values, indices, self.tensor(part.indptr), table) + table[-1]
                else:
                    torch.addmm(table[-1], dense_rows(X, chosen, self).to(table), table[:-1], out=scores[span])
        return scores

    def points(self, X: Matrix, kernels: Sequence[Kernel]) -> Points:
        small = self.memory.fits(len(X) * X.width * X.values.itemsize, SIDE)
        dense = callable(kernels[0].name) or (small and X.row_size >= SPARSEST_DENSE * X.width)
        return TensorPoints(X.to_dense() if dense else X, kernels, self)

    def add_kernel_rows(
        self, scores: Tensor, first: int, base: Tensor, kernels: Sequence[Kernel], steps: Tensor, rows: Tensor
    ) -> None:
        base = base.index_select(0, rows)
        for kernel, factors, target in zip(kernels, steps, scores):
            target[:, first : first + base.shape[1]].addmm_(factors, kernel.finish(base))

    def add_kernel_sums(
        self, sums: Tensor, first: int, base: Tensor, kernel: Kernel, coefficients: Tensor, starts: Ints
    ) -> None:
        values = kernel.finish(base)
        for run, (start, stop) in enumerate(pairwise(starts.clip(first, first + base.shape[1]).tolist())):
            sums[:, run].addmm_(values[:, start - first : stop - first], coefficients[:, start:stop].T)

    def votes(self, forest: Forest, X: Matrix, depths: Sequence[int]) -> Tensor:
        votes = self.zeros(len(depths), len(X), len(forest.roots), dtype=torch.int16)
        for span in self.memory.spans(len(X), 4 * X.width + 48 * len(forest.roots), SIDE):
            rows = DeviceRows(X.take(span), self).take(torch.arange(span.stop - span.start, device=self.device))
            for at, depth in enumerate(depths):
                votes[at, span] = forest.vote(rows, forest.levels(depth))
        return votes
