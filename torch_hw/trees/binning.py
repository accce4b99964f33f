"""Rows as lists of bins, which is all that growing a tree needs of them.

Zero has no bin: its counts are whatever the bins leave over. A column's positive values form one *run*
of bins and its negative values another, each ordered from the outside in. Every split then parts a
prefix of one run from the rest of the rows, and dense and sparse data are the same thing.
"""

from typing import NamedTuple

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.jit import jit

BINS_A_RUN = 127  # two runs and zero fit a byte
_TAIL_BINS = 22
_SIZE_BITS = 31
_SIZE_MASK = (1 << _SIZE_BITS) - 1
_LARGEST_TABLE = 32  # bytes for each stored value


class Bins(NamedTuple):
    indptr: Ints
    codes: Ints  # uint32: the bin of each stored value, rising within a row
    runs: Ints  # of each bin: 2 * column, plus 1 for negative values
    outer: Floats  # float32: the largest magnitude in each bin
    inner: Floats  # float32: the smallest
    column_starts: Ints  # [columns + 1]: each column's first bin


def make_bins(X: Matrix) -> tuple[Bins, Ints | None]:
    """The bins and, where it is small enough, a [columns, rows] table of each cell's bin within its column, from 1."""
    X = X.to_sparse()
    if X.all_ones:
        ones, columns = np.ones(X.width, np.float32), np.arange(X.width + 1)
        bins = Bins(X.indptr, X.indices.view(np.uint32), 2 * columns[:-1], ones, ones, columns)
    else:
        bins = _quantile_bins(X)
    if len(X) * X.width > _LARGEST_TABLE * X.values.size:
        return bins, None
    table = np.zeros((X.width, len(X)), np.uint8)
    threads.over_range(lambda start, stop: _tabulate(bins, table, start, stop), len(X), 2 * X.values.size)
    return bins, table


def _quantile_bins(X: Matrix) -> Bins:
    # One integer a value, whose order is by run and then by falling magnitude, so one sort does all columns.
    keys, bits = np.empty(X.values.size, np.int64), X.values.view(np.int32)
    threads.over_range(lambda a, b: _make_keys(X.indices[a:b], bits[a:b], keys[a:b]), len(keys), len(keys))
    ordered = np.sort(keys)
    edges = np.empty((min(len(keys), 2 * BINS_A_RUN * X.width), 2), np.int64)
    first, last = edges[: _cut(ordered, edges)].T.copy()
    runs = first >> _SIZE_BITS
    starts = np.searchsorted(runs, 2 * np.arange(X.width + 1))
    codes = np.empty(len(keys), np.uint32)
    threads.over_range(lambda a, b: _encode(keys[a:b], last, starts, codes[a:b]), len(keys), 8 * len(keys))
    outer, inner = ((~key & _SIZE_MASK).astype(np.int32).view(np.float32) for key in (first, last))
    return Bins(X.indptr, codes, runs, outer, inner, starts)


@jit
def _make_keys(columns: Ints, bits: Ints, keys: Ints) -> None:
    for at in range(len(keys)):
        keys[at] = (2 * columns[at] + (bits[at] < 0)) << _SIZE_BITS | (~bits[at] & _SIZE_MASK)


@jit
def _cut(keys: Ints, edges: Ints) -> int:
    """Write each bin's first and last key. A run of few distinct values gets a bin for each.

    The others get quantiles, and at both ends bins that shrink to one value, so that a tree can split in a far tail.
    """
    bins = start = 0
    while start < len(keys):
        stop, distinct = start + 1, 1
        while stop < len(keys) and keys[stop] >> _SIZE_BITS == keys[start] >> _SIZE_BITS:
            distinct += keys[stop] != keys[stop - 1]
            stop += 1
        bins_left, first, size = BINS_A_RUN, start, (stop - start) / (BINS_A_RUN - 2 * _TAIL_BINS)
        growth = max(size, 2) ** (1 / _TAIL_BINS) - 0.9
        for at in range(start, stop):
            if at + 1 < stop and keys[at + 1] == keys[at]:
                continue
            is_full = at + 1 - start >= min(size, growth * min(start - first, stop - 1 - at))
            if distinct <= bins_left or (is_full and bins_left > 1):
                edges[bins, 0], edges[bins, 1] = keys[start], keys[at]
                bins, bins_left, start = bins + 1, bins_left - 1, at + 1
            distinct -= 1
    return bins


@jit
def _encode(keys: Ints, last_keys: Ints, column_starts: Ints, codes: Ints) -> None:
    for at in range(len(keys)):
        column = keys[at] >> (_SIZE_BITS + 1)
        low, size = column_starts[column], column_starts[column + 1] - column_starts[column]
        while size > 1:
            half = size >> 1
            low += half * (last_keys[np.uintp(low + half - 1)] < keys[at])
            size -= half
        codes[at] = low


@jit
def _tabulate(bins: Bins, table: Ints, start: int, stop: int) -> None:
    for row in range(start, stop):
        for at in range(bins.indptr[row], bins.indptr[row + 1]):
            code = bins.codes[np.uintp(at)]
            column = np.uintp(bins.runs[code] >> 1)
            table[column, row] = code - bins.column_starts[column] + 1
