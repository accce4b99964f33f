"""A table's cells, from a file or a data frame, before anything is known of what they mean."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from torch_hw.data.numerals import Mark
from torch_hw.data.spelling import tidy
from torch_hw.runtime.errors import InputError

_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class Cells:
    """A column as its distinct texts and each row's index into them, so that a text is examined only once."""

    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, values: Iterable[object]) -> "Cells":
        found: dict[str, int] = {}
        codes = [found.setdefault(cell_text(value), len(found)) for value in values]
        return cls(np.array(codes, np.int32), list(found))

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Cells":
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(codes, list(map(cell_text, distinct)))

    @classmethod
    def among(cls, codes: np.ndarray, texts: Sequence[str] | np.ndarray) -> "Cells":
        """With only those of `texts` that the codes use."""
        if len(texts) > 16 * len(codes):
            used, codes = np.unique(codes, return_inverse=True)
        else:
            codes = codes.astype(np.intp, copy=False)
            present = np.zeros(len(texts), bool)
            present[codes] = True
            used, codes = np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1).take(codes)
        return cls(codes.astype(np.min_scalar_type(len(used))), np.asarray(texts, object)[used].tolist())

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.texts))

    def sample(self, absent: Sequence[str]) -> list[str]:
        """The texts of some rows from all over the column, less those that mean "missing"."""
        codes = self.codes[:: 1 + len(self.codes) // _SAMPLE].tolist()
        some = [text for code in codes if (text := self.texts[code]).lower() not in absent]
        return some or [text for text in self.texts[:_SAMPLE] if text.lower() not in absent]

    def first_row(self, text: str) -> int:
        return int(np.argmax(self.codes == self.texts.index(text)))

    def by_row(self) -> list[str]:
        return np.array(self.texts, object)[self.codes].tolist()


def cell_text(value: object) -> str:
    """A value as a file would hold it."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating):
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None or str(value) in ("<NA>", "NaT") else str(value)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of plain numbers lie side by side in `numbers`, with NaN where a cell is missing."""

    source: str  # names it in messages
    names: list[str]
    numbers: Any  # [rows, plain columns]: an array, or SciPy CSC
    plain: dict[str, int]  # the place of a column in `numbers`
    texts: dict[str, Cells]  # the other columns
    places: np.ndarray  # of each row, for messages: its line, or its index in a frame
    unit: str = "line"
    mark: Mark = None  # the decimal mark that the table as a whole shows
    categorical: frozenset[str] = frozenset()  # columns that the source declares so
    empty_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # lines that held only delimiters
    is_numbered: bool = False  # whether the columns are named by position, for want of a header

    def __len__(self) -> int:
        return len(self.places)

    def refuse(self, row: int | None, cause: str) -> NoReturn:
        raise InputError(f"{self.source}{'' if row is None else f', {self.unit} {self.places[row]}'}: {cause}")

    def refuse_text(self, name: str, text: str, cause: str) -> NoReturn:
        self.refuse(self.cells(name).first_row(text), f"{text[:60]!r} in column {name!r} {cause}")

    def values(self, name: str) -> np.ndarray:
        """Of a plain column."""
        column = self.numbers[:, self.plain[name]]
        return column if isinstance(column, np.ndarray) else column.toarray().ravel()

    def cells(self, name: str) -> Cells:
        return self.texts[name] if name in self.texts else Cells.of_numbers(self.values(name))

    def take(self, rows: np.ndarray) -> "Table":
        texts = {name: Cells.among(cells.codes[rows], cells.texts) for name, cells in self.texts.items()}
        return replace(self, numbers=self.numbers[rows], texts=texts, places=self.places[rows])


def name_key(name: str) -> str:
    return tidy(name).casefold()


def name_finder(names: Sequence[str], wanted: Iterable[str] = ()) -> Callable[[str], str | None]:
    """Finds a column as it is written or, unless another `wanted` name has it so, whatever its case and spacing."""
    exact, taken = set(names), set(wanted)

    def find(name: str) -> str | None:
        if name in exact:
            return name
        if not loose:
            for other in names:
                loose.setdefault(name_key(other), []).append(other)
        alike = [other for other in loose.get(name_key(name), []) if other not in taken]
        return alike[0] if len(alike) == 1 else None

    loose: dict[str, list[str]] = {}
    return find
