"""A trained model of any learner, and the steps that every learner's training shares."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix, column_lookup
from torch_hw.data.schema import Schema
from torch_hw.features.filling import apply_fill, learn_fill
from torch_hw.learners.base import Learner, Scorer, State
from torch_hw.learners.calibration import Calibration
from torch_hw.learners.options import Settings
from torch_hw.runtime import memory, threads
from torch_hw.runtime.context import CPU, Progress, Runtime, choose_backend, exact_products, host, named_device
from torch_hw.runtime.errors import InputError

_GPU_START_SECONDS = 1.5  # making a CUDA context and loading kernels


def runtime_on(device: torch.device, settings: Settings, progress: Progress | None = None) -> Runtime:
    budget = memory.default_budget(device) if settings.memory_budget == "auto" else settings.memory_budget
    if device.type == "mps" and settings.dtype == "float64":
        raise InputError("device mps has no float64; use dtype float32 or device cpu")
    return Runtime(device, getattr(torch, settings.dtype), choose_backend(settings.backend, device), budget, progress)


def choose_device(learner: Learner[Any], settings: Settings, data: Dataset, fits: int) -> torch.device:
    if settings.device != "auto":
        return named_device(settings.device)
    on_cpu, on_gpu = learner.seconds(settings, data, fits)
    gains = on_cpu / min(threads.count(), fits * data.outputs) > _GPU_START_SECONDS + on_gpu
    if gains and torch.cuda.is_available():
        device = named_device("cuda")
        if choose_backend(settings.backend, device) == "triton" and 2 * data.X.nbytes < memory.default_budget(device):
            return device
    return CPU


@dataclass(frozen=True, eq=False)
class Prepared:
    """Training data in the layout that suits it, without the empty columns of a very wide matrix."""

    data: Dataset
    width: int
    columns: np.ndarray | None
    fill: np.ndarray | None
    filled: Dataset  # `data` with missing cells filled from all its rows

    @classmethod
    def of(cls, data: Dataset, learner: Learner[Any]) -> "Prepared":
        if data.weights is not None and not learner.takes_weights:
            raise InputError(f"the {learner.title} takes no sample weights")
        X, columns = data.X.in_best_layout(), None
        if X.sparse and X.width > learner.widest_kept and len(used := X.used_columns()) < X.width / 2:
            columns = used if len(used) else np.zeros(1, np.int64)
            X = X.select_columns(columns).in_best_layout()
        if X.width >= 2**31:
            raise InputError("the number of features in use is past the limit of 2**31")
        ready = replace(data, X=X)
        fill = learn_fill(X) if data.has_missing else None
        return cls(ready, data.X.width, columns, fill, ready if fill is None else with_fill(ready, fill))


def with_fill(data: Dataset, fill: np.ndarray) -> Dataset:
    return replace(data, X=apply_fill(data.X, fill), has_missing=False)


@dataclass(eq=False)
class Model:
    learner: Learner[Any]
    settings: Any  # with every "auto" number worked out
    classes: np.ndarray
    width: int
    state: State
    schema: Schema
    columns: np.ndarray | None = None  # those that the learner sees, if not all
    fill: np.ndarray | None = None  # for missing cells
    calibration: Calibration | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def _scorer(self) -> Scorer:
        width = self.width if self.columns is None else len(self.columns)
        return self.learner.scorer(self.state, self.settings, width, self.runtime)

    @cached_property
    def _lookup(self) -> np.ndarray | None:
        return None if self.columns is None else column_lookup(self.columns, self.width)

    @cached_property
    def runtime(self) -> Runtime:
        return runtime_on(next(iter(self.state.values())).device, self.settings)

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None or self.learner.scores_are_log_odds

    def inputs(self, X: Matrix) -> Matrix:
        """Rows as the learner must get them. Its compiled loops rely on this check of the width."""
        if X.width != self.width:
            raise InputError(f"X has {X.width} features, but the model is expecting {self.width} features as input")
        X = X.astype(self.settings.dtype)
        X = X if self.columns is None else X.select_columns(self.columns, self._lookup)
        return X if self.fill is None else apply_fill(X, self.fill)

    def scores(self, X: Matrix) -> Tensor:
        with exact_products(self.runtime.device):
            return self._scorer(self.inputs(X))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.calibration is not None:
            return self.calibration.probabilities(scores)
        if not self.has_probabilities:
            raise InputError("this model has no probabilities; a search (cv.py or GridSearch) calibrates them")
        return Calibration(1.0, np.zeros(len(self.classes))).probabilities(scores)

    def host_scores(self, X: Matrix) -> np.ndarray:
        return host(self.scores(X))


def train(
    learner: Learner[Any],
    settings: Settings,
    prepared: Prepared,
    schema: Schema,
    progress: Progress | None = None,
    trace: bool = False,
) -> Model:
    data = replace(prepared.filled, X=prepared.filled.X.astype(settings.dtype))
    settings = learner.settle(settings, data, {})
    runtime = runtime_on(choose_device(learner, settings, data, 1), settings, progress)
    with exact_products(runtime.device):
        state = learner.fit(data, settings, runtime, trace)
    # A table may have missing cells at prediction even if it had none in training.
    fill = learn_fill(data.X) if prepared.fill is None and schema.columns else prepared.fill
    return Model(learner, settings, data.classes, prepared.width, state, schema, prepared.columns, fill)
