"""The device, precision, back end and budget of one job."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from torch_hw.runtime import threads
from torch_hw.runtime.errors import InputError

CPU = torch.device("cpu")
NUMPY_TYPES: dict[torch.dtype, Any] = {
    torch.float32: np.float32,
    torch.float64: np.float64,
    torch.int32: np.int32,
    torch.int64: np.int64,
}
_EXACT = ("ieee", "none")
_LIBRARIES: tuple[Any, Any] = (torch.backends.mkldnn, torch.backends.cuda)
Progress = Callable[[float], None]


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    backend: str  # "numba", "triton" or "torch"
    budget: int  # bytes for working tensors
    progress: Progress | None = None  # told of each further share of the job that is done

    @property
    def precise(self) -> torch.dtype:
        """The widest float that the device has."""
        return torch.float32 if self.device.type == "mps" else torch.float64

    def tensor(self, array: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        """The array on the device. On the CPU, with no change of type, the two share memory."""
        return torch.from_numpy(array).to(self.device, dtype)

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        dtype = dtype or self.dtype
        if self.device.type == "cpu":
            return torch.from_numpy(aligned_zeros(shape, NUMPY_TYPES[dtype]))
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def part(self, share: float) -> "Runtime":
        """The runtime for a piece of work that makes up `share` of this one."""
        progress = self.progress
        return replace(self, progress=lambda done: progress(done * share)) if progress else self

    def advance(self, share: float) -> None:
        threads.checkpoint()
        if self.progress:
            self.progress(share)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line. NumPy, unlike torch, asks for huge pages and zeroes lazily."""
    size, item = prod(shape), np.dtype(dtype).itemsize
    raw = np.zeros(size + 64 // item, dtype)
    start = -raw.ctypes.data % 64 // item
    return raw[start : start + size].reshape(shape)


def host(tensor: Tensor) -> np.ndarray:
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()


def named_device(name: str | torch.device) -> torch.device:
    """The device of that name, if this machine has it."""
    if name == "cpu":
        return CPU
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}") from None
    if device.type == "cpu":
        return CPU
    present = torch.accelerator.current_accelerator(check_available=True)
    if present is None or present.type != device.type or (device.index or 0) >= torch.accelerator.device_count():
        raise InputError(f"device {device} is not available to torch {torch.__version__} here; use cpu or auto")
    return torch.device(device.type, torch.accelerator.current_device_index()) if device.index is None else device


def choose_backend(name: str, device: torch.device) -> str:
    if name == "triton" and not find_spec("triton"):
        raise InputError("backend triton needs the triton package; use backend auto")
    if name != "auto":
        return name
    if device.type == "cpu":
        return "numba"
    return "triton" if device.type == "cuda" and find_spec("triton") else "torch"


def exact_products(device: torch.device) -> AbstractContextManager[None]:
    """Keep TF32, bfloat16 and autocast out of matrix products, whatever the caller has switched on."""
    kind = device.type
    matmul = _LIBRARIES[kind == "cuda"].matmul
    precision, casting = matmul.fp32_precision, torch.is_autocast_enabled(kind)
    return _unreduced(kind, matmul, precision, casting) if casting or precision not in _EXACT else nullcontext()


@contextmanager
def _unreduced(kind: str, matmul: Any, precision: str, casting: bool) -> Iterator[None]:
    matmul.fp32_precision = "ieee"
    torch.set_autocast_enabled(kind, False)
    try:
        yield
    finally:
        torch.set_autocast_enabled(kind, casting)
        matmul.fp32_precision = precision
