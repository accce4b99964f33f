"""What a model remembers of its training file, in order to read other files the same way."""

import types
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, Literal, Union, get_args, get_origin

from torch_hw.data.columns import TYPES, Column
from torch_hw.runtime.errors import InputError


@dataclass(frozen=True)
class Schema:
    format: Literal["libsvm", "badges", "table", "arrays"] = "libsvm"
    label_names: list[str] | None = None  # each class as the file spells it
    base: Literal[0, 1] = 1  # the libSVM index of the first feature
    label_column: str | None = None
    columns: list[Column] | None = None
    numbered: int | None = None  # the number of columns, if the table had no header

    def feature_name(self, feature: int) -> str:
        """Where there are no columns: its index in a libSVM file, or else as scikit-learn would name it."""
        return str(feature + self.base) if self.label_names and self.format != "arrays" else f"x{feature}"

    def feature_names(self, width: int) -> list[str]:
        if self.columns is None:
            return list(map(self.feature_name, range(width)))
        return [name for column in self.columns for name in column.features]

    @cached_property
    def starts(self) -> list[int]:
        """Each column's first feature, and then the width."""
        starts = [0]
        for column in self.columns or []:
            starts.append(starts[-1] + column.width)
        return starts

    def to_json(self) -> dict[str, Any]:
        columns = [{"type": column.type} | _values(column) for column in self.columns or []]
        return _values(self) | {"columns": columns or None}

    @classmethod
    def from_json(cls, stored: dict[str, Any], width: int, classes: int) -> "Schema":
        columns = stored["columns"] and [
            _checked(TYPES[column["type"]](**{name: value for name, value in column.items() if name != "type"}))
            for column in stored["columns"]
        ]
        schema = _checked(replace(cls(**stored), columns=columns))
        if not (
            (schema.label_names is None or len(schema.label_names) == classes)
            and (schema.format == "table") == (columns is not None)
            and (columns is None or schema.starts[-1] == width)
        ):
            raise InputError("its description of the input does not fit the model")
        return schema


_fields = cache(fields)


def _values(item: Any) -> dict[str, Any]:
    return {field.name: getattr(item, field.name) for field in _fields(item.__class__)}


def _checked(item: Any) -> Any:
    if not all(_is_a(getattr(item, field.name), field.type) for field in _fields(item.__class__)):
        raise InputError("its description of the input is not valid")
    return item


def _is_a(value: object, annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is None:
        return isinstance(value, annotation)
    if origin is Literal:
        return any(value == part and type(value) is type(part) for part in parts)
    if origin in (Union, types.UnionType):
        return any(_is_a(value, part) for part in parts)
    return isinstance(value, origin) and all(
        isinstance(part, parts[-1]) for part in (value.values() if isinstance(value, dict) else value)
    )
