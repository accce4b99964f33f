"""The device, precision, budget and progress of one job."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torch_hw.runtime import threads
from torch_hw.runtime.arrays import NUMPY_TYPES, aligned_zeros
from torch_hw.runtime.devices import CPU
from torch_hw.runtime.memory import Budget

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    memory: Budget  # on the device
    progress: Progress | None = None  # told of each further share of the job that is done

    @cached_property
    def host_memory(self) -> Budget:
        return self.memory if self.device == CPU else Budget(min(self.memory.size, Budget.of(CPU).size))

    @property
    def precise(self) -> torch.dtype:
        """The widest float that the device has."""
        return torch.float32 if self.device.type == "mps" else torch.float64

    @property
    def host_dtype(self) -> type[np.floating]:
        return NUMPY_TYPES[self.dtype]

    def tensor(self, array: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        """The array on the device. On the CPU, with no change of type, the two share memory."""
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(
            self.device, dtype or (self.precise if array.dtype == np.float64 else None)
        )

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        dtype = dtype or self.dtype
        if self.device == CPU and dtype in NUMPY_TYPES:
            return torch.from_numpy(aligned_zeros(shape, NUMPY_TYPES[dtype]))
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def part(self, share: float) -> Self:
        """The runtime for a piece of work that makes up `share` of this one."""
        return replace(self, progress=share_of(self.progress, share)) if self.progress else self

    def advance(self, share: float) -> None:
        threads.checkpoint()
        if self.progress:
            self.progress(share)


def share_of(progress: Progress | None, share: float) -> Progress | None:
    return progress and (lambda done: progress(done * share))
