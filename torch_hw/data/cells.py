"""What a table's cell means: a number as people write it, a category, or nothing."""

import re
import unicodedata
from collections.abc import Iterable

from torch_hw.data.labels import label_value

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_DECORATION = re.compile(r"^([+-]?)\s*[$€£¥]\s*|\s*[$€£¥]$")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_NUMBER = {
    mark: re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?", re.ASCII)
    for mark, group in (".,", ",.")
}


def name_key(name: object) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split()).casefold()


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def category(cell: object) -> str:
    return str(label_value(str(cell)))


def read_number(text: str, mark: str) -> float | None:
    """The number in a cell whose decimal mark is `mark`, or None if it holds none."""
    text = _DECORATION.sub(r"\1", text.strip().replace("\u2212", "-"))
    digits = _SPACED_THOUSANDS.sub("", text.removesuffix("%").rstrip())
    if not _NUMBER[mark].fullmatch(digits):
        return float("inf") if digits.lower().lstrip("+-") in ("inf", "infinity") else None
    number = float(digits.replace("," if mark == "." else ".", "").replace(",", "."))
    return number / 100 if text.endswith("%") else number


def shown_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some cell cannot be read without. `1,5` shows a comma; `1,500` shows nothing."""
    marks = set()
    for text in texts:
        fitting = [mark for mark in ".," if read_number(text, mark) is not None]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks
