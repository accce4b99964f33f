"""Kernels in two stages: a base that needs the rows (distances or inner products), and a cheap finish.

Every gamma and degree of one kernel is a different finish of the same base.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torch_hw.runtime.errors import InputError

NAMES = ("rbf", "poly", "linear", "precomputed")
LARGEST_SAFE_EXPONENT = 300  # gamma * |x|^2 up to which float32 distances give K to about 1e-4
KernelFunction = Callable[[Tensor, Tensor], Tensor]
Finish = tuple[float, float, float]  # gamma, coef0, and the degree or 0 for RBF


class Kernel(NamedTuple):
    """Any kernel but RBF and the polynomial is its own base, and keeps these defaults."""

    name: str | KernelFunction
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0

    @property
    def numbers(self) -> Finish:
        """The finish, for compiled loops."""
        return self.gamma, self.coef0, 0.0 if self.name == "rbf" else float(self.degree)

    def base(self, A: Tensor, B: Tensor) -> Tensor:
        if not callable(self.name):
            return (A * A).sum(1, keepdim=True) + (B * B).sum(1) - 2 * A @ B.T if self.name == "rbf" else A @ B.T
        values = torch.as_tensor(self.name(A, B))
        if values.shape != (wanted := (A.shape[0], B.shape[0])):
            raise InputError(f"a kernel must return [rows of A, rows of B] = {wanted}, not {tuple(values.shape)}")
        return values.to(A)

    def finish(self, base: Tensor) -> Tensor:
        if self.name == "rbf":
            return torch.exp(-self.gamma * base)
        return (self.gamma * base + self.coef0) ** self.degree if self.name == "poly" else base
