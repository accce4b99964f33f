"""All that the search, the scripts and the model files know of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaling import Scaler
from torch_hw.learners.options import Settings
from torch_hw.runtime.context import Runtime, host
from torch_hw.runtime.errors import InputError

S = TypeVar("S", bound=Settings)
State = dict[str, Tensor]
Scorer = Callable[[Matrix], Tensor]


class Learner(ABC, Generic[S]):
    """Scores are [rows, outputs]: one output for two classes, positive for the later one, else one a class."""

    name: ClassVar[str]
    title: ClassVar[str]
    settings: type[S]
    lane_settings: ClassVar[tuple[str, ...]]  # those in which the candidates of one sweep may differ
    axis_settings: ClassVar[Mapping[str, str]] = {}  # for an axis that is no setting, the setting that it decides
    cure_for_divergence: ClassVar[str] = "rescale the features"
    takes_weights: ClassVar[bool] = False
    scores_are_log_odds: ClassVar[bool] = False  # or, with more than two classes, log-probabilities
    ranks_share_folds: ClassVar[bool] = True  # else they share candidates, where that repeats less work
    # Sparse data wider than this, and mostly unused, loses its empty columns before the learner sees it.
    widest_kept: ClassVar[int] = 1 << 12

    @abstractmethod
    def default_axes(self, settings: S, data: Dataset) -> dict[str, list[Any]]:
        """The default grid: values by setting, or by the name of an axis that `settle` understands."""

    def settle(self, settings: S, data: Dataset, point: dict[str, Any]) -> S:
        """The settings at one point of a grid, with every "auto" number worked out."""
        return replace(settings, **point)

    @abstractmethod
    def complexity(self, settings: S) -> tuple[float, ...]:
        """Of tied candidates, the least by this measure wins."""

    @abstractmethod
    def seconds(self, settings: S, data: Dataset, fits: int) -> tuple[float, float]:
        """Rough times on one CPU thread and on a GPU, from operation counts, for `device="auto"`."""

    @abstractmethod
    def fit(self, data: Dataset, settings: S, runtime: Runtime, trace: bool) -> State:
        """Train on all rows. `trace` asks for a training curve even where that takes extra work."""

    @abstractmethod
    def scorer(self, state: State, settings: S, width: int, runtime: Runtime) -> Scorer:
        """A function of rows `width` wide. Whatever does not depend on the rows is done here, once."""

    @abstractmethod
    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[S], runtime: Runtime, out: Tensor
    ) -> None:
        """Fill [slots, candidates, outputs] `out`. A candidate that diverged gets scores that are not finite."""

    @abstractmethod
    def check(self, state: "StateReader", settings: S, width: int, classes: int) -> None:
        """Vouch for a state that came from a file, before any compiled loop sees it."""

    def telling_settings(self, settings: S) -> list[str]:
        """The settings that a one-line account of a model should name."""
        return list(self.lane_settings)

    def curve(self, state: State) -> tuple[str, np.ndarray] | None:
        """What was recorded after each epoch, and its name."""
        return None

    def test_details(
        self, state: State, settings: S, X: Matrix, labels: np.ndarray, runtime: Runtime
    ) -> dict[str, float]:
        """Further figures for the report on a test file."""
        return {}


class StateReader:
    """Checks tensors' types and shapes. A size given by name must be the same wherever that name is used."""

    def __init__(self, state: State, dtype: torch.dtype) -> None:
        self.state, self.dtype = state, dtype
        self.unread = set(state)
        self.sizes: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.state

    def read(self, name: str, *shape: int | str, dtype: torch.dtype | None = None, infinite: bool = False) -> Tensor:
        tensor = self.state.get(name)
        if tensor is None or tensor.dtype != (dtype or self.dtype) or tensor.ndim != len(shape):
            raise InputError(f"the tensor {name} is missing or of the wrong type")
        wanted = [self.sizes.setdefault(s, size) if isinstance(s, str) else s for s, size in zip(shape, tensor.shape)]
        if list(tensor.shape) != wanted or not tensor.numel():
            raise InputError(f"the tensor {name} has the wrong shape")
        if not infinite and not np.isfinite(tensor.numpy()).all():
            raise InputError(f"the tensor {name} is not finite")
        self.unread.discard(name)
        return tensor

    def read_columns(self, name: str, width: int, size: str) -> Tensor:
        """Distinct column numbers below `width`, in rising order."""
        columns = self.read(name, size, dtype=torch.int64)
        if columns[0] < 0 or columns[-1] >= width or not (columns[1:] > columns[:-1]).all():
            raise InputError(f"the tensor {name} does not list columns in order")
        return columns

    def read_scaler(self, width: int) -> None:
        if "shift" in self:
            self.read("shift", width)
            self.read("factor", width)


def scaler_state(scaler: Scaler | None, runtime: Runtime) -> State:
    return {} if scaler is None else {"shift": runtime.tensor(scaler.shift), "factor": runtime.tensor(scaler.factor)}


def scaler_of(state: State) -> Scaler | None:
    return Scaler(host(state["shift"]), host(state["factor"])) if "shift" in state else None


def rounded(value: float) -> float:
    """Two significant digits: derived settings should be easy to read and to type again."""
    return float(f"{value:.2g}")
