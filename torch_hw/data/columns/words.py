"""Free text: an indicator for each word of the training rows."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from torch_hw.data.columns.base import Column, Entries
from torch_hw.data.options import TableOptions
from torch_hw.data.spelling import MISSING
from torch_hw.data.table import Cells, Table
from torch_hw.runtime import threads

MOST_WORDS = 1 << 18
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"  # scripts without spaces, whose characters stand for words
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and vowel signs, which \w lacks
_WORD = re.compile(rf"[{_UNSPACED}$£€!?\n]|(?:[^\W{_UNSPACED}]|[{_MARKS}])+")
_SPACED_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_LOWER_CASE_AND_GAPS = re.sub(rb"[^\w$!?\n\x80-\xff]", b" ", bytes(range(256))).lower()
_FEWEST_WORDS, _FEWEST_TEXTS, _TEXTS_A_BATCH = 3, 50, 16_384


class _Tokens(NamedTuple):
    """The words of a run of texts."""

    codes: np.ndarray  # into `words`, with a line feed after those of each text
    words: list[str]


_found: WeakKeyDictionary[Cells, list[_Tokens]] = WeakKeyDictionary()  # by learning, for the encoding that follows


def _spaced(text: str) -> str:
    if len(text) < 5 and text.lower() in MISSING:
        return ""
    text = text.replace("\n", " ")
    return text if text.isascii() else " ".join(_WORD.findall(unicodedata.normalize("NFKC", text))).casefold()


def _tokens(cells: Cells) -> list[_Tokens]:
    from torch_hw.data.strings import factorize, split  # Polars loads only where it is needed

    def of_span(span: slice) -> _Tokens:
        content = (" \n ".join(map(_spaced, cells.texts[span])) + " \n ").encode().translate(_LOWER_CASE_AND_GAPS)
        for sign in b"$", b"!", b"?":
            content = content.replace(sign, b" %s " % sign)
        codes, words = factorize(split(content, " ", quoted=False).drop_nulls())
        return _Tokens(codes.astype(np.min_scalar_type(len(words))), words.to_list())

    if cells not in _found:
        _found[cells] = threads.run(of_span, threads.spans(len(cells.texts), _TEXTS_A_BATCH), 100 * len(cells.texts))
    return _found[cells]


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
        counts = Counter[str]()
        for codes, words in _tokens(table.cells(name)):
            counts.update(dict(zip(words, np.bincount(codes).tolist())))
        del counts["\n"]
        commonest = sorted(counts, key=lambda word: (-counts[word], word))[:MOST_WORDS]
        return cls(name, sorted(commonest))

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
        def rows_of(tokens: _Tokens) -> sp.csr_array:
            places = np.fromiter(map(self._places.get, tokens.words, repeat(-1)), np.int32)[tokens.codes]
            known = places >= 0
            indptr = np.append(np.int32(0), np.cumsum(known, dtype=np.int32)[places == -2])
            shape = (len(indptr) - 1, max(1, self.width))
            rows = sp.csr_array((np.ones(indptr[-1], bool), places[known], indptr), shape)
            rows.sum_duplicates()
            return rows

        cells = table.cells(name)
        rows = sp.vstack(threads.run(rows_of, _tokens(cells), 100 * len(cells.texts)), "csr")
        return Entries(rows.data, rows.indices, rows.indptr)
