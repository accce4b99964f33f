"""How near the a9a grid's sweep is to what this processor's first-level cache can deliver."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import Files
from benchmarks.timing import Table, best_time, duration
from torch_hw import GridSearch, LinearSVM
from torch_hw.runtime import simd, threads
from torch_hw.runtime.context import aligned_zeros
from torch_hw.runtime.jit import jit

_TILE, _FEATURES, _STEPS = 64, 122, 10_000_000


@jit
def _traffic(weights: Any, lanes: simd.Width, writes: bool) -> None:
    """Nothing but the loads, or the loads and stores, of a tile of weights that stays in cache."""
    total = simd.full(weights, 0, lanes)
    for _ in range(_STEPS // _FEATURES):
        for at in range(0, len(weights), 2 * len(lanes)):
            first, second = simd.load(weights, at, lanes), simd.load(weights, at + len(lanes), lanes)
            if writes:
                simd.store(weights, at, first + 1)
                simd.store(weights, at + len(lanes), second + 1)
            else:
                total = total + (first + second)
        simd.store(weights, 0, total * 0)


def run(files: Files, table: Table) -> None:
    data, weights = files.a9a, aligned_zeros((_FEATURES * _TILE,), np.float32)
    search = GridSearch(LinearSVM(device="cpu"))
    measured = best_time(lambda: search.fit(data.X, data.y))[0]
    # Each lane sees nine tenths of the stored values in each of ten epochs.
    cells = 360 * 9 * data.X.nnz / threads.count()
    read, update = (
        best_time(partial(_traffic, weights, simd.width(_TILE), writes))[0] * cells / (_STEPS * _TILE)
        for writes in (False, True)
    )
    for what, seconds in (
        ("reading each weight once for its margin", read),
        ("reading it again and writing it back, as a tile does when any of its lanes updates", read + update),
        ("the whole search, measured", measured),
    ):
        table.row({f"The {files.a9a_name} grid": what, "Time": duration(seconds), "Share": f"{seconds / measured:.0%}"})
