"""Ways to split rows for cross-validation."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import encode
from torch_hw.loops.chance import FOLD_STREAM, visit_order
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing, note

DEFAULT_FOLDS = 10
MOST_FOLDS = 1 << 24  # a lane holds its fold's number as a float32


def make_folds(cv: Any, data: Dataset, seed: int, groups: np.ndarray | None = None) -> Folds:
    """`cv` is a number of shuffled, stratified folds, or "loo". The rows of a group stay together."""
    leave_one_out = isinstance(cv, str) and cv == "loo"
    if not leave_one_out and (not isinstance(cv, Integral) or isinstance(cv, bool) or int(cv) < 2):
        raise InputError(f"the number of folds must be 2 or more, or loo, not {cv!r}")
    if groups is not None and groups.shape != (len(data),):
        raise InputError(f"groups must have one entry for each of the {len(data)} rows")
    units = np.arange(len(data)) if groups is None else encode(groups)[0]
    available, what = int(units.max()) + 1, "rows (n_samples)" if groups is None else "groups"
    count = available if leave_one_out else int(cv)
    if not 2 <= count <= available:
        raise InputError(f"{max(2, count)} folds are more than the {available} {what}; use fewer folds")
    if count > MOST_FOLDS:
        raise InputError(f"{count:,} folds are past the limit of {MOST_FOLDS:,}; use fewer")
    if leave_one_out:
        return Folds.from_owners(units, count)

    sizes = np.bincount(data.labels)
    if (sizes < count).any():
        rare = listing(data.classes[sizes < count])
        note(f"some folds hold out no row of class {rare}, which has fewer rows than the {count} folds")
    shuffled = visit_order(available, range(FOLD_STREAM, FOLD_STREAM + 1), seed)
    if groups is not None:
        return Folds.from_owners(_deal_groups(units, shuffled, data, count)[units], count)
    owners = np.empty(len(data), np.int32)
    by_class = shuffled[np.argsort(data.labels.astype(np.int16)[shuffled], kind="stable")]
    owners[by_class] = np.tile(np.arange(count, dtype=np.int32), -(-len(data) // count))[: len(data)]
    return Folds.from_owners(owners, count)


def _deal_groups(units: np.ndarray, shuffled: np.ndarray, data: Dataset, count: int) -> np.ndarray:
    """Largest first, each group goes to the fold that is shortest of its classes."""
    classes = len(data.classes)
    counts = np.bincount(units.astype(np.int64) * classes + data.labels, minlength=len(shuffled) * classes)
    shares = counts.reshape(-1, classes) / np.bincount(data.labels)
    held, owners = np.zeros((count, classes)), np.empty(len(shuffled), np.int32)
    for group in shuffled[np.argsort(-shares.sum(1)[shuffled], kind="stable")]:
        # The small term breaks ties toward the emptiest fold, so that none stays empty.
        owners[group] = np.argmin(held @ (shares[group] + 1e-12))
        held[owners[group]] += shares[group]
    return owners


def from_index_pairs(pairs: Iterable[tuple[Any, Any]], rows: int) -> list[Folds]:
    """Any (train, test) splits. Runs of splits that partition the rows become one `Folds`, and so one sweep."""
    plan: list[Folds] = []
    owners, count, every_row = np.full(rows, -1, np.int32), 0, np.arange(rows)
    for pair in pairs:
        try:
            train, test = (every_row[np.asarray(side)] if len(side) else every_row[:0] for side in pair)
        except IndexError as error:
            raise InputError(f"a split does not index the {rows} rows: {error}") from None
        trains, tests = np.bincount(train, minlength=rows), np.bincount(test, minlength=rows)
        if not len(train) or not len(test) or trains.max() > 1:
            raise InputError("each split needs training rows, none of them twice, and test rows")
        complementary = (trains + tests == 1).all()
        if count and not (complementary and (owners[test] < 0).all()):
            plan.append(Folds.from_owners(owners, count))
            owners, count = np.full(rows, -1, np.int32), 0
        if complementary:
            owners[test], count = count, count + 1
        else:
            plan.append(Folds(-trains.astype(np.int32), test, np.array([0, len(test)])))
    if count:
        plan.append(Folds.from_owners(owners, count))
    if not plan:
        raise InputError("the splitter gave no splits")
    return plan
