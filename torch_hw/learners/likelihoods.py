"""Naive Bayes's three likelihoods, each linear in a few *terms* of a row.

Counting is then summing the terms by class, and scoring is a matrix product. In the shapes below, sums
are [folds, 1, classes, columns], class sizes [folds, 1, classes, 1], and smoothing [candidates, 1, 1].
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.features.scaling import Scaler
from torch_hw.loops.products import linear_scores
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.errors import InputError

_SMALLEST_COUNT = 1e-10  # stands for a count of 0 with alpha 0, whose log would be infinite
# Each term's [folds, candidates, classes, columns] weights, and the [folds, candidates, classes] constant.
LinearForm = tuple[list[Tensor], Tensor]


def _log(counts: Tensor) -> Tensor:
    """In place."""
    return counts.clamp_(min=_SMALLEST_COUNT).log_()


class Likelihood(ABC):
    name: ClassVar[str]
    smoothed_by: ClassVar[str] = "alpha"
    term_count: ClassVar[int] = 1

    def __init__(self, columns: np.ndarray, centre: np.ndarray | None = None, empty: int = 0) -> None:
        """`empty` more columns, which hold only zeros, are left out of the tables but not of the smoothing."""
        self.columns, self.centre, self.empty = columns, centre, empty

    @abstractmethod
    def terms(self, X: Matrix) -> list[Matrix]:
        """Of this likelihood's columns. A zero gives terms of zero, so sparse rows stay sparse."""

    @abstractmethod
    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Any) -> LinearForm:
        """`kept` indexes the columns whose weights are wanted."""


class Discrete(Likelihood):
    @abstractmethod
    def own_class_without_row(
        self, term: Matrix, labels: Tensor, counts: Tensor, sizes: Tensor, alpha: Tensor, runtime: Runtime
    ) -> Tensor:
        """[rows, candidates]: each row's log-likelihood under its own class, with the row taken out of the counts."""


class Bernoulli(Discrete):
    name = "bernoulli"

    def terms(self, X: Matrix) -> list[Matrix]:
        X = X.select_columns(self.columns)
        return [X if X.all_ones else X.with_values((X.values > 0).astype(X.values.dtype))]

    def _form(self, present: Tensor, absent: Tensor, sizes: Tensor, alpha: Tensor, kept: Any) -> LinearForm:
        log_absent = _log(absent + alpha)
        rest = self.empty * _log(sizes + alpha) - (len(self.columns) + self.empty) * _log(sizes + 2 * alpha)
        return [_log(present[..., kept] + alpha).sub_(log_absent[..., kept])], log_absent.sum(3) + rest[..., 0]

    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Any) -> LinearForm:
        return self._form(sums[0], sizes - sums[0], sizes, smoothing, kept)

    def own_class_without_row(
        self, term: Matrix, labels: Tensor, counts: Tensor, sizes: Tensor, alpha: Tensor, runtime: Runtime
    ) -> Tensor:
        # The row takes one from each count that it matches, present or absent, so this too is linear.
        (weights,), constant = self._form(counts - 1, sizes - counts - 1, sizes - 1, alpha, slice(None))
        scores = linear_scores(term, as_table(weights, constant), runtime).view(len(term), len(alpha), -1)
        return scores[torch.arange(len(term), device=runtime.device), :, labels]


class Multinomial(Discrete):
    name = "multinomial"

    def terms(self, X: Matrix) -> list[Matrix]:
        if not X.all_ones and X.values.min(initial=0) < 0:
            raise InputError("Negative values in data: multinomial naive Bayes takes counts; use kind gaussian")
        return [X.select_columns(self.columns)]

    def _log_total(self, totals: Tensor, alpha: Tensor) -> Tensor:
        return _log(totals + alpha * (len(self.columns) + self.empty))

    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Any) -> LinearForm:
        weights = _log(sums[0][..., kept] + smoothing).sub_(self._log_total(sums[0].sum(3, keepdim=True), smoothing))
        return [weights], weights.new_zeros(weights.shape[:3])

    def own_class_without_row(
        self, term: Matrix, labels: Tensor, counts: Tensor, sizes: Tensor, alpha: Tensor, runtime: Runtime
    ) -> Tensor:
        term, counts, alpha = term.to_sparse(), counts[0, 0], alpha.flatten()
        row = runtime.tensor(np.repeat(np.arange(len(term)), np.diff(term.indptr)))
        x = runtime.tensor(term.values, counts.dtype)[:, None]
        entries = x * _log(counts[labels[row], runtime.tensor(term.indices), None] - x + alpha)
        sums = counts.new_zeros(len(term), len(alpha) + 1).index_put_(
            (row,), torch.cat([entries, x], 1), accumulate=True
        )
        lengths = sums[:, -1:]
        return sums[:, :-1] - lengths * self._log_total(counts.sum(1)[labels, None] - lengths, alpha)


class Gaussian(Likelihood):
    name = "gaussian"
    smoothed_by = "var_smoothing"
    term_count = 2

    def terms(self, X: Matrix) -> list[Matrix]:
        X = X.select_columns(self.columns)
        X = X.astype(np.float64) if self.centre is None else Scaler(self.centre, np.ones(X.width)).apply(X)
        return [X, X.with_values(np.square(X.values))]

    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Any) -> LinearForm:
        def moments(totals: Tensor, squares: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
            counts = counts.clamp(min=_SMALLEST_COUNT)
            mean = totals / counts
            return mean, (squares / counts - mean * mean).clamp_(min=0)

        mean, variance = moments(sums[0], sums[1], sizes)
        # As in scikit-learn, every variance is raised by a share of the largest column variance.
        largest = moments(*(tensor.sum(2, keepdim=True) for tensor in (*sums, sizes)))[1].amax(3, keepdim=True)
        variance = variance + smoothing * torch.where(largest > 0, largest, 1 / smoothing)
        constant = -(mean * mean / variance + variance.log()).sum(3) / 2 - len(self.columns) * math.log(math.tau) / 2
        return [(mean / variance)[..., kept], -0.5 / variance[..., kept]], constant


def as_table(weights: Tensor, constant: Tensor) -> Tensor:
    """A linear form as the [columns + 1, folds, candidates * classes] table of `linear_scores`."""
    return torch.cat([weights.permute(3, 0, 1, 2), constant[None]]).flatten(2).contiguous()


KINDS: dict[str, type[Likelihood]] = {"bernoulli": Bernoulli, "multinomial": Multinomial, "gaussian": Gaussian}
