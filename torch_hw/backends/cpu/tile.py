"""One visit for a *tile* of lanes, side by side in the processor's vectors: all but the products with the row.

A lane's w is held as scale * vector, so that the shrink costs one multiplication and a step touches only the
row's non-zeros. The sum of w over the averaged steps is total * vector - lag, where `total` sums the scales
and `lag` gains total * step with each step.
"""

from typing import NamedTuple

import numpy as np

from torch_hw.backends.lanes import Lanes, LaneTable, Rule, Schedule
from torch_hw.runtime import simd
from torch_hw.runtime.arrays import Floats, Ints, aligned_zeros
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Vec, Width

# Rows of a tile's state. The rate is PENALTY / (CLOCK + TICKS), where CLOCK is C / rho0 + t at the start of the
# call and TICKS counts on from zero, exactly, even in float32. Averaging starts when TICKS passes WAIT.
PENALTY, CLOCK, TICKS, FOLD, POSITIVE, PUSH, SCALE, CARRY, BIAS, STEP, WAIT, TOTAL, TOTAL_CARRY, BIAS_LAG, ABSORBED = (
    range(15)
)
MOST_VISITS_A_CALL = 1 << 22  # float32 counts ticks exactly up to 2**24
_SCALE_RANGE, _AVERAGED_SCALE_RANGE = 1e9, 300.0  # the sum of w cancels as the vector outgrows its past
_NEGLIGIBLE = 1e-36  # flushed to zero, since subnormal numbers are slow on some processors


class Tiles(NamedTuple):
    """Tiles of one width. Each array is [tiles, rows, lanes]."""

    state: Floats
    vectors: Floats
    lags: Floats  # no rows, unless the rule averages
    costs: Floats  # a row for each class, if they have weights
    scaling: Floats  # if each lane scales the rows for itself, a shift, a factor and two limits for each feature


class Update(NamedTuple):
    """A `Rule` as one call applies it."""

    margin: float
    shrinks: bool
    intercept: float
    averages: bool


class TileSet:
    """The tensors of some lanes, given as [tiles, width] numbers in which padding repeats a lane."""

    def __init__(
        self,
        numbers: Ints,
        lanes: Lanes,
        table: LaneTable,
        rows: int,
        schedule: Schedule,
        runtime: Runtime,
        gain: float = 1,
        scaling: Floats | None = None,
    ) -> None:
        """`scaling` is each fold's table, for lanes that scale the rows themselves."""
        self.numbers, self.rule, self.width = numbers, lanes.rule, simd.width(numbers.shape[1])
        sizes = (ABSORBED + 1, rows, rows if lanes.rule.averaged else 0)
        state, vectors, lags = (runtime.zeros(len(numbers), size, numbers.shape[1]).numpy() for size in sizes)
        fold, C = table.fold[numbers], table.C[numbers]
        costs = np.zeros((lanes.folds, 0)) if lanes.class_weights is None else lanes.class_weights
        scaling = np.zeros((lanes.folds, 0)) if scaling is None else scaling.mT.reshape(lanes.folds, -1)
        self.tiles = Tiles(state, vectors, lags, *(_by_lane(own, fold, state.dtype) for own in (costs, scaling)))
        with np.errstate(over="ignore"):
            state[:, PENALTY] = C
            state[:, PUSH] = gain * C
            state[:, FOLD] = fold
            state[:, POSITIVE] = table.positive[numbers]
            state[:, SCALE] = state[:, ABSORBED] = 1
            # For each lane, in float64: C / rho0 + t, and its steps since averaging started.
            self.counts = np.stack([C / table.rho0[numbers] + schedule.first_step, -table.first_averaged[numbers]], 1)


def _by_lane(by_fold: Floats, fold: Ints, dtype: np.dtype) -> Floats:
    table = aligned_zeros((len(fold), by_fold.shape[1], fold.shape[1]), dtype)
    table[:] = by_fold[fold].mT
    return table


def update_of(rule: Rule, averages: bool, intercept: float | None = None) -> Update:
    return Update(float(rule.margin), rule.shrinks, float(rule.intercept if intercept is None else intercept), averages)


@inline
def tile_at(tiles: Tiles, at: int) -> Tiles:
    return Tiles(tiles.state[at], tiles.vectors[at], tiles.lags[at], tiles.costs[at], tiles.scaling[at])


@inline
def count_ticks(state: Floats, counts: Floats) -> None:
    """Move the steps since the last call into the exact counts."""
    for lane in range(state.shape[1]):
        counts[0, lane] += state[TICKS, lane]
        counts[1, lane] += state[TICKS, lane]
        state[CLOCK, lane], state[WAIT, lane], state[TICKS, lane] = counts[0, lane], -counts[1, lane], 0


@inline
def shared_fold(state: Floats) -> float:
    """The owner of the rows that every lane of the tile skips, or NaN."""
    return state[FOLD, 0] if state[FOLD, 0] == state[FOLD, state.shape[1] - 1] else np.nan


