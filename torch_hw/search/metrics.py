"""Metrics for all folds and candidates at once, defined as in scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_hw.data.labels import class_index, decide
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Bools, Floats, Ints
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import jit

DEFAULT_METRIC = "accuracy"
OF_LABELS = ("accuracy", "balanced_accuracy", "f1", "f1_macro", "matthews_corrcoef")
OF_RANKS, OF_PROBABILITIES = ("roc_auc", "average_precision"), ("log_loss", "neg_log_loss")
METRICS = OF_LABELS + OF_RANKS + OF_PROBABILITIES
_LARGEST_LOSS = -np.log(np.finfo(float).eps)


@dataclass(frozen=True)
class Metric:
    name: str
    classes: int
    positive: int = 1  # of two classes, the one whose F1 or average precision counts

    @classmethod
    def named(cls, name: Any, classes: np.ndarray, positive: Any = None) -> "Metric":
        if not isinstance(name, str) or name not in METRICS:
            raise InputError(f"the metric must be one of {', '.join(METRICS)}, not {name!r}")
        if positive is not None and len(classes) != 2:
            raise InputError(f"a positive label applies to two classes, and the data has {len(classes)}")
        return cls(name, len(classes), 1 if positive is None else class_index(positive, classes, "the positive label"))

    @property
    def sign(self) -> int:
        """Times which more is better."""
        return -1 if self.name == "log_loss" else 1

    def of(self, scores: Floats, labels: Ints, starts: Ints, weights: Floats | None = None) -> Floats:
        """[folds, candidates] from [slots, candidates, outputs] scores; NaN where a fold leaves it undefined.

        For the log loss, the scores are each class's log-probability.
        """
        weights = np.ones(len(labels)) if weights is None else weights
        if self.name in OF_PROBABILITIES:
            losses = np.minimum(_LARGEST_LOSS, -scores[np.arange(len(labels)), :, labels]) * weights[:, None]
            return -self.sign * np.add.reduceat(losses, starts[:-1]) / np.add.reduceat(weights, starts[:-1])[:, None]
        if self.name in OF_RANKS:
            return self._from_ranks(scores, labels, starts, weights)

        def of_folds(folds: slice) -> Floats:
            hits, predicted = np.zeros((2, folds.stop - folds.start, self.classes, scores.shape[1]))
            actual = np.zeros((len(hits), self.classes, 1))
            arrays = (scores, labels, weights, starts[folds.start : folds.stop + 1], hits, predicted, actual)
            threads.over_range(lambda first, last: _count(*arrays, first, last), len(actual), scores.size / 4)
            return self.from_counts(hits, predicted, actual)

        # With one row a fold, as in leave-one-out, the tables would dwarf the scores.
        spans = threads.spans(len(starts) - 1, (1 << 22) // (self.classes * scores.shape[1]))
        return np.concatenate(list(map(of_folds, spans)))

    def overall(
        self, scores: Floats, labels: Ints, log_probabilities: Callable[[Floats], Floats], weights: Floats | None = None
    ) -> float:
        """Of one model's [rows, outputs] scores. A label of -1, which the model lacks, counts as an error."""
        labels = np.where(labels < 0, (decide(scores) + 1) % self.classes, labels).astype(np.int32)
        table = np.ascontiguousarray(log_probabilities(scores) if self.name in OF_PROBABILITIES else scores)
        return float(self.of(table[:, None], labels, np.array([0, len(labels)]), weights)[0, 0])

    def from_counts(self, hits: Floats, predicted: Floats, actual: Floats) -> Floats:
        """Each has the classes along axis 1."""
        total, correct = actual.sum(1), hits.sum(1)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.name == "accuracy":
                return correct / total
            if self.name == "balanced_accuracy":
                return mean_of_defined(hits / actual, 1)
            if self.name == "matthews_corrcoef":
                spread = (total**2 - (predicted**2).sum(1)) * (total**2 - (actual**2).sum(1))
                return np.where(spread > 0, (correct * total - (predicted * actual).sum(1)) / np.sqrt(spread), 0)
            f1 = 2 * hits / (predicted + actual)
        if self.name == "f1" and self.classes == 2:
            return np.nan_to_num(f1[:, self.positive])
        return mean_of_defined(f1, 1)

    def _from_ranks(self, scores: Floats, labels: Ints, starts: Ints, weights: Floats) -> Floats:
        """With more than two classes, the mean over classes of each against the rest."""
        _, candidates, outputs = scores.shape
        areas = np.empty((len(starts) - 1, outputs, candidates, 2))
        sign = 1 if outputs == 1 and not self.positive else -1

        def fill(cell: tuple[int, int]) -> None:
            slots = slice(starts[cell[0]], starts[cell[0] + 1])
            table = np.multiply(sign, scores[slots, :, cell[1]].T, order="C")
            positive = labels[slots] == (cell[1] if outputs > 1 else self.positive)
            _areas(table, table.argsort(1), positive, weights[slots], areas[cell])

        threads.run(fill, [(fold, output) for fold in range(len(areas)) for output in range(outputs)], 5 * scores.size)
        return mean_of_defined(areas[..., OF_RANKS.index(self.name)], 1)


def mean_of_defined(values: Floats, axis: int) -> Floats:
    """NumPy's nanmean, without its warning when nothing is defined."""
    defined = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(defined, values, 0).sum(axis) / defined.sum(axis)


@jit
def _count(
    scores: Floats,
    labels: Ints,
    weights: Floats,
    starts: Ints,
    hits: Floats,
    predicted: Floats,
    actual: Floats,
    first: int,
    last: int,
) -> None:
    _, candidates, outputs = scores.shape
    for fold in range(first, last):
        for slot in range(starts[fold], starts[fold + 1]):
            label, weight = np.uintp(labels[slot]), weights[slot]
            actual[fold, label, 0] += weight
            if outputs == 1:
                row, tally = scores[slot], hits[fold, label]
                for candidate in range(candidates):
                    tally[candidate] += weight * ((row[candidate, 0] > 0) == (label == 1))
                continue
            for candidate in range(candidates):
                best, highest = 0, scores[slot, candidate, 0]
                for output in range(1, outputs):
                    score = scores[slot, candidate, output]
                    best, highest = (output, score) if score > highest else (best, highest)
                predicted[fold, best, candidate] += weight
                hits[fold, label, candidate] += weight * (best == labels[slot])
        if outputs == 1:
            for side in range(2):
                for candidate in range(candidates):
                    missed = actual[fold, 1 - side, 0] - hits[fold, 1 - side, candidate]
                    predicted[fold, side, candidate] = hits[fold, side, candidate] + missed


@jit
def _areas(scores: Floats, orders: Ints, positive: Bools, weights: Floats, areas: Floats) -> None:
    """Under each candidate's ROC and precision-recall curves. `orders` start at the most positive score."""
    for candidate in range(len(scores)):
        order, row = orders[candidate], scores[candidate]
        roc = precision = negatives = positives = tied_negatives = tied_positives = 0.0
        for at in range(len(order)):
            tied_positives += weights[order[at]] * positive[order[at]]
            tied_negatives += weights[order[at]] * (not positive[order[at]])
            if at + 1 == len(order) or row[order[at + 1]] != row[order[at]]:
                roc += tied_negatives * (positives + tied_positives / 2)
                negatives, positives = negatives + tied_negatives, positives + tied_positives
                precision += tied_positives * positives / (positives + negatives) if tied_positives else 0
                tied_negatives = tied_positives = 0.0
        areas[candidate, 0], areas[candidate, 1] = roc / (negatives * positives), precision / positives
