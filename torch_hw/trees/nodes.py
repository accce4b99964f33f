"""What both ways of growing a tree share: its sample, its random draws and its nodes.

Draws depend on the seed, the tree and the path to a node alone, so a shallow tree is the top of a deep one.
"""

from typing import NamedTuple

import numpy as np

from torch_hw.data.rows import Values
from torch_hw.runtime.arrays import Floats, Ints, float32
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.shuffle import TREE_STREAM, Key, below, mix, uniform

ENTROPY_UNIT = 2.0**28  # entropies are integers in these units, so that equal gains tie exactly
ROOT, LEFT, RIGHT, THINNING = -1, -2, -3, -4  # counters that make one key from another


class Growth(NamedTuple):
    """How a forest's trees grow."""

    labels: Ints
    kept: Values  # each row's chance of staying in a sample, if rows have weights
    entropies: Ints  # n log n
    max_depth: int
    share: float  # of the features, which a node tries
    random: bool  # whether it tries one random threshold of each, or all
    seed: int


class Nodes(NamedTuple):
    """A `Forest` being written, and the information that each feature has gained."""

    roots: Ints
    features: Ints
    thresholds: Floats
    children: Ints
    votes: Ints
    gains: Ints


@jit
def draw_sample(seed: int, tree: int, rows: int, kept: Values, sample: Ints) -> tuple[Key, int]:
    """Write half of the rows, drawn without replacement and then thinned. Returns the tree's key and their number."""
    key, wanted, count = mix(mix(seed, 0), TREE_STREAM - tree), (rows + 1) // 2, 0
    for row in range(rows):
        sample[np.uintp(count)] = row
        drawn = below(key, row, rows - row) < wanted
        wanted -= drawn
        count += drawn if kept is None else drawn and uniform(mix(key, THINNING), row) < kept[row]
    return key, count


@inline
def random_threshold(chance: float, low: float, high: float) -> float:
    """In low..high, from the later digits of the draw that chose the feature."""
    fraction = chance * 4096 - np.floor(chance * 4096)
    threshold = float32(low + fraction * (np.float64(high) - low))
    return threshold if threshold < high else float32(low)


@inline
def make_leaf(node: int, totals: Ints, nodes: Nodes) -> bool:
    """Write a leaf with the commonest class, and return whether its rows hold several classes."""
    nodes.features[node], nodes.thresholds[node], nodes.children[node] = 0, np.inf, node
    vote = present = most = 0
    for label in range(len(totals)):
        present += totals[label] > 0
        vote, most = (label, totals[label]) if totals[label] > most else (vote, most)
    nodes.votes[node] = vote
    return present > 1


@inline
def node_entropy(entropies: Ints, totals: Ints) -> int:
    """Of a node with these class counts, times its rows."""
    size = entropy = 0
    for count in totals:
        size, entropy = size + count, entropy - entropies[np.uintp(count)]
    return entropy + entropies[size]


@inline
def make_split(
    node: int, feature: int, threshold: float, child: int, cost: int, totals: Ints, growth: Growth, nodes: Nodes
) -> None:
    """`cost` is the children's entropy, times their rows."""
    nodes.features[node], nodes.thresholds[node], nodes.children[node] = feature, threshold, child
    nodes.gains[feature] += (node_entropy(growth.entropies, totals) - cost) >> 16
