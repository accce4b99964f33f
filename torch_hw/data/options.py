"""What the user says about how to read a file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

Order = Literal["dmy", "mdy", None]  # of day and month
ORDERS: tuple[Order, ...] = ("dmy", "mdy")
FORMATS = ("libsvm", "badges", "table", "arff", "parquet", "arrays")


@dataclass(frozen=True)
class TableOptions:
    """The parts that the user gives to a table's columns."""

    label: str | None = None
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    group: str | None = None
    words: Sequence[str] = ()
    keep: Sequence[str] = ()
    header: bool = True
    dates: Order = None  # where a column cannot settle it
    weight: str | None = None

    def __bool__(self) -> bool:
        return not self.header or any(getattr(self, item.name) for item in fields(self) if item.name != "header")
