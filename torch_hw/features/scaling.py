"""Column scaling, learned from training rows: x becomes (x - shift) * factor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.matrix import Matrix
from torch_hw.loops.columns import ColumnStats, column_stats
from torch_hw.runtime import threads
from torch_hw.runtime.context import aligned_zeros
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import jit

MODES = ("auto", "none", "standard", "maxabs")


@dataclass(frozen=True, eq=False)
class Scaler:
    shift: np.ndarray  # in the data's type
    factor: np.ndarray

    def apply(self, X: Matrix) -> Matrix:
        centred = np.flatnonzero(self.shift) if X.sparse else ()
        if not X.sparse or len(centred) > X.width / 2:
            values, scaled = X.to_dense().values, aligned_zeros(X.shape, self.shift.dtype)
            threads.over_range(
                lambda a, b: _scale(values[a:b], self.shift, self.factor, scaled[a:b]), len(X), scaled.size
            )
            return Matrix.dense(scaled)
        if len(centred):
            indptr = np.arange(len(X) + 1) * len(centred)
            shifts = sp.csr_matrix((np.tile(self.shift[centred], len(X)), np.tile(centred, len(X)), indptr), X.shape)
            X = Matrix.from_scipy(X.to_scipy() - shifts)
        factors = self.factor[X.indices]
        return X.with_values(np.multiply(factors, X.values, out=factors))


@jit
def _scale(values: Any, shift: Any, factor: Any, scaled: Any) -> None:
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            scaled[row, column] = (values[row, column] - shift[column]) * factor[column]


def scaled(X: Matrix, scaler: Scaler | None) -> Matrix:
    return X if scaler is None else scaler.apply(X)


def whole_stats(data: Dataset) -> ColumnStats:
    if "stats" not in data.memo:
        data.memo["stats"] = column_stats(data.X)
    return data.memo["stats"]


def _needs_none(data: Dataset, mode: str) -> bool:
    """Whether no choice of rows could call for scaling."""
    if "short rows" not in data.memo and mode == "auto" and not data.X.all_ones:
        data.memo["short rows"] = _has_short_rows(data.X)
    return mode == "none" or (mode != "standard" and data.X.all_ones) or (mode == "auto" and data.memo["short rows"])


def _has_short_rows(X: Matrix) -> bool:
    """Sparse rows of about unit length, as tf-idf gives, were scaled with care: columns must keep their weights."""
    if not X.sparse or abs(X.values).max(initial=0) > 1 or np.count_nonzero(X.values == 1) > len(X) / 2:
        return False
    return 0.5 <= np.einsum("i,i->", X.values, X.values, dtype=float) / len(X) <= 1.5


def learn_scaler(data: Dataset, mode: str, centre: bool, rows: np.ndarray | None = None) -> Scaler | None:
    """The scaling for `rows`, or None if it would change nothing. `centre` lets "auto" shift columns."""
    if _needs_none(data, mode):
        return None
    if rows is not None:
        return _scaler(column_stats(data.X, rows), mode, centre, data.X.values.dtype)
    if (mode, centre) not in data.memo:
        data.memo[mode, centre] = _scaler(whole_stats(data), mode, centre, data.X.values.dtype)
    return data.memo[mode, centre]


def _scaler(stats: ColumnStats, mode: str, centre: bool, dtype: np.dtype) -> Scaler | None:
    if not np.isfinite(stats.mean_square).all():
        raise InputError("a feature has values past the limit of 1e150; rescale it")
    deviation, largest = np.sqrt(stats.variance), np.maximum(-stats.low, stats.high)
    if mode == "standard":
        shift, size = stats.mean, deviation
    elif mode == "maxabs":
        shift, size = np.zeros_like(largest), largest
    else:
        # A column that is mostly zeros is never shifted, so sparse data stays sparse.
        full = stats.filled > 0.5
        in_unit_range = (largest <= 1) & np.where(
            full, (stats.high - stats.low >= 0.5) | (largest == 1), largest >= 0.01
        )
        standard = (abs(stats.mean) <= 0.5) & (deviation >= 0.5) & (deviation <= 2) & full
        changes = ~(in_unit_range | standard)
        if not changes.any():
            return None
        typical_nonzero = np.sqrt(stats.mean_square / np.maximum(stats.filled, 1e-300))
        shift = np.where(changes & full & centre, stats.mean, 0)
        size = np.where(changes, np.where(full & centre, deviation, typical_nonzero), 1)
    factor = 1 / np.where(size > np.finfo(dtype).tiny, size, 1)
    return Scaler(shift.astype(dtype), factor.astype(dtype)) if shift.any() or (factor != 1).any() else None


def spread_after_scaling(data: Dataset, mode: str, centre: bool) -> tuple[float, float]:
    """The mean squared length of a scaled row, and the total variance of the scaled columns."""
    stats, scaler = whole_stats(data), learn_scaler(data, mode, centre)
    shift, factor = (0.0, 1.0) if scaler is None else (scaler.shift, scaler.factor.astype(float))
    variance = float((stats.variance * factor**2).sum())
    return variance + float((((stats.mean - shift) * factor) ** 2).sum()), variance


def scaled_groups(data: Dataset, folds: Folds, mode: str, centre: bool) -> Iterator[tuple[Matrix, Folds, slice]]:
    """Folds that share a scaling, with the rows under it and their slots. Runs of unscaled folds are one group."""
    unscaled_from = 0
    for fold in range(0 if _needs_none(data, mode) else len(folds)):
        if scaler := learn_scaler(data, mode, centre, folds.training_rows(fold)):
            for X, span in ((data.X, slice(unscaled_from, fold)), (scaler.apply(data.X), slice(fold, fold + 1))):
                if span.start < span.stop:
                    yield X, folds.subset(span), folds.slots(span)
            unscaled_from = fold + 1
    if unscaled_from < len(folds):
        span = slice(unscaled_from, len(folds))
        yield data.X, folds.subset(span), folds.slots(span)
