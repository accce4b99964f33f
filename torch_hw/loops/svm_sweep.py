"""The SVM's four lines as a direct sweep over the rows, for one tile of lanes.

A lane's w is held as scale * vector, so that the shrink costs one multiplication and a step touches
only the row's non-zeros. A tile's vectors are laid out as [features / pack, lanes, pack]. With pack 1
the processor's vectors run across lanes, which suits sparse and narrow rows. With a larger pack they
run along a dense row, and only the lanes that miss the margin are written.
"""

from typing import Any

import numpy as np

from torch_hw.loops.rows import bounds, entry, prefetch
from torch_hw.runtime import simd
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Width

# Rows of a tile's `state`, which has one column per lane. The rate is PENALTY / (CLOCK + TICKS), where
# CLOCK is C / rho0 + t at the start of the call and TICKS counts on from zero, exactly, even in float32.
PENALTY, CLOCK, TICKS, FOLD, SCALE, CARRY, BIAS, STEP = range(8)
STATE_ROWS = 8
_AHEAD = 6  # rows between a prefetch and its use
_SCALE_RANGE = 1e9
_NEGLIGIBLE = 1e-36  # flushed to zero, since subnormal numbers are slow on some processors


@inline
def _packed_sums(values: Any, start: int, stop: int, vectors: Any, coming: int, shape: Any) -> Any:
    lanes, pack, both = shape
    sums = simd.full(vectors, 0, both)
    whole = (stop - start) // len(pack) * len(pack)
    for at in range(0, whole, len(pack)):
        simd.prefetch(values, coming + at)
        x = simd.repeat(simd.load(values, start + at, pack), lanes)
        sums = simd.fma(x, simd.load(vectors, at * len(lanes), both), sums)
    if start + whole < stop:
        x = simd.repeat(simd.load_first(values, start + whole, stop - start - whole, pack), lanes)
        sums = simd.fma(x, simd.load(vectors, whole * len(lanes), both), sums)
    return simd.run_sums(sums, lanes)


@inline
def _packed_add(values: Any, start: int, stop: int, vectors: Any, lane: int, step: float, shape: Any) -> None:
    lanes, pack, _ = shape
    whole = (stop - start) // len(pack) * len(pack)
    target = lane * len(pack)
    for at in range(start, start + whole, len(pack)):
        x = simd.load(values, at, pack)
        simd.store(vectors, target, simd.fma(step, x, simd.load(vectors, target, pack)))
        target += len(lanes) * len(pack)
    if start + whole < stop:
        x = simd.load_first(values, start + whole, stop - start - whole, pack)
        simd.store(vectors, target, simd.fma(step, x, simd.load(vectors, target, pack)))


@jit
def _absorb_scale(vectors: Any, state: Any) -> None:
    """Multiply each lane's scale into its vector and its bias, leaving the scale at 1."""
    for chunk in range(vectors.shape[0]):
        for lane in range(vectors.shape[1]):
            for at in range(vectors.shape[2]):
                weight = vectors[chunk, lane, at] * state[SCALE, lane]
                vectors[chunk, lane, at] = 0 if abs(weight) < _NEGLIGIBLE else weight
    for lane in range(state.shape[1]):
        state[BIAS, lane] *= state[SCALE, lane]
        state[SCALE, lane] = 1
        state[CARRY, lane] = 0


