"""The first steps of a reference run, for checking by hand."""

from collections.abc import Iterable
from typing import Any

from torch_hw.report.results import Results
from torch_hw.report.text import aligned
from torch_hw.runtime.arrays import Ints

_MOST_SHOWN = 8


def trace_results(steps: Iterable[Any], places: Ints) -> list[Results]:
    """Rows are numbered from 1, as in the file. Of alpha, only the row's own is kept."""
    found = []
    for step in steps:
        own = step._asdict() | {"row": int(places[step.row]) + 1}
        found.append(own | ({"w": step.w.tolist()} if "w" in own else {"alpha": float(step.alpha[step.row])}))
    return found


def _text(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_text, value[:_MOST_SHOWN])) + " ..." * (len(value) > _MOST_SHOWN)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value + 0:.6g}" if isinstance(value, float) else str(value)


def trace_lines(trace: list[Results]) -> list[str]:
    if not trace:
        return []
    table = [list(trace[0]), *(list(map(_text, step.values())) for step in trace)]
    return [*aligned(table, (len(trace[0]) - 1,)), ""]
