"""Probabilities from scores: softmax(slope * score + intercept), fitted to held-out scores (Platt scaling)."""

from typing import NamedTuple

import numpy as np
import torch

from torch_hw.runtime.arrays import Floats, Ints

_CELLS = 1 << 14  # rows times classes that the fit looks at; it has few parameters
_LEAST_ROWS_A_CLASS, _MOST_CELLS = 100, 1 << 20
_FARTHEST = 1e4  # typical scores; past this an outlier would steer the slope


def _by_class(scores: Floats) -> Floats:
    """[classes, rows] in float64. With two classes, the first scores 0."""
    table = scores.T.astype(np.float64, order="C")
    return np.concatenate([np.zeros_like(table), table]) if len(table) == 1 else table


def _log_softmax(logits: Floats) -> Floats:
    return torch.from_numpy(logits).log_softmax(0).numpy()


class Calibration(NamedTuple):
    slope: float
    intercepts: Floats  # one a class

    @classmethod
    def of_log_odds(cls, classes: int) -> "Calibration":
        return cls(1.0, np.zeros(classes))

    def log_probabilities(self, scores: Floats) -> Floats:
        """[rows, classes]."""
        return _log_softmax(self.slope * _by_class(scores) + self.intercepts[:, None]).T

    def score_at(self, probability: float) -> float:
        """Where the later of two classes has that probability. With no slope, a score beyond all others."""
        gap = np.log(probability / (1 - probability)) - (self.intercepts[1] - self.intercepts[0])
        return float(gap / self.slope if self.slope else np.copysign(1e6, gap))


class HeldOut(NamedTuple):
    """What a calibration needs of the held-out rows: evenly spaced ones of each class."""

    scores: Floats
    labels: Ints
    masses: Floats  # restore the classes' shares
    counts: Ints  # of each class

    @classmethod
    def thinned(cls, scores: Floats, labels: Ints, classes: int, weights: Floats | None) -> "HeldOut":
        counts = np.bincount(labels, minlength=classes)
        most = max(min(_LEAST_ROWS_A_CLASS, _MOST_CELLS // classes**2), _CELLS // classes**2)
        by_class = np.split(np.argsort(labels.astype(np.int16), kind="stable"), np.cumsum(counts)[:-1])
        kept = [rows[:: 1 + len(rows) // (most + 1)] for rows in by_class]
        rows = np.concatenate(kept)
        masses = (counts / np.maximum(1, [len(some) for some in kept]))[labels[rows]]
        masses = masses if weights is None else masses * weights[rows] / weights.mean()
        return cls(scores[rows], labels[rows], masses, counts)

    def calibrate(self) -> Calibration:
        """The intercepts stay only if the data calls for them, so that labels and probabilities otherwise agree."""
        from scipy.optimize import minimize  # slow to import, and needed only here

        table, classes, rows = _by_class(self.scores), len(self.counts), self.masses.sum()
        gaps = table.max(0) - table.min(0)
        unit = float(np.median(gaps)) or float(gaps.max()) or 1.0
        table = np.maximum((table - table.max(0)) / unit, -_FARTHEST)
        # Platt's soft targets keep the slope finite on separable data.
        doubt, shares = 1 / (self.counts[self.labels] + 2), self.masses / rows
        targets = shares * np.where(np.arange(classes)[:, None] == self.labels, 1 - doubt, doubt / (classes - 1))

        def loss(parameters: Floats) -> tuple[float, Floats]:
            """Of the slope and then, if there are any, the intercepts."""
            logs = _log_softmax(parameters[0] * table + (parameters[1:, None] if len(parameters) > 1 else 0))
            errors = np.exp(logs) * shares - targets
            return -(targets * logs).sum(), np.append((errors * table).sum(), errors.sum(1))[: len(parameters)]

        def fit(start: Floats) -> tuple[Floats, float]:
            # Scores that are no better than chance must not be read upside down.
            bounds = [(0, None)] + [(None, None)] * (len(start) - 1)
            options = {"ftol": 1e-8, "maxiter": 60}
            found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
            return found.x, found.fun

        plain, plain_loss = fit(np.ones(1))
        full, full_loss = fit(np.append(plain, np.zeros(classes)))
        if not plain[0] or 2 * rows * (plain_loss - full_loss) > (classes - 1) * np.log(rows):  # Schwarz's criterion
            return Calibration(float(full[0] / unit), full[1:])
        return Calibration(float(plain[0] / unit), np.zeros(classes))
