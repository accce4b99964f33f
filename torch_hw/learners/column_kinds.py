"""Which of naive Bayes's likelihoods each column gets."""

from dataclasses import replace

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.features.statistics import limited, outlier_limits, spread_rows, whole_stats
from torch_hw.modules.bayes import Terms
from torch_hw.runtime.arrays import Ints

BY_COLUMN = ("counts", "mixed")  # the two forms of kind "auto"
_WIDE = 1 << 12  # sparse columns, past which the empty ones are left out of the sums
_MANY_COLUMNS, _TYPO_LEEWAY, _TRIAL_CELLS = 100, 10, 1 << 16


def in_use(data: Dataset) -> tuple[Ints, Dataset]:
    """The columns that get sums, and the data with only those."""

    def narrow() -> tuple[Ints, Dataset | None]:
        if not data.X.sparse or data.X.width <= _WIDE:
            return np.arange(data.X.width), None
        columns = data.X.used_columns() if data.X.values.size else np.zeros(1, np.int64)
        return columns, replace(data, X=data.X.select_columns(columns))

    columns, narrowed = data.remember("columns in use", narrow)
    return columns, narrowed or data


def terms(data: Dataset, kind: str) -> list[Terms]:
    return data.remember(("terms", kind), lambda: _terms(data, kind))


def _terms(data: Dataset, kind: str) -> list[Terms]:
    (columns, narrow), width = in_use(data), data.X.width
    if kind in ("bernoulli", "multinomial") or (kind == "mixed" and data.X.all_ones):
        return [Terms("bernoulli" if kind == "mixed" else kind, columns, width)]
    if kind == "counts":
        if narrow is data and len(data) > 8:
            stats = whole_stats(data)
            kept = ~stats.is_constant | (stats.pivot == 0)
            columns = columns[kept] if kept.any() else columns
        return [Terms("multinomial", columns, width)]
    stats = whole_stats(narrow)
    real = ~stats.is_binary | (kind == "gaussian")
    # Far from zero, sums of squares cancel. Such columns are nearly full, so centring them keeps data sparse.
    centre = np.where(abs(stats.pivot) > 4 * stats.typical, stats.pivot, 0)[real]
    parts = [
        Terms("bernoulli", columns[~real], width),
        Terms("gaussian", columns[real], width, centre if centre.any() else None),
    ]
    return [part for part in parts if len(part.columns)]


def counted(data: Dataset, kind: str) -> tuple[list[Terms], Dataset]:
    """The terms and the rows that give the sums. Of wide rows, those of the columns in use serve as they are."""
    parts, narrow = terms(data, kind), in_use(data)[1]
    if narrow is data or len(parts) > 1 or parts[0].kind == "gaussian":
        return parts, without_typos(data, kind)
    return [Terms(parts[0].kind, np.arange(narrow.X.width), narrow.X.width)], narrow


def widened(parts: list[Terms], X: Matrix) -> list[Terms]:
    """For counting further rows. The columns that only those use join the last part."""
    *parts, last = (Terms(part.kind, part.columns, X.width, part.centre) for part in parts)
    if not X.sparse or X.width <= _WIDE:
        return [*parts, last]
    taken = [column for part in parts for column in part.columns]
    columns = np.union1d(last.columns, np.setdiff1d(X.used_columns(), taken))
    centre = None if last.centre is None else np.zeros(len(columns))
    if centre is not None:
        centre[np.searchsorted(columns, last.columns)] = last.centre
    return [*parts, Terms(last.kind, columns, X.width, centre)]


def without_typos(data: Dataset, kind: str) -> Dataset:
    """One value that is wildly out would make its class's Gaussian flat."""

    def tame() -> Dataset | None:
        limits = outlier_limits(data.X, whole_stats(data), leeway=_TYPO_LEEWAY)
        return None if limits is None else replace(data, X=limited(data.X, limits))

    is_plain = kind != "mixed" or data.X.all_ones or in_use(data)[1] is not data
    return data if is_plain else data.remember("without typos", tame) or data


def plausible_kinds(data: Dataset) -> list[str]:
    """The likelier first."""
    X, narrow = data.X, in_use(data)[1]
    if X.all_ones or not X.values.size or (narrow is not data and X.values.min() < 0):
        return ["mixed"]
    if narrow is not data and len(np.unique(X.indices[:_WIDE][X.values[:_WIDE] != 1])) > max(_MANY_COLUMNS, X.row_size):
        return ["counts"]  # found with no pass over the columns, of which text has very many
    stats = whole_stats(narrow)
    real = stats.is_measured
    if real.sum() < 2 or stats.low[~stats.is_constant].min() < 0:
        return ["mixed"]
    filled = np.where(stats.pivot == 0, stats.moved, 1)
    mostly_zeros = filled[real].mean() < 0.5 and filled[real].sum() >= filled.sum() / 4
    if mostly_zeros and (real.sum() > _MANY_COLUMNS or (X.sparse and stats.high.max() <= 1)):
        return ["counts"]  # of words, or their tf-idf
    some = narrow.X.take(spread_rows(np.arange(len(X)), 256)).select_columns(np.flatnonzero(real)).values
    if (some != some.round()).any():
        return ["mixed"]
    return ["counts", "mixed"] if np.mean(stats.low[real] == 0) > 0.5 else ["mixed", "counts"]


def likelier_kind(data: Dataset) -> str:
    """Where whole numbers may be counts or measurements, the second guess wins only by plainly winning a trial."""
    kinds, narrow = plausible_kinds(data), in_use(data)[1]
    if len(kinds) == 1 or len(data) < 40:
        return kinds[0]
    rows = spread_rows(np.arange(len(data)), max(300, _TRIAL_CELLS // narrow.X.width))
    varying = np.flatnonzero(~whole_stats(narrow).is_constant)
    X = narrow.X.take(rows).select_columns(varying).to_dense().values.astype(float)
    labels, right = data.labels[rows], {kind: np.zeros(len(rows), int) for kind in kinds}
    half = np.argsort(labels, kind="stable").argsort() % 2 == 0
    for train in half, ~half:
        member = np.eye(len(data.classes))[labels[train]].T
        sizes = member.sum(1, keepdims=True) + 1e-9
        sums, squares = (np.einsum("ci,ij->cj", member, term[train]) for term in (X, X * X))
        mean, rates = sums / sizes, np.log((sums + 1) / (sums + 1).sum(1, keepdims=True))
        variance = squares / sizes - mean**2 + 0.01 * X.var(0) + 1e-9
        gaussian = (
            np.einsum("ij,cj->ic", X, mean / variance)
            - np.einsum("ij,cj->ic", X * X, 0.5 / variance)
            - (mean**2 / variance + np.log(variance)).sum(1) / 2
        )
        for kind, joint in ("counts", np.einsum("ij,cj->ic", X, rates)), ("mixed", gaussian):
            right[kind][~train] = ((joint + np.log(sizes.T)).argmax(1) == labels)[~train]
    gains = right[kinds[1]] - right[kinds[0]]
    return kinds[int(gains.sum() > 2.5 * np.sqrt(np.count_nonzero(gains)))]
