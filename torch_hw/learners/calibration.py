"""Probabilities from scores: softmax(slope * score + intercept), fitted to held-out scores (Platt scaling)."""

from typing import NamedTuple

import numpy as np
import torch

_CELLS = 1 << 14  # rows times classes that the fit looks at; it has few parameters
_LEAST_ROWS_A_CLASS = 100
_FARTHEST = 1e4  # typical scores; past this an outlier would steer the slope


class Calibration(NamedTuple):
    slope: float
    intercepts: np.ndarray  # one a class

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self.slope * _by_class(scores) + self.intercepts[:, None]).T


def _by_class(scores: np.ndarray) -> np.ndarray:
    """[classes, rows] in float64. With two classes, the first scores 0."""
    table = scores.T.astype(np.float64, order="C")
    return np.concatenate([np.zeros_like(table), table]) if len(table) == 1 else table


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the first axis."""
    odds = np.exp(logits - logits.max(0))
    return odds / odds.sum(0)


def from_log_odds(scores: np.ndarray) -> np.ndarray:
    """[rows, classes] log-probabilities, from scores that already are log-odds or log-probabilities."""
    table = _by_class(scores)
    table -= table.max(0)
    return (table - np.log(np.exp(table).sum(0))).T


def calibrate(scores: np.ndarray, labels: np.ndarray, classes: int, weights: np.ndarray | None) -> Calibration:
    """The intercepts stay only if the data calls for them, so that labels and probabilities otherwise agree."""
    counts = np.bincount(labels, minlength=classes)
    rows, masses = _thin(labels, counts, weights)
    table, labels = _by_class(scores[rows]), labels[rows]
    gaps = table.max(0) - table.min(0)
    unit = float(np.median(gaps)) or float(gaps.max()) or 1.0
    table = np.maximum((table - table.max(0)) / unit, -_FARTHEST)
    # Platt's soft targets keep the slope finite on separable data.
    doubt = 1 / (counts[labels] + 2)
    targets = np.where(np.arange(classes)[:, None] == labels, 1 - doubt, doubt / (classes - 1))

    fit = _Fit(table, targets, masses)
    full, loss = fit.minimise(np.append(1.0, np.zeros(classes)), slice(None))
    if full[0] <= 0:  # scores that are no better than chance must not be read upside down
        return Calibration(0.0, fit.minimise(np.zeros(classes + 1), slice(1, None))[0][1:])
    plain, plain_loss = fit.minimise(np.append(full[0], np.zeros(classes)), slice(1))
    needed = plain[0] <= 0 or 2 * (plain_loss - loss) > (classes - 1) * np.log(counts.sum())  # Schwarz's criterion
    chosen = full if needed else plain
    return Calibration(float(chosen[0] / unit), chosen[1:])


def _thin(labels: np.ndarray, counts: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced rows of each class, with masses that restore the classes' shares."""
    most = max(_LEAST_ROWS_A_CLASS, _CELLS // len(counts) ** 2)
    by_class = np.split(np.argsort(labels.astype(np.int16), kind="stable"), np.cumsum(counts)[:-1])
    kept = [rows[:: 1 + len(rows) // most] for rows in by_class]
    rows = np.concatenate(kept)
    masses = (counts / np.maximum(1, [len(some) for some in kept]))[labels[rows]]
    return rows, masses if weights is None or not weights.any() else masses * weights[rows] / weights.mean()


class _Fit(NamedTuple):
    """Newton's method on the log-loss. The parameters are the slope and then the intercepts."""

    table: np.ndarray
    targets: np.ndarray
    masses: np.ndarray

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = parameters[0] * self.table + parameters[1:, None]
        logits -= logits.max(0)
        odds = np.exp(logits)
        totals = odds.sum(0)
        return float(((np.log(totals) - (self.targets * logits).sum(0)) * self.masses).sum()), odds / totals

    def minimise(self, parameters: np.ndarray, free: slice) -> tuple[np.ndarray, float]:
        loss, p = self.evaluate(parameters)
        for _ in range(100):
            errors, mass = (p - self.targets) * self.masses, p * self.masses
            centred = self.table - (p * self.table).sum(0)
            gradient = np.append((errors * self.table).sum(), errors.sum(1))
            hessian = np.diag(np.append((mass * centred**2).sum(), mass.sum(1)) * (1 + 1e-9) + 1e-9)
            hessian[0, 1:] = hessian[1:, 0] = (mass * centred).sum(1)
            # Through torch: NumPy's BLAS threads would go on spinning, on the cores that the next job needs.
            hessian[1:, 1:] -= (torch.from_numpy(mass) @ torch.from_numpy(p).T).numpy()
            step = np.zeros_like(parameters)
            step[free] = np.linalg.solve(hessian[free, free], gradient[free])
            if step @ gradient < 1e-3:
                break
            step /= max(1, abs(step[1:]).max() / 5)
            for _ in range(60):
                new_loss, new_p = self.evaluate(parameters - step)
                if new_loss < loss:
                    break
                step /= 2
            else:
                break
            parameters, loss, p = parameters - step, new_loss, new_p
        return parameters, loss
