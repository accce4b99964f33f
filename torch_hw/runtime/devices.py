"""Devices by name, and exact arithmetic on them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from torch_hw.runtime.errors import InputError

CPU = torch.device("cpu")
_EXACT = ("ieee", "none")
_LIBRARIES: tuple[Any, Any] = (torch.backends.mkldnn, torch.backends.cuda)


def named_device(name: str | torch.device) -> torch.device:
    """The device of that name, if this machine has it. "auto" alone is the CPU."""
    if name in ("cpu", "auto"):
        return CPU
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}") from error
    if device.type == "cpu":
        return CPU
    present = torch.accelerator.current_accelerator(check_available=True)
    if present is None or present.type != device.type or (device.index or 0) >= torch.accelerator.device_count():
        raise InputError(f"device {device} is not available to torch {torch.__version__} here; use cpu or auto")
    return torch.device(device.type, torch.accelerator.current_device_index()) if device.index is None else device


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
        # The value that was read may have been inherited from torch's general setting, and must go on following it.
        matmul.fp32_precision = "none"
        if matmul.fp32_precision != precision:
            matmul.fp32_precision = precision
