"""How much memory there is, and the default share of it that working tensors may take."""

import os
import sys
from functools import cache
from pathlib import Path

import torch

from torch_hw.runtime.errors import InputError

_LARGEST_CPU_BUDGET = 4 << 30
_ASSUMED_MEMORY = 16 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def host_limit() -> int:
    """Bytes that this process may use: the least of the machine's, the container's and `ulimit -v`."""
    if sys.platform == "win32":
        return _ASSUMED_MEMORY
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [page * os.sysconf("SC_PHYS_PAGES")]
    for path in map(Path, _CONTAINER_LIMITS):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if sys.platform == "linux" and address_space != resource.RLIM_INFINITY:
        limits.append(address_space - page * int(Path("/proc/self/statm").read_text().split()[0]))
    return max(1, min(limits))


def default_budget(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return (torch.cuda.mem_get_info(device)[0] + cached) // 2
    # From the limit and not from what is free, so that a rerun cuts the same chunks.
    return min(host_limit() // 4, _LARGEST_CPU_BUDGET)


def require(size: float, what: str, remedy: str) -> None:
    """Refuse, before allocating it, something that cannot be cut smaller and cannot fit."""
    if size > host_limit():
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB of memory and {host_limit() / 1e9:,.1f} GB can be used; {remedy}"
        )
