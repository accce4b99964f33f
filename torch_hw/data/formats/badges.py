"""The badges game: names marked + or -, their 270 indicator features, and the built-in sample."""

import random
import re
import unicodedata
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np

from torch_hw.data.formats.libsvm import IndexedRows
from torch_hw.data.labels import Labels
from torch_hw.data.matrix import Matrix
from torch_hw.data.source import Piece, Source, refuse
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

_LETTERS, _SYMBOLS = 5, 27
FEATURES = 2 * _LETTERS * _SYMBOLS
_LINE = re.compile(r"(?:([+-])\s+)?([^\s+-].*)")
_STROKED = str.maketrans("øłđħı", "oldhi")
_TRAIN_ROWS, _TEST_ROWS = 220, 74


def name_features(name: str) -> list[int]:
    """The ten indices, counted from 1, that are set for a name. A one-word name has no last name."""
    decomposed = unicodedata.normalize("NFKD", name).casefold().translate(_STROKED)
    words = "".join(letter for letter in decomposed if not unicodedata.combining(letter)).split() or [""]
    first, last = words[0], words[-1] if len(words) > 1 else ""
    letters = first[:_LETTERS].ljust(_LETTERS) + last[:_LETTERS].ljust(_LETTERS)
    return [at * _SYMBOLS + ascii_lowercase.find(letter) % _SYMBOLS + 1 for at, letter in enumerate(letters)]


def parse_badges(pieces: Sequence[Piece], name: str, dtype: str) -> IndexedRows:
    marks: list[str | None] = []
    indices = []
    for number, line in (
        numbered for piece in pieces for numbered in enumerate(piece.text(name).split("\n"), piece.line)
    ):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        if not match or (marks and bool(match[1]) != bool(marks[0])):
            wanted = "a name alone, as on the first line" if marks and not marks[0] else "+ or -, a space and a name"
            refuse(name, number, f"expected {wanted}, but found {line[:40]!r}")
        marks.append(match[1])
        indices += name_features(match[2])
    if not marks:
        refuse(name, None, "the file has no rows")
    indptr = np.arange(len(marks) + 1) * 2 * _LETTERS
    X = Matrix.csr((len(marks), FEATURES + 1), np.ones(len(indices), dtype), np.array(indices), indptr)
    if not marks[0]:
        return IndexedRows(X, None)
    spellings, codes = np.unique(np.array(marks), return_inverse=True)
    return IndexedRows(X, Labels.from_text(spellings.tolist(), codes))


def generated_badges(part: str) -> bytes:
    """The built-in "train" or "test" file, of made-up names.

    A badge is + when at least two of these hold: the first name's second letter is a vowel; the last
    name starts in a-m; the two names' third letters are both vowels or both not. The last is an
    exclusive-or, so no linear function of the features gives the rule.
    """
    uniform = random.Random(1994).random  # the one method whose stream Python promises to keep
    vowels = "aeiou"
    onsets = ["", *"b br d dr f fl g gr k l m n p r s st t tr v".split()]  # noqa: SIM905

    def pick(options: Any) -> str:
        return options[int(uniform() * len(options))]

    def word() -> str:
        return pick(onsets) + pick(vowels) + pick("lmnrsdv") + pick(vowels) + pick(["", "n", "x", "th", "lo"])

    lines = []
    for _ in range(_TRAIN_ROWS + _TEST_ROWS):
        first, last = word(), word()
        held = (first[1] in vowels) + (last[0] <= "m") + ((first[2] in vowels) == (last[2] in vowels))
        lines.append(f"{'+' if held >= 2 else '-'} {first.title()} {last.title()}\n")
    return "".join({"train": lines[:_TRAIN_ROWS], "test": lines[_TRAIN_ROWS:]}[part]).encode()


def built_in(part: str) -> Source:
    return Source(f"built-in badges ({part})", content=generated_badges(part), hashed=True)


def load_badges(path: PathLike | None = None, part: str = "train") -> tuple[Any, np.ndarray | None]:
    """A raw badges file as SciPy CSR and labels of +1 and -1. With no path, the built-in "train" or "test"."""
    if part not in ("train", "test"):
        raise InputError(f"part must be train or test, not {part!r}")
    source = built_in(part) if path is None else Source(path)
    rows = parse_badges(list(source.pieces()), source.name, "float64")
    return rows.aligned(1, FEATURES)[0].to_scipy(), rows.y
