"""Ways to split rows for cross-validation."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import encode
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import jit
from torch_hw.runtime.notes import listing, note
from torch_hw.runtime.shuffle import shuffled
from torch_hw.search.duplicates import copy_groups

DEFAULT_FOLDS = 10
MOST_FOLDS = 1 << 24  # a lane holds its fold's number as a float32


def make_folds(cv: Any, data: Dataset, seed: int, groups: np.ndarray | None = None) -> Folds:
    """`cv` is a number of shuffled, stratified folds, or "loo". The rows of a group, or else copies, stay together."""
    leave_one_out = isinstance(cv, str) and cv == "loo"
    if not leave_one_out and (not isinstance(cv, Integral) or isinstance(cv, bool) or int(cv) < 2):
        raise InputError(f"the number of folds must be 2 or more, or loo, not {cv!r}")
    if groups is not None and groups.shape != (len(data),):
        raise InputError(f"groups must have one entry for each of the {len(data)} rows")
    copies = copy_groups(data) if groups is None else None
    if copies is not None and copies.max() + 1 >= (2 if leave_one_out else cv):
        note(f"{len(data) - 1 - copies.max():,} rows are copies of others; each stays in the fold of its original")
        groups = copies
    units = np.arange(len(data)) if groups is None else encode(groups)[0]
    available, what = int(units.max()) + 1, "rows (n_samples)" if groups is None else "groups"
    count = available if leave_one_out else int(cv)
    if not 2 <= count <= available:
        raise InputError(f"{max(2, count)} folds are more than the {available} {what}; use fewer folds")
    if count > MOST_FOLDS:
        raise InputError(f"{count:,} folds are past the limit of {MOST_FOLDS:,}; use fewer")
    if leave_one_out:
        return Folds.from_owners(units, count)

    sizes = np.bincount(data.labels, minlength=len(data.classes))
    if (sizes < count).any():
        rare = listing(data.classes[sizes < count])
        note(f"some folds hold out no row of class {rare}, which has fewer rows than the {count} folds")
    order = shuffled(available, seed)
    if groups is not None:
        return Folds.from_owners(_deal_groups(units, order, data, count)[units], count)
    owners = np.empty(len(data), np.int32)
    owners[_by_class(order, data)] = np.tile(np.arange(count, dtype=np.int32), -(-len(data) // count))[: len(data)]
    return Folds.from_owners(owners, count)


def _by_class(rows: Ints, data: Dataset) -> Ints:
    return rows[np.argsort(data.labels.astype(np.int16)[rows], kind="stable")]  # so narrow a type gets a radix sort


def _deal_groups(units: Ints, order: Ints, data: Dataset, count: int) -> Ints:
    """Largest first, each group goes to the fold that is shortest of its classes."""
    shares = 1 / np.bincount(data.labels)[data.labels]
    rows, starts = units.argsort(kind="stable"), np.append(0, np.bincount(units).cumsum())
    order = order[np.argsort(-np.bincount(units, shares)[order], kind="stable")]
    owners = np.empty(len(order), np.int32)
    _deal(order, starts, data.labels[rows], shares[rows], np.zeros((count, len(data.classes) + 1)), owners)
    return owners


@jit
def _deal(order: Ints, starts: Ints, labels: Ints, shares: Floats, held: Floats, owners: Ints) -> None:
    """`held` has each fold's share of each class, and then their sum."""
    for group in order:
        least = np.inf
        for fold in range(len(held)):
            overlap = 1e-12 * held[fold, -1]  # breaks ties toward the emptiest fold, so that none stays empty
            for at in range(starts[group], starts[group + 1]):
                overlap += held[fold, labels[at]] * shares[at]
            if overlap < least:
                least, owners[group] = overlap, fold
        for at in range(starts[group], starts[group + 1]):
            held[owners[group], labels[at]] += shares[at]
            held[owners[group], -1] += shares[at]


def stratified_sample(data: Dataset, size: int, seed: int, least: int) -> Ints:
    """Sorted rows, with `least` of each class where it has as many. A larger sample holds a smaller one."""
    by_class, sizes = _by_class(shuffled(len(data), seed + 1), data), np.bincount(data.labels)
    wanted = np.maximum(least, np.diff(sizes.cumsum() * size // len(data), prepend=0))
    return np.sort(by_class[np.arange(len(data)) < np.repeat(sizes.cumsum() - sizes + wanted, sizes)])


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
