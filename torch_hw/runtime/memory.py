"""How much memory there is, and the budget that hands it out."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from torch_hw.runtime import threads
from torch_hw.runtime.errors import InputError

# Shares of a budget. A job holds at once one main thing, such as its weights or its Gram matrix, its held-out
# scores and one more thing on the side, and passing pieces.
MAIN, SIDE, PIECE = 1 / 2, 1 / 5, 1 / 16
_LARGEST_CPU_BUDGET = 4 << 30
_ASSUMED_MEMORY = 16 << 30


@dataclass(frozen=True)
class Budget:
    size: int  # bytes for working tensors

    @classmethod
    def of(cls, device: torch.device, size: int | str = "auto") -> "Budget":
        if not isinstance(size, str):
            return cls(size if device.type == "cuda" else min(size, host_limit()))
        if device.type == "cuda":
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            return cls((torch.cuda.mem_get_info(device)[0] + cached) // 2)
        # From the limit and not from what is free, so that a rerun cuts the same chunks.
        return cls(min(host_limit() // 4, _LARGEST_CPU_BUDGET))

    def fits(self, size: float, share: float) -> bool:
        return size <= self.size * share

    def count(self, unit: float, share: float, most: float = float("inf")) -> int:
        """How many things of `unit` bytes fit in a share, and in `most` bytes. Always at least one."""
        return max(1, int(min(self.size * share, most) / max(1, unit)))

    def spans(self, total: int, unit: float, share: float, most: float = float("inf")) -> list[slice]:
        return threads.spans(total, self.count(unit, share, most))


def require(size: float, what: str, remedy: str) -> None:
    """Refuse, before allocating it, something that cannot be cut smaller and cannot fit."""
    if size > host_limit():
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB of memory and {host_limit() / 1e9:,.1f} GB can be used; {remedy}"
        )


@cache
def host_limit() -> int:
    """Bytes that this process may use: the least of the machine's, its control groups' and `ulimit -v`."""
    if sys.platform == "win32":
        return _ASSUMED_MEMORY
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [page * os.sysconf("SC_PHYS_PAGES")]
    if sys.platform == "linux":
        limits += cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(address_space - page * int(Path("/proc/self/statm").read_text().split()[0]))
    return max(1, min(limits))


def cgroup_limits(membership: Path, root: Path) -> Iterator[int]:
    """Of the process's own group and of each above it, under either version of cgroups."""
    for line in membership.read_text().splitlines() if os.access(membership, os.R_OK) else ["0::/"]:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for folder in group, *group.parents:
            file = root / "memory" / folder / "memory.limit_in_bytes" if controllers else root / folder / "memory.max"
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                yield int(text)
