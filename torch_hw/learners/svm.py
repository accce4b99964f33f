"""The linear SVM by per-example SGD.

It minimises  w·w / 2 + C * mean(max(0, 1 - y * w·x)),  for y of -1 or +1, by the four lines in `steps`.
Every back end makes exactly those updates.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.lanes import Problem
from torch_hw.backends.reference import ReferenceBackend
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.features.private_columns import merge_private
from torch_hw.features.scaler import Scaler, scaled
from torch_hw.features.scaling import Scaling, learn_scaling, needs_none, row_length, scaled_deviations
from torch_hw.learners import linear, options, sgd
from torch_hw.learners.base import Axes, Learner, Seconds, Size
from torch_hw.modules.base import Fitted, Shape, Tensors, scaler_tensors
from torch_hw.modules.linear import Linear
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import host
from torch_hw.runtime.memory import SIDE


class Step(NamedTuple):
    t: int
    row: int
    margin: float  # y * w·x, before the step
    updated: bool  # whether the row pulled on w, which otherwise only shrank
    rate: float
    w: Tensor  # after the step, for the scaled rows, with the intercept's weight last


def steps(
    X: Tensor,
    y: Tensor,
    weights: Tensor,
    C: float,
    rho0: float,
    order: Iterable[int],
    w: Tensor | None = None,
    t: int = 0,
) -> Iterator[Step]:
    w = X.new_zeros(X.shape[1]) if w is None else w
    for row in order:
        rate = rho0 / (1 + rho0 * t / C)
        margin = float(y[row] * (w @ X[row]))
        gradient = w - C * weights[row] * y[row] * X[row] if margin <= 1 else w
        w = w - rate * gradient
        yield Step(t, row, margin, margin <= 1, rate, w)
        t += 1


_OF_THE_FIRST_PART = ("shift", "factor", "limits", "spread")


@dataclass(eq=False, repr=False)
class SvmSettings(sgd.SgdSettings):
    scale: str = options.scale()
    multiclass: str = sgd.multiclass()


def _scaling(settings: SvmSettings, open_ended: bool = False) -> Scaling:
    return Scaling(settings.scale, settings.dtype, settings.fit_intercept, open_ended=open_ended)


class Svm(Learner[SvmSettings]):
    name = "svm"
    title = "linear SVM"
    settings = SvmSettings
    literal = staticmethod(steps)
    lane_settings = ("C", "rho0")

    def _problem(self, data: Dataset, settings: SvmSettings, scaler: Scaler | None, backend: Backend) -> Problem:
        lanes = sgd.lanes(data, Folds.whole(len(data)), [settings], backend)
        dense_bytes = len(data) * data.X.width * backend.dtype.itemsize
        if scaler and scaler.makes_dense(data.X) and not backend.host_memory.fits(dense_bytes, SIDE):
            return Problem(data.X, lanes, [scaler])
        return Problem(scaled(data.X, scaler, settings.dtype), lanes)

    def fit(
        self, data: Dataset, settings: SvmSettings, backend: Backend, curve: bool, open_ended: bool = False
    ) -> Tensors:
        scaler, spread = scaled_deviations(data, _scaling(settings, open_ended))
        tensors = linear.fit(self._problem(data, settings, scaler, backend), settings, backend, curve)
        done = np.array([len(data) * settings.epochs])
        tensors |= {"spread": backend.tensor(spread, backend.dtype), "steps": backend.tensor(done)}
        return tensors | scaler_tensors(scaler, backend)

    def carry_on(self, module: Fitted | None, data: Dataset, settings: SvmSettings, backend: Backend) -> Tensors:
        if not isinstance(module, Linear):
            return self.fit(data, settings, backend, curve=False, open_ended=True)
        limits = None if module.limits is None else host(module.limits)
        scaler = module.scaler and Scaler(module.scaler.shift, module.scaler.factor, limits)
        problem, done = self._problem(data, settings, scaler, backend), 0 if module.steps is None else int(module.steps)
        tensors = linear.fit(replace(problem, start=module.weights), settings, backend, False, done)
        kept = {name: tensor for name, tensor in module.named_buffers() if name in _OF_THE_FIRST_PART}
        return kept | tensors | {"steps": torch.tensor([done + len(data)], device=backend.device)}

    def module(self, settings: SvmSettings, shape: Shape, tensors: Tensors) -> Linear:
        return Linear(shape._replace(pairs=sgd.has_pairs(settings, shape.classes)), tensors)

    def steps(self, data: Dataset, settings: SvmSettings, backend: ReferenceBackend, output: int) -> Iterator[Step]:
        problem = self._problem(data, settings, learn_scaling(data, _scaling(settings)).scaler, backend)
        return backend.run(backend.features(problem), problem.lanes, output, sgd.schedule(len(data), settings))

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[SvmSettings], backend: Backend, out: Tensor
    ) -> None:
        groups = self._groups(data, folds, candidates, out)
        linear.held_out_scores(groups, data, len(folds) * len(candidates), backend)

    def _groups(
        self, data: Dataset, folds: Folds, candidates: Sequence[SvmSettings], out: Tensor
    ) -> Iterator[linear.Group]:
        X, scaling = data.X, _scaling(candidates[0])
        if needs_none(data, scaling.mode):
            X = merge_private(X)
            yield linear.Group(X.astype(scaling.dtype), X, folds, [], candidates, out)
            return

        def learn(fold: int) -> Scaler | None:
            return learn_scaling(data, scaling, folds.training_rows(fold)).scaler

        for span in threads.spans(len(folds), (1 << 22) // X.width):
            some, own = folds.subset(span), out[folds.slots(span)]
            found = threads.run(learn, range(span.start, span.stop), len(some) * (X.values.size - 50_000))
            scalers = [scaler or Scaler.identity(X.width, scaling.dtype) for scaler in found]
            if not any(found):
                yield linear.Group(X.astype(scaling.dtype), X, some, [], candidates, own)
            elif any(scaler.makes_dense(X) for scaler in scalers):
                yield linear.Group(None, X, some, scalers, candidates, own)
            else:
                for scaler, (fold, slots) in zip(scalers, some.one_by_one()):
                    yield linear.Group(scaler.apply(X, scaling.dtype), X, fold, [scaler], candidates, own[slots])

    def _q(self, settings: SvmSettings, data: Dataset) -> float:
        return row_length(data, _scaling(settings)) + settings.fit_intercept or 1.0

    def default_grids(self, settings: SvmSettings, data: Dataset) -> list[Axes]:
        return [sgd.default_axes(settings, data, self._q(settings, data))]

    def resolve(self, settings: SvmSettings, data: Dataset, point: dict[str, Any]) -> SvmSettings:
        return sgd.resolve(settings, point, data, lambda resolved: self._q(resolved, data))

    def complexity(self, settings: SvmSettings) -> tuple[float, ...]:
        return settings.C, settings.rho0, settings.epochs

    def seconds(self, candidates: Sequence[SvmSettings], size: Size) -> Seconds:
        return linear.seconds(candidates, size)
