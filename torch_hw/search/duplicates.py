"""Telling copies of rows, which would flatter a score from another fold, from rows that are equal by nature."""

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Rows, bounds, entry
from torch_hw.features.statistics import spread_rows
from torch_hw.runtime import simd, threads
from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.jit import jit
from torch_hw.runtime.shuffle import mix

_FEWEST_COPIES, _FEWEST_ORIGINALS = 0.01, 1 / 25  # shares of the rows
_LEAST_AGREEMENT, _LEAST_EXCESS = 0.75, 3
_LABEL_BITS = np.uint64(10)


@jit
def _hash(X: Rows, middle: int, hashes: Ints, first: int, last: int) -> None:
    """Of each row's columns before the `middle`, and of the others. Zeros add nothing, so layouts hash alike."""
    for row in range(first, last):
        start, stop = bounds(X, row)
        left = both = np.uint64(0)
        for at in range(start, stop):
            column, x = entry(X, start, at)
            term = np.uint64(mix(simd.float_bits(x), column)) * np.uint64(x != 0)
            left, both = left + term * np.uint64(column < middle), both + term
        hashes[0, row], hashes[1, row] = left, both - left


def _run_sizes(keys: Ints) -> Ints:
    """For each of the sorted keys, how many others equal it."""
    sizes = np.diff(np.flatnonzero(np.append(True, keys[1:] != keys[:-1])), append=len(keys))
    return np.repeat(sizes - 1, sizes)


def _others(keys: Ints) -> Ints:
    """The same for keys in any order."""
    _, places, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return sizes[places] - 1


def _has_fine_column(X: Matrix, rows: Ints) -> bool:
    """Whether some measurement with a fraction tells nearly all of these distinct rows apart."""
    some = X.take(spread_rows(rows, 1000))
    columns = some.used_columns()[:64] if X.sparse else np.arange(min(64, X.width))
    sample = some.select_columns(columns).to_dense().values
    distinct = 1 + np.count_nonzero(np.diff(np.sort(sample, 0), axis=0), 0)
    return bool(((distinct > 0.7 * len(sample)) & (sample != sample.round(2)).any(0)).any())


def copy_groups(data: Dataset) -> Ints | None:
    """A number for each set of equal rows, if they are too many to be chance and share their labels."""
    X, rows = data.X, len(data)
    some = np.sort(X.take(spread_rows(np.arange(rows), 32)).to_sparse().indices)
    hashes, middle = np.empty((2, rows), np.uint64), int(some[len(some) // 2]) if len(some) else 0
    threads.over_range(lambda first, last: _hash(X.arrays, middle, hashes, first, last), rows, X.values.size)
    whole = (hashes[0] + hashes[1]) >> _LABEL_BITS
    labelled = np.sort(whole << _LABEL_BITS | data.labels.astype(np.uint64))
    is_repeat = np.diff(labelled >> _LABEL_BITS) == 0
    repeats = np.count_nonzero(is_repeat)
    if repeats < max(3, _FEWEST_COPIES * rows) or rows - repeats < _FEWEST_ORIGINALS * rows:
        return None
    twins = labelled[np.append(is_repeat, False) | np.append(False, is_repeat)]
    chance = np.square(np.bincount(data.labels) / rows).sum()
    if np.mean(_run_sizes(twins) / _run_sizes(twins >> _LABEL_BITS)) < chance + _LEAST_AGREEMENT * (1 - chance):
        return None
    # By chance, rows are equal about as often as their left halves are, times their right halves.
    expected = _others(hashes[0]) * _others(hashes[1]) / rows
    is_plain = (_others(whole) / (1 + expected)).sum() > _LEAST_EXCESS * (expected / (1 + expected)).sum()
    _, firsts, groups = np.unique(whole, return_index=True, return_inverse=True)
    # Numbered by their first rows, so that no fold depends on a hash.
    return firsts.argsort().argsort()[groups] if is_plain or _has_fine_column(X, np.sort(firsts)) else None
