"""Random orders that depend on the seed alone: not on the device, the threads or a library's version."""

import numpy as np

from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.jit import inline, jit

Key = int | np.uint64
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FOLD_STREAM, TREE_STREAM = -1, -2  # streams from 0 up are epochs; trees count down from theirs


@inline
def mix(key: Key, counter: Key) -> Key:
    """SplitMix64: output `counter` of the stream `key`."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def uniform(key: Key, counter: Key) -> float:
    """A number in [0, 1)."""
    return np.float64(np.int64(np.uint64(mix(key, counter)) >> np.uint64(11))) * 2.0**-53


@inline
def below(key: Key, counter: int, bound: int) -> int:
    """A number in 0..bound-1."""
    return int(uniform(key, counter) * bound)


@jit
def draw(key: Key, counter: Key) -> tuple[Key, float]:
    """`mix` and `uniform`, for Python."""
    return mix(key, counter), uniform(key, counter)


@jit
def _permute(seed: int, first_stream: int, orders: Ints) -> None:
    for stream in range(orders.shape[0]):
        key, order = mix(mix(seed, 0), first_stream + stream), orders[stream]
        for at in range(len(order)):
            other = np.uintp(below(key, at, at + 1))
            order[at] = order[other]
            order[other] = at


def shuffled(count: int, seed: int) -> Ints:
    """0..count-1 in an order of their own, for folds and samples."""
    return visit_order(count, range(FOLD_STREAM, FOLD_STREAM + 1), seed)


def visit_order(rows: int, epochs: range, seed: int, shuffle: bool = True) -> Ints:
    """The rows that `epochs` visit, one epoch after another."""
    if not shuffle:
        return np.tile(np.arange(rows, dtype=np.uint32), len(epochs))
    orders = np.empty((len(epochs), rows), np.uint32)
    _permute(seed, epochs.start, orders)
    return orders.reshape(-1)
