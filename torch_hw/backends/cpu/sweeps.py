"""Sweeps that take one tile of linear lanes through the rows: see `backends.cpu.tile`.

The processor's vectors run across the lanes or, for a lone lane, along a dense row.
"""

from typing import NamedTuple

import numpy as np

from torch_hw.backends.cpu.pairs import Pairs, choose_visits, sort_turns
from torch_hw.backends.cpu.tile import FOLD, Tiles, Update, count_ticks, shared_fold, tile_at, visit
from torch_hw.data.rows import Indices, Rows, Values, bounds, entry, prefetch, value_or_one
from torch_hw.features.scaler import scale_row, scale_values
from torch_hw.runtime import simd
from torch_hw.runtime.arrays import Floats, Ints, intp
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Vec, Width

EIGHT = 8
SPARE_ROWS = 32  # of a tile's vectors, past the features
_AHEAD = 6  # rows between a prefetch and its use
_CACHED_BYTES = 1 << 20
# Values. Adding a step of zero to so few costs less than a mispredicted branch, but only where stores are wide.
_SHORT_ROW = 24 if simd.REGISTER_BYTES == 64 else 0
Labels = tuple[Ints, Ints, Values]  # each row's class, owner and weight
Four = tuple[Vec, Vec, Vec, Vec]


class Stage(NamedTuple):
    """Room for a few rows under one fold's scaling, so that no scaled copy of them all is needed."""

    source: Rows
    scaling: Floats  # each fold's table
    rows: Floats
    flat: Floats  # the same memory
    order: Ints
    labels: Labels


