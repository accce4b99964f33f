"""Kernels in two stages: a base that needs the rows (distances or inner products), and a cheap finish.

Every gamma and degree of one kernel is a different finish of the same base.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

NAMES = ("rbf", "poly", "linear", "precomputed")
KernelFunction = Callable[[Tensor, Tensor], Tensor]


class Kernel(NamedTuple):
    """Any kernel but RBF and the polynomial is its own base, and keeps these defaults."""

    name: str | KernelFunction
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0

    @property
    def numbers(self) -> tuple[float, float, float]:
        """The finish, for `loops.kernel_rows`."""
        return self.gamma, self.coef0, 0.0 if self.name == "rbf" else float(self.degree)

    def finish(self, base: Tensor, out: Tensor | None = None) -> Tensor:
        if self.name == "rbf":
            return torch.mul(base, -self.gamma, out=out).exp_()
        if self.name == "poly":
            return torch.mul(base, self.gamma, out=out).add_(self.coef0).pow_(self.degree)
        return base
