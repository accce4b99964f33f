"""Growing a forest: the choice of a grower, and its trees' spread over threads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.errors import InputError
from torch_hw.trees import from_bins, from_rows
from torch_hw.trees.forest import Forest
from torch_hw.trees.nodes import ENTROPY_UNIT, Growth, Nodes

_NODE_TYPES = (np.int32, np.float32, np.int32, np.int16)
_WORK_A_CALL = 2e7
_MOST_COUNTED = 1 << 24  # rows that float32 counts exactly
_SPARSEST_DENSE = 1 / 12  # share of non-zeros down to which random splits are found faster in dense rows


class Node(NamedTuple):
    """A tree as the literal grower gives it."""

    vote: int
    feature: int = 0
    threshold: float = np.inf
    children: Sequence["Node"] = ()


def flattened(trees: list[Node], runtime: Runtime) -> Forest:
    nodes, children = list(trees), []
    for at, node in enumerate(nodes):  # which grows as it is read
        children.append(len(nodes) if node.children else at)
        nodes += node.children
    votes, features, thresholds, _ = zip(*nodes)
    columns = zip((range(len(trees)), features, thresholds, children, votes), (np.int32, *_NODE_TYPES))
    return Forest(*(runtime.tensor(np.array(values, kind)) for values, kind in columns))


def entropy_table(rows: int) -> np.ndarray:
    sizes = np.arange(rows + 1)
    return (sizes * np.log(np.maximum(sizes, 1)) * ENTROPY_UNIT).astype(np.int64)


def chances_to_stay(weights: Floats | None) -> Floats | None:
    """A sample drops rows that are lighter than the rows which hold most of the weight, in proportion."""
    if weights is None or not weights.any():
        return None
    return weights / (np.square(weights).sum() / weights.sum()) + 1e-9


def grow(X: Matrix, classes: int, trees: int, growth: Growth, runtime: Runtime) -> tuple[Forest, Tensor]:
    """From float32 rows. Also returns the information that each feature has gained."""
    sample = (len(X) + 1) // 2
    growth = growth._replace(max_depth=min(growth.max_depth, sample))
    least_share = _SPARSEST_DENSE * (4 if X.all_ones and classes == 2 else 1)  # bins are at their best on those
    dense = growth.random and sample < _MOST_COUNTED and X.row_size >= least_share * X.width
    grower: Callable[[int, Nodes], int] = (from_rows if dense else from_bins).grower(X, classes, growth)
    tree_work = (X.values.size + 8 * sample) * min(growth.max_depth, 12) / (4 if dense else 1)
    room = min(2 * sample, 2 << min(growth.max_depth, 32))

    def grow_some(span: slice) -> Nodes:
        count = span.stop - span.start
        arrays = [np.empty(count * room, kind) for kind in _NODE_TYPES]
        nodes = Nodes._make([np.empty(count, np.int32), *arrays, np.zeros(X.width, np.int64)])
        used = grower(span.start, nodes)
        runtime.advance(count / trees)
        return Nodes._make([nodes.roots, *(array[:used].copy() for array in nodes[1:-1]), nodes.gains])

    batch = min(int(_WORK_A_CALL / tree_work), -(-trees // threads.count()))
    parts = threads.run(grow_some, threads.spans(trees, batch), trees * tree_work)
    offsets = np.cumsum([0] + [len(part.votes) for part in parts])
    if offsets[-1] >= 2**31:
        raise InputError("the trees are past the limit of 2**31 nodes; lower n_trees or max_depth")
    for part, offset in zip(parts, offsets.tolist()):
        part.roots[:] += offset
        part.children[:] += offset
    *arrays, gains = zip(*parts)
    forest = Forest(*(runtime.tensor(np.concatenate(pieces)) for pieces in arrays))
    return forest, runtime.tensor(np.sum(gains, 0), runtime.dtype)