@jit
def _absorb_scale(vectors: Floats, lags: Floats, state: Floats, averages: bool) -> None:
    """Multiply each lane's scale into its vector and its bias, leaving the scale at 1 and the total at 0."""
    for feature in range(vectors.shape[0]):
        for lane in range(vectors.shape[1] if averages else 0):
            lags[feature, lane] -= state[TOTAL, lane] * vectors[feature, lane]
        for lane in range(vectors.shape[1]):
            weight = vectors[feature, lane] * state[SCALE, lane]
            vectors[feature, lane] = 0 if abs(weight) < _NEGLIGIBLE else weight
    for lane in range(state.shape[1]):
        state[BIAS_LAG, lane] -= state[TOTAL, lane] * state[BIAS, lane]
        state[BIAS, lane] *= state[SCALE, lane]
        state[ABSORBED, lane] *= state[SCALE, lane]
        state[SCALE, lane] = 1
        state[CARRY, lane] = state[TOTAL, lane] = state[TOTAL_CARRY, lane] = 0


@inline
def _get(state: Floats, row: int, lanes: Width) -> Vec:
    return simd.load(state, row * len(lanes), lanes)


@inline
def visit(
    sums: Vec, label: int, owner: int, row_weight: float, tile: Tiles, update: Update, lanes: Width
) -> tuple[bool, Vec, Vec]:
    """Visit a row whose products with the vectors are `sums`.

    Returns whether any lane takes a step, and the multiples of the row to add to the vectors and to the lags.
    """
    state, count = tile.state, len(lanes)
    # 1 in lanes that train on this row and 0 in those that hold it out, whose rate is then 0.
    trains = simd.at_most(simd.magnitude(_get(state, FOLD, lanes) - owner), 1)
    ticks = _get(state, TICKS, lanes)
    simd.store(state, TICKS * count, ticks + trains)
    rate, scale = trains, _get(state, SCALE, lanes)
    shrunk = scale
    if update.shrinks:
        rate = trains * _get(state, PENALTY, lanes) / (_get(state, CLOCK, lanes) + ticks)
        # scale *= 1 - rate, with the rounding error carried on: rates reach far below float32's epsilon.
        loss = simd.fma(rate, scale, _get(state, CARRY, lanes))
        shrunk = scale - loss
        simd.store(state, CARRY * count, loss - (scale - shrunk))
        simd.store(state, SCALE * count, shrunk)

    # The step is worked out apart from the margin, so that the divisions overlap the products.
    y = simd.where(_get(state, POSITIVE, lanes) != label, simd.full(state, -1, lanes), 1)
    push = rate * _get(state, PUSH, lanes) * y * row_weight
    if len(tile.costs):
        push = push * _get(tile.costs, label, lanes)
    misses = ((sums + _get(state, BIAS, lanes)) * (scale * y) <= update.margin) & (push != 0)
    moves, step = simd.any_set(misses), simd.where(misses, push / shrunk, 0)
    size, limit = simd.magnitude(shrunk), _AVERAGED_SCALE_RANGE if update.averages else _SCALE_RANGE
    if moves & simd.any_set((size <= 1 / limit) | (size > limit)):  # one branch, which is hardly ever taken
        simd.store(state, STEP * count, simd.where(misses, push, 0))
        _absorb_scale(tile.vectors, tile.lags, state, update.averages)
        step, shrunk = _get(state, STEP, lanes), _get(state, SCALE, lanes)
    simd.store(state, BIAS * count, simd.fma(update.intercept, step, _get(state, BIAS, lanes)))
    lag = step
    if update.averages:
        total = _get(state, TOTAL, lanes)
        lag = step * total
        simd.store(state, BIAS_LAG * count, simd.fma(update.intercept, lag, _get(state, BIAS_LAG, lanes)))
        gain = simd.where(_get(state, WAIT, lanes) <= ticks, trains * shrunk, 0) - _get(state, TOTAL_CARRY, lanes)
        simd.store(state, TOTAL_CARRY * count, (total + gain - total) - gain)
        simd.store(state, TOTAL * count, total + gain)
    return moves, step, lag


@jit
def write_weights(
    state: Floats,
    vectors: Floats,
    lags: Floats,
    counts: Floats,
    numbers: Ints,
    mean: bool,
    spare: Floats,
    weights: Floats,
    first: int,
    last: int,
) -> None:
    """Write the tiles' w, or its `mean` where that has started, to [features + 1, lanes] weights, bias last."""
    features, width = len(weights) - 1, numbers.shape[1]
    for tile in range(first, last):
        count_ticks(state[tile], counts[tile])
        for lane in range(width):
            steps = counts[tile, 1, lane] * mean
            spare[0, lane] = state[tile, TOTAL, lane] / steps if steps > 0 else state[tile, SCALE, lane]
            spare[1, lane] = 1 / steps if steps > 0 else 0
            bias = spare[0, lane] * state[tile, BIAS, lane] - spare[1, lane] * state[tile, BIAS_LAG, lane]
            weights[features, numbers[tile, lane]] = bias
        for feature in range(features):
            for lane in range(width):
                lag = spare[1, lane] * lags[tile, feature, lane] if mean else 0
                weights[feature, np.uintp(numbers[tile, lane])] = spare[0, lane] * vectors[tile, feature, lane] - lag


def publish(tiles: TileSet, span: slice, mean: bool, weights: Floats) -> None:
    spare = np.empty((2, len(tiles.width)), weights.dtype)
    write_weights(*tiles.tiles[:3], tiles.counts, tiles.numbers, mean, spare, weights, span.start, span.stop)
