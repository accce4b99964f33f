"""Log-probabilities from scores. torch's CPU log_softmax is slow on rows as short as a list of classes."""

import math
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from torch_hw.runtime import simd, threads
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import jit

_LANES = 8


def log_softmax(scores: Tensor, out: Tensor, runtime: Runtime) -> None:
    """Over the last axis of [rows, candidates, classes] float64 `scores`. `out` may be narrower, and strided."""
    if out.shape != scores.shape:
        raise InputError(f"the scores have shape {scores.shape} and the output {out.shape}")
    if runtime.backend != "numba":
        out.copy_(scores.log_softmax(-1))
        return
    arrays = (np.ascontiguousarray(scores.numpy()), out.numpy(), simd.width(_LANES))
    threads.over_range(partial(_log_softmax, *arrays), len(scores), 2 * scores.numel())


@jit
def _log_softmax(scores: Any, out: Any, lanes: simd.Width, first: int, last: int) -> None:
    _, candidates, classes = scores.shape
    for row in range(first, last):
        for candidate in range(candidates):
            start, highest = (row * candidates + candidate) * classes, scores[row, candidate, 0]
            for at in range(1, classes):
                highest = max(highest, scores[row, candidate, at])
            sums = simd.full(scores, 0, lanes)
            for at in range(0, classes, len(lanes)):
                odds = simd.exp(simd.load_first(scores, start + at, classes - at, lanes) - highest)
                sums = sums + simd.where(simd.first(classes - at, lanes), odds, 0)
            log_total = math.log(simd.total(sums))
            for at in range(classes):
                out[row, candidate, at] = scores[row, candidate, at] - highest - log_total
