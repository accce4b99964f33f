"""Rows times weights, where each row may use the weights of its own fold."""

from functools import partial

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Indices, Rows, bounds, entry, index_or, prefetch
from torch_hw.runtime import simd, threads
from torch_hw.runtime.arrays import Floats
from torch_hw.runtime.jit import jit
from torch_hw.runtime.simd import Width

_AHEAD = 8


def scores(X: Matrix, weights: Floats, rows: Indices, folds: Indices) -> Floats:
    """See `Backend.linear_scores`."""
    slots, (features, _, m) = len(X if rows is None else rows), weights.shape
    assert features == X.width + 1
    out = np.empty((slots, m), weights.dtype)
    lanes = simd.width(min(128 // weights.itemsize, 1 << (m.bit_length() - 1)))
    score = partial(_score, X.arrays, rows, folds, np.ascontiguousarray(weights), out, lanes)
    threads.over_range(score, slots, X.row_size * slots * (1 + m / 8))
    return out


@jit
def _score(
    X: Rows, rows: Indices, folds: Indices, weights: Floats, scores: Floats, lanes: Width, first: int, last: int
) -> None:
    m = weights.shape[2]
    stride = weights.shape[1] * m
    for slot in range(first, last):
        if rows is not None:
            coming, _ = bounds(X, rows[slot + _AHEAD if slot + _AHEAD < last else slot])
            prefetch(X.indices, coming)
            prefetch(X.values, coming)
        start, stop = bounds(X, index_or(rows, slot, slot))
        fold = index_or(folds, slot, 0)
        for lane in range(0, m, len(lanes)):
            lane = lane if lane + len(lanes) <= m else m - len(lanes)  # the last vector overlaps the one before
            sums = simd.load(weights, X.width * stride + fold * m + lane, lanes)
            for at in range(start, stop):
                column, x = entry(X, start, at)
                sums = simd.fma(x, simd.load(weights, column * stride + fold * m + lane, lanes), sums)
            simd.store(scores, slot * m + lane, sums)
