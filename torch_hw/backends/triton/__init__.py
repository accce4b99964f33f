"""The block form with its two inner loops as Triton kernels."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from torch_hw.backends.tensors import TorchBackend
from torch_hw.backends.triton import kernel_rows, scan
from torch_hw.features.kernels import Kernel


@dataclass(frozen=True)
class TritonBackend(TorchBackend):
    scan = staticmethod(scan.scan)

    def add_kernel_rows(
        self, scores: Tensor, first: int, base: Tensor, kernels: Sequence[Kernel], steps: Tensor, rows: Tensor
    ) -> None:
        kernel_rows.add(scores, first, base, tuple(kernels), steps, rows)
