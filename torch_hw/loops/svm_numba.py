"""The SVM on the CPU: lanes are cut into tiles, and threads take tiles through the rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.loops import svm_sweep, svm_tile
from torch_hw.loops.lanes import Course, SvmLanes
from torch_hw.loops.svm_tile import CLOCK, FOLD, PENALTY, SCALE, STATE_ROWS, TICKS
from torch_hw.runtime import simd, threads
from torch_hw.runtime.context import Runtime, aligned_zeros

_NANOSECONDS_A_CALL = 1e8
_MOST_VISITS_A_CALL = 1 << 22  # float32 counts ticks exactly up to 2**24


class _Shape(NamedTuple):
    sweep: str  # "across" lanes, "along" a row, or by "eights"
    registers: int  # that the lanes fill; 0 for a lone lane
    row_cost: float  # nanoseconds a row and a stored value, measured in float32 with AVX-512
    value_cost: float

    def lanes(self, X: Matrix) -> int:
        return max(1, self.registers * simd.REGISTER_BYTES // X.values.itemsize)

    def cost(self, X: Matrix) -> float:
        return self.row_cost + self.value_cost * X.row_size


_FOR_ANY_ROWS = [_Shape("across", *costs) for costs in ((0, 9, 0.7), (1, 12, 0.9), (2, 14, 1.1), (4, 17, 2.0))]
_FOR_DENSE_ROWS = [_Shape("along", 0, 15, 0.09), _Shape("eights", 1, 19, 0.42), _Shape("eights", 2, 22, 0.66)]


def _best_tiling(X: Matrix, lanes: int, workers: int) -> list[_Shape]:
    """The quickest way to cover the lanes with tiles of one shape, and at most one more for the rest."""
    shapes = [(shape, shape.lanes(X), shape.cost(X)) for shape in _FOR_ANY_ROWS + _FOR_DENSE_ROWS * (not X.sparse)]
    if lanes == 1:
        return [min(shapes, key=lambda entry: entry[2])[0]]
    tilings = []
    for shape, size, cost in shapes:
        whole, rest = divmod(lanes, size)
        last_cost, last = min((time, other) for other, room, time in shapes if room >= rest)
        duration = max(-(-whole // workers) * cost, whole // workers * cost + last_cost * (rest > 0))
        tilings.append((duration, whole, [shape], [last] * (rest > 0)))
    _, whole, main, final = min(tilings)
    return main * whole + final


class _Tile:
    def __init__(self, lanes: SvmLanes, first: int, shape: _Shape, weights: Tensor) -> None:
        self.problem, self.cost = lanes, shape.cost(lanes.X)
        self.weights, self.first = weights.numpy(), first
        dtype, count = self.weights.dtype, shape.lanes(lanes.X)
        chosen = np.minimum(np.arange(first, first + count), len(lanes) - 1)  # padding repeats a lane
        tables = aligned_zeros((STATE_ROWS + 2 * len(lanes.signs), count), dtype)
        self.state = tables[:STATE_ROWS]
        self.signs, self.pushes = tables[STATE_ROWS:].reshape(2, -1, count)
        self.state[PENALTY], self.state[FOLD], self.state[SCALE] = lanes.C[chosen], lanes.folds[chosen], 1
        self.signs[:], self.pushes[:] = lanes.signs[:, chosen], lanes.pushes[:, chosen]
        self.clock = lanes.C[chosen] / lanes.rho0[chosen]
        self.vectors = aligned_zeros((lanes.X.width + svm_sweep.SPARE_ROWS, count), dtype)
        self.width, self.by_eights = simd.width(count), shape.sweep == "eights"
        self.along = simd.width(128 // dtype.itemsize) if shape.sweep == "along" else None

    def visit(self, order: np.ndarray, course: Course, runtime: Runtime) -> None:
        lanes = self.problem
        for span in threads.spans(len(order), min(_MOST_VISITS_A_CALL, int(_NANOSECONDS_A_CALL / self.cost))):
            with np.errstate(over="ignore"):
                self.clock += self.state[TICKS]
                self.state[CLOCK], self.state[TICKS] = self.clock, 0
            rows = (order[span], course.labels, lanes.owners, course.row_weights)
            tile = (self.signs, self.pushes, float(lanes.intercept), self.vectors, self.state)
            if self.by_eights:
                svm_sweep.by_eights(*lanes.X.arrays[2:], *rows, tile, self.width, np.empty(2 * svm_sweep.EIGHT, int))
            else:
                svm_sweep.by_rows(*lanes.X.arrays, *rows, tile, self.width, self.along)
            runtime.advance((span.stop - span.start) / course.visits)


def train(problems: Sequence[SvmLanes], course: Course, runtime: Runtime, trace: bool) -> Iterator[list[Tensor]]:
    weights = [runtime.zeros(lanes.X.width + 1, len(lanes)) for lanes in problems]
    workers = -(-threads.count() // len(problems))
    tiles = []
    with np.errstate(over="ignore"):
        for lanes, tensor in zip(problems, weights):
            first = 0
            for shape in _best_tiling(lanes.X, len(lanes), workers):
                tiles.append(_Tile(lanes, first, shape, tensor))
                first += shape.lanes(lanes.X)
    tiles.sort(key=lambda tile: -tile.cost)
    cost, share = sum(tile.cost for tile in tiles), runtime.part(1 / len(tiles))

    def advance(order: np.ndarray, publish: bool, tile: _Tile) -> None:
        tile.visit(order, course, share)
        if publish:
            svm_tile.write_weights(tile.vectors, tile.state, tile.weights, tile.first)

    for epochs, order in course.stages(trace):
        publish = trace or epochs.stop == course.epochs
        threads.run(partial(advance, order, publish), tiles, cost * len(order))
        if publish:
            yield weights
