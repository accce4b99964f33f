"""Numbers and booleans: one feature."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from torch_hw.data.columns.base import Column, Entries
from torch_hw.data.numerals import NO_NUMBER, Mark, is_number, read_number, shown_mark
from torch_hw.data.options import TableOptions
from torch_hw.data.table import Table
from torch_hw.runtime.notes import note

_FEW_NUMBERS = 12  # distinct ones, in a column such as 1, 2, 3, "4+" that is really categories
_ENOUGH_ROWS, _MARK_SAMPLE = 20, 2000
_WITH_A_UNIT = re.compile(r"[<>~(]?\s*[+-]?[\d.,]*\d\s*(\D{0,8})")


@dataclass(frozen=True)
class Number(Column):
    type = "number"
    mark: Mark = None  # as training showed it

    @classmethod
    def recognises(cls, table: Table, name: str) -> bool:
        """Also where measurements hold a typo, so that it is reported. Codes that mix numbers and text are not."""
        if name in table.plain:
            return True
        cells = table.texts[name]
        sample = cells.sample(NO_NUMBER)
        looks = {text: is_number(text) or bool(_WITH_A_UNIT.fullmatch(text)) for text in set(sample)}
        if sample and 2 * sum(map(looks.__getitem__, sample)) <= len(sample):
            return False
        present = [text for text in cells.texts if text.lower() not in NO_NUMBER]
        strays = [text for text in present if not is_number(text)]
        if not strays:
            return bool(present) or len(cells.texts) < 2
        units = [_WITH_A_UNIT.fullmatch(text) for text in strays]
        codes = [text for text, unit in zip(strays, units) if not unit and re.search(r"\d", text)]
        has_fractions = shown_mark(present[:_MARK_SAMPLE]) is not None
        are_codes = len(codes) > 2 or (len({unit[1].lower() for unit in units if unit}) > 2 and not has_fractions)
        is_lone = len(strays) == 1 and cells.counts[cells.texts.index(strays[0])] == 1 and len(table) >= _ENOUGH_ROWS
        if not are_codes and (has_fractions or len(present) > _FEW_NUMBERS or (is_lone and len(present) > 5)):
            return True
        if len(strays) < len(present):
            note(f"{table.source}: column {name!r} mixes numbers with {strays[0]!r}, so each value is a category")
        return False

    @classmethod
    def learn(cls, table: Table, name: str, options: TableOptions) -> Self:
        shown = shown_mark(table.texts[name].texts[:_MARK_SAMPLE]) if name in table.texts else None
        return cls(name, shown or table.mark)

    @property
    def features(self) -> list[str]:
        return [self.name]

    def read(self, table: Table, name: str) -> np.ndarray:
        """The number in each distinct text. The mark settles those, such as 1.250, that can be read in two ways."""
        texts = table.texts[name].texts
        shown = shown_mark(texts[:_MARK_SAMPLE])
        mark = self.mark or shown or table.mark
        own, other = (",", ".") if mark == "," else (".", ",")
        is_doubtful = mark is None or shown not in (None, mark)
        numbers = np.full(len(texts), np.nan)
        for at, text in enumerate(texts):
            number = read_number(text, own)
            if (
                number is not None
                and is_doubtful
                and (mark or "," in text)
                and read_number(text, other) not in (None, number)
            ):
                table.refuse_text(name, text, "is ambiguous; write all numbers with a decimal point and no separators")
            number = read_number(text, other) if number is None else number
            if number is None and text.lower() not in NO_NUMBER:
                cure = "correct it, or mark the column as text (--text, or the category dtype)"
                table.refuse_text(name, text, f"is not a number; {cure}")
            numbers[at] = np.nan if number is None else number
        return numbers

    def by_row(self, table: Table, name: str) -> np.ndarray:
        return table.values(name) if name in table.plain else self.read(table, name)[table.texts[name].codes]

    def encode(self, table: Table, name: str) -> Entries:
        values = self.read(table, name)[:, None]
        return Entries.slots(values, np.zeros(values.shape, np.int32))
