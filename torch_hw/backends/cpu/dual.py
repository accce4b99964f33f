"""Kernel lanes on the CPU: scan a block of visits, then add the Gram rows of its steps to every row's score."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.cpu.kernel_rows import BATCH, Scratch, add_finished, finish, strip
from torch_hw.backends.cpu.sweeps import Labels
from torch_hw.backends.cpu.tile import (
    ABSORBED,
    MOST_VISITS_A_CALL,
    Tiles,
    TileSet,
    Update,
    count_ticks,
    publish,
    tile_at,
    update_of,
    visit,
)
from torch_hw.backends.gram import Gram
from torch_hw.backends.lanes import Expansions, Lanes, Schedule
from torch_hw.data.rows import value_or_one
from torch_hw.features.kernels import Finish
from torch_hw.runtime import simd, threads
from torch_hw.runtime.arrays import Bools, Floats, Ints, aligned_zeros, intp
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Width

_WORK_A_CALL = 1 << 32  # score updates, if every visit took a step
_TILE_BYTES = 64


class _Lanes(NamedTuple):
    """Some lanes under one kernel. A tile's vectors hold each row's coefficient, and then the block's margins."""

    kernel: Finish
    labels: Labels
    tiles: Tiles
    counts: Floats
    scores: Floats  # [lanes, rows], less the bias and over the scale
    updates: Ints  # [lanes, epochs]
    among: Floats  # [block, padded block]: the kernel's values, for the visits that are `known`
    known: Bools
    moved: Ints  # the block's rows that took a step
    steps: Floats  # [moved, lanes]


