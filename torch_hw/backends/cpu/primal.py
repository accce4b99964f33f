"""Linear lanes on the CPU: they are cut into tiles, and threads take tiles through the rows."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.backends.cpu import sweeps
from torch_hw.backends.cpu.pairs import Pairs
from torch_hw.backends.cpu.tile import BIAS, MOST_VISITS_A_CALL, TileSet, publish, update_of
from torch_hw.backends.lanes import Problem, Schedule
from torch_hw.runtime import simd, threads
from torch_hw.runtime.arrays import Ints, aligned_zeros
from torch_hw.runtime.context import Runtime

_NANOSECONDS_A_CALL = 1e8
_STAGED_BYTES = 1 << 15
_TILE_BYTES = 10 << 20  # a thread's share of the last cache


class _Shape(NamedTuple):
    sweep: str  # "across" lanes, "along" a row, or by "eights"
    registers: int  # that the lanes fill; 0 for a lone lane
    row_cost: float  # nanoseconds a row and a stored value, as measured in float32
    value_cost: float
    scaling: str = ""  # where folds scale the rows: on a "stage" that the tile shares, or in its "lanes"

    def lanes(self, itemsize: int) -> int:
        return max(1, self.registers * simd.REGISTER_BYTES // itemsize)

    def cost(self, row_size: float) -> float:
        return self.row_cost + self.value_cost * row_size


_FOR_ANY_ROWS = tuple(_Shape("across", *costs) for costs in ((0, 9, 0.7), (1, 12, 0.9), (2, 14, 1.1), (4, 17, 2.0)))
_FOR_DENSE_ROWS = (
    *_FOR_ANY_ROWS,
    _Shape("along", 0, 15, 0.09),
    _Shape("eights", 1, 19, 0.42),
    _Shape("eights", 2, 22, 0.66),
)
_ON_A_STAGE = tuple(_Shape(*s[:2], s.row_cost + 6, s.value_cost + 0.13, "stage") for s in _FOR_DENSE_ROWS)
# Scaling in the lanes costs more a value, but one tile can then hold several folds.
_IN_THE_LANES = tuple(_Shape(*s[:2], s.row_cost + 1, s.value_cost * 2, "lanes") for s in _FOR_ANY_ROWS)
_WIDEST_IN_THE_LANES = 100


@lru_cache
def _best_tiling(
    shapes: tuple[_Shape, ...], row_size: int, itemsize: int, widest: int, groups: int, lanes: int, workers: int
) -> tuple[float, list[tuple[_Shape, int]]]:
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


def _tiling(problem: Problem, workers: int, runtime: Runtime) -> tuple[Ints, list[tuple[_Shape, int]]]:
    """The groups of lanes that may share a tile, and the tiles of each."""
    X, lanes = problem.X, problem.lanes
    ways = [_ON_A_STAGE if problem.scalers else _FOR_ANY_ROWS if X.sparse else _FOR_DENSE_ROWS]
    is_narrow = not X.sparse and X.width <= _WIDEST_IN_THE_LANES
    if problem.scalers and is_narrow and all(scaler.shift.dtype == runtime.host_dtype for scaler in problem.scalers):
        ways.append(_IN_THE_LANES)
    widest = max(1, _TILE_BYTES // (X.width * simd.REGISTER_BYTES * (2 if lanes.rule.averaged else 1)))
    size = int(X.width if problem.scalers else X.row_size), runtime.dtype.itemsize, widest
    groupings = [lanes.groups(by_fold=shapes is _ON_A_STAGE) for shapes in ways]
    found = [(groups, *_best_tiling(shapes, *size, *groups.shape, workers)) for shapes, groups in zip(ways, groupings)]
    return min(found, key=lambda way: way[1])[::2]


class _Sweep:
    """One problem's tiles of one shape."""

    def __init__(self, problem: Problem, tiles: TileSet, shape: _Shape, weights: Tensor, intercept: float) -> None:
        X, lanes, self.tiles, self.weights, self.intercept = problem.X, problem.lanes, tiles, weights.numpy(), intercept
        self.width, self.dtype, self.by_eights = X.width, self.weights.dtype, shape.sweep == "eights"
        self.scaling = problem.scaling if shape.scaling == "stage" else None
        self.rows, self.classes, self.labels = X.arrays, lanes.classes, (lanes.labels, lanes.owners, lanes.row_weights)
        self.pairs = lanes.sides[tiles.numbers[:, 0] % len(lanes.sides)] if lanes.pairs else np.zeros((0, 2), np.int64)
        self.along = simd.width(128 // self.dtype.itemsize) if shape.sweep == "along" else None
        self.cost = shape.cost(X.width if problem.scalers else X.row_size) * (2 / lanes.classes if lanes.pairs else 1)
        if problem.start is not None:
            start = problem.start.numpy()[:, tiles.numbers]
            tiles.tiles.vectors[:, : X.width], tiles.tiles.state[:, BIAS] = start[:-1].swapaxes(0, 1), start[-1]

    def _stage(self) -> sweeps.Stage | None:
        if self.scaling is None:
            return None
        size = max(4, min(32, _STAGED_BYTES // self.width // self.dtype.itemsize // sweeps.EIGHT)) * sweeps.EIGHT
        row_weights = None if self.labels[2] is None else np.ones(size, self.dtype)
        labels = np.zeros(size, np.int32), np.full(size, -1, np.int32), row_weights
        rows = aligned_zeros((size, self.width), self.dtype)
        return sweeps.Stage(self.rows, self.scaling, rows, rows.reshape(-1), np.arange(size, dtype=np.uint32), labels)

    def visit(self, span: slice, order: Ints, averages: bool, runtime: Runtime) -> None:
        tiles, stage = self.tiles, self._stage()
        eights = np.empty(2 * sweeps.EIGHT, np.int64) if self.by_eights else None
        update = update_of(tiles.rule, averages, self.intercept)
        job = (self.labels, tiles.tiles, tiles.counts, update, tiles.width, self.along, eights, stage)
        size = min(MOST_VISITS_A_CALL, int(_NANOSECONDS_A_CALL / self.cost / (span.stop - span.start)))
        for piece in threads.spans(len(order), size):
            pairs = Pairs.of(self.pairs, self.classes, piece.stop - piece.start)
            sweeps.run(None if stage else self.rows, order[piece], *job, pairs, span.start, span.stop)
            runtime.advance((piece.stop - piece.start) / len(order) * self.cost * (span.stop - span.start))


_Task = tuple[float, _Sweep, slice]  # the cost of a visit, and some of the sweep's tiles


def _sweeps(problem: Problem, weights: Tensor, schedule: Schedule, workers: int, runtime: Runtime) -> Iterator[_Sweep]:
    X, lanes, first = problem.X, problem.lanes, 0
    (groups, tiling), table = _tiling(problem, workers, runtime), lanes.table(schedule.epochs)
    gain, intercept = 1, lanes.rule.intercept
    if problem.signed:  # such rows train as their indicators z, since x·x' = 4 z·z' + width - 4 * (indicators a row)
        gain, intercept = 4, (X.width + intercept) / 4 - X.row_size
    for shape, count in tiling:
        width = shape.lanes(runtime.dtype.itemsize)
        numbers = groups[:, np.minimum(np.arange(first, first + count * width), groups.shape[1] - 1)].reshape(-1, width)
        spare = 0 if shape.sweep == "across" else sweeps.SPARE_ROWS
        scaling = problem.scaling if shape.scaling == "lanes" else None
        tiles = TileSet(numbers, lanes, table, X.width + spare, schedule, runtime, gain, scaling)
        yield _Sweep(problem, tiles, shape, weights, intercept)
        first += count * width


def _as_signed(problem: Problem, weights: Tensor) -> Tensor:
    """From the weights of the indicators, those of the rows that they stand for."""
    of_indicators = weights.numpy()
    steps = of_indicators[:-1].sum(0) / (4 * problem.X.row_size)
    of_indicators[:-1] = of_indicators[:-1] / 2 - steps
    of_indicators[-1] = steps * problem.lanes.rule.intercept
    return weights


def train(
    problems: Sequence[Problem], schedule: Schedule, checkpoints: Sequence[int], runtime: Runtime
) -> Iterator[list[Tensor]]:
    weights = [runtime.zeros(problem.X.width + 1, len(problem.lanes)) for problem in problems]
    workers, tasks = -(-threads.count() // len(problems)), []
    for problem, tensor in zip(problems, weights):
        for sweep in _sweeps(problem, tensor, schedule, workers, runtime):
            count = len(sweep.tiles.numbers)
            tasks += [(sweep.cost * (s.stop - s.start), sweep, s) for s in threads.spans(count, count // (6 * workers))]
    tasks.sort(key=lambda task: -task[0])
    cost = sum(task[0] for task in tasks)

    def advance(order: Ints, averages: bool, publishes: bool, share: Runtime, task: _Task) -> None:
        _, sweep, span = task
        sweep.visit(span, order, averages, share)
        if publishes:
            publish(sweep.tiles, span, averages, sweep.weights)

    rule = problems[0].lanes.rule
    for epochs, order in schedule.stages(checkpoints, rule):
        publishes = epochs.stop in (*checkpoints, schedule.epochs)
        share = runtime.part(len(epochs) / schedule.epochs / cost)
        averages = rule.averages_in(epochs, schedule)
        threads.run(partial(advance, order, averages, publishes, share), tasks, cost * len(order))
        if publishes:
            yield [_as_signed(problem, own) if problem.signed else own for problem, own in zip(problems, weights)]
