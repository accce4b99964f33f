"""A linear model of the votes of trees."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.data.labels import signs
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaler import Scaler
from torch_hw.modules.base import Fitted, Scorer, Shape, Tensors
from torch_hw.modules.linear import unscaled
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints, host
from torch_hw.runtime.memory import PIECE
from torch_hw.trees.forest import Forest, as_float32

_VOTE_BYTES_A_PIECE = 1 << 24


class TreeVotes(Fitted):
    def __init__(self, shape: Shape, tensors: Tensors, trees: int, depth: int) -> None:
        super().__init__(shape, tensors)
        self.depth, self.weights = depth, self.keep("weights", trees * shape.outputs + 1, shape.outputs)
        self.gains = self.optional("gains", self.features)  # the information that each feature has gained
        self.keep("tree_roots", trees, dtype=(torch.int32,))
        nodes = len(self.keep("tree_features", -1, dtype=(torch.int32,)))
        self.keep("tree_thresholds", nodes, dtype=(torch.float32,), finite=False)
        self.keep("tree_children", nodes, dtype=(torch.int32,))
        self.keep("tree_votes", nodes, dtype=(torch.int16,))
        Forest(*(tensor.cpu() for tensor in self.forest)).check(self.features, shape.classes)

    @property
    def forest(self) -> Forest:
        return Forest(*(self.get_buffer(f"tree_{part}") for part in Forest._fields))

    def standalone(self) -> Self:
        module = super().standalone()
        module.depth = self.forest.levels(self.depth)
        return module

    def margins(self, X: Tensor) -> Tensor:
        votes = self.forest.vote(self.scaled(X).float(), self.depth)
        return vote_features(votes, self.shape.classes, self.weights.dtype) @ self.weights[:-1] + self.weights[-1]

    def voter(self, backend: Backend) -> Callable[[Matrix], Tensor]:
        """Gives each tree's class for each row."""
        forest, scaler = self.forest, self.scaler
        return lambda X: backend.votes(forest, tree_inputs(X, scaler), [self.depth])[0]

    def transform(self, X: Matrix, backend: Backend) -> Tensor:
        """The user's rows as the SVM sees them."""
        return vote_features(self.voter(backend)(self.reader()(X)), self.shape.classes, backend.dtype)

    def fast_margins(self, backend: Backend) -> Scorer:
        voter, classes, trees = self.voter(backend), self.shape.classes, len(self.forest.roots)
        weights = self.weights if classes == 2 else backend.tensor(for_indicators(host(self.weights)), backend.dtype)
        table = weights[:, None]
        size = backend.host_memory.count(10 * trees, PIECE, _VOTE_BYTES_A_PIECE)

        def margins(X: Matrix) -> Tensor:
            if len(X) > size:
                return torch.cat([margins(X.take(span)) for span in threads.spans(len(X), size)])
            return backend.linear_scores(vote_indicators(host(voter(X)), classes, backend.host_dtype), table)

        return margins

    def importances(self) -> Floats:
        if self.gains is not None:
            return np.sqrt(host(self.gains).clip(0))
        features, thresholds = host(self.forest.features), host(self.forest.thresholds)
        return np.bincount(features[thresholds < np.inf], minlength=self.features).astype(float)


def tree_inputs(X: Matrix, offsets: Scaler | None) -> Matrix:
    return as_float32(X if offsets is None else offsets.apply(X, np.float64))


def vote_features(votes: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """[rows, trees] votes as ±1: a column for each tree, or with more than two classes for each tree and class."""
    return torch.from_numpy(signs(classes)).to(votes.device, dtype)[votes.long()].flatten(1)


def vote_indicators(votes: Ints, classes: int, dtype: type) -> Matrix:
    """The same for two classes. For more, sparse indicators z of the features 2z - 1."""
    rows, trees = votes.shape
    if classes == 2:
        return Matrix.dense(np.subtract(2 * votes, 1, dtype=dtype))
    indices = (votes + classes * np.arange(trees, dtype=np.int32)).ravel()
    return Matrix.indicators((rows, trees * classes), indices, np.arange(rows + 1) * trees, dtype)


def for_indicators(weights: Floats) -> Floats:
    """From [features + 1, m] weights of the ±1 votes."""
    return unscaled(weights, Scaler(np.full(len(weights) - 1, 0.5), np.full(len(weights) - 1, 2.0)))
