"""A data frame's columns as features: numbers as they are, text as indicators, missing cells as NaN."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import scipy.sparse as sp

from torch_hw.data.cells import category, is_missing, name_key, read_number, shown_marks
from torch_hw.data.matrix import Matrix
from torch_hw.data.schema import Column
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing, note

_FEW_NUMBERS = 12  # distinct ones, in a column such as 1, 2, 3, "4+" that is really categories
_MARK_SAMPLE = 2000
_STARTS_AS_NUMBER = re.compile(r"\s*[<>~(]?\s*[+-]?[\d.,]*\d\s*[^\d]{0,8}")


def distinct_cells(series: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the column's distinct texts, or -1 where it is missing, and those texts."""
    codes, values = pd.factorize(series)
    texts = [str(value) for value in values]
    present = np.array([not is_missing(text) for text in texts] + [False])
    recode = np.where(present, np.cumsum(present) - 1, -1)
    return recode[codes], [text for text, kept in zip(texts, present) if kept]


def _is_numeric(series: Any) -> bool:
    return series.dtype.kind in "iufb"


@dataclass
class FrameEncoder:
    frame: Any
    locate: Callable[[int | None], str]  # names a row, or the table itself, in a message
    decimal_mark: str | None = None

    @cached_property
    def series(self) -> dict[Any, Any]:
        """Each column, taken from the frame only once, since that is slow."""
        return dict(self.frame.items())

    def fail(self, row: Any, cause: str) -> NoReturn:
        raise InputError(f"{self.locate(row)}: {cause}")

    def learn_column(self, name: Any, as_text: bool = False) -> Column:
        series = self.series[name]
        if _is_numeric(series) and not as_text:
            return Column(str(name))
        codes, texts = distinct_cells(series)
        as_text = as_text or isinstance(series.dtype, pd.CategoricalDtype)
        if not as_text:
            numeric = np.array(
                [read_number(text, ".") is not None or read_number(text, ",") is not None for text in texts]
            )
            if numeric.all():
                return Column(str(name))
            number_like = numeric | np.array([bool(_STARTS_AS_NUMBER.fullmatch(text)) for text in texts])
            mostly_numbers = number_like[codes[codes >= 0]].mean() > 0.5
            stray = int(np.argmin(numeric))
            if mostly_numbers and (number_like.sum() > _FEW_NUMBERS or shown_marks(texts)):
                self.fail(
                    np.argmax(codes == stray),
                    f"{texts[stray]!r} in column {name!r} is not a number; correct it, or mark the column as text "
                    "(--text, or the category dtype)",
                )
            if mostly_numbers and numeric.any():
                note(f"column {name!r} mixes numbers with {texts[stray]!r}, so each of its values is a category")
        return Column(str(name), sorted({category(text) for text in texts}))

    def numbers(self, name: Any, dtype: str) -> np.ndarray:
        series = self.series[name]
        if not _is_numeric(series):
            values = self._parse_numbers(name)
        else:
            values = series.values if isinstance(series.dtype, np.dtype) else series.to_numpy(float, na_value=np.nan)
        with np.errstate(over="ignore"):
            values = values.astype(dtype, copy=False)
        if np.isinf(values).any():
            row = np.argmax(np.isinf(values))
            self.fail(row, f"{series.iloc[row]} in column {name!r} is infinite or too large for {dtype}")
        return values

    def _parse_numbers(self, name: Any) -> np.ndarray:
        codes, texts = distinct_cells(self.series[name])
        marks = shown_marks(texts[:_MARK_SAMPLE])
        mark = marks.pop() if len(marks) == 1 else self.decimal_mark
        numbers = []
        for at, text in enumerate(texts):
            number = {"true": 1.0, "false": 0.0}.get(text.strip().lower(), read_number(text, mark or "."))
            if number is None or (mark is None and "," in text):
                either = read_number(text, ".") is not None or read_number(text, ",") is not None
                cause = (
                    "is ambiguous; write all numbers with a decimal point and no separators"
                    if either
                    else "is not a number"
                )
                self.fail(np.argmax(codes == at), f"{text!r} in column {name!r} {cause}")
            numbers.append(number)
        return np.array([*numbers, np.nan])[codes]

    def encode(self, columns: Sequence[Column], dtype: str) -> Matrix:
        """The columns are found by name. A category that training never saw is all zeros."""
        exact = {str(name): name for name in self.frame.columns}
        loose = {name_key(name): name for name in self.frame.columns}
        if absent := [repr(c.name) for c in columns if c.name not in exact and name_key(c.name) not in loose]:
            self.fail(None, f"columns that the model needs are missing: {listing(absent)}")
        # Every column gives one entry a row, which makes the whole a sparse matrix with rows of equal length.
        values = np.empty((len(columns), len(self.frame)), dtype)
        all_numbers = all(column.categories is None for column in columns)
        indices = np.empty((len(columns), 1 if all_numbers else len(self.frame)), np.int32)
        offset = 0
        for at, column in enumerate(columns):
            name = exact[column.name] if column.name in exact else loose[name_key(column.name)]
            if column.categories is None:
                values[at], indices[at] = self.numbers(name, dtype), offset
            else:
                codes, texts = distinct_cells(self.series[name])
                position = {text: index for index, text in enumerate(column.categories)}
                found = np.array([position.get(category(text), -1) for text in texts] + [-1])[codes]
                values[at], indices[at] = found >= 0, offset + found
            offset += column.width
        if all_numbers:
            return Matrix.dense(values.T)
        stored = values.T != 0
        indptr = np.append(0, np.cumsum(stored.sum(1)))
        return Matrix.from_scipy(sp.csr_array((values.T[stored], indices.T[stored], indptr), (len(self.frame), offset)))
