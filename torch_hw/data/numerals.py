"""Numbers as people write them."""

import re
from collections.abc import Iterable
from typing import Literal

from torch_hw.data.spelling import MISSING

Mark = Literal[".", ",", None]  # a decimal mark, if one is known
NO_NUMBER = (*MISSING, "-", "--", "---", ".", "..", "\u2013", "\u2014")  # mean "missing" among numbers
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_MARKS: tuple[Literal[".", ","], ...] = (".", ",")
_DIGITS_ALIKE = str.maketrans("23456789", "1" * 8)
_CURRENCY = re.compile(r"^([+-]?)\s*[$€£¥₹]\s*|\s*[$€£¥₹]$")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_NUMBER = {
    mark: re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?", re.ASCII)
    for mark, group in (".,", ",.")
}


def read_number(text: str, mark: str) -> float | None:
    """The number in a cell whose decimal mark is `mark`, or None if it holds none."""
    digits = text
    if not _NUMBER[mark].fullmatch(digits):
        text = _CURRENCY.sub(r"\1", text.strip().replace("\u2212", "-"))
        digits = _SPACED_THOUSANDS.sub("", text.removesuffix("%").rstrip())
        if not _NUMBER[mark].fullmatch(digits):
            return _WORDS.get(digits.lower())
    number = float(digits.replace("," if mark == "." else ".", "").replace(",", "."))
    return number / 100 if text.endswith("%") else number


def is_number(text: str) -> bool:
    return read_number(text, ".") is not None or read_number(text, ",") is not None


def shown_mark(texts: Iterable[str]) -> Mark:
    """The decimal mark, if the cells show just one. `1,5` shows a comma; `1,500` shows nothing."""
    marks = set[Mark]()
    for text in {text.translate(_DIGITS_ALIKE) for text in texts}:
        if "." in text or "," in text:
            fitting = [mark for mark in _MARKS if read_number(text, mark) is not None]
            marks.update(fitting if len(fitting) == 1 else ())
    return marks.pop() if len(marks) == 1 else None
