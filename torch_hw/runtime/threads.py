"""A thread pool for serial compiled loops.

Numba's own pool resets torch's thread count, is not safe across fork, and clashes with other OpenMP
runtimes, so loops release the GIL and run from here.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache

import torch

_WORTH_A_THREAD = 200_000  # simple operations; less than this finishes before a thread wakes
_LONGEST_CALL = 50_000_000  # simple operations between two chances to answer Ctrl-C
_task = threading.local()


def count() -> int:
    """Threads on offer to the caller: torch's setting, which is one inside a task of the pool."""
    return torch.get_num_threads()


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """`process` is part of the key because a forked child inherits no threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="torch_hw")


# Nor does it inherit OpenMP's, and torch would wait for them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def checkpoint() -> None:
    """End this task if another has failed or the user has interrupted."""
    stop = getattr(_task, "stop", None)
    if stop and stop.is_set():
        raise CancelledError


def run[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], work: float) -> list[Result]:
    """`function` of every item, in order. `work` estimates the total number of simple operations."""
    workers = min(count(), len(items)) if work > _WORTH_A_THREAD else 1
    if workers <= 1:
        return [function(item) for item in items]
    waiting = iter(range(len(items)))
    results: dict[int, Result] = {}
    stop, offered = threading.Event(), count()

    def drain() -> None:
        _task.stop = stop
        # Else each worker starts an OpenMP team of its own, which slows every library in the process for good.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        try:
            for at in waiting:
                checkpoint()
                results[at] = function(items[at])
        except CancelledError:
            pass
        except BaseException:
            stop.set()
            raise
        finally:
            _task.stop = None

    helpers = [_pool(offered - 1, os.getpid()).submit(drain) for _ in range(workers - 1)]
    try:
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        stop.set()
        wait([helper for helper in helpers if not helper.cancel()])
        torch.set_num_threads(offered)
    return [results[at] for at in range(len(items))]


def spans(total: int, size: int) -> list[slice]:
    """0..total in consecutive slices of `size`, or of one if `size` is smaller."""
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def over_range[Result](function: Callable[[int, int], Result], total: int, work: float) -> list[Result]:
    """`function(start, stop)` over pieces that cover 0..total, each short enough for Ctrl-C."""
    if work <= _WORTH_A_THREAD:
        return [function(0, total)]
    pieces = count() * (1 + int(work / count() / _LONGEST_CALL))
    return run(lambda span: function(span.start, span.stop), spans(total, -(-total // pieces)), work)
