"""A trained model of any learner."""

import copy
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends import choose_backend
from torch_hw.backends.base import Backend
from torch_hw.data.matrix import Matrix
from torch_hw.data.schema import Schema
from torch_hw.learners.base import Learner
from torch_hw.learners.calibration import Calibration, HeldOut
from torch_hw.learners.options import Settings
from torch_hw.modules.base import Fitted, Scorer, Shape, Tensors
from torch_hw.runtime.arrays import Floats, host
from torch_hw.runtime.context import Progress
from torch_hw.runtime.devices import exact_products, named_device
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import Budget


def backend_for(
    learner: Learner[Any], settings: Settings, device: torch.device, progress: Progress | None = None
) -> Backend:
    name = learner.literal if settings.backend == "reference" else settings.backend
    return choose_backend(name, device, settings.dtype, Budget.of(device, settings.memory_budget), progress)


def build_module(learner: Learner[Any], settings: Settings, width: int, classes: int, tensors: Tensors) -> Fitted:
    unread = dict(tensors)
    module = learner.module(settings, Shape(width, classes, getattr(torch, settings.dtype)), unread)
    if unread:
        raise InputError(f"the tensor {min(unread)} does not belong in it")
    return module


@dataclass(eq=False)
class Model:
    learner: Learner[Any]
    settings: Any  # with every "auto" worked out
    classes: np.ndarray
    module: Fitted
    schema: Schema
    # After a search. Most callers never ask for probabilities, so the fit waits until one does.
    calibrated_by: Calibration | HeldOut | None = None
    positive: int = 1  # of two classes, the one whose probability `threshold` is

    def __getstate__(self) -> dict[str, Any]:
        """With CPU tensors, so that it opens where there is no GPU."""
        module = self.module if self.device.type == "cpu" else copy.deepcopy(self.module).cpu()
        return {item.name: getattr(self, item.name) for item in fields(self)} | {"module": module, "home": self.device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with suppress(InputError):
            state["module"].to(named_device(state.pop("home")))
        vars(self).update(state)

    @cached_property
    def width(self) -> int:
        return self.module.shape.width

    @property
    def label_names(self) -> list[str]:
        return self.schema.label_names or [str(label) for label in self.classes.tolist()]

    @cached_property
    def fills(self) -> bool:
        """Whether it takes missing cells."""
        return self.module.input_fill is not None

    @cached_property
    def device(self) -> torch.device:
        return self.module.device

    @cached_property
    def backend(self) -> Backend:
        settings = self.settings
        if settings.backend == "triton":  # which only trains
            settings = replace(settings, backend="auto")
        return backend_for(self.learner, settings, self.device)

    @cached_property
    def standalone(self) -> Fitted:
        """A copy for the user, who may move or convert it."""
        return self.module.standalone()

    @cached_property
    def _scorer(self) -> Scorer:
        backend = self.backend
        if not backend.is_literal:
            return self.module.scorer(backend)
        module = self.module.standalone()
        return lambda X: module(backend.tensor(X.to_dense().values, backend.precise)).to(backend.dtype).view(len(X), -1)

    def scores(self, X: Matrix) -> Tensor:
        """[rows, outputs]. Compiled loops rely on this check of the width."""
        if X.width != self.width:
            raise InputError(f"X has {X.width} features, but the model is expecting {self.width} features as input")
        with exact_products(self.device):
            return self._scorer(X)

    def host_scores(self, X: Matrix) -> Floats:
        return host(self.scores(X))

    def with_cut(self, cut: float) -> "Model":
        """The same model, whose score is 0 where it was `cut`."""
        tensors = dict(self.module.named_buffers())
        tensors["cut"] = torch.tensor([cut], dtype=self.module.shape.dtype, device=self.device)
        return replace(self, module=build_module(self.learner, self.settings, self.width, 2, tensors))

    @cached_property
    def calibration(self) -> Calibration | None:
        """Of the scores before any cut."""
        return self.calibrated_by.calibrate() if isinstance(self.calibrated_by, HeldOut) else self.calibrated_by

    @property
    def has_probabilities(self) -> bool:
        return self.calibrated_by is not None or self.learner.scores_are_log_odds

    def log_probabilities(self, scores: Floats) -> Floats:
        if not self.has_probabilities:
            raise InputError("this model has no probabilities; a search (cv.py or GridSearch) calibrates them")
        calibration = self.calibration or Calibration.of_log_odds(len(self.classes))
        return calibration.log_probabilities(scores if self.module.cut is None else scores + float(self.module.cut))

    @property
    def threshold(self) -> float | None:
        """The probability at which the positive class is predicted, for two classes after a search."""
        if self.calibrated_by is None or len(self.classes) != 2:
            return None
        return float(f"{np.exp(self.log_probabilities(np.zeros((1, 1)))[0, self.positive]):.6g}")
