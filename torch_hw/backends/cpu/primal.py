"""Linear lanes on the CPU: threads take their tiles through the rows."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from torch_hw.backends.cpu import sweeps
from torch_hw.backends.cpu.pairs import Pairs
from torch_hw.backends.cpu.tile import BIAS, MOST_VISITS_A_CALL, TileSet, publish, update_of
from torch_hw.backends.cpu.tiling import Shape, choose_tiling
from torch_hw.backends.lanes import Problem, Schedule
from torch_hw.runtime import simd, threads
from torch_hw.runtime.arrays import Ints, aligned_zeros
from torch_hw.runtime.context import Runtime

_NANOSECONDS_A_CALL = 1e8
_STAGED_BYTES = 1 << 15


class _Sweep:
    """One problem's tiles of one shape."""

    def __init__(self, problem: Problem, tiles: TileSet, shape: Shape, weights: Tensor, intercept: float) -> None:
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
    (groups, tiling), table = choose_tiling(problem, workers, runtime), lanes.table(schedule.epochs)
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
