"""What the search asks of a learner: its training, and its grid."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.reference import ReferenceBackend, Steps
from torch_hw.data.dataset import MOST_ROWS, Dataset, Folds
from torch_hw.learners.options import Settings
from torch_hw.modules.base import Fitted, Shape, Tensors
from torch_hw.runtime.errors import InputError

Axes = dict[str, list[Any]]
AXIS_SETTINGS = {"step": "rho0"}  # for an axis that is no setting, the setting that it decides


class Size(NamedTuple):
    """Of a job, for estimates of its time."""

    rows: int
    width: int
    row_size: float
    classes: int
    folds: int  # in a sweep
    sweeps: int

    @classmethod
    def of(cls, data: Dataset, folds: int = 1, apart: bool = False) -> "Size":
        """Folds train `apart` where each has rows of its own, as it fills missing cells or fits a pipeline."""
        return cls(*data.X.shape, data.X.row_size, len(data.classes), *((1, folds) if apart else (folds, 1)))


class Seconds(NamedTuple):
    """Rough times from operation counts."""

    cpu: float  # on one thread
    gpu: float


class Learner[S: Settings](ABC):
    """Scores are [rows, outputs]: one output for two classes, positive for the later one, else one a class."""

    name: ClassVar[str]
    title: ClassVar[str]
    settings: type[S]
    literal: ClassVar[Steps]  # its algorithm in plain torch, for the reference back end
    lane_settings: ClassVar[tuple[str, ...]]  # those in which the candidates of one sweep may differ
    cure_for_divergence: ClassVar[str] = "lower rho0"
    scores_are_log_odds: ClassVar[bool] = False  # or, with more than two classes, log-probabilities
    ranks_share_folds: ClassVar[bool] = True  # else they share candidates, where that repeats less work
    most_rows: ClassVar[int] = MOST_ROWS
    # Sparse data wider than this, and mostly unused, loses its empty columns before the learner sees it.
    widest_kept: ClassVar[float] = 1 << 12

    @abstractmethod
    def fit(self, data: Dataset, settings: S, backend: Backend, curve: bool) -> Tensors:
        """Train on all rows. `curve` asks for a training curve even where that takes extra work."""

    @abstractmethod
    def module(self, settings: S, shape: Shape, tensors: Tensors) -> Fitted:
        """The model whose buffers `fit` gave."""

    @abstractmethod
    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[S], backend: Backend, out: Tensor
    ) -> None:
        """Fill [slots, candidates, outputs] `out`. A candidate that diverged gets scores that are not finite."""

    @abstractmethod
    def default_grids(self, settings: S, data: Dataset) -> list[Axes]:
        """Values by setting, or by one of `AXIS_SETTINGS`."""

    def resolve(self, settings: S, data: Dataset, point: dict[str, Any]) -> S:
        """The settings at one point of a grid, with every "auto" worked out."""
        return replace(settings, **point)

    @abstractmethod
    def complexity(self, settings: S) -> tuple[float, ...]:
        """Of tied candidates, the least by this measure wins."""

    @abstractmethod
    def seconds(self, candidates: Sequence[S], size: Size) -> Seconds:
        """Of one sweep."""

    def total_seconds(self, candidates: Sequence[S], size: Size) -> Seconds:
        return Seconds(*(size.sweeps * time for time in self.seconds(candidates, size)))

    def steps(self, data: Dataset, settings: S, backend: ReferenceBackend, output: int) -> Iterator[Any]:
        """The reference run of one output."""
        raise InputError(f"{self.title} takes no steps")

    def carry_on(self, module: Fitted | None, data: Dataset, settings: S, backend: Backend) -> Tensors:
        """Train a model further, or with None start one that can be."""
        raise NotImplementedError


def rounded(value: float) -> float:
    """Two significant digits: derived settings should be easy to read and to type again."""
    return float(f"{value:.2g}")
