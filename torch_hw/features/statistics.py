"""Statistics of columns that neither a large offset nor a mistyped value can spoil. Sparse rows stay sparse."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Rows, bounds, entry
from torch_hw.runtime import simd, threads
from torch_hw.runtime.arrays import Bools, Floats, Ints
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Vec, Width

_PIVOT_ROWS, _FENCE_ROWS = 31, 255
FEWEST_FENCED = 8  # values, among which one can be told for an outlier
_TYPICAL_DEVIATIONS, _SPREADS = 30, 2  # a value is an outlier if it is past both of these
_ROUNDINGS = 16  # epsilons within which values differ only by rounding
_VALUES_A_CALL = 1 << 20
_MOVED, _SUM, _SQUARES, _EXPONENTS, _LOW, _HIGH, _STORED = range(7)
_STRIP, _ONE, _ROWS_A_STRIP = simd.width(simd.REGISTER_BYTES // 8), simd.width(1), 16
Tally = tuple[Vec, Vec, Vec, Vec, Vec, Vec]  # the first six of those


@dataclass(frozen=True, eq=False)
class ColumnStats:
    """Zeros count as values. Moments are taken about a pivot, the median of a few rows, so that they do not cancel."""

    pivot: Floats
    moved: Floats  # share of the rows that are not at the pivot
    offset: Floats  # the mean, less the pivot
    square: Floats  # the mean squared distance from the pivot
    typical: Floats  # the geometric mean of the distances that are not zero
    low: Floats
    high: Floats

    @property
    def mean(self) -> Floats:
        return self.pivot + self.offset

    @cached_property
    def variance(self) -> Floats:
        return np.maximum(0, self.square - self.offset**2)

    @cached_property
    def is_constant(self) -> Bools:
        return self.high - self.low <= _ROUNDINGS * np.finfo(float).eps * abs(self.pivot)

    @cached_property
    def is_indicator(self) -> Bools:
        """Whether every value is 0 or 1."""
        at_an_end = (self.pivot == 0) | (self.pivot == 1)
        return (self.low >= 0) & (self.high <= 1) & at_an_end & (self.square == self.moved)

    @cached_property
    def is_binary(self) -> Bools:
        """0 and 1, or -1 and 1."""
        has_signs = (self.low == -1) & (self.high == 1) & (abs(self.pivot) == 1) & (self.square == 4 * self.moved)
        return self.is_indicator | has_signs

    @cached_property
    def is_measured(self) -> Bools:
        return ~(self.is_binary | self.is_constant)


def spread_rows(rows: Ints, count: int) -> Ints:
    """At most that many, from all over. Steps of the golden ratio never fall in with a period in the data."""
    if len(rows) <= count:
        return rows
    turns = np.arange(1, count + 1) * 0.6180339887
    return rows[((turns - np.floor(turns)) * len(rows)).astype(int)]


def _pivots(X: Matrix, rows: Ints) -> Floats:
    sample, pivot = X.take(spread_rows(rows, _PIVOT_ROWS)), np.zeros(X.width)
    columns = np.arange(X.width)
    if X.sparse:
        columns, counts = np.unique(sample.indices, return_counts=True)
        columns = columns[2 * counts >= len(sample)]
    pivot[columns] = np.sort(sample.select_columns(columns).to_dense().values, 0)[len(sample) // 2]
    return pivot


def column_stats(X: Matrix, rows: Ints | None = None) -> ColumnStats:
    if X.all_ones:
        X = X if rows is None else X.take(rows)
        share = X.column_counts() / len(X)
        return ColumnStats(0 * share, share, share, share, np.sign(share), np.floor(share), np.ceil(share))
    if 0 < X.values.size < X.width:  # an empty column's statistics are all 0
        used, names = X.used_columns(), ColumnStats.__dataclass_fields__
        narrow, table = column_stats(X.select_columns(used), rows), np.zeros((len(names), X.width))
        for row, name in zip(table, names):
            row[used] = getattr(narrow, name)
        return ColumnStats(*table)
    rows = np.arange(len(X)) if rows is None else rows
    pivot = _pivots(X, rows)

    def measure(span: slice) -> Floats:
        # A sparse row meets columns in any order, so each column's sums then lie together.
        sums = np.zeros((_STORED + 1, X.width + len(_STRIP)), order="F" if X.sparse else "C")
        sums[_LOW:_STORED, : X.width] = pivot
        if X.sparse:
            _measure_sparse(X.arrays, rows[span], pivot, sums.T)
        else:
            _measure_dense(X.values, rows[span], pivot, sums)
        return np.ascontiguousarray(sums)[:, : X.width]

    size = int(max(_VALUES_A_CALL, 64 * X.width) / (1 + X.row_size))
    sums, *others = threads.run(measure, threads.spans(len(rows), size), len(rows) * X.row_size)
    for more in others:
        ends = np.minimum(sums[_LOW], more[_LOW]), np.maximum(sums[_HIGH], more[_HIGH])
        sums += more
        sums[_LOW:_STORED] = ends
    low, high = sums[_LOW:_STORED]
    if X.sparse:
        unstored = len(rows) - sums[_STORED]
        low, high = np.where(unstored, np.minimum(low, 0), low), np.where(unstored, np.maximum(high, 0), high)
        away = np.flatnonzero(pivot)
        distance = -pivot[away]
        with np.errstate(over="ignore", invalid="ignore"):
            sums[:_LOW, away] += unstored[away] * [distance**0, distance, distance**2, np.frexp(distance)[1] + 1022]
    if not np.isfinite(sums[_SQUARES]).all():
        raise InputError("a feature has values past the limit of 1e150; rescale it")
    typical = np.exp2((sums[_EXPONENTS] - 1022.5 * sums[_MOVED]) / np.maximum(1, sums[_MOVED])) * (sums[_MOVED] > 0)
    moments = [pivot, *sums[_MOVED:_EXPONENTS] / len(rows), typical, low, high]
    return ColumnStats(*moments)


@inline
def _tally(x: Vec, pivot: Vec, one: Vec, sums: Tally) -> Tally:
    moved, total, squares, exponents, low, high = sums
    distance = x - pivot
    moved, exponents = moved + simd.where(distance != 0, one, 0), exponents + simd.exponent(simd.magnitude(distance))
    return (
        moved,
        total + distance,
        squares + distance * distance,
        exponents,
        simd.at_most(x, low),
        simd.at_least(x, high),
    )


@inline
def _load(sums: Floats, at: int, step: int, size: Width) -> Tally:
    a, b, c = simd.load(sums, at, size), simd.load(sums, at + step, size), simd.load(sums, at + 2 * step, size)
    d, e = simd.load(sums, at + 3 * step, size), simd.load(sums, at + 4 * step, size)
    return a, b, c, d, e, simd.load(sums, at + 5 * step, size)


@inline
def _store(sums: Floats, at: int, step: int, tally: Tally) -> None:
    for number, vector in enumerate(tally):
        simd.store(sums, at + number * step, vector)


@jit
def _measure_dense(values: Floats, rows: Ints, pivot: Floats, sums: Floats) -> None:
    """A strip of columns stays in registers for a few rows."""
    width, one = values.shape[1], simd.full(sums, 1, _STRIP)
    for first in range(0, len(rows), _ROWS_A_STRIP):
        for column in range(0, width, len(_STRIP)):
            count = min(width - column, len(_STRIP))
            tally, pivots = _load(sums, column, sums.shape[1], _STRIP), simd.load_first(pivot, column, count, _STRIP)
            for row in rows[first : first + _ROWS_A_STRIP]:
                x = simd.load_first(values, row * width + column, count, _STRIP)
                tally = _tally(simd.cast(x, sums), pivots, one, tally)
            _store(sums, column, sums.shape[1], tally)


@jit
def _measure_sparse(X: Rows, rows: Ints, pivot: Floats, sums: Floats) -> None:
    one = simd.full(sums, 1, _ONE)
    for row in rows:
        start, stop = bounds(X, row)
        for at in range(start, stop):
            column, x = entry(X, start, at)
            first, pivots = column * sums.shape[1], simd.load(pivot, column, _ONE)
            _store(sums, first, 1, _tally(simd.full(sums, x, _ONE), pivots, one, _load(sums, first, 1, _ONE)))
            sums[np.uintp(column), _STORED] += 1


def sparse_deviations(X: Matrix) -> Floats:
    """Each column's standard deviation alone, for values that are not far from zero."""
    sums = np.zeros((X.width, 2))
    _add_powers(X.indices, X.values, sums)
    return np.sqrt(np.maximum(0, sums[:, 1] / len(X) - (sums[:, 0] / len(X)) ** 2))


