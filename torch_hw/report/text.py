"""Numbers, names and tables as text."""

import csv
import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from torch_hw.data.spelling import meaning
from torch_hw.report.results import is_number
from torch_hw.runtime.notes import printable


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}".replace("e-0", "e-").replace("e+0", "e")
    return "-" if value is None else str(value)


def settings_text(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value_text(value)}" for name, value in values.items())


def is_share(metric: str) -> bool:
    return metric.endswith("accuracy")


def score_text(score: Any, metric: str = "accuracy", unit: str = "%") -> str:
    if not is_number(score):
        return "-"
    return f"{100 * score:.2f}{unit}" if is_share(metric) else f"{score:.4f}"


def short_name(name: str, longest: int = 24) -> str:
    """A name that fits a table and cannot steer the terminal."""
    name = printable(name)
    return name if len(name) <= longest else name[: longest - 3] + "..."


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> list[str]:
    """Lines with some columns set left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  " + "  ".join((cell.ljust if at in left else cell.rjust)(widths[at]) for at, cell in enumerate(row)).rstrip()
        for row in rows
    ]


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """For the package's own words and numbers; cells are not escaped."""
    rule = ["---", *["---:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def spreadsheet_safe(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return "'" + text if text.startswith(tuple("=+-@\t\r")) and isinstance(meaning(text), str) else text


def csv_cells(texts: Sequence[str]) -> np.ndarray:
    """Each as it stands in a line of CSV."""
    return np.array([text if text.isalnum() or not text else csv_text([[text]])[:-1] for text in texts], object)


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    safe = ([spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows(safe)
    return buffer.getvalue()
