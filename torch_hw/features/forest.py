"""Trees as flat tensors, and their votes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.labels import signs
from torch_hw.data.matrix import Matrix
from torch_hw.features.binning import as_float32
from torch_hw.loops.blocks import DeviceRows
from torch_hw.loops.rows import bounds, entry
from torch_hw.runtime import threads
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import inline, jit

_WALKERS = 32  # rows that walk a tree together, so that their loads overlap


class Forest(NamedTuple):
    """A row at a node goes to children[node], plus 1 if its feature is above the threshold.

    A leaf is its own child, with an infinite threshold. Every node has a vote, the commonest class of
    its rows, so stopping early reads the tree as if it had been grown to that depth.
    """

    roots: Tensor  # int32 [trees]
    features: Tensor  # int32 [nodes]
    thresholds: Tensor  # float32
    children: Tensor  # int32
    votes: Tensor  # int16

    def check(self, width: int, classes: int) -> None:
        """Raise unless every walk stays inside these tensors and inside a row."""
        roots, features, thresholds, children, votes = (tensor.numpy() for tensor in self)
        node = np.arange(len(children))
        is_leaf, descends = (
            (children == node) & (thresholds == np.inf),
            (children > node) & (children < len(node) - 1),
        )
        in_range = ((roots, len(node)), (features, width), (votes, classes))
        if not ((is_leaf | descends).all() and all(((a >= 0) & (a < limit)).all() for a, limit in in_range)):
            raise InputError("the trees point outside their own nodes, the features or the classes")

    def vote(self, X: Matrix, depths: Sequence[int], runtime: Runtime) -> Tensor:
        """Each tree's class for each row, at each of the rising `depths`: int16 [depths, rows, trees]."""
        X = as_float32(X)
        shape = (len(depths), len(X), len(self.roots))
        if runtime.backend == "numba":
            votes, levels = np.empty(shape, np.int16), np.array(depths, np.int64)
            arrays = (*X.arrays, *(tensor.numpy() for tensor in self), levels, votes)

            def walk(start: int, stop: int) -> None:
                walkers = min(_WALKERS, stop - start)
                _walk(*arrays, np.zeros(walkers * X.width, np.float32), np.empty(walkers, np.uint32), start, stop)

            threads.over_range(walk, len(X), 2 * len(X) * shape[2] * min(depths[-1], 20))
            return torch.from_numpy(votes)
        result = torch.empty(shape, dtype=torch.int16, device=runtime.device)
        for span in threads.spans(len(X), runtime.budget // 4 // (4 * X.width + 48 * shape[2])):
            rows = DeviceRows(X.take(span), runtime).take(torch.arange(span.stop - span.start, device=runtime.device))
            node, reached = self.roots.expand(len(rows), -1), 0
            for at, depth in enumerate(depths):
                for level in range(reached, depth):
                    if level % 32 == 31 and torch.equal(self.children[node], node):
                        break
                    node = self.children[node] + (rows.gather(1, self.features[node].long()) > self.thresholds[node])
                result[at, span], reached = self.votes[node], depth
        return result


def vote_features(votes: Tensor, classes: int, runtime: Runtime) -> Tensor:
    """[rows, trees] votes as ±1: a column for each tree, or with more than two classes for each tree and class."""
    if classes == 2:
        return votes.to(runtime.dtype).mul_(2).sub_(1)
    table = runtime.tensor(signs(classes), runtime.dtype)
    return table.index_select(0, votes.flatten().int()).view(len(votes), -1)


@inline
def _lay_out(indptr: Any, indices: Any, values: Any, width: int, first: int, count: int, dense: Any, keep: int) -> None:
    """Write `count` rows to `dense`, or with `keep` 0 wipe them from it."""
    for walker in range(count):
        start, stop = bounds(indptr, first + walker, width)
        for at in range(start, stop):
            column, x = entry(indices, values, start, at)
            dense[np.uintp(walker * width + column)] = x * keep


@jit
def _walk(
    indptr: Any,
    indices: Any,
    values: Any,
    width: int,
    roots: Any,
    features: Any,
    thresholds: Any,
    children: Any,
    node_votes: Any,
    depths: Any,
    votes: Any,
    dense: Any,
    nodes: Any,
    start: int,
    stop: int,
) -> None:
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
