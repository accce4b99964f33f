"""Rows walking down trees, a few together."""

from collections.abc import Sequence

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Indices, Values, bounds, entry
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.jit import inline, jit
from torch_hw.trees.forest import Arrays, Forest

_WALKERS = 32  # rows that walk a tree together, so that their loads overlap


def votes(forest: Forest, X: Matrix, depths: Sequence[int]) -> Ints:
    """See `Backend.votes`."""
    out = np.empty((len(depths), len(X), len(forest.roots)), np.int16)
    levels = np.array(depths, np.int64)

    def walk(start: int, stop: int) -> None:
        walkers = max(1, min(_WALKERS, stop - start))
        dense, nodes = np.zeros(walkers * X.width, np.float32), np.empty(walkers, np.uint32)
        _walk(*X.arrays, forest.arrays, levels, out, dense, nodes, start, stop)

    threads.over_range(walk, len(X), 2 * out[0].size * min(depths[-1], 20))
    return out


@inline
def _lay_out(
    indptr: Indices, indices: Indices, values: Values, width: int, first: int, count: int, dense: Floats, keep: int
) -> None:
    """Write `count` rows to `dense`, or with `keep` 0 wipe them from it."""
    for walker in range(count):
        start, stop = bounds(indptr, first + walker, width)
        for at in range(start, stop):
            column, x = entry(indices, values, start, at)
            dense[np.uintp(walker * width + column)] = x * keep


@jit
def _walk(
    indptr: Indices,
    indices: Indices,
    values: Values,
    width: int,
    trees: Arrays,
    depths: Ints,
    votes: Ints,
    dense: Floats,
    nodes: Ints,
    start: int,
    stop: int,
) -> None:
    roots, features, thresholds, children, node_votes = trees
    for first in range(start, stop, len(nodes)):
        count = min(len(nodes), stop - first)
        _lay_out(indptr, indices, values, width, first, count, dense, 1)
        for tree in range(len(roots)):
            for walker in range(count):
                nodes[walker] = roots[tree]
            level, moved = 0, 1
            for reading in range(len(depths)):
                while moved and level < depths[reading]:
                    level, moved = level + 1, 0
                    for walker in range(count):
                        node = nodes[walker]
                        above = dense[np.uintp(walker * width + features[node])] > thresholds[node]
                        nodes[walker] = children[node] + above
                        moved |= nodes[walker] ^ node
                for walker in range(count):
                    votes[reading, np.uintp(first + walker), tree] = node_votes[nodes[walker]]
        _lay_out(indptr, indices, values, width, first, count, dense, 0)
