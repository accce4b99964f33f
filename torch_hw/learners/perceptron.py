"""The kernel perceptron.

Keep a mistake count alpha for each example. The score of x is sum(alpha[i] * y[i] * K(x[i], x)), and
whenever y[j] * score(x[j]) <= 0, alpha[j] grows by 1, or by the example's weight.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.lanes import Expansions, Lanes, Rule
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.learners import options, sgd
from torch_hw.learners.base import Axes, Seconds, Size
from torch_hw.learners.kernels import KernelLearner, KernelSettings, Trained, kernel_of
from torch_hw.modules.base import Tensors
from torch_hw.runtime.arrays import Ints, host


class Step(NamedTuple):
    t: int
    row: int
    margin: float  # y times the score, before the step
    updated: bool
    alpha: Tensor  # after the step


def steps(K: Tensor, y: Tensor, weights: Tensor, order: Iterable[int]) -> Iterator[Step]:
    alpha = K.new_zeros(len(K))
    for t, row in enumerate(order):
        margin = float(y[row] * ((alpha * y) @ K[row]))
        if margin <= 0:
            alpha = alpha.clone()
            alpha[row] += weights[row]
        yield Step(t, row, margin, margin <= 0, alpha)


GAMMAS = (0.1, 0.3, 1, 3, 10, 30)


@dataclass(eq=False, repr=False)
class PerceptronSettings(KernelSettings):
    epochs: int = options.option(10, options.EPOCHS, "passes over the training rows")
    average: bool = options.option(True, options.boolean, "predict with the mean of alpha over all steps, or the last")
    scale: str = options.scale()
    shuffle: bool = options.shuffle()


class Perceptron(KernelLearner[PerceptronSettings]):
    name = "perceptron"
    title = "kernel perceptron"
    settings = PerceptronSettings
    literal = staticmethod(steps)
    lane_settings = ("gamma", "degree", "coef0", "average")

    def variant(self, settings: PerceptronSettings) -> tuple[float, ...]:
        return (settings.average,)

    def lanes(self, data: Dataset, folds: Folds, candidates: Sequence[PerceptronSettings], backend: Backend) -> Lanes:
        rule = Rule(margin=0, shrinks=False, averaged=float(any(settings.average for settings in candidates)))
        return sgd.weighted_lanes(data, folds, candidates[0], [(1.0, 1.0)], rule, backend)

    def coefficients(self, found: Expansions, folds: int, candidates: Sequence[PerceptronSettings]) -> Tensor:
        chosen = [found.mean if settings.average and found.mean is not None else found.last for settings in candidates]
        return torch.stack([table.unflatten(1, (folds, -1)) for table in chosen], 2) if len(chosen) > 1 else chosen[0]

    def own_tensors(self, trained: Trained, lanes: Lanes, support: Ints, backend: Backend) -> Tensors:
        assert trained.found
        weights = lanes.weights(0)[support, None]
        counts = np.rint(abs(host(trained.found.last[0]).T[support]) / np.where(weights > 0, weights, 1))
        return {"alpha": backend.tensor(counts.astype(np.int32)), "mistakes": trained.found.updates[0].T}

    def default_grids(self, settings: PerceptronSettings, data: Dataset) -> list[Axes]:
        return [self.kernel_axes(settings, data, GAMMAS)]

    def resolve(self, settings: PerceptronSettings, data: Dataset, point: dict[str, Any]) -> PerceptronSettings:
        return self.resolve_kernel(replace(settings, **point), data)

    def complexity(self, settings: PerceptronSettings) -> tuple[float, ...]:
        kernel = kernel_of(settings)
        return kernel.degree, kernel.gamma, settings.epochs

    def seconds(self, candidates: Sequence[PerceptronSettings], size: Size) -> Seconds:
        return self.kernel_seconds(candidates, size, candidates[0].epochs * size.rows)