def _shares(kernels: int, lanes: int, width: int) -> list[tuple[int, slice]]:
    """A kernel and some of its lanes for each task. Lanes are parted only to keep threads busy."""
    parts = 1 if kernels >= 2 * threads.count() else threads.count() // np.gcd(kernels, threads.count())
    size = -(-lanes // parts)
    return [
        (kernel, span)
        for kernel in range(kernels)
        for span in threads.spans(lanes, size if size < width else -(-size // width) * width)
    ]


def train(gram: Gram, lanes: Lanes, schedule: Schedule, runtime: Runtime) -> Expansions:
    rows, rule, table = len(gram.X), lanes.rule, lanes.table(schedule.epochs)
    shape, dtype, width = (len(gram.kernels), len(lanes)), runtime.host_dtype, _TILE_BYTES // runtime.dtype.itemsize
    scores, block = runtime.zeros(*shape, rows), gram.block_size if gram.base is None else BATCH
    updates = runtime.zeros(*shape, 0 if rule.shrinks else schedule.epochs, dtype=torch.int64)
    is_cached = gram.base is not None
    spans = _shares(*shape, width) if is_cached else [(kernel, slice(0, len(lanes))) for kernel in range(shape[0])]
    labels = lanes.labels, lanes.owners, lanes.row_weights
    sets, shares, sizes = [], [], (simd.width(width), strip(dtype))
    for kernel, span in spans:
        count = span.stop - span.start
        numbers = np.minimum(span.start + np.arange(-(-count // width) * width), span.stop - 1).reshape(-1, width)
        sets.append(tiles := TileSet(numbers, lanes, table, rows + block, schedule, runtime))
        own = (tiles.tiles, tiles.counts, scores.numpy()[kernel, span], updates.numpy()[kernel, span])
        among = aligned_zeros((block, block + len(sizes[1])), dtype)
        spare = (among, np.empty(block, bool), np.empty(block, np.uint32), np.empty((block, count), dtype))
        shares.append(_Lanes(gram.kernels[kernel].numbers, labels, *own, *spare))

    def sweep(base: Floats, before: int, order: Ints, update: Update, share: _Lanes) -> None:
        count, scratch = len(share.scores), Scratch.of(len(share.scores), dtype)
        for span in threads.spans(len(order), min(MOST_VISITS_A_CALL, _WORK_A_CALL // (rows * (count + 4)))):
            _sweep(base, order[span], before + span.start, share, update, *sizes, scratch)
            runtime.advance((span.stop - span.start) * count / (rows * schedule.epochs * shape[0] * shape[1]))

    for epochs, order in schedule.stages(rule=rule):
        before, update = epochs.start * rows, update_of(rule, rule.averages_in(epochs, schedule))
        if gram.base is not None:
            work = len(order) * shape[0] * (30 + shape[1] * (2 + rows / 100))
            threads.run(partial(sweep, gram.base.numpy(), before, order, update), shares, work)
            continue
        for span in threads.spans(len(order), block):
            _step_uncached(gram, scores, order[span], before + span.start, shares, update, sizes)
            runtime.advance((span.stop - span.start) / (rows * schedule.epochs))

    def coefficients(mean: bool) -> Tensor:
        weights = np.empty((shape[0], rows + 1, shape[1]), dtype)
        for (kernel, _), tiles in zip(spans, sets):
            publish(tiles, slice(0, len(tiles.numbers)), mean, weights[kernel])
        with np.errstate(over="ignore", invalid="ignore"):
            return torch.from_numpy(weights[:, :-1].mT + 0 * scores.numpy().sum(2, keepdims=True))

    return Expansions(coefficients(False), coefficients(True) if rule.averaged else None, updates)


def _step_uncached(
    gram: Gram,
    scores: Tensor,
    block: Ints,
    before: int,
    shares: list[_Lanes],
    update: Update,
    sizes: tuple[Width, Width],
) -> None:
    rows, places = block.astype(np.int64), np.arange(len(block), dtype=np.uint32)
    among = gram.among(torch.from_numpy(rows)).numpy()
    steps = np.zeros((*scores.shape[:2], len(rows)), scores.numpy().dtype)
    for share, own in zip(shares, steps):
        count = _scan(among, places, block, before, share, update, *sizes)
        own[:, share.moved[:count]] = share.steps[:count].T
    if len(moved := np.flatnonzero(steps.any((0, 1)))):
        gram.add_scores(scores, torch.from_numpy(rows[moved]), torch.from_numpy(steps.take(moved, 2)))


@inline
def _finish_later(base: Floats, places: Ints, j: int, share: _Lanes, size: Width) -> None:
    """The kernel's values between visit j and those after it."""
    among, row = share.among, base[places[j]]
    for later in range(j + 1, len(places)):
        among[j, later - j - 1] = row[places[np.uintp(later)]]
    for at in range(j * among.shape[1], j * among.shape[1] + len(places) - j - 1, len(size)):
        simd.store(among, at, finish(simd.load(among, at, size), share.kernel))


@inline
def _list_steps(places: Ints, before: int, share: _Lanes, width: int) -> int:
    (lanes, rows), vectors, moved = share.scores.shape, share.tiles.vectors, intp(0)
    for j in range(len(places)):
        if share.known[j]:
            share.moved[moved] = places[j]
            for lane in range(lanes):
                step = vectors[lane // width, rows + j, lane % width]
                share.steps[moved, lane] = step
                if share.updates.size:
                    share.updates[lane, (before + j) // rows] += step != 0
            moved += 1
    return moved


@jit
def _scan(
    base: Floats, places: Ints, order: Ints, before: int, share: _Lanes, update: Update, lanes: Width, size: Width
) -> int:
    """Settle one block, whose rows lie at `places` in `base`. Returns how many of them took a step in any lane."""
    labels, owners, row_weights = share.labels
    scores, rows, width = share.scores, len(labels), len(lanes)
    for j in range(len(order)):
        share.known[j] = False
    for at in range(len(share.counts)):
        tile = tile_at(share.tiles, at)
        vectors, count = tile.vectors, min(width, len(scores) - at * width)
        count_ticks(tile.state, share.counts[at])
        for j in range(len(order)):
            for lane in range(width):  # padding repeats the last lane
                vectors[np.uintp(rows + j), lane] = scores[np.uintp(at * width + min(lane, count - 1)), order[j]]
        for j in range(len(order)):
            row, margins = order[j], simd.load(vectors, (rows + j) * width, lanes)
            weight = value_or_one(row_weights, row)
            moves, step, lag = visit(margins, labels[row], owners[row], weight, tile, update, lanes)
            simd.store(vectors, (rows + j) * width, step)
            if not moves:
                continue
            simd.store(vectors, row * width, simd.load(vectors, row * width, lanes) + step)
            if update.averages:
                simd.store(tile.lags, row * width, simd.load(tile.lags, row * width, lanes) + lag)
            if not share.known[j]:
                share.known[j] = True
                _finish_later(base, places, j, share, size)
            for later in range(len(order) - j - 1):
                cell = (rows + j + 1 + later) * width
                simd.store(vectors, cell, simd.fma(share.among[j, later], step, simd.load(vectors, cell, lanes)))
        for lane in range(count):
            absorbed = tile.state[ABSORBED, lane]
            if absorbed != 1:
                tile.state[ABSORBED, lane] = 1
                for other in range(rows):
                    scores[at * width + lane, other] *= absorbed
    return _list_steps(places, before, share, width)


@jit
def _sweep(
    base: Floats, order: Ints, before: int, share: _Lanes, update: Update, lanes: Width, size: Width, scratch: Scratch
) -> None:
    for start in range(0, len(order), BATCH):
        block = order[start : start + BATCH]
        moved = _scan(base, block, block, before + start, share, update, lanes, size)
        add_finished(base, share.moved[:moved], share.steps, share.kernel, share.scores, intp(0), scratch, size)
