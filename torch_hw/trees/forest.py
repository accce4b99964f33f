"""Trees as flat tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.errors import InputError

Arrays = tuple[Ints, Ints, Floats, Ints, Ints]  # the memory of a `Forest`'s tensors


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

    @property
    def arrays(self) -> Arrays:
        roots, features, thresholds, children, votes = map(Tensor.numpy, self)
        return roots, features, thresholds, children, votes

    def vote(self, X: Tensor, levels: int) -> Tensor:
        """[rows, trees] classes, for dense float32 rows."""
        node = self.roots.long().expand(X.shape[0], -1)
        for _ in range(levels):
            node = self.children[node].long() + (X.gather(1, self.features[node].long()) > self.thresholds[node])
        return self.votes.long()[node]

    def levels(self, most: int) -> int:
        """The depth of the deepest tree, if it is less than `most`."""
        nodes = self.roots
        for level in range(most):
            children = self.children[nodes]
            if not len(children := children[children != nodes].unique()):
                return level
            nodes = torch.cat([children, children + 1])
        return most

    def check(self, width: int, classes: int) -> None:
        """Raise unless every walk stays inside these tensors and inside a row."""
        roots, features, thresholds, children, votes = self.arrays
        node = np.arange(len(children), dtype=np.int32)
        is_leaf, descends = (children == node) & (thresholds == np.inf), (children > node) & (children < len(node) - 1)
        in_range = ((roots, len(node)), (features, width), (votes, classes))
        if not ((is_leaf | descends).all() and all(a.min() >= 0 and a.max() < limit for a, limit in in_range)):
            raise InputError("the trees point outside their own nodes, the features or the classes")


def as_float32(X: Matrix) -> Matrix:
    """Trees compare values in float32, whatever the learner's type."""
    if X.values.dtype == np.float32:
        return X
    largest = np.finfo(np.float32).max
    return X.with_values(X.values.clip(-largest, largest).astype(np.float32))
