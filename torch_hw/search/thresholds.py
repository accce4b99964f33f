"""Where a two-class model's score turns positive."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from torch_hw.learners.calibration import HeldOut
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.errors import InputError
from torch_hw.search.metrics import OF_LABELS, Metric

Threshold = str | float | None  # "auto", a probability, or None to leave the boundary at a score of 0
_MOST_CUTS = 1000
_JUDGES = {"roc_auc": "balanced_accuracy", "average_precision": "f1"}  # for metrics that no cut changes


def checked_threshold(value: Any, metric: Metric) -> Threshold:
    """None takes the metric's default, and "none" keeps the learner's own boundary."""
    if value is None:
        return "auto" if metric.classes == 2 and metric.name in OF_LABELS[1:] else None
    if value == "none":
        return None
    if value != "auto" and not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"threshold must be auto, none or a probability between 0 and 1, not {value!r}")
    if metric.classes != 2:
        raise InputError(f"a threshold applies to two classes, and the data has {metric.classes}")
    return value if value == "auto" else float(value)


class Cuts(NamedTuple):
    by_slot: Floats  # each chosen without the labels of its own block of folds
    final: float  # from all the held-out rows


def choose_cuts(
    threshold: str | float, metric: Metric, scores: Floats, labels: Ints, weights: Floats | None, blocks: Ints
) -> Cuts:
    """For one candidate's [slots] held-out scores."""
    if not isinstance(threshold, str):
        calibration = HeldOut.thinned(scores[:, None], labels, 2, weights).calibrate()
        cut = calibration.score_at(threshold if metric.positive else 1 - threshold)
        return Cuts(np.full(len(scores), cut), cut)
    # Cuts lie between neighbouring scores, more of them in the tails, where a rare class is.
    ordered = np.sort(scores).astype(float)
    ranks = np.unique(
        (len(scores) - 1) * (1 - np.cos(np.linspace(0, np.pi, min(_MOST_CUTS, 2 * len(scores))))) // 2
    ).astype(int)
    above = np.unique(np.append(0, np.searchsorted(ordered, ordered[ranks], "right")))
    padded = np.concatenate([ordered[:1] - 1, ordered, ordered[-1:] + 1])
    lower, upper = padded[above], padded[above + 1]
    cuts = (lower + upper) / 2
    count = int(blocks.max()) + 1
    cells = (blocks * 2 + labels) * (len(cuts) + 1) + np.searchsorted(cuts, scores)
    below = np.bincount(cells, weights, count * 2 * (len(cuts) + 1)).reshape(count, 2, -1).cumsum(2, float)
    below = below.sum(0) - np.append(below, 0 * below[:1], 0)  # without each block, and then with all
    actual, negative = below[..., -1:], below[..., :-1]
    hits = np.stack([negative[:, 0], actual[:, 1] - negative[:, 1]], 1)
    predicted = np.stack([negative.sum(1), (actual - negative).sum(1)], 1)
    judge = metric if metric.name in OF_LABELS else Metric(_JUDGES.get(metric.name, "accuracy"), 2, metric.positive)
    values = np.nan_to_num(judge.from_counts(hits, predicted, actual), nan=-1).round(12)
    chosen = np.empty(len(values))
    for block, row in enumerate(values):  # the middle of a stretch of equally good cuts
        best = np.flatnonzero(row == row.max())
        stretch = max(np.split(best, np.flatnonzero(np.diff(best) > 1) + 1), key=len)
        chosen[block] = (lower[stretch[0]] + upper[stretch[-1]]) / 2
    return Cuts(chosen[blocks], float(chosen[-1]))