@jit
def sweep(
    indptr: Any,
    indices: Any,
    values: Any,
    features: int,
    order: Any,
    labels: Any,
    owners: Any,
    row_weights: Any,
    signs: Any,
    pushes: Any,
    intercept: float,
    vectors: Any,
    state: Any,
    lanes: Width,
    packed: Any,
) -> None:
    """Visit the rows of `order`. `signs` (y) and `pushes` (C * y * class weight) are [classes, lanes].

    `packed` is None for pack 1, else the widths (lanes, pack, lanes * pack).
    """
    count = len(lanes)
    shared_fold = state[FOLD, 0] if state[FOLD, 0] == state[FOLD, count - 1] else np.nan
    last = len(order) - 1
    for visit in range(len(order)):
        later = np.intp(order[np.uintp(min(visit + 2 * _AHEAD, last))])
        prefetch(indptr, later)
        prefetch(labels, later)
        prefetch(owners, later)
        prefetch(row_weights, later)
        coming, coming_stop = bounds(indptr, order[np.uintp(min(visit + _AHEAD, last))], features)
        prefetch(indices, coming)
        prefetch(indices, coming_stop - 1)
        prefetch(values, coming)
        prefetch(values, coming_stop - 1)

        row = order[np.uintp(visit)]
        if owners[row] == shared_fold:
            continue
        start, stop = bounds(indptr, row, features)
        sums = simd.load(state, BIAS * count, lanes)
        if packed is None:
            for at in range(start, stop):
                column, x = entry(indices, values, start, at)
                sums = simd.fma(x, simd.load(vectors, column * count, lanes), sums)
        else:
            sums = sums + _packed_sums(values, start, stop, vectors, coming, packed)

        # 1 in lanes that train on this row and 0 in those that hold it out, whose rate is then 0.
        trains = simd.at_most(simd.magnitude(simd.load(state, FOLD * count, lanes) - owners[row]), 1)
        ticks = simd.load(state, TICKS * count, lanes)
        simd.store(state, TICKS * count, ticks + trains)
        clock = simd.load(state, CLOCK * count, lanes) + ticks
        rate = trains * simd.load(state, PENALTY * count, lanes) / clock

        # scale *= 1 - rate, with the rounding error carried on: rates reach far below float32's epsilon.
        scale = simd.load(state, SCALE * count, lanes)
        loss = simd.fma(rate, scale, simd.load(state, CARRY * count, lanes))
        shrunk = scale - loss
        simd.store(state, CARRY * count, loss - (scale - shrunk))
        simd.store(state, SCALE * count, shrunk)

        margin = sums * (scale * simd.load(signs, labels[row] * count, lanes))
        step = simd.where(margin <= 1, rate * simd.load(pushes, labels[row] * count, lanes), 0)
        if not simd.any_set(step != 0):
            continue
        size = simd.magnitude(shrunk)
        if simd.any_set((size <= 1 / _SCALE_RANGE) | (size > _SCALE_RANGE)):
            simd.store(state, STEP * count, step)
            _absorb_scale(vectors, state)
            step, shrunk = simd.load(state, STEP * count, lanes), simd.full(state, 1, lanes)
        step = step / shrunk
        if row_weights is not None:
            step = step * row_weights[row]
        simd.store(state, BIAS * count, simd.fma(intercept, step, simd.load(state, BIAS * count, lanes)))
        if packed is None:
            for at in range(start, stop):
                column, x = entry(indices, values, start, at)
                simd.store(vectors, column * count, simd.fma(x, step, simd.load(vectors, column * count, lanes)))
        else:
            simd.store(state, STEP * count, step)
            remaining = simd.bits(step != 0)
            while remaining:
                lane = simd.lowest_bit(remaining)
                remaining &= remaining - 1
                _packed_add(values, start, stop, vectors, lane, state[STEP, lane], packed)


@jit
def write_weights(vectors: Any, state: Any, weights: Any, first: int) -> None:
    """Write a tile's w, bias last, to the lanes from `first` on of [features + 1, lanes] `weights`."""
    features, pack = len(weights) - 1, vectors.shape[2]
    count = min(vectors.shape[1], weights.shape[1] - first)
    for feature in range(features):
        chunk, at = feature // pack, feature % pack
        for lane in range(count):
            weights[feature, first + lane] = vectors[chunk, lane, at] * state[SCALE, lane]
    for lane in range(count):
        weights[features, first + lane] = state[BIAS, lane] * state[SCALE, lane]
