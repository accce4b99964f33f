"""The SVM's four lines for one tile of lanes, apart from the products with the row.

A lane's w is held as scale * vector, so that the shrink costs one multiplication and a step touches
only the row's non-zeros. A tile's vectors are laid out as [features, lanes].
"""

import math
from typing import Any

import numpy as np

from torch_hw.runtime import simd
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Width

# Rows of a tile's `state`, which has one column per lane. The rate is PENALTY / (CLOCK + TICKS), where
# CLOCK is C / rho0 + t at the start of the call and TICKS counts on from zero, exactly, even in float32.
PENALTY, CLOCK, TICKS, FOLD, SCALE, CARRY, BIAS, STEP = range(8)
STATE_ROWS = 8
_SCALE_RANGE = 1e9
_NEGLIGIBLE = 1e-36  # flushed to zero, since subnormal numbers are slow on some processors


@inline
def shared_fold(state: Any) -> float:
    """The owner of the rows that every lane of the tile skips, or NaN."""
    return state[FOLD, 0] if state[FOLD, 0] == state[FOLD, state.shape[1] - 1] else math.nan


@jit
def _absorb_scale(vectors: Any, state: Any) -> None:
    """Multiply each lane's scale into its vector and its bias, leaving the scale at 1."""
    for feature in range(vectors.shape[0]):
        for lane in range(vectors.shape[1]):
            weight = vectors[feature, lane] * state[SCALE, lane]
            vectors[feature, lane] = 0 if abs(weight) < _NEGLIGIBLE else weight
    for lane in range(state.shape[1]):
        state[BIAS, lane] *= state[SCALE, lane]
        state[SCALE, lane] = 1
        state[CARRY, lane] = 0


@inline
def visit(sums: Any, label: int, owner: int, row_weight: Any, tile: Any, lanes: Width) -> tuple[bool, Any]:
    """Visit a row whose products with the vectors are `sums`: whether to add it to them, and times what.

    `signs` (y) and `pushes` (C * y * class weight) are [classes, lanes].
    """
    signs, pushes, intercept, vectors, state = tile
    count = len(lanes)
    # 1 in lanes that train on this row and 0 in those that hold it out, whose rate is then 0.
    trains = simd.at_most(simd.magnitude(simd.load(state, FOLD * count, lanes) - owner), 1)
    ticks = simd.load(state, TICKS * count, lanes)
    simd.store(state, TICKS * count, ticks + trains)
    rate = trains * simd.load(state, PENALTY * count, lanes) / (simd.load(state, CLOCK * count, lanes) + ticks)

    # scale *= 1 - rate, with the rounding error carried on: rates reach far below float32's epsilon.
    scale = simd.load(state, SCALE * count, lanes)
    loss = simd.fma(rate, scale, simd.load(state, CARRY * count, lanes))
    shrunk = scale - loss
    simd.store(state, CARRY * count, loss - (scale - shrunk))
    simd.store(state, SCALE * count, shrunk)

    # The step is worked out apart from the margin, so that the divisions overlap the products.
    push = rate * simd.load(pushes, label * count, lanes) * row_weight
    margin = (sums + simd.load(state, BIAS * count, lanes)) * (scale * simd.load(signs, label * count, lanes))
    misses = (margin <= 1) & (push != 0)
    step = simd.where(misses, push / shrunk, 0)
    if not simd.any_set(misses):
        return False, step
    size = simd.magnitude(shrunk)
    if simd.any_set((size <= 1 / _SCALE_RANGE) | (size > _SCALE_RANGE)):
        simd.store(state, STEP * count, simd.where(misses, push, 0))
        _absorb_scale(vectors, state)
        step = simd.load(state, STEP * count, lanes)
    simd.store(state, BIAS * count, simd.fma(intercept, step, simd.load(state, BIAS * count, lanes)))
    return True, step


@jit
def write_weights(vectors: Any, state: Any, weights: Any, first: int) -> None:
    """Write a tile's w, bias last, to the lanes from `first` on of [features + 1, lanes] `weights`."""
    features, count = len(weights) - 1, min(vectors.shape[1], weights.shape[1] - first)
    for feature in range(features):
        for lane in range(count):
            weights[feature, np.uintp(first + lane)] = vectors[feature, lane] * state[SCALE, lane]
    for lane in range(count):
        weights[features, first + lane] = state[BIAS, lane] * state[SCALE, lane]
