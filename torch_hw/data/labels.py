"""Class labels: their order, their spelling and their weights."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing

MOST_CLASSES = 1000
_FEW_CLASSES = 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_BADGE_SIGNS = {"+": 1, "-": -1}


def label_value(text: str) -> int | float | str:
    """What a written label means: `+1`, `1.0` and `+` are all 1, and words ignore case, spacing and Unicode form."""
    text = " ".join(text.split())
    if text in _BADGE_SIGNS:
        return _BADGE_SIGNS[text]
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        return unicodedata.normalize("NFKC", text).casefold()
    if abs(number) >= 2**53:
        return text
    return int(number) if number.is_integer() else number


@dataclass(frozen=True, eq=False)
class Labels:
    """A file's labels: each row's index into the sorted classes, and how the file spells each class."""

    codes: np.ndarray
    classes: np.ndarray
    names: list[str]

    @classmethod
    def from_text(cls, spellings: Sequence[str], codes: np.ndarray) -> "Labels":
        """From distinct spellings and each row's index into them. A class keeps its commonest spelling."""
        values = [label_value(text) for text in spellings]
        counts = np.bincount(codes, minlength=len(values))
        name_of: dict[Any, str] = {}
        for at in np.argsort(-counts, kind="stable"):
            name_of.setdefault(values[at], spellings[at].strip())
        numeric = not any(isinstance(value, str) for value in name_of)
        ordered = sorted(name_of, key=None if numeric else name_of.__getitem__)
        names = [name_of[value] for value in ordered]
        position = {value: at for at, value in enumerate(ordered)}
        recode = np.array([position[value] for value in values], np.int32)
        return cls(recode[codes], np.array(ordered if numeric else names), names)

    @property
    def values(self) -> np.ndarray:
        return self.classes[self.codes]

    def codes_among(self, names: Sequence[str]) -> np.ndarray:
        """Each row's index into another file's classes."""
        position = {label_value(name): at for at, name in enumerate(names)}
        if any(label_value(name) not in position for name in self.names):
            raise InputError(
                f"its labels {{{listing(self.names)}}} are not among the training labels {{{listing(names)}}}"
            )
        return np.array([position[label_value(name)] for name in self.names], np.int32)[self.codes]


def encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's index into the sorted distinct labels, and those."""
    if y.dtype.kind in "fc" and not np.isfinite(y).all():
        raise InputError("Input y contains NaN or infinity")
    try:
        # Nearly always a sample holds every class, which saves sorting all the rows.
        classes = np.unique(y[:: 1 + len(y) // 512])
        codes = np.searchsorted(classes, y)
        if not (classes.take(codes, mode="clip") == y).all():
            classes, codes = np.unique(y, return_inverse=True)
    except TypeError:
        raise InputError("Unknown label type: y mixes kinds of value, or has missing labels") from None
    return codes.astype(np.int32), classes


def check_classes(classes: np.ndarray, rows: int) -> None:
    count = len(classes)
    if count < 2:
        raise InputError(f"the labels hold only one class ({listing(classes)}); a classifier needs two")
    fractional = classes.dtype.kind == "f" and bool((classes != classes.round()).any())
    mostly_distinct = count > max(2, rows / 2)
    if (fractional and mostly_distinct) or (count > _FEW_CLASSES and (fractional or mostly_distinct)):
        raise InputError(
            f"Unknown label type: {count:,} distinct labels in {rows:,} rows look like a continuous "
            "regression target, not classes"
        )
    if count > MOST_CLASSES:
        raise InputError(f"{count:,} classes are past the limit of {MOST_CLASSES:,}; merge the rare ones")


def class_index(label: Any, classes: np.ndarray, role: str) -> int:
    """The position of a label that the user named, as a value or as text."""
    values = classes.tolist()
    if label in values:
        return values.index(label)
    meanings = [label_value(str(value)) for value in values]
    if label_value(str(label)) in meanings:
        return meanings.index(label_value(str(label)))
    raise InputError(f"{role} names {label!r}, which is not one of the classes {{{listing(values)}}}")


def class_weights(setting: str | Mapping[Any, float] | None, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """A weight for each entry of `totals`, which is [folds, classes] and holds the training rows' weight."""
    weights = np.ones(totals.shape)
    if setting == "balanced":
        present = totals > 0
        share = totals.sum(1, keepdims=True) / np.maximum(1, present.sum(1, keepdims=True))
        np.divide(share, totals, out=weights, where=present)
    elif isinstance(setting, Mapping):
        for label, weight in setting.items():
            weights[:, class_index(label, classes, "class_weight")] = weight
    return weights


def signs(classes: int) -> np.ndarray:
    """y for each [class, output]: one output for two classes, else one class against the rest in each."""
    return np.array([[-1.0], [1.0]]) if classes == 2 else 2 * np.eye(classes) - 1


def output_count(classes: int) -> int:
    return 1 if classes == 2 else classes


def decide(scores: np.ndarray) -> np.ndarray:
    """The class index for each row of [rows, outputs] scores."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)
