"""Sweeps that take one tile of the SVM's lanes through the rows: see `loops.svm_tile`.

The processor's vectors run across the lanes or, for a lone lane, along a dense row.
"""

from typing import Any

import numpy as np

from torch_hw.loops.rows import bounds, entry, prefetch
from torch_hw.loops.svm_tile import shared_fold, visit
from torch_hw.runtime import simd
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Width

EIGHT = 8
SPARE_ROWS = 32  # of a tile's vectors, past the features
_AHEAD = 6  # rows between a prefetch and its use
_CACHED_BYTES = 1 << 20


@inline
def _row_product(values: Any, start: int, features: int, vector: Any, coming: int, size: Width) -> Any:
    whole = features // len(size) * len(size)
    sums = simd.load_first(values, start + whole, features - whole, size) * simd.load(vector, whole, size)
    for at in range(0, whole, len(size)):
        simd.prefetch(values, coming + at)
        simd.prefetch(values, coming + at + len(size) // 2)
        sums = simd.fma(simd.load(values, start + at, size), simd.load(vector, at, size), sums)
    return simd.total(sums)


@inline
def _add_row(values: Any, start: int, features: int, vector: Any, step: float, size: Width) -> None:
    whole = features // len(size) * len(size)
    for at in range(0, whole, len(size)):
        simd.store(vector, at, simd.fma(step, simd.load(values, start + at, size), simd.load(vector, at, size)))
    x = simd.load_first(values, start + whole, features - whole, size)
    simd.store(vector, whole, simd.fma(step, x, simd.load(vector, whole, size)))


@inline
def _weight(row_weights: Any, row: int) -> Any:
    return np.float32(1) if row_weights is None else row_weights[row]


@jit
def by_rows(
    indptr: Any,
    indices: Any,
    values: Any,
    features: int,
    order: Any,
    labels: Any,
    owners: Any,
    row_weights: Any,
    tile: Any,
    lanes: Width,
    along: Any,
) -> None:
    """One row at a time. `along` is None, or the width at which to run along the row."""
    vectors, state = tile[3:]
    count, skipped, last = len(lanes), shared_fold(state), len(order) - 1
    scattered = indices is not None and vectors.size * vectors.itemsize > _CACHED_BYTES
    for turn in range(len(order)):
        later = np.intp(order[np.uintp(min(turn + 2 * _AHEAD, last))])
        prefetch(indptr, later)
        prefetch(labels, later)
        prefetch(owners, later)
        prefetch(row_weights, later)
        coming, coming_stop = bounds(indptr, order[np.uintp(min(turn + _AHEAD, last))], features)
        prefetch(indices, coming)
        prefetch(indices, coming_stop - 1)
        prefetch(values, coming)
        prefetch(values, coming_stop - 1)
        if scattered:
            for at in range(coming + 16, coming_stop, 16):
                prefetch(indices, at)
                prefetch(values, at)
            start, stop = bounds(indptr, order[np.uintp(min(turn + 2, last))], features)
            for at in range(start, stop):
                for line in range(0, count, 16):
                    simd.prefetch(vectors, entry(indices, values, start, at)[0] * count + line)

        row = order[np.uintp(turn)]
        if owners[row] == skipped:
            continue
        start, stop = bounds(indptr, row, features)
        sums = simd.full(state, 0, lanes)
        if along is None:
            for at in range(start, stop):
                column, x = entry(indices, values, start, at)
                sums = simd.fma(x, simd.load(vectors, column * count, lanes), sums)
        else:
            sums = sums + _row_product(values, start, features, vectors, coming, along)
        moves, step = visit(sums, labels[row], owners[row], _weight(row_weights, row), tile, lanes)
        if not moves:
            continue
        if along is None:
            for at in range(start, stop):
                column, x = entry(indices, values, start, at)
                simd.store(vectors, column * count, simd.fma(x, step, simd.load(vectors, column * count, lanes)))
        else:
            _add_row(values, start, features, vectors, simd.total(step), along)


@inline
def _four(vectors: Any, at: int, lanes: Width) -> Any:
    count = len(lanes)
    a, b = simd.load(vectors, at * count, lanes), simd.load(vectors, (at + 1) * count, lanes)
    return a, b, simd.load(vectors, (at + 2) * count, lanes), simd.load(vectors, (at + 3) * count, lanes)


@inline
def _column(values: Any, starts: Any, feature: int) -> Any:
    a, b = values[np.uintp(starts[0] + feature)], values[np.uintp(starts[1] + feature)]
    return a, b, values[np.uintp(starts[2] + feature)], values[np.uintp(starts[3] + feature)]


@inline
def _spread(x: Any, w: Any, sums: Any) -> Any:
    a, b = simd.fma(x[0], w, sums[0]), simd.fma(x[1], w, sums[1])
    return a, b, simd.fma(x[2], w, sums[2]), simd.fma(x[3], w, sums[3])


@inline
def _gather(x: Any, steps: Any, w: Any) -> Any:
    return simd.fma(x[3], steps[3], simd.fma(x[2], steps[2], simd.fma(x[1], steps[1], simd.fma(x[0], steps[0], w))))


@inline
def _dots(values: Any, start: int, others: Any, features: int, size: Width) -> Any:
    """The products of one row with four."""
    whole, zero = features // len(size) * len(size), simd.full(values, 0, size)
    x = simd.load_first(values, start + whole, features - whole, size)
    a = simd.load_first(values, others[0] + whole, features - whole, size)
    b = simd.load_first(values, others[1] + whole, features - whole, size)
    c = simd.load_first(values, others[2] + whole, features - whole, size)
    d = simd.load_first(values, others[3] + whole, features - whole, size)
    sums = _spread((a, b, c, d), x, (zero, zero, zero, zero))
    for at in range(0, whole, len(size)):
        a, b = simd.load(values, others[0] + at, size), simd.load(values, others[1] + at, size)
        c, d = simd.load(values, others[2] + at, size), simd.load(values, others[3] + at, size)
        sums = _spread((a, b, c, d), simd.load(values, start + at, size), sums)
    return simd.total(sums[0]), simd.total(sums[1]), simd.total(sums[2]), simd.total(sums[3])


@jit
def by_eights(
    values: Any,
    features: int,
    order: Any,
    labels: Any,
    owners: Any,
    row_weights: Any,
    tile: Any,
    lanes: Width,
    rows: Any,
) -> None:
    """The block form for dense rows, which loads each weight once for eight of them.

    The eight rows of `vectors` past the features hold each row's products and then its step, so that
    they are rescaled with the rest. `rows` has room for sixteen.
    """
    vectors, state = tile[3:]
    count, skipped, turn, waiting = len(lanes), shared_fold(state), 0, 0
    zero = simd.full(state, 0, lanes)
    while turn < len(order) or waiting:
        while turn < len(order) and waiting < 2 * EIGHT:
            rows[waiting] = order[turn]
            waiting, turn = waiting + (owners[order[turn]] != skipped), turn + 1
        for j in range(waiting, 2 * EIGHT):
            rows[j] = 0
        low = rows[0] * features, rows[1] * features, rows[2] * features, rows[3] * features
        high = rows[4] * features, rows[5] * features, rows[6] * features, rows[7] * features

        early = late = zero, zero, zero, zero
        for line in range(0, features, 16):
            for j in range(EIGHT, 2 * EIGHT):
                simd.prefetch(values, rows[j] * features + line)
            for feature in range(line, min(line + 16, features)):
                w = simd.load(vectors, feature * count, lanes)
                early = _spread(_column(values, low, feature), w, early)
                late = _spread(_column(values, high, feature), w, late)
        for j in range(4):
            simd.store(vectors, (features + j) * count, early[j])
            simd.store(vectors, (features + 4 + j) * count, late[j])

        size, moved = min(EIGHT, waiting), False
        for j in range(EIGHT):
            moves, step, row = False, zero, rows[j]
            if j < size:
                sums = simd.load(vectors, (features + j) * count, lanes)
                moves, step = visit(sums, labels[row], owners[row], _weight(row_weights, row), tile, lanes)
            simd.store(vectors, (features + j) * count, step)
            moved |= moves
            for half in range((j + 1) // 4 * 4, size if moves else 0, 4):
                products = _dots(values, row * features, high if half else low, features, lanes)
                for later in range(max(half, j + 1), half + 4):
                    at = (features + later) * count
                    simd.store(vectors, at, simd.fma(products[later - half], step, simd.load(vectors, at, lanes)))

        early, late = _four(vectors, features, lanes), _four(vectors, features + 4, lanes)
        for feature in range(features if moved else 0):
            w = _gather(_column(values, low, feature), early, simd.load(vectors, feature * count, lanes))
            simd.store(vectors, feature * count, _gather(_column(values, high, feature), late, w))
        waiting -= size
        for j in range(waiting):
            rows[j] = rows[EIGHT + j]
