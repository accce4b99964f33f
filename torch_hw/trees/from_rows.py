"""Growing randomised trees from dense rows. A row meets the thresholds of many features in one vector comparison.

A node's rows stay sorted by class, so that each class's counts add up in registers.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.runtime import simd
from torch_hw.runtime.arrays import Floats, Ints, aligned_zeros, intp
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.shuffle import Key, mix, uniform
from torch_hw.runtime.simd import Width
from torch_hw.trees.nodes import LEFT, ROOT, Growth, Nodes, draw_sample, make_leaf, make_split, random_threshold

_NODE, _START, _STOP, _DEPTH, _KEY = range(5)  # columns of the stack
_AHEAD = 32  # rows between a prefetch and its use


class _Scratch(NamedTuple):
    rows: Ints  # the sample; each node owns a range of it
    spare: Ints
    stack: Ints
    totals: Ints  # [stack, classes]
    low: Floats  # of each column in the node
    high: Floats
    thresholds: Floats
    tried: Ints  # the node's columns
    chances: Floats  # and their draws
    above: Floats  # [classes, columns] counts
    present: Ints  # the node's classes


def grower(X: Matrix, classes: int, growth: Growth) -> Callable[[int, Nodes], int]:
    """A function that grows a tree for each root, numbered from its first argument, and returns the nodes written."""
    lanes = simd.width(16 if X.width <= 16 or 32 < X.width <= 48 else 32)
    width, size = -(-X.width // len(lanes)) * len(lanes), (len(X) + 1) // 2 + 1
    values = aligned_zeros((len(X), width), np.float32)
    values[:, : X.width] = X.to_dense().values
    waiting = size.bit_length() + 4  # the smaller child goes first, so no more nodes ever wait

    def grow(first: int, nodes: Nodes) -> int:
        rows, stack = np.empty((2, size), np.uint32), np.empty((waiting, 5), np.int64)
        low, high, thresholds = aligned_zeros((3, width), np.float32)
        columns = low, high, thresholds, np.empty(width, np.uint32), np.empty(width)
        counts = aligned_zeros((classes, width), np.float32), np.empty(classes, np.uint32)
        scratch = _Scratch(rows[0], rows[1], stack, np.empty((waiting, classes), np.int32), *columns, *counts)
        return _grow(values, X.width, growth, first, scratch, nodes, lanes)

    return grow


@inline
def _prefetch(X: Floats, rows: Ints, turn: int, column: int, lanes: Width) -> None:
    if len(rows) > turn + _AHEAD:
        for line in range(0, len(lanes), 16):
            simd.prefetch(X, rows[np.uintp(turn + _AHEAD)] * X.shape[1] + column + line)


@inline
def _draw_thresholds(X: Floats, width: int, share: float, key: Key, scratch: _Scratch, rows: Ints, lanes: Width) -> int:
    """List the columns that the node tries, each with its threshold, and return their number."""
    stride = X.shape[1]
    for at in range(0, stride, len(lanes)):
        low = high = simd.load(X, rows[0] * stride + at, lanes)
        for turn, row in enumerate(rows):
            _prefetch(X, rows, turn, at, lanes)
            values = simd.load(X, row * stride + at, lanes)
            low, high = simd.at_most(low, values), simd.at_least(high, values)
        simd.store(scratch.low, at, low)
        simd.store(scratch.high, at, high)
    varying = count = 0
    for column in range(width):
        scratch.tried[np.uintp(varying)] = column
        varying += scratch.low[column] < scratch.high[column]
    least, fallback = 1.0, 0
    for column in scratch.tried[:varying]:
        chance = uniform(key, column)
        scratch.tried[np.uintp(count)], scratch.chances[np.uintp(count)] = column, chance
        count += chance <= share
        least, fallback = (chance, intp(column)) if chance < least else (least, fallback)
    if varying and not count:
        scratch.tried[0], scratch.chances[0], count = fallback, least, 1
    for at, column in enumerate(scratch.tried[:count]):
        scratch.thresholds[column] = random_threshold(scratch.chances[at], scratch.low[column], scratch.high[column])
    return count


@inline
def _count_above(X: Floats, totals: Ints, scratch: _Scratch, rows: Ints, lanes: Width) -> int:
    """Count each class's rows above every threshold, list the classes that are present, and return their number."""
    stride, classes, one = X.shape[1], 0, simd.full(X, 1, lanes)
    for label in range(len(totals)):
        scratch.present[np.uintp(classes)] = label
        classes += totals[label] > 0
    for at in range(0, stride, len(lanes)):
        thresholds, start = simd.load(scratch.thresholds, at, lanes), 0
        for label in scratch.present[:classes]:
            count = simd.full(X, 0, lanes)
            for turn, row in enumerate(rows[start : start + totals[label]]):
                _prefetch(X, rows, start + turn, at, lanes)
                count = count + simd.where(simd.load(X, row * stride + at, lanes) > thresholds, one, 0)
            simd.store(scratch.above, label * stride + at, count)
            start += totals[label]
    return classes


