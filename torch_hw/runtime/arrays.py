"""Host arrays: their types, their alignment, and the step from a tensor."""

from collections.abc import Callable
from math import prod
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
# Conversions for compiled loops, in which a NumPy scalar is a plain number.
intp, float32 = cast(Callable[[object], int], np.intp), cast(Callable[[object], float], np.float32)
NUMPY_TYPES: dict[torch.dtype, type[np.floating]] = {torch.float32: np.float32, torch.float64: np.float64}


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Zeros that start on a cache line. NumPy, unlike torch, asks for huge pages and zeroes lazily."""
    size, item = prod(shape), np.dtype(dtype).itemsize
    raw = np.zeros(size + 64 // item, dtype)
    start = -raw.__array_interface__["data"][0] % 64 // item
    return raw[start : start + size].reshape(shape)


def host(tensor: Tensor) -> np.ndarray:
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()


def copy_into(out: Tensor, values: Tensor) -> None:
    if out.is_cpu:  # NumPy, since torch's threads would spin on afterwards
        with np.errstate(over="ignore"):
            out.numpy()[:] = values.numpy()
    else:
        out.copy_(values)
