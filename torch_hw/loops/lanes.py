"""What the sequential learners hand to a back end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.loops.chance import visit_order
from torch_hw.runtime import threads

_VISITS_A_STAGE = 1 << 22


@dataclass(frozen=True, eq=False)
class Course:
    """The labelled rows and the order of visits, which all lanes share."""

    labels: np.ndarray
    epochs: int
    seed: int
    shuffle: bool
    row_weights: np.ndarray | None = None

    @property
    def visits(self) -> int:
        return self.epochs * len(self.labels)

    def stages(self, every_epoch: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of whole epochs with their orders, few enough at a time for the orders to stay small."""
        rows = len(self.labels)
        for span in threads.spans(self.epochs, 1 if every_epoch else _VISITS_A_STAGE // rows):
            yield span, visit_order(rows, range(span.start, span.stop), self.seed, self.shuffle)


@dataclass(frozen=True, eq=False)
class Lanes:
    """Binary problems over the same rows. A lane skips the rows whose owner is its fold."""

    owners: np.ndarray  # [rows] int32
    folds: np.ndarray  # [lanes] int32, in rising order
    signs: np.ndarray  # [classes, lanes]: y for a row of that class

    def __len__(self) -> int:
        return len(self.folds)


@dataclass(frozen=True, eq=False)
class SvmLanes(Lanes):
    X: Matrix
    C: np.ndarray  # [lanes]
    rho0: np.ndarray  # [lanes]
    pushes: np.ndarray  # [classes, lanes]: C * y * the class's weight
    intercept: bool


class GramMatrices(Protocol):
    """See `features.gram.Gram`."""

    base: Tensor | None
    block_size: int

    @property
    def kernels(self) -> Sequence[Any]: ...
    def among(self, rows: Tensor) -> Tensor: ...
    def add_scores(self, scores: Tensor, rows: Tensor, coefficients: Tensor) -> None: ...


class Ledger(NamedTuple):
    """The perceptron's running tables. Each is [kernels, lanes, ...]."""

    scores: Tensor  # of every row
    alpha: Tensor  # mistakes on every row
    waited: Tensor  # for every row, the sum over its mistakes of the lane's steps before each
    steps: Tensor  # one count
    mistakes: Tensor  # in every epoch
