"""The SVM on the CPU: lanes are cut into tiles, and threads take tiles through the direct sweep."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.loops import svm_sweep
from torch_hw.loops.lanes import Course, SvmLanes
from torch_hw.loops.svm_sweep import CLOCK, FOLD, PENALTY, SCALE, STATE_ROWS, TICKS
from torch_hw.runtime import simd, threads
from torch_hw.runtime.context import Runtime, aligned_zeros

_NANOSECONDS_A_CALL = 1e8
_MOST_VISITS_A_CALL = 1 << 22  # float32 counts ticks exactly up to 2**24


class _Shape(NamedTuple):
    lanes: int
    pack: int
    row_cost: float  # nanoseconds a row and a stored value, measured in float32 with AVX2
    value_cost: float

    def cost(self, X: Matrix) -> float:
        return self.row_cost + self.value_cost * X.row_size


_ACROSS_LANES = [_Shape(1, 1, 10, 1.0), _Shape(8, 1, 12, 1.1), _Shape(16, 1, 13, 1.5), _Shape(32, 1, 18, 2.9)]
_ALONG_ROWS = [_Shape(1, 32, 24, 0.16), _Shape(4, 16, 26, 0.31), _Shape(8, 8, 28, 0.58)]


def _tilings(X: Matrix, lanes: int) -> Iterator[list[_Shape]]:
    """Ways to cover the lanes: tiles of one shape, and the narrowest that holds the rest."""
    for family in (_ACROSS_LANES,) if X.sparse else (_ACROSS_LANES, _ALONG_ROWS):
        if X.values.itemsize == 8:  # the same registers hold half as many
            family = [
                shape._replace(pack=shape.pack // 2) if shape.pack > 1 else shape._replace(lanes=-(-shape.lanes // 2))
                for shape in family
            ]
        for shape in family:
            whole, rest = divmod(lanes, shape.lanes)
            yield [shape] * whole + [narrow for narrow in family if narrow.lanes >= rest > 0][:1]


def _best_tiling(X: Matrix, lanes: int, workers: int) -> list[_Shape]:
    def duration(shapes: list[_Shape]) -> float:
        return max(shapes[0].cost(X), (shapes[0].cost(X) * (len(shapes) - 1) + shapes[-1].cost(X)) / workers)

    return min(_tilings(X, lanes), key=duration)


class _Tile:
    def __init__(self, lanes: SvmLanes, first: int, shape: _Shape, weights: Tensor) -> None:
        self.problem, self.cost = lanes, shape.cost(lanes.X)
        self.weights, self.first = weights.numpy(), first
        dtype = self.weights.dtype
        chosen = np.minimum(np.arange(first, first + shape.lanes), len(lanes) - 1)  # padding repeats a lane
        tables = aligned_zeros((STATE_ROWS + 2 * len(lanes.signs), shape.lanes), dtype)
        self.state = tables[:STATE_ROWS]
        self.signs, self.pushes = tables[STATE_ROWS:].reshape(2, -1, shape.lanes)
        self.state[PENALTY], self.state[FOLD], self.state[SCALE] = lanes.C[chosen], lanes.folds[chosen], 1
        self.signs[:], self.pushes[:] = lanes.signs[:, chosen], lanes.pushes[:, chosen]
        self.clock = lanes.C[chosen] / lanes.rho0[chosen]
        self.vectors = aligned_zeros((-(-lanes.X.width // shape.pack), shape.lanes, shape.pack), dtype)
        self.width = simd.width(shape.lanes)
        packed = (self.width, simd.width(shape.pack), simd.width(shape.lanes * shape.pack))
        self.packed = packed if shape.pack > 1 else None

    def visit(self, order: np.ndarray, course: Course, runtime: Runtime) -> None:
        lanes = self.problem
        for span in threads.spans(len(order), min(_MOST_VISITS_A_CALL, int(_NANOSECONDS_A_CALL / self.cost))):
            with np.errstate(over="ignore"):
                self.clock += self.state[TICKS]
                self.state[CLOCK], self.state[TICKS] = self.clock, 0
            rows = (order[span], course.labels, lanes.owners, course.row_weights)
            tile = (self.signs, self.pushes, float(lanes.intercept), self.vectors, self.state)
            svm_sweep.sweep(*lanes.X.arrays, *rows, *tile, self.width, self.packed)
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
                first += shape.lanes
    tiles.sort(key=lambda tile: -tile.cost)
    cost, share = sum(tile.cost for tile in tiles), runtime.part(1 / len(tiles))

    def advance(order: np.ndarray, publish: bool, tile: _Tile) -> None:
        tile.visit(order, course, share)
        if publish:
            svm_sweep.write_weights(tile.vectors, tile.state, tile.weights, tile.first)

    for epochs, order in course.stages(trace):
        publish = trace or epochs.stop == course.epochs
        threads.run(partial(advance, order, publish), tiles, cost * len(order))
        if publish:
            yield weights
