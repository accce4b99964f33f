"""What a back end does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from torch_hw.backends.lanes import Expansions, Lanes, Problem, Schedule
from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import Kernel
from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.context import Runtime
from torch_hw.trees.forest import Forest

if TYPE_CHECKING:
    from torch_hw.backends.gram import Gram
    from torch_hw.backends.points import Points


@dataclass(frozen=True)
class Backend(Runtime, ABC):
    """A job's runtime, with the inner loops that suit its device."""

    is_literal: ClassVar[bool] = False  # whether a learner should take its reference form

    @abstractmethod
    def train_linear(
        self, problems: Sequence[Problem], schedule: Schedule, checkpoints: Sequence[int] = ()
    ) -> Iterator[list[Tensor]]:
        """Each problem's [features + 1, lanes] weights, bias last, after each of the epochs given and the last."""

    @abstractmethod
    def train_kernel(self, gram: "Gram", lanes: Lanes, schedule: Schedule) -> Expansions:
        """Every lane under every kernel of the Gram matrix."""

    @abstractmethod
    def lane_bytes(self, features: int) -> int:
        """Memory that one lane takes while it trains."""

    @abstractmethod
    def is_busy_with(self, lanes: int) -> bool:
        """Whether more lanes at once would only hold more memory."""

    @abstractmethod
    def linear_scores(self, X: Matrix, weights: Tensor, rows: Ints | None = None, folds: Ints | None = None) -> Tensor:
        """[slots, m] scores from [features + 1, folds, m] weights, whose last row is the bias.

        Slot s is row `rows[s]` under fold `folds[s]`, which never falls. The defaults are every row, and fold 0.
        """

    @abstractmethod
    def points(self, X: Matrix, kernels: Sequence[Kernel]) -> "Points":
        """The rows, laid out for working out the kernels' base with other rows."""

    @abstractmethod
    def add_kernel_rows(
        self, scores: Tensor, first: int, base: Tensor, kernels: Sequence[Kernel], steps: Tensor, rows: Tensor
    ) -> None:
        """scores[kernel, lane, first + j] += the sum over i of steps[kernel, lane, i] * K(base[rows[i], j])."""

    @abstractmethod
    def add_kernel_sums(
        self, sums: Tensor, first: int, base: Tensor, kernel: Kernel, coefficients: Tensor, starts: Ints
    ) -> None:
        """sums[i, run, m] += the sum over the run's points p of K(base[i, p - first]) * coefficients[m, p].

        A run of points goes from one of `starts` to the next.
        """

    @abstractmethod
    def votes(self, forest: Forest, X: Matrix, depths: Sequence[int]) -> Tensor:
        """Each tree's class for each float32 row, at each of the rising `depths`: int16 [depths, rows, trees]."""

    def each[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], work: float
    ) -> list[Result]:
        """`function` of independent items, which take about `work` simple operations in all."""
        return [function(item) for item in items]
