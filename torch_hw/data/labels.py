"""Class labels: their order, their spelling and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torch_hw.data.spelling import Lookup, meaning, merge_spellings, merged_pairs, tidy
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing, note

MOST_CLASSES = 1000
_FEW_CLASSES = 20
_MOST_UNKNOWN, _MOST_RENAMED = 0.2, 0.05  # shares of a test file's rows whose label training lacks


@dataclass(frozen=True, eq=False)
class Labels:
    """A file's labels: each row's index into the sorted classes, and how the file spells each class."""

    codes: np.ndarray
    classes: np.ndarray
    names: list[str]
    merged: Sequence[str] = ()  # the spellings that were read as another, for a note

    @classmethod
    def from_text(cls, spellings: Sequence[str], codes: np.ndarray, exact: bool = False) -> "Labels":
        """From distinct spellings and each row's index into them. A class keeps its commonest spelling."""
        counts = np.bincount(codes, minlength=len(spellings)).tolist()
        common = {tidy(text): tidy(text) for text in spellings} if exact else merge_spellings(spellings, counts)
        values = {name: meaning(name) for name in common.values()}
        numeric = len({value for value in values.values() if not isinstance(value, str)}) == len(values)
        names = sorted(values, key=values.__getitem__ if numeric else None)
        position = {name: at for at, name in enumerate(names)}
        recode = np.array([position[common[tidy(text)]] for text in spellings], np.int32)
        classes = np.array([values[name] for name in names] if numeric else names)
        return cls(recode[codes], classes, names, merged_pairs(common))

    @property
    def values(self) -> np.ndarray:
        return self.classes[self.codes]

    def codes_among(self, names: Sequence[str], source: str) -> np.ndarray:
        """Each row's index into the training classes, or -1 for a rare label that they lack."""
        find = Lookup(names).find
        places = [at if (at := find(name)) >= 0 else find(name.removesuffix(".")) for name in self.names]
        codes = np.array(places, np.int32)[self.codes]
        # A class that goes missing while another appears has probably been renamed.
        if np.mean(codes < 0) > (_MOST_UNKNOWN if len(set(places)) > len(names) else _MOST_RENAMED):
            raise InputError(
                f"{source}: its labels {{{listing(self.names)}}} are not among the training labels {{{listing(names)}}}"
            )
        if unknown := [repr(name) for name, at in zip(self.names, places) if at < 0]:
            count = np.count_nonzero(codes < 0)
            note(f"{source}: training has no class {listing(unknown)}, so its rows ({count:,}) count as errors")
        return codes


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def label_array(y: Any, rows: int) -> np.ndarray:
    """One label for each of that many rows, none of them missing."""
    labels = as_array(y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1 or not len(labels):
        raise InputError(f"y should be a 1d array with one label a row, not of shape {labels.shape}")
    if len(labels) != rows:
        raise InputError(f"inconsistent numbers of samples: X has {rows} rows and y {len(labels)}")
    # NumPy turns a NaN among texts into the text "nan".
    given = np.asarray(y, object).ravel() if labels.dtype.kind == "U" and isinstance(y, list | tuple) else labels
    if given.dtype.kind == "O" and any(
        label is None or str(label) == "<NA>" or label != label for label in set(given.tolist())
    ):
        raise InputError("Input y contains NaN or None; leave out the rows that have no label")
    if labels.dtype.kind in "fc" and not np.isfinite(labels).all():
        raise InputError("Input y contains NaN or infinity")
    return labels


def encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's index into the sorted distinct labels, and those."""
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
    if (at := Lookup(list(map(str, values))).find(str(label))) >= 0:
        return at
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


def class_pairs(classes: int) -> np.ndarray:
    """[pairs, 2]: (0, 1), (0, 2) and so on. The later class of a pair is the positive one."""
    return np.column_stack(np.triu_indices(classes, 1))


def output_count(classes: int, pairs: bool = False) -> int:
    return classes * (classes - 1) // 2 if pairs or classes == 2 else classes


def decide(scores: np.ndarray) -> np.ndarray:
    """The class index for each row of [rows, outputs] scores."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)
