"""Naive Bayes's three likelihoods, from sums to the weights of their terms.

Sums are [folds, 1, classes, columns], class sizes [folds, 1, classes, 1], and smoothing [candidates, 1, 1].
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.data.matrix import Matrix
from torch_hw.modules.bayes import Terms

_SMALLEST_COUNT = 1e-10  # stands for a count of 0 with alpha 0, whose log would be infinite
_IMPOSSIBLE = -1e30  # the log-prior of a class with no training rows; finite, so that sums stay numbers
# Each term's [folds, candidates, classes, columns] weights, and the [folds, candidates, classes] constant.
LinearForm = tuple[list[Tensor], Tensor]
Kept = Tensor | slice  # the columns whose weights are wanted


def _log(counts: Tensor) -> Tensor:
    """In place."""
    return counts.clamp_(min=_SMALLEST_COUNT).log_()


def log_prior(sizes: Tensor) -> Tensor:
    return torch.where(sizes > 1e-12 * sizes.sum(-1, keepdim=True), sizes.log(), _IMPOSSIBLE)


@dataclass
class Likelihood(ABC):
    smoothed_by: ClassVar[str] = "alpha"
    terms: Terms
    adapts: bool  # whether columns that never varied in training are ignored, or all is as in scikit-learn
    empty: int  # further columns, of zeros, which are left out of the sums but not of the smoothing

    @abstractmethod
    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Kept) -> LinearForm: ...

    def own_class_without_row(
        self, term: Matrix, labels: Tensor, sums: Tensor, sizes: Tensor, alpha: Tensor, backend: Backend
    ) -> Tensor:
        """[rows, candidates]: each row's log-likelihood under its own class, with the row taken out of the sums."""
        raise NotImplementedError

    def _seen(self, sums: Tensor, sizes: Tensor) -> Tensor:
        return (sums.sum(2, keepdim=True) > 1e-12 * sizes.sum(2, keepdim=True)) | (not self.adapts)


class Bernoulli(Likelihood):
    def _form(
        self, present: Tensor, absent: Tensor, sizes: Tensor, alpha: Tensor, kept: Kept, used: Tensor
    ) -> LinearForm:
        log_absent = _log(absent + alpha).mul_(used)
        rest = self.empty * _log(sizes + alpha) - (used.sum(3, keepdim=True) + self.empty) * _log(sizes + 2 * alpha)
        weights = _log(present[..., kept] + alpha).mul_(used[..., kept]).sub_(log_absent[..., kept])
        return [weights], log_absent.sum(3) + rest[..., 0]

    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Kept) -> LinearForm:
        absent = sizes - sums[0]
        used = self._seen(sums[0], sizes) & self._seen(absent, sizes)
        return self._form(sums[0], absent, sizes, smoothing, kept, used)

    def own_class_without_row(
        self, term: Matrix, labels: Tensor, sums: Tensor, sizes: Tensor, alpha: Tensor, backend: Backend
    ) -> Tensor:
        # The row takes one from each count that it matches, present or absent, so this too is linear.
        used = self._seen(sums, sizes) & self._seen(sizes - sums, sizes)
        (weights,), constant = self._form(sums - 1, sizes - sums - 1, sizes - 1, alpha, slice(None), used)
        scores = backend.linear_scores(term, as_table(weights, constant)).view(len(term), len(alpha), -1)
        return scores[torch.arange(len(term), device=backend.device), :, labels]


class Multinomial(Likelihood):
    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Kept) -> LinearForm:
        used = self._seen(sums[0], sizes)
        totals = sums[0].sum(3, keepdim=True) + smoothing * (used.sum(3, keepdim=True) + self.empty)
        weights = _log(sums[0][..., kept] + smoothing).sub_(_log(totals)).mul_(used[..., kept])
        return [weights], weights.new_zeros(weights.shape[:3])

    def own_class_without_row(
        self, term: Matrix, labels: Tensor, sums: Tensor, sizes: Tensor, alpha: Tensor, backend: Backend
    ) -> Tensor:
        columns = self._seen(sums, sizes).sum() + self.empty
        term = term.to_sparse()
        sums = sums[0, 0]
        alpha = alpha.flatten()
        row = backend.tensor(np.repeat(np.arange(len(term)), np.diff(term.indptr)))
        x = backend.tensor(term.values, sums.dtype)[:, None]
        entries = torch.cat([x * _log(sums[labels[row], backend.tensor(term.indices), None] - x + alpha), x], 1)
        by_row = sums.new_zeros(len(term), len(alpha) + 1).index_put_((row,), entries, accumulate=True)
        return by_row[:, :-1] - by_row[:, -1:] * _log(sums.sum(1)[labels, None] - by_row[:, -1:] + alpha * columns)


class Gaussian(Likelihood):
    smoothed_by = "var_smoothing"

    def linear_form(self, sums: list[Tensor], sizes: Tensor, smoothing: Tensor, kept: Kept) -> LinearForm:
        def moments(totals: Tensor, squares: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
            counts = counts.clamp(min=_SMALLEST_COUNT)
            mean = totals / counts
            return mean, (squares / counts - mean * mean).clamp_(min=0)

        mean, variance = moments(sums[0], sums[1], sizes)
        centre, spread = moments(*(tensor.sum(2, keepdim=True) for tensor in (*sums, sizes)))
        # The floor is a share of the column's own variance or, as in scikit-learn, of the largest.
        floor = spread if self.adapts else spread.amax(3, keepdim=True)
        offset = 0 if self.terms.centre is None else centre.new_tensor(self.terms.centre)
        eps = torch.finfo(spread.dtype).eps
        used = floor > self.adapts * (100 * eps * centre**2 + (8 * eps * (centre + offset)) ** 2)
        variance = torch.where(used, variance + smoothing * floor, 1)
        constant = -((mean * mean / variance + variance.log() + math.log(math.tau)) * used).sum(3) / 2
        return [(used * mean / variance)[..., kept], (used / variance / -2)[..., kept]], constant


def likelihood(terms: Terms, width: int, adapts: bool) -> Likelihood:
    kinds: dict[str, type[Likelihood]] = {"bernoulli": Bernoulli, "multinomial": Multinomial, "gaussian": Gaussian}
    return kinds[terms.kind](terms, adapts, 0 if adapts else width - len(terms.columns))


def as_table(weights: Tensor, constant: Tensor) -> Tensor:
    """A linear form as the [columns + 1, folds, candidates * classes] table of `linear_scores`."""
    return torch.cat([weights.permute(3, 0, 1, 2), constant[None]]).flatten(2).contiguous()
