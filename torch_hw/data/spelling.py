"""Which ways of writing a label or a category mean the same."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_PADDED = re.compile(r"[+-]?0\d")
_BADGE_SIGNS = {"+": 1, "-": -1}
_SHORT_WORDS = ("no", "ok", "on", "up", "si", "sí", "ja", "da", "ne")
_LONGEST_CODE = 4  # letters
_SLIP_SHARE = 0.1  # below which the rarer of two codes is taken for a slip of the hand


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def tidy(text: str) -> str:
    """Without the differences that nobody sees: spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def meaning(text: str) -> int | float | str:
    """`+1`, `1.0` and `+` all mean 1, and words ignore case and a full stop at the end."""
    text = " ".join(text.split())
    if text in _BADGE_SIGNS:
        return _BADGE_SIGNS[text]
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        word = unicodedata.normalize("NFKC", text).casefold()
        return word[:-1] if word.endswith(".") and word[-2:-1].isalpha() else word
    if abs(number) >= 2**53:
        return text
    return int(number) if number.is_integer() else number


def _are_ordinary(spellings: Iterable[str], shared: int | float | str) -> bool:
    """Whether these are plain ways to write one word or whole number, and not codes such as Aa, 011 or 1.10."""
    if not isinstance(shared, str):
        return isinstance(shared, int) and not any(map(_PADDED.match, spellings))
    letters = [letter for letter in shared if letter.isalpha()]
    if len(letters) > _LONGEST_CODE or shared in _SHORT_WORDS:
        return True
    regular = all(text.islower() or text.isupper() or text in (text.title(), text.capitalize()) for text in spellings)
    return regular and len(letters) > 2 and 2 * len(set(letters)) > len(letters)


def merge_spellings(texts: Sequence[str], counts: Iterable[int]) -> dict[str, str]:
    """For each tidied text, the commonest spelling of what it means."""
    groups: dict[int | float | str, dict[str, int]] = defaultdict(dict)
    for text, count in zip(map(tidy, texts), counts):
        group = groups[meaning(text)]
        group[text] = group.get(text, 0) + count
    names = {}
    for shared, group in groups.items():
        commonest = max(group, key=group.__getitem__)
        for text, count in group.items():
            slip = count < _SLIP_SHARE * (count + group[commonest])
            names[text] = commonest if text == commonest or slip or _are_ordinary((text, commonest), shared) else text
    return names


def merged_pairs(names: Mapping[str, str]) -> list[str]:
    return [f"{text!r} as {name!r}" for text, name in names.items() if text != name]


class Lookup:
    """Finds a text among names: as it is written, or else by its meaning, if only one name has that."""

    def __init__(self, names: Sequence[str], aliases: Mapping[str, str] | None = None) -> None:
        self.written = {tidy(name): at for at, name in enumerate(names)}
        self.written |= {text: self.written[name] for text, name in (aliases or {}).items()}
        self.meant: dict[int | float | str, int] = {}
        for at, shared in enumerate(map(meaning, names)):
            self.meant[shared] = -1 if shared in self.meant else at

    def find(self, text: str) -> int:
        """-1 if it is not there."""
        at = self.written.get(text)
        return self.written.get(tidy(text), self.meant.get(meaning(text), -1)) if at is None else at
