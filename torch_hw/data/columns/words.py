"""Free text: an indicator for each word of the training rows."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Self

import numpy as np
import scipy.sparse as sp

from torch_hw.data.columns.base import Column, Entries
from torch_hw.data.options import TableOptions
from torch_hw.data.spelling import MISSING
from torch_hw.data.table import Table
from torch_hw.runtime import threads

MOST_WORDS = 1 << 18
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"  # scripts without spaces, whose characters stand for words
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and vowel signs, which \w lacks
_WORD = re.compile(rf"[{_UNSPACED}$£€!?\n]|(?:[^\W{_UNSPACED}]|[{_MARKS}])+")
_SPACED_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_ASCII_GAPS = {code: " " for code in range(128) if not re.fullmatch(r"[\w$!?\n]", chr(code))}
_FEWEST_WORDS, _FEWEST_TEXTS, _TEXTS_A_BATCH = 3, 50, 4096


def _words(texts: list[str]) -> list[str]:
    """The words of all the texts, with a line feed after those of each."""
    lines = []
    for text in texts:
        text = "" if text.lower() in MISSING else text.replace("\n", " ")
        lines.append(
            text.translate(_ASCII_GAPS)
            if text.isascii()
            else " ".join(_WORD.findall(unicodedata.normalize("NFKC", text)))
        )
    joined = (" \n ".join(lines) + " \n").casefold()
    for sign in "$!?":
        joined = joined.replace(sign, f" {sign} ")
    return list(filter(None, joined.split(" ")))


@dataclass(frozen=True)
class Words(Column):
    type = "words"
    vocabulary: list[str]

    @classmethod
    def recognises(cls, table: Table, name: str) -> bool:
        cells = table.texts[name]
        if len(cells.texts) < max(4, min(_FEWEST_TEXTS, len(table) / 2)):  # a few phrases that recur are categories
            return False
        sample = cells.sample(MISSING)
        return len(_SPACED_WORD.findall(" ".join(sample))) >= _FEWEST_WORDS * len(sample) > 0

    @classmethod
    def learn(cls, table: Table, name: str, options: TableOptions) -> Self:
        texts, counts = table.cells(name).texts, Counter[str]()
        for span in threads.spans(len(texts), _TEXTS_A_BATCH):
            counts.update(_words(texts[span]))
        del counts["\n"]
        return cls(name, sorted(word for word, _ in counts.most_common(MOST_WORDS)))

    @property
    def features(self) -> list[str]:
        return [f"{self.name}:{word}" for word in self.vocabulary]

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: at for at, word in enumerate(self.vocabulary)} | {"\n": -2}

    def encode(self, table: Table, name: str) -> Entries:
        texts = table.cells(name).texts
        words = chain.from_iterable(_words(texts[span]) for span in threads.spans(len(texts), _TEXTS_A_BATCH))
        places = np.fromiter(map(self._places.get, words, repeat(-1)), np.int32)
        known = places >= 0
        indptr = np.append(0, np.cumsum(known, dtype=np.int32)[places == -2])
        rows = sp.csr_array((np.ones(indptr[-1], bool), places[known], indptr), (len(texts), max(1, self.width)))
        rows.sum_duplicates()
        return Entries(rows.data, rows.indices, rows.indptr)
