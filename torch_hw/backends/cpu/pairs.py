"""The visits of each pair of classes.

Among few classes they are picked from the order. Many would pass over it too often, so their turns are sorted by
class once, and two lists are merged.
"""

from typing import NamedTuple

import numpy as np

from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.jit import inline

_FEWEST_MERGED = 20  # classes


class Pairs(NamedTuple):
    sides: Ints  # [tiles, 2] classes, or no rows if every tile sees every class
    turns: Ints  # each class's places in the order, and then the order's length
    starts: Ints  # [classes + 2]: where those begin
    chosen: Ints

    @classmethod
    def of(cls, sides: Ints, classes: int, visits: int) -> "Pairs":
        chosen = np.empty(visits + classes if len(sides) else 0, np.uint32)
        turns = np.empty(len(chosen) * (classes >= _FEWEST_MERGED), np.uint32)
        return cls(sides, turns, np.zeros(classes + 2, np.int64), chosen)


@inline
def sort_turns(pairs: Pairs, order: Ints, labels: Ints) -> None:
    turns, starts = pairs.turns, pairs.starts
    for row in order:
        starts[np.uintp(labels[row] + 2)] += 1
    for at in range(2, len(starts)):
        starts[at] += starts[at - 1] + 1
    for turn, row in enumerate(order):
        after = np.uintp(labels[row] + 1)
        turns[np.uintp(starts[after])] = turn
        starts[after] += 1
    for at in range(1, len(starts) - 1):
        turns[starts[at]] = len(order)
        starts[at] += 1


@inline
def choose_visits(pairs: Pairs, tile: int, order: Ints, labels: Ints) -> int:
    """Write the tile's visits to `chosen`, and return their number."""
    turns, starts, one, other = pairs.turns, pairs.starts, pairs.sides[tile, 0], pairs.sides[tile, 1]
    if not len(turns):
        count = 0
        for row in order:
            pairs.chosen[np.uintp(count)] = row
            count += (labels[row] == one) | (labels[row] == other)
        return count
    a, b = starts[one], starts[other]
    count = starts[one + 1] - a + starts[other + 1] - b - 2
    for at in range(count):
        left, right = turns[np.uintp(a)], turns[np.uintp(b)]
        pairs.chosen[at] = order[min(left, right)]
        a, b = a + (left < right), b + (left > right)
    return count