@jit
def _add_powers(columns: Ints, values: Floats, sums: Floats) -> None:
    for column, x in zip(columns, values):
        sums[np.uintp(column), 0] += x
        sums[np.uintp(column), 1] += np.float64(x) * x


def whole_stats(data: Dataset) -> ColumnStats:
    return data.remember("stats", lambda: column_stats(data.X))


def outlier_limits(X: Matrix, stats: ColumnStats, rows: Ints | None = None, leeway: float = 1) -> Floats | None:
    """[2, columns] lowest and highest credible values, infinite in a column with no outlier. None if none has one.

    An outlier lies `leeway` times as far from the pivot as the limit does.
    """
    reach = _TYPICAL_DEVIATIONS * stats.typical
    suspects = np.flatnonzero(np.maximum(stats.high - stats.pivot, stats.pivot - stats.low) > leeway * reach)
    rows = np.arange(len(X)) if rows is None else rows
    if not len(suspects) or len(rows) < FEWEST_FENCED:
        return None
    # The typical distance alone would take the far one of two tight clusters for outliers.
    sample = np.sort(X.take(spread_rows(rows, _FENCE_ROWS)).select_columns(suspects).to_dense().values, 0)
    tail, pivot = max(1, len(sample) // 32), stats.pivot[suspects]
    low, high = sample[[tail, -1 - tail]].astype(float)
    below = np.maximum(reach[suspects], pivot - low + _SPREADS * (high - low))
    above = np.maximum(reach[suspects], high - pivot + _SPREADS * (high - low))
    limits = np.repeat([[-np.inf], [np.inf]], X.width, 1)
    limits[0, suspects] = np.where(stats.low[suspects] < pivot - leeway * below, pivot - below, -np.inf)
    limits[1, suspects] = np.where(stats.high[suspects] > pivot + leeway * above, pivot + above, np.inf)
    # In sparse rows, a zero that is not stored cannot be moved.
    limits = np.stack([np.minimum(limits[0], 0), np.maximum(limits[1], 0)]) if X.sparse else limits
    return limits.astype(X.values.dtype) if np.isfinite(limits).any() else None


def limited(X: Matrix, limits: Floats) -> Matrix:
    return X.with_values(X.values.clip(*(limits[:, X.indices] if X.sparse else limits)).astype(X.values.dtype))


def limited_stats(X: Matrix, stats: ColumnStats, limits: Floats, rows: Ints | None = None) -> ColumnStats:
    """The statistics once outliers are brought in to their limits."""
    columns = np.flatnonzero(np.isfinite(limits).any(0))
    tamed = column_stats(limited(X.select_columns(columns), limits[:, columns]), rows)
    merged = {name: getattr(stats, name).copy() for name in stats.__dataclass_fields__}
    for name, values in merged.items():
        values[columns] = getattr(tamed, name)
    return replace(stats, **merged)