@inline
def _row_product(X: Rows, start: int, vector: Floats, coming: int, size: Width) -> Vec:
    values, features, whole = X.values, X.width, X.width // len(size) * len(size)
    sums = simd.load_first(values, start + whole, features - whole, size) * simd.load(vector, whole, size)
    for at in range(0, whole, len(size)):
        simd.prefetch(values, coming + at)
        simd.prefetch(values, coming + at + len(size) // 2)
        sums = simd.fma(simd.load(values, start + at, size), simd.load(vector, at, size), sums)
    return simd.total(sums)


@inline
def _add_row(X: Rows, start: int, vector: Floats, step: float, size: Width) -> None:
    values, features, whole = X.values, X.width, X.width // len(size) * len(size)
    for at in range(0, whole, len(size)):
        simd.store(vector, at, simd.fma(step, simd.load(values, start + at, size), simd.load(vector, at, size)))
    x = simd.load_first(values, start + whole, features - whole, size)
    simd.store(vector, whole, simd.fma(step, x, simd.load(vector, whole, size)))


@inline
def _seen(X: Rows, start: int, at: int, tile: Tiles, lanes: Width) -> tuple[int, Vec]:
    """An entry's place in the tile's vectors, and its value as each lane sees it."""
    column, value = entry(X, start, at)
    x, place = simd.full(tile.state, value, lanes), column * len(lanes)
    if X.indices is None and len(tile.scaling):
        shift, factor, low, high = _four(tile.scaling, 4 * column, lanes)
        x = scale_values(x, shift, factor, low, high)
    return place, x


@inline
def _add_across(X: Rows, start: int, stop: int, tile: Tiles, step: Vec, lag: Vec, averages: bool, lanes: Width) -> None:
    for at in range(start, stop):
        place, x = _seen(X, start, at, tile, lanes)
        simd.store(tile.vectors, place, simd.fma(x, step, simd.load(tile.vectors, place, lanes)))
        if averages:
            simd.store(tile.lags, place, simd.fma(x, lag, simd.load(tile.lags, place, lanes)))


@jit
def _by_rows(
    X: Rows, order: Ints, known: Labels, tile: Tiles, update: Update, lanes: Width, along: Width | None
) -> None:
    """One row at a time. `along` is None, or the width at which to run along the row."""
    (labels, owners, row_weights), vectors, state = known, tile.vectors, tile.state
    count, skipped, last = len(lanes), shared_fold(state), len(order) - 1
    scattered = X.indices is not None and vectors.size * vectors.itemsize > _CACHED_BYTES
    for turn in range(len(order)):
        later = intp(order[np.uintp(min(turn + 2 * _AHEAD, last))])
        prefetch(X.indptr, later)
        prefetch(labels, later)
        prefetch(owners, later)
        prefetch(row_weights, later)
        coming, coming_stop = bounds(X, order[np.uintp(min(turn + _AHEAD, last))])
        prefetch(X.indices, coming)
        prefetch(X.indices, coming_stop - 1)
        prefetch(X.values, coming)
        prefetch(X.values, coming_stop - 1)
        if scattered:
            for at in range(coming + 16, coming_stop, 16):
                prefetch(X.indices, at)
                prefetch(X.values, at)
            start, stop = bounds(X, order[np.uintp(min(turn + 2, last))])
            for at in range(start, stop):
                for line in range(0, count, 16):
                    simd.prefetch(vectors, entry(X, start, at)[0] * count + line)

        row = order[np.uintp(turn)]
        if owners[row] == skipped:
            continue
        start, stop = bounds(X, row)
        sums = simd.full(state, 0, lanes)
        if along is None:
            for at in range(start, stop):
                place, x = _seen(X, start, at, tile, lanes)
                sums = simd.fma(x, simd.load(vectors, place, lanes), sums)
        else:
            sums = sums + _row_product(X, start, vectors, coming, along)
        moves, step, lag = visit(sums, labels[row], owners[row], value_or_one(row_weights, row), tile, update, lanes)
        if not (moves | (stop - start <= _SHORT_ROW)):
            continue
        if along is None:
            _add_across(X, start, stop, tile, step, lag, update.averages, lanes)
        else:
            _add_row(X, start, vectors, simd.total(step), along)
            if update.averages:
                _add_row(X, start, tile.lags, simd.total(lag), along)


@inline
def _four(vectors: Floats, at: int, lanes: Width) -> Four:
    count = len(lanes)
    a, b = simd.load(vectors, at * count, lanes), simd.load(vectors, (at + 1) * count, lanes)
    return a, b, simd.load(vectors, (at + 2) * count, lanes), simd.load(vectors, (at + 3) * count, lanes)


@inline
def _column(values: Floats, starts: Four, feature: int) -> Four:
    a, b = values[np.uintp(starts[0] + feature)], values[np.uintp(starts[1] + feature)]
    return a, b, values[np.uintp(starts[2] + feature)], values[np.uintp(starts[3] + feature)]


@inline
def _spread(x: Four, w: Vec, sums: Four) -> Four:
    a, b = simd.fma(x[0], w, sums[0]), simd.fma(x[1], w, sums[1])
    return a, b, simd.fma(x[2], w, sums[2]), simd.fma(x[3], w, sums[3])


@inline
def _gather(x: Four, steps: Four, w: Vec) -> Vec:
    return simd.fma(x[3], steps[3], simd.fma(x[2], steps[2], simd.fma(x[1], steps[1], simd.fma(x[0], steps[0], w))))


@inline
def _dots(values: Floats, start: int, others: Four, features: int, size: Width) -> Four:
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


@inline
def _add_eight(values: Floats, low: Four, high: Four, features: int, vectors: Floats, lanes: Width) -> None:
    early, late = _four(vectors, features, lanes), _four(vectors, features + 4, lanes)
    for feature in range(features):
        w = _gather(_column(values, low, feature), early, simd.load(vectors, feature * len(lanes), lanes))
        simd.store(vectors, feature * len(lanes), _gather(_column(values, high, feature), late, w))


@jit
def _by_eights(
    values: Floats, features: int, order: Ints, known: Labels, tile: Tiles, update: Update, lanes: Width, rows: Ints
) -> None:
    """The block form for dense rows, which loads each weight once for eight of them.

    The eight rows of `vectors` past the features hold each row's products and then its step, so that
    they are rescaled with the rest. `rows` has room for sixteen.
    """
    (labels, owners, row_weights), vectors, state = known, tile.vectors, tile.state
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
            moves, step, lag, row = False, zero, zero, rows[j]
            if j < size:
                sums = simd.load(vectors, (features + j) * count, lanes)
                weight = value_or_one(row_weights, row)
                moves, step, lag = visit(sums, labels[row], owners[row], weight, tile, update, lanes)
            simd.store(vectors, (features + j) * count, step)
            if update.averages:
                simd.store(tile.lags, (features + j) * count, lag)
            moved |= moves
            for half in range((j + 1) // 4 * 4, size if moves else 0, 4):
                products = _dots(values, row * features, high if half else low, features, lanes)
                for later in range(max(half, j + 1), half + 4):
                    at = (features + later) * count
                    simd.store(vectors, at, simd.fma(products[later - half], step, simd.load(vectors, at, lanes)))

        if moved:
            _add_eight(values, low, high, features, vectors, lanes)
            if update.averages:
                _add_eight(values, low, high, features, tile.lags, lanes)
        waiting -= size
        for j in range(waiting):
            rows[j] = rows[EIGHT + j]


@inline
def _sweep(
    X: Rows, order: Ints, known: Labels, tile: Tiles, update: Update, lanes: Width, along: Width | None, eights: Indices
) -> None:
    if eights is None:
        _by_rows(X, order, known, tile, update, lanes, along)
    else:
        _by_eights(X.values, X.width, order, known, tile, update, lanes, eights)  # type: ignore[arg-type]


@inline
def _set_weight(staged: Values, at: int, weight: float) -> None:
    if staged is not None:
        staged[at] = weight


@jit
def run(
    X: Rows | None,
    order: Ints,
    known: Labels,
    tiles: Tiles,
    counts: Floats,
    update: Update,
    lanes: Width,
    along: Width | None,
    eights: Indices,
    stage: Stage | None,
    pairs: Pairs,
    first: int,
    last: int,
) -> None:
    """Take tiles first..last through the visits. If there are `pairs`, each tile sees only its own two classes.

    The rows are `X` or a `stage`'s, and the other is None, so that Numba compiles no dense sweep for sparse rows.
    """
    (labels, owners, row_weights), visits, sides = known, order, pairs.sides
    if len(pairs.turns):
        sort_turns(pairs, order, labels)
    for at in range(first, last):
        tile = tile_at(tiles, at)
        count_ticks(tile.state, counts[at])
        if len(sides) and (at == first or sides[at, 0] != sides[at - 1, 0] or sides[at, 1] != sides[at - 1, 1]):
            visits = pairs.chosen[: choose_visits(pairs, at, order, labels)]
        if X is not None:
            _sweep(X, visits, known, tile, update, lanes, along, eights)
        if stage is not None:
            source, fold, count = stage.source, int(tile.state[FOLD, 0]), 0
            staged = Rows(None, None, stage.flat, source.width)
            for turn, row in enumerate(visits):
                coming = int(visits[np.uintp(min(turn + _AHEAD, len(visits) - 1))])
                start, stop = bounds(source, coming)
                for line in range(start, stop + 7, 8):  # a cache line holds eight values or more
                    prefetch(source.values, line)
                prefetch(labels, coming)
                prefetch(owners, coming)
                if owners[row] != fold:
                    scale_row(source, row, stage.scaling[fold], stage.rows[count])
                    stage.labels[0][count] = labels[row]
                    _set_weight(stage.labels[2], count, value_or_one(row_weights, row))
                    count += 1
                if count == len(stage.order) or turn == len(visits) - 1:
                    _sweep(staged, stage.order[:count], stage.labels, tile, update, lanes, along, eights)
                    count = 0
