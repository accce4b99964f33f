"""The kernel SVM: the linear SVM's four lines with φ(x) in place of x.

Then w = sum(alpha[i] * y[i] * φ(x[i])). A step multiplies every alpha by 1 - rate and, where
y * sum(alpha[i] * y[i] * K(x[i], x)) <= 1, adds rate * C to the row's own. The intercept adds 1 to K.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.lanes import Expansions, Lanes
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.features.scaler import scaled
from torch_hw.features.scaling import learn_scaling, row_length
from torch_hw.features.statistics import spread_rows
from torch_hw.learners import options, sgd
from torch_hw.learners.base import Axes, Seconds, Size
from torch_hw.learners.kernels import KernelLearner, KernelSettings, Trained, kernel_of, scaling_of
from torch_hw.modules.base import Tensors
from torch_hw.runtime.arrays import Ints


class Step(NamedTuple):
    t: int
    row: int
    margin: float  # y times the score, before the step
    updated: bool
    rate: float
    alpha: Tensor  # after the step


def steps(K: Tensor, y: Tensor, weights: Tensor, C: float, rho0: float, order: Iterable[int]) -> Iterator[Step]:
    alpha = K.new_zeros(len(K))
    for t, row in enumerate(order):
        rate = rho0 / (1 + rho0 * t / C)
        margin = float(y[row] * ((alpha * y) @ K[row]))
        alpha = alpha - rate * alpha
        if margin <= 1:
            alpha[row] += rate * C * weights[row]
        yield Step(t, row, margin, margin <= 1, rate, alpha)


GAMMAS = (0.1, 0.3, 1, 3, 10)  # times the natural one
RATES = sgd.Rates((2000,), (0.3, 2), (2000, 1))


@dataclass(eq=False, repr=False)
class KernelSvmSettings(sgd.SgdSettings, KernelSettings):
    scale: str = options.scale()
    multiclass: str = sgd.multiclass()


def _rates(settings: KernelSvmSettings) -> sgd.Rates:
    return RATES if settings.kernel in ("rbf", "poly") else sgd.LINEAR


class KernelSvm(KernelLearner[KernelSvmSettings]):
    name = "kernel-svm"
    title = "kernel SVM"
    settings = KernelSvmSettings
    literal = staticmethod(steps)
    lane_settings = ("gamma", "degree", "coef0", "C", "rho0")
    cure_for_divergence = "lower rho0, gamma or degree"

    def variant(self, settings: KernelSvmSettings) -> tuple[float, ...]:
        return settings.C, settings.rho0

    def lanes(self, data: Dataset, folds: Folds, candidates: Sequence[KernelSvmSettings], backend: Backend) -> Lanes:
        return sgd.lanes(data, folds, candidates, backend)

    def coefficients(self, found: Expansions, folds: int, candidates: Sequence[KernelSvmSettings]) -> Tensor:
        return found.last if found.mean is None else found.mean

    def own_tensors(self, trained: Trained, lanes: Lanes, support: Ints, backend: Backend) -> Tensors:
        return {"intercept": trained.intercepts.flatten()}

    def _q(self, settings: KernelSvmSettings, data: Dataset) -> float:
        """The mean of K(x, x), with the intercept."""
        kernel, scaling, rows = kernel_of(settings), scaling_of(settings), spread_rows(np.arange(len(data)), 64)
        if kernel.name in ("rbf", "linear"):
            length = 1.0 if kernel.name == "rbf" else row_length(data, scaling)
        else:
            sample = scaled(data.X.take(rows), learn_scaling(data, scaling).scaler, settings.dtype)
            some = torch.from_numpy(sample.to_dense().values)
            base = some[:, rows] if kernel.name == "precomputed" else kernel.base(some, some).detach()
            length = min(1e30, float(kernel.finish(base.diagonal().double()).abs().mean()))
        return length + settings.fit_intercept or 1.0

    def default_grids(self, settings: KernelSvmSettings, data: Dataset) -> list[Axes]:
        axes = self.kernel_axes(settings, data, GAMMAS)
        if settings.kernel == "poly":  # q, and with it C and the step, differ from kernel to kernel
            return [axes]
        q = self._q(self.resolve_kernel(settings, data), data)
        return [sgd.default_axes(settings, data, q, _rates(settings)) | axes]

    def resolve(self, settings: KernelSvmSettings, data: Dataset, point: dict[str, Any]) -> KernelSvmSettings:
        step = {name: value for name, value in point.items() if name == "step"}
        settings = self.resolve_kernel(replace(settings, **{name: point[name] for name in point.keys() - step}), data)
        return sgd.resolve(settings, step, data, lambda resolved: self._q(resolved, data), _rates(settings))

    def complexity(self, settings: KernelSvmSettings) -> tuple[float, ...]:
        kernel = kernel_of(settings)
        return kernel.degree, kernel.gamma, settings.C, settings.rho0, settings.epochs

    def seconds(self, candidates: Sequence[KernelSvmSettings], size: Size) -> Seconds:
        return self.kernel_seconds(candidates, size, sgd.visits(candidates[0], size.rows))
