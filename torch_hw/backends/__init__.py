"""The back ends, a folder each, and the choice among them."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import torch

from torch_hw.backends.base import Backend
from torch_hw.backends.cpu import CpuBackend
from torch_hw.backends.lanes import Lanes, Problem, Rule, Schedule
from torch_hw.backends.reference import ReferenceBackend, Steps
from torch_hw.backends.tensors import TorchBackend
from torch_hw.data.matrix import Matrix
from torch_hw.runtime.context import Progress
from torch_hw.runtime.devices import CPU
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import Budget

NAMES = ("auto", "reference", "torch", "triton")


def choose_backend(
    name: str | Steps, device: torch.device, dtype: str, memory: Budget, progress: Progress | None = None
) -> Backend:
    """`name` may be a learner's literal `steps`, for the reference back end to run."""
    if device.type == "mps" and dtype == "float64":
        raise InputError("device mps has no float64; use dtype float32 or device cpu")
    job = (device, getattr(torch, dtype), memory, progress)
    if callable(name):
        return ReferenceBackend(*job, name)
    if name == "auto" and device == CPU:
        return CpuBackend(*job)
    if name == "triton" and (fault := triton_fault(device)):
        raise InputError(f"backend triton cannot run on {device} ({fault}); use backend auto")
    if name == "triton" or (name == "auto" and device.type == "cuda" and not triton_fault(device)):
        from torch_hw.backends.triton import TritonBackend

        return TritonBackend(*job)
    return TorchBackend(*job)


@cache
def triton_fault(device: torch.device) -> str | None:
    """Why Triton cannot be trusted there, if so. It needs a C compiler at run time, which many images lack."""
    if not find_spec("triton"):
        return "the triton package is not installed"
    X = Matrix.dense(np.sin(np.arange(60, dtype=np.float32)).reshape(12, 5))
    labels, owners = np.arange(12, dtype=np.int32) % 2, np.full(12, -1, np.int32)
    lanes = Lanes(labels, owners, 2, 1, np.array([3.0]), np.array([0.1]), Rule(intercept=1, averaged=0.5))
    job = ([Problem(X, lanes)], Schedule(12, 2))
    try:
        from torch_hw.backends.triton import TritonBackend

        ((found,),) = TritonBackend(device, torch.float32, Budget(1 << 26)).train_linear(*job)
        found = found.cpu()
    except Exception as error:  # of the compiler, the driver or the device
        return f"{type(error).__name__}: {error}".splitlines()[0]
    ((expected,),) = TorchBackend(CPU, torch.float32, Budget(1 << 26)).train_linear(*job)
    return None if torch.allclose(found, expected, atol=1e-4) else "it gave wrong weights in a self-test"
