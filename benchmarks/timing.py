"""Timing, and Markdown tables that print a row at a time."""

import gc
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

THREADS = torch.get_num_threads()
_ENOUGH_SECONDS, _MOST_RUNS, _SLOW_SECONDS = 1.0, 200, 2.0


class Entry(NamedTuple):
    """One contestant. `quality` turns what `call` returned into an accuracy, off the clock."""

    call: Callable[[], Any]
    quality: Callable[[Any], float] | None = None
    share: float = 1.0  # of the job that `call` does, where the whole would take many minutes


def best_time(call: Callable[[], Any], least_runs: int = 3) -> tuple[float, Any]:
    """The fastest of several runs, and a result. A slow call runs only `least_runs` times."""
    gc.collect()
    time.sleep(0.1)  # lets the last contestant's threads stop spinning
    times: list[float] = []
    while len(times) < least_runs or (sum(times[1:]) < _ENOUGH_SECONDS and len(times) < _MOST_RUNS):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
        if len(times) >= least_runs and min(times) > _SLOW_SECONDS:
            break
    return min(times), result


def _memory(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_of(call: Callable[[], Any]) -> tuple[float, int]:
    """Seconds, and the peak of memory beyond what the process held before."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, started = _memory("VmRSS"), time.perf_counter()
    call()
    return time.perf_counter() - started, _memory("VmHWM") - before


def duration(seconds: float) -> str:
    size, unit = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{figure(seconds / size)} {unit}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def verdict(goal: str, met: bool) -> str:
    return goal if met else f"**missed** {goal}"


class Table:
    def __init__(self, pattern: str) -> None:
        self.pattern, self.started = pattern, False

    def wants(self, job: str) -> bool:
        return re.search(self.pattern, job) is not None

    def row(self, cells: Mapping[str, str]) -> None:
        if not self.started:
            print(f"| {' | '.join(cells)} |\n|{' --- |' * len(cells)}")
            self.started = True
        print(f"| {' | '.join(cells.values())} |", flush=True)

    def race(self, job: str, ours: Entry, peers: Mapping[str, Entry], goal: float = 1) -> None:
        """A row with our time beside the fastest peer's. `goal` is the least ratio wanted."""
        if not self.wants(job):
            return
        seconds, result = best_time(ours.call)
        timed = {name: best_time(peer.call, least_runs=1) for name, peer in peers.items()}
        name = min(timed, key=lambda name: timed[name][0] / peers[name].share)
        peer, their_seconds = peers[name], timed[name][0] / peers[name].share
        rated = [ours.quality(result), peer.quality(timed[name][1])] if ours.quality and peer.quality else []
        self.row(
            {
                "Job": job,
                "torch_hw": duration(seconds),
                "Fastest peer": f"{name} {'~' * (peer.share < 1)}{duration(their_seconds)}",
                "Ratio": f"{figure(their_seconds / seconds)}x",
                "Goal": verdict(f"{goal:g}x", their_seconds >= goal * seconds),
                "Accuracy, ours / peer's": " / ".join(f"{100 * accuracy:.1f}" for accuracy in rated),
            }
        )