@inline
def _best_column(
    entropies: Ints, totals: Ints, scratch: _Scratch, size: int, tried: int, classes: int
) -> tuple[int, int]:
    best, least, best_chance = 0, 1 << 62, 1.0
    for at, column in enumerate(scratch.tried[:tried]):
        above = cost = 0
        for label in scratch.present[:classes]:
            count = intp(scratch.above[label, column])
            above += count
            cost -= entropies[np.uintp(count)] + entropies[np.uintp(totals[label] - count)]
        cost += entropies[np.uintp(above)] + entropies[np.uintp(size - above)]
        if (cost < least) | ((cost == least) & (scratch.chances[at] < best_chance)):
            best, least, best_chance = intp(column), cost, scratch.chances[at]
    return best, least


@inline
def _partition(X: Floats, column: int, threshold: float, rows: Ints, spare: Ints) -> int:
    """Move the rows that go left to the front, keeping their order, and return their number."""
    left = right = 0
    for turn, row in enumerate(rows):
        _prefetch(X, rows, turn, column, (False,))
        above = X[row, np.uintp(column)] > threshold
        rows[np.uintp(left)] = spare[np.uintp(right)] = row
        left, right = left + 1 - above, right + above
    for at in range(right):
        rows[np.uintp(left + at)] = spare[at]
    return left


@inline
def _sort_by_class(labels: Ints, scratch: _Scratch, size: int) -> None:
    """From `spare` into `rows`, with the counts at the bottom of the stack."""
    totals, starts = scratch.totals[0], scratch.totals[1]
    for label in range(len(totals)):
        totals[label] = 0
    for row in scratch.spare[:size]:
        totals[labels[row]] += 1
    for label in range(len(totals)):
        starts[label] = starts[label - 1] + totals[label - 1] if label else 0
    for row in scratch.spare[:size]:
        scratch.rows[starts[labels[row]]] = row
        starts[labels[row]] += 1


@inline
def _push(frame: Ints, node: int, start: int, stop: int, depth: int, key: Key) -> None:
    frame[_NODE], frame[_START], frame[_STOP], frame[_DEPTH], frame[_KEY] = node, start, stop, depth, key


@jit
def _grow(X: Floats, width: int, growth: Growth, first_tree: int, scratch: _Scratch, nodes: Nodes, lanes: Width) -> int:
    stack, totals, used = scratch.stack, scratch.totals, 0
    for number in range(len(nodes.roots)):
        key, size = draw_sample(growth.seed, first_tree + number, len(X), growth.kept, scratch.spare)
        _sort_by_class(growth.labels, scratch, size)
        nodes.roots[number] = used
        _push(stack[0], used, 0, size, 0, mix(key, ROOT))
        top = 0 if make_leaf(used, totals[0], nodes) else -1
        used += 1
        while top >= 0:
            frame, own = stack[top], totals[top]
            node, start, stop, depth = frame[_NODE], frame[_START], frame[_STOP], frame[_DEPTH] + 1
            key = np.uint64(frame[_KEY])
            rows = scratch.rows[start:stop]
            tried = _draw_thresholds(X, width, growth.share, key, scratch, rows, lanes)
            if not tried:
                top -= 1
                continue
            classes = _count_above(X, own, scratch, rows, lanes)
            column, cost = _best_column(growth.entropies, own, scratch, len(rows), tried, classes)
            make_split(node, column, scratch.thresholds[column], used, cost, own, growth, nodes)
            middle = start + _partition(X, column, scratch.thresholds[column], rows, scratch.spare)

            larger = int(stop - middle > middle - start)  # its side, which goes on the stack first
            for label in range(len(own)):
                totals[top + 2, label] = own[label]
            parent = totals[top + 2]
            for side in (larger, 1 - larger):
                for label in range(len(own)):
                    above = int(scratch.above[label, column]) * (parent[label] > 0)
                    totals[top, label] = above if side else parent[label] - above
                if make_leaf(used + side, totals[top], nodes) and depth < growth.max_depth:
                    first, last = (middle, stop) if side else (start, middle)
                    _push(stack[top], used + side, first, last, depth, mix(key, LEFT - side))
                    top += 1
            used, top = used + 2, top - 1
    return used
