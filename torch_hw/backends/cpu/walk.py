"""Rows walking down trees, many together and a level at a time, so that their loads overlap."""

from collections.abc import Sequence

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Rows, bounds, entry
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.jit import inline, jit
from torch_hw.trees.forest import Arrays, Forest

_FEWEST_WALKERS, _VALUES_A_NODE, _MOST_VALUES = 32, 8, 1 << 19
_FIRST_LEVELS, _LEVELS = 8, 4  # after which the rows that have reached a leaf drop out


def votes(forest: Forest, X: Matrix, depths: Sequence[int]) -> Ints:
    """See `Backend.votes`."""
    trees, levels = forest.arrays, np.array(depths, np.int64)
    out = np.empty((len(depths), len(X), len(trees[0])), np.int16)
    # A large tree takes more rows to pay for bringing it into the cache.
    most = max(_FEWEST_WALKERS, min(_MOST_VALUES, _VALUES_A_NODE * len(trees[1]) // len(trees[0])) // X.width)

    def walk(start: int, stop: int) -> None:
        walkers = max(1, min(most, stop - start))
        dense, spare = np.zeros(walkers * X.width, np.float32), np.empty((3, walkers), np.uint32)
        _walk(X.arrays, trees, levels, out, dense, spare, start, stop)

    threads.over_range(walk, len(X), 2 * out[0].size * min(depths[-1], 20))
    return out


@inline
def _lay_out(X: Rows, first: int, count: int, dense: Floats, keep: int) -> None:
    """Write `count` rows to `dense`, or with `keep` 0 wipe them from it."""
    for walker in range(count):
        start, stop = bounds(X, first + walker)
        for at in range(start, stop):
            column, x = entry(X, start, at)
            dense[np.uintp(walker * X.width + column)] = x * keep


@jit
def _walk(X: Rows, trees: Arrays, depths: Ints, votes: Ints, dense: Floats, spare: Ints, start: int, stop: int) -> None:
    roots, features, thresholds, children, node_votes = trees
    walkers, nodes, reached = spare[0], spare[1], spare[2]  # the rows still walking, their nodes, and every row's
    for first in range(start, stop, len(nodes)):
        count = min(len(nodes), stop - first)
        _lay_out(X, first, count, dense, 1)
        for tree in range(len(roots)):
            for at in range(count):
                walkers[at], nodes[at] = at, roots[tree]
            level, left = 0, count
            for reading, depth in enumerate(depths):
                while left and level < depth:
                    left = _drop_leaves(children, walkers, nodes, left) if level else left
                    levels = min(depth - level, _LEVELS if level else _FIRST_LEVELS)
                    level += levels
                    for _ in range(levels):
                        for at in range(left):
                            node = nodes[at]
                            above = dense[np.uintp(walkers[at] * X.width + features[node])] > thresholds[node]
                            nodes[at] = children[node] + above
                    for at in range(left):
                        reached[walkers[at]] = nodes[at]
                for at in range(count):
                    votes[reading, np.uintp(first + at), tree] = node_votes[reached[at]]
        _lay_out(X, first, count, dense, 0)


@inline
def _drop_leaves(children: Ints, walkers: Ints, nodes: Ints, count: int) -> int:
    left = 0
    for at in range(count):
        node = nodes[at]
        walkers[np.uintp(left)], nodes[np.uintp(left)] = walkers[at], node
        left += children[node] != node
    return left
