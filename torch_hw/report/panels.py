"""A grid's candidates, laid out in two dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Panel:
    """The grid along two axes, with any others held fixed."""

    fixed: dict[str, Any]
    row_axis: str | None
    column_axis: str | None
    rows: list[Any]
    columns: list[Any]
    cells: list[list[int | None]]  # indices into the grid

    def holds(self, index: int) -> bool:
        return any(index in row for row in self.cells)


def panels(grid: Sequence[dict[str, Any]]) -> list[Panel]:
    names = list(dict.fromkeys(name for cell in grid for name in cell["point"]))
    varying = [name for name in names if len({repr(cell["point"].get(name)) for cell in grid}) > 1] or names
    row_axis, column_axis = [None, None, *varying][-2:]
    groups: dict[tuple[Any, ...], dict[tuple[Any, Any], int]] = {}
    for index, cell in enumerate(grid):
        point = cell["point"]
        groups.setdefault(tuple(map(point.get, varying[:-2])), {})[point.get(row_axis), point.get(column_axis)] = index
    found = []
    for fixed, at in groups.items():
        rows, columns = (list(dict.fromkeys(side)) for side in zip(*at))
        cells = [[at.get((row, column)) for column in columns] for row in rows]
        found.append(Panel(dict(zip(varying, fixed)), row_axis, column_axis, rows, columns, cells))
    return found
