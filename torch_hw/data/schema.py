"""What a model remembers of its training file, in order to read other files the same way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch_hw.runtime.errors import InputError

FORMATS = ("libsvm", "badges", "table")


@dataclass(frozen=True)
class TableOptions:
    """The parts that the user gives to a table's columns."""

    label: str | None = None
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    group: str | None = None


@dataclass(frozen=True)
class Column:
    """A table's column: numbers, or text with an indicator for each category."""

    name: str
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Schema:
    format: str = "libsvm"
    label_names: list[str] | None = None  # each class as the file spells it
    base: int = 1  # the libSVM index of the first feature
    label_column: str | None = None
    columns: list[Column] | None = None
    decimal_mark: str | None = None  # if the table showed which it uses

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any], width: int, classes: int) -> "Schema":
        columns = None if stored["columns"] is None else [Column(**column) for column in stored["columns"]]
        schema = replace(cls(**stored), columns=columns)
        texts = [*(schema.label_names or []), schema.label_column or ""]
        for column in columns or []:
            texts += [column.name, *(column.categories or [])]
        if not (
            schema.format in FORMATS
            and type(schema.base) is int
            and schema.base in (0, 1)
            and schema.decimal_mark in (None, ".", ",")
            and all(isinstance(text, str) for text in texts)
            and (
                schema.label_names is None
                or (isinstance(schema.label_names, list) and len(schema.label_names) == classes)
            )
            and (schema.format == "table") == (columns is not None)
            and (columns is None or sum(column.width for column in columns) == width)
        ):
            raise InputError("its description of the input does not fit the model")
        return schema
