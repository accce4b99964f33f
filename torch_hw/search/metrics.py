"""Metrics for all folds and candidates at once, defined as in scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_hw.data.labels import class_index
from torch_hw.runtime import threads
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import jit

DEFAULT_METRIC = "accuracy"
METRICS = ("accuracy", "balanced_accuracy", "f1", "f1_macro", "matthews_corrcoef", "roc_auc")


@dataclass(frozen=True)
class Metric:
    name: str
    classes: int
    positive: int = 1  # the class whose F1 counts, of two

    @classmethod
    def named(cls, name: Any, classes: np.ndarray, positive: Any = None) -> "Metric":
        if not isinstance(name, str) or name not in METRICS:
            raise InputError(f"the metric must be one of {', '.join(METRICS)}, not {name!r}")
        if positive is not None and len(classes) != 2:
            raise InputError(f"a positive label applies to two classes, and the data has {len(classes)}")
        return cls(name, len(classes), 1 if positive is None else class_index(positive, classes, "the positive label"))

    def of(
        self, scores: np.ndarray, labels: np.ndarray, starts: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """[folds, candidates] from [slots, candidates, outputs] scores; NaN where a fold leaves it undefined."""
        weights = np.ones(len(labels)) if weights is None else weights
        if self.name == "roc_auc":
            return _roc_auc(scores, labels, starts, weights)
        # With one row a fold, as in leave-one-out, the tables would dwarf the scores.
        step = max(1, (1 << 22) // (self.classes * scores.shape[1]))
        spans = threads.spans(len(starts) - 1, step)
        return np.concatenate([self._from_counts(scores, labels, starts[s.start : s.stop + 1], weights) for s in spans])

    def overall(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Of one model's [rows, outputs] scores."""
        table = np.ascontiguousarray(scores).reshape(len(scores), 1, -1)
        return float(self.of(table, labels, np.array([0, len(labels)]), weights)[0, 0])

    def _from_counts(
        self, scores: np.ndarray, labels: np.ndarray, starts: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        hits, predicted = np.zeros((2, len(starts) - 1, self.classes, scores.shape[1]))
        actual = np.zeros((len(starts) - 1, self.classes, 1))
        arrays = (scores, labels, weights, starts, hits, predicted, actual)
        threads.over_range(lambda first, last: _count(*arrays, first, last), len(actual), scores.size / 4)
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
        return (
            np.nan_to_num(f1[:, self.positive]) if self.name == "f1" and self.classes == 2 else mean_of_defined(f1, 1)
        )


def mean_of_defined(values: np.ndarray, axis: int) -> np.ndarray:
    """NumPy's nanmean, without its warning when nothing is defined."""
    defined = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(defined, values, 0).sum(axis) / defined.sum(axis)


@jit
def _count(
    scores: Any, labels: Any, weights: Any, starts: Any, hits: Any, predicted: Any, actual: Any, first: int, last: int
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


def _roc_auc(scores: np.ndarray, labels: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With more than two classes, the mean over classes of each against the rest."""
    _, candidates, outputs = scores.shape
    areas = np.empty((len(starts) - 1, outputs, candidates))

    def fill(cell: tuple[int, int]) -> None:
        fold, output = cell
        slots = slice(starts[fold], starts[fold + 1])
        table = np.ascontiguousarray(scores[slots, :, output].T)
        _areas(table, table.argsort(1), labels[slots] == (output if outputs > 1 else 1), weights[slots], areas[cell])

    threads.run(fill, [(fold, output) for fold in range(len(areas)) for output in range(outputs)], 10 * scores.size)
    return mean_of_defined(areas, 1)


@jit
def _areas(scores: Any, orders: Any, positive: Any, weights: Any, areas: Any) -> None:
    for candidate in range(len(scores)):
        order, row = orders[candidate], scores[candidate]
        area = negatives = positives = tied_negatives = tied_positives = 0.0
        for at in range(len(order)):
            tied_positives += weights[order[at]] * positive[order[at]]
            tied_negatives += weights[order[at]] * (not positive[order[at]])
            if at + 1 == len(order) or row[order[at + 1]] != row[order[at]]:
                area += tied_positives * (negatives + tied_negatives / 2)
                negatives, positives = negatives + tied_negatives, positives + tied_positives
                tied_negatives = tied_positives = 0.0
        areas[candidate] = area / (negatives * positives)
