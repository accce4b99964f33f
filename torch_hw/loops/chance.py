"""Random orders that depend on the seed alone: not on the device, the threads or a library's version."""

from typing import Any

import numpy as np

from torch_hw.runtime.jit import inline, jit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FOLD_STREAM, TREE_STREAM = -1, -2  # streams from 0 up are epochs; trees count down from theirs


@inline
def mix(key: Any, counter: Any) -> Any:
    """SplitMix64: output `counter` of the stream `key`."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def below(key: Any, counter: int, bound: int) -> Any:
    """A number in 0..bound-1."""
    return np.int64(np.float64(np.int64(mix(key, counter) >> np.uint64(11))) * 2.0**-53 * bound)


@jit
def _permute(seed: int, first_stream: int, orders: Any) -> None:
    for stream in range(orders.shape[0]):
        key, order = mix(mix(seed, 0), first_stream + stream), orders[stream]
        for at in range(len(order)):
            other = np.uintp(below(key, at, at + 1))
            order[at] = order[other]
            order[other] = at


def visit_order(rows: int, epochs: range, seed: int, shuffle: bool = True) -> np.ndarray:
    """The rows that `epochs` visit, one epoch after another."""
    if not shuffle:
        return np.tile(np.arange(rows, dtype=np.uint32), len(epochs))
    orders = np.empty((len(epochs), rows), np.uint32)
    _permute(seed, epochs.start, orders)
    return orders.reshape(-1)
