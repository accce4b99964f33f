"""How linear lanes are cut into tiles, by the measured cost of each shape."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torch_hw.backends.lanes import Problem
from torch_hw.runtime import simd
from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.memory import SIDE

_TILE_BYTES = 10 << 20  # a thread's share of the last cache


class Shape(NamedTuple):
    sweep: str  # "across" lanes, "along" a row, or by "eights"
    registers: int  # that the lanes fill; 0 for a lone lane
    row_cost: float  # nanoseconds a row and a stored value, as measured in float32
    value_cost: float
    scaling: str = ""  # where folds scale the rows: on a "stage" that the tile shares, or in its "lanes"

    def lanes(self, itemsize: int) -> int:
        return max(1, self.registers * simd.REGISTER_BYTES // itemsize)

    def cost(self, row_size: float) -> float:
        return self.row_cost + self.value_cost * row_size


Tiling = list[tuple[Shape, int]]  # the number of tiles of each shape
_FOR_ANY_ROWS = tuple(Shape("across", *costs) for costs in ((0, 9, 0.7), (1, 12, 0.9), (2, 14, 1.1), (4, 17, 2.0)))
_FOR_DENSE_ROWS = (
    *_FOR_ANY_ROWS,
    Shape("along", 0, 15, 0.09),
    Shape("eights", 1, 19, 0.42),
    Shape("eights", 2, 22, 0.66),
)
_ON_A_STAGE = tuple(Shape(*s[:2], s.row_cost + 6, s.value_cost + 0.13, "stage") for s in _FOR_DENSE_ROWS)
# Scaling in the lanes costs more a value, but one tile can then hold several folds.
_IN_THE_LANES = tuple(Shape(*s[:2], s.row_cost + 1, s.value_cost * 2, "lanes") for s in _FOR_ANY_ROWS)
_WIDEST_IN_THE_LANES = 100


@lru_cache
def _best_tiling(
    shapes: tuple[Shape, ...], row_size: int, itemsize: int, widest: int, groups: int, lanes: int, workers: int
) -> tuple[float, Tiling]:
    """The quickest way to cover each group's lanes, and its time: tiles of one shape, and at most one for the rest."""
    sized = [(shape, shape.lanes(itemsize), shape.cost(row_size)) for shape in shapes if shape.registers <= widest]
    tilings, rounds, workers = [], -(-groups // workers), -(-workers // groups)
    for shape, size, cost in sized:
        whole, rest = divmod(lanes, size)
        last_cost, last = min((time, other) for other, room, time in sized if room >= rest)
        duration = max(-(-whole // workers) * cost, whole // workers * cost + last_cost * (rest > 0))
        tilings.append((duration, whole, [(shape, whole), (last, int(rest > 0))]))
    duration, _, tiling = min(tilings)
    return rounds * duration, [(shape, count) for shape, count in tiling if count]


def choose_tiling(problem: Problem, workers: int, runtime: Runtime) -> tuple[Ints, Tiling]:
    """The groups of lanes that may share a tile, and the tiles of each."""
    X, lanes, itemsize = problem.X, problem.lanes, runtime.dtype.itemsize
    ways = [_ON_A_STAGE if problem.scalers else _FOR_ANY_ROWS if X.sparse else _FOR_DENSE_ROWS]
    is_narrow = not X.sparse and X.width <= _WIDEST_IN_THE_LANES
    has_room = runtime.memory.fits(8 * X.width * len(lanes) * itemsize, SIDE)  # four numbers each, and a passing copy
    precisions = {scaler.shift.dtype for scaler in problem.scalers}
    if is_narrow and has_room and precisions == {np.dtype(runtime.host_dtype)}:
        ways.append(_IN_THE_LANES)
    widest = max(1, _TILE_BYTES // (X.width * simd.REGISTER_BYTES * (2 if lanes.rule.averaged else 1)))
    size, found = (int(X.width if problem.scalers else X.row_size), itemsize, widest), []
    for shapes in ways:
        groups = lanes.groups(by_fold=shapes is _ON_A_STAGE)
        found.append((*_best_tiling(shapes, *size, *groups.shape, workers), groups))
    _, tiling, groups = min(found, key=lambda way: way[0])
    return groups, tiling
