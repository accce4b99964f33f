"""A grid's candidates, laid out in two dimensions."""

from collections.abc import Iterator, Sequence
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


def _varying(points: Sequence[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for point in points for name in point)
    return [name for name in names if len({repr(point.get(name)) for point in points}) > 1]


def panels(grid: Sequence[dict[str, Any]]) -> list[Panel]:
    """Candidates with other axes, such as another kernel's, get panels of their own."""
    points = [cell["point"] for cell in grid]
    families: dict[tuple[str, ...], dict[int, dict[str, Any]]] = {}
    for index, point in enumerate(points):
        families.setdefault(tuple(point), {})[index] = point
    varying = _varying(points)
    return [panel for names, family in families.items() for panel in _of_family(names, family, varying)]


def _of_family(names: Sequence[str], points: dict[int, dict[str, Any]], varying: Sequence[str]) -> Iterator[Panel]:
    axes = (_varying(list(points.values())) or names)[-2:]
    row_axis, column_axis = [None, None, *axes][-2:]
    held = [name for name in names if name in varying and name not in axes]
    groups: dict[tuple[Any, ...], dict[tuple[Any, Any], int]] = {}
    for index, point in points.items():
        row, column = [None, None, *(point[axis] for axis in axes)][-2:]
        groups.setdefault(tuple(point[name] for name in held), {})[row, column] = index
    for fixed, at in groups.items():
        rows, columns = (list(dict.fromkeys(side)) for side in zip(*at))
        cells = [[at.get((row, column)) for column in columns] for row in rows]
        yield Panel(dict(zip(held, fixed)), row_axis, column_axis, rows, columns, cells)
