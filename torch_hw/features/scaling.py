"""The rules by which a scaling is learned from training rows."""

from typing import NamedTuple

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaler import Scaler
from torch_hw.features.statistics import (
    ColumnStats,
    column_stats,
    limited_stats,
    outlier_limits,
    sparse_deviations,
    spread_rows,
    whole_stats,
)
from torch_hw.runtime.arrays import Floats, Ints

MODES = ("auto", "none", "standard", "maxabs")
OFFSETS = "offsets"  # a mode for learners that no shift changes: only what float32 could not hold comes off
_FAR = 300  # spreads from zero, past which a shift needs float64
_FAR_OFFSET = 1e4
_FEWEST_SHARING = 12  # columns


class Scaling(NamedTuple):
    """What is asked for."""

    mode: str
    dtype: str
    centre: bool = True  # whether "auto" may shift columns
    shift_is_free: bool = False  # whether no shift changes the model, so that one is taken only where it helps
    open_ended: bool = False  # whether more rows will come, in which a constant column may vary


class Learned(NamedTuple):
    scaler: Scaler | None  # None if it would change nothing
    stats: ColumnStats  # of the rows before scaling, with outliers limited

    @property
    def spread(self) -> tuple[float, float]:
        """The mean squared length of a scaled row, and the total variance of the scaled columns."""
        stats, scaler = self.stats, self.scaler
        shift, factor = (0.0, 1.0) if scaler is None else (scaler.shift, scaler.factor.astype(float))
        variance = float((stats.variance * factor**2).sum())
        return variance + float((((stats.mean - shift) * factor) ** 2).sum()), variance


def needs_none(data: Dataset, mode: str) -> bool:
    """Whether no choice of rows could call for scaling."""
    if mode == "none" or (mode != "standard" and data.X.all_ones):
        return True
    return mode == "auto" and data.X.sparse and has_unit_rows(data)


def has_unit_rows(data: Dataset) -> bool:
    """Rows of unit length, as tf-idf and embeddings have, were scaled with care: columns must keep their weights."""
    return data.remember("unit rows", lambda: _has_unit_rows(data.X))


def _has_unit_rows(X: Matrix) -> bool:
    values = X.take(spread_rows(np.arange(len(X)), 64)).values
    if X.width < _FEWEST_SHARING or abs(values).max(initial=0) > 1:
        return False
    if not X.sparse:
        return bool((abs(np.square(values).sum(1) - 1) < 0.02).mean() > 0.9)
    rows = min(64, len(X))
    return int(np.count_nonzero(values == 1)) <= rows / 2 and 0.5 <= np.square(values).sum() / rows <= 1.5


def learn_scaling(data: Dataset, scaling: Scaling, rows: Ints | None = None) -> Learned:
    if rows is None:
        return data.remember(scaling, lambda: _learn(data, scaling, whole_stats(data), None))
    return _learn(data, scaling, column_stats(data.X, rows), rows)


def row_length(data: Dataset, scaling: Scaling) -> float:
    """The mean squared length of a scaled row."""
    X = data.X
    if not (X.sparse and needs_none(data, scaling.mode)):
        return data.remember(("row length", scaling), lambda: learn_scaling(data, scaling).spread[0])
    if X.all_ones:
        return X.row_size
    return data.remember("row length", lambda: float(np.einsum("i,i", X.values, X.values, dtype=float)) / len(X))


def scaled_deviations(data: Dataset, scaling: Scaling) -> tuple[Scaler | None, Floats]:
    """The scaler, and each column's standard deviation under it."""
    X = data.X
    if X.sparse and not X.all_ones and needs_none(data, scaling.mode):  # the full statistics would double a fit's time
        return None, sparse_deviations(X)
    scaler, stats = learn_scaling(data, scaling)
    return scaler, np.sqrt(stats.variance) * (1 if scaler is None else scaler.factor)


def _learn(data: Dataset, scaling: Scaling, stats: ColumnStats, rows: Ints | None) -> Learned:
    if needs_none(data, scaling.mode):
        return Learned(None, stats)
    limits, dtype = None, scaling.dtype
    if scaling.mode == "standard":
        shift, size = stats.mean, np.where(stats.is_constant, 1, np.sqrt(stats.variance))
    elif scaling.mode == "maxabs":
        shift, size = _offsets(stats) * scaling.shift_is_free, np.maximum(-stats.low, stats.high)
        dtype = "float64" if shift.any() else dtype
    elif scaling.mode == OFFSETS:
        shift, dtype = _offsets(stats), "float64"
        size = np.where((stats.pivot != 0) & stats.is_constant & (stats.moved > 0), np.inf, 1)
    else:
        if (limits := outlier_limits(data.X, stats, rows)) is not None:
            stats = limited_stats(data.X, stats, limits, rows)
        shift, size = _auto(data, stats, scaling)
    if scaling.shift_is_free and data.X.sparse:
        shift = np.where(stats.pivot == 0, 0, shift)
    factor = 1 / np.where(size > 1e-300, size, 1)
    if limits is None and not shift.any() and (factor == 1).all():
        return Learned(None, stats)
    blurs = (abs(shift) * np.where(stats.is_constant & (factor == 0), 0, factor) > _FAR) | (factor > 1e30)
    dtype = "float64" if blurs.any() else dtype
    limits = None if limits is None else limits.astype(dtype)
    return Learned(Scaler(shift.astype(dtype), factor.astype(dtype), limits), stats)


def _offsets(stats: ColumnStats) -> Floats:
    """Those that would leave float32 little of a column's spread."""
    return np.where((abs(stats.pivot) > _FAR_OFFSET * stats.typical) & (stats.pivot != 1), stats.pivot, 0)


def _auto(data: Dataset, stats: ColumnStats, scaling: Scaling) -> tuple[Floats, Floats]:
    """Each column's shift and size. Neither its unit nor its origin changes what a measurement becomes."""
    measured = stats.is_measured
    # A column that is mostly one value, as a rule zero, has that value at zero, so that sparse rows stay sparse.
    full = stats.moved >= 0.5
    shift = np.where(full, stats.mean, stats.pivot) * scaling.centre
    square = stats.variance + (stats.mean - shift) ** 2
    # Its size is between its deviation, which would blow rare values up, and that of its other values.
    is_spread = full | ((shift == 0) & (stats.pivot != 0))
    size = np.sqrt(square / np.where(is_spread, 1, np.maximum(stats.moved, 1e-12) ** 0.5))
    if has_unit_rows(data) or share_a_unit(stats):
        size = np.full_like(size, np.sqrt(square[measured].mean()) if measured.any() else 1)
    shift, size = np.where(measured, shift, 0), np.where(measured, size, 1)
    constant = stats.is_constant & (stats.pivot != 0)
    if scaling.open_ended or not scaling.centre:  # it may yet vary or, with no intercept, it is the user's own
        return shift, np.where(constant, np.maximum(abs(stats.pivot), scaling.open_ended), size)
    return np.where(constant, stats.pivot, shift), np.where(constant, np.inf, size)


def share_a_unit(stats: ColumnStats) -> bool:
    """Whether most measurements fill exactly one range, which holds all the others, as pixels do."""
    low, high = stats.low[stats.is_measured], stats.high[stats.is_measured]
    return len(low) >= _FEWEST_SHARING and np.mean((low == low.min()) & (high == high.max())) > 0.5
