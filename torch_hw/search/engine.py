"""Cross-validation of a grid, through the learners' common interface."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.schema import Schema
from torch_hw.features.filling import learn_fill
from torch_hw.learners.base import Learner
from torch_hw.learners.calibration import calibrate
from torch_hw.learners.model import Model, Prepared, choose_device, runtime_on, train, with_fill
from torch_hw.runtime import memory, threads
from torch_hw.runtime.context import Progress, Runtime, exact_products
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import note
from torch_hw.runtime.team import ALONE, Team
from torch_hw.search.grid import Candidate, rising_edges
from torch_hw.search.metrics import Metric, mean_of_defined

TIE_DIGITS = 12  # means that agree this far are tied


@dataclass(frozen=True, eq=False)
class Search:
    learner: Learner[Any]
    prepared: Prepared
    candidates: Sequence[Candidate]
    fold_scores: np.ndarray  # [candidates, folds], or one pooled column; all NaN for a candidate that diverged
    best: int
    held_out: tuple[np.ndarray, np.ndarray] | None  # rows, and the winner's [rows, outputs] scores on them

    @property
    def means(self) -> np.ndarray:
        return mean_of_defined(self.fold_scores, 1)

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt(mean_of_defined((self.fold_scores - self.means[:, None]) ** 2, 1))

    def refit(self, schema: Schema, progress: Progress | None = None, trace: bool = False, **changes: Any) -> Model:
        """The winner trained on all rows, with probabilities calibrated on its held-out scores."""
        data = self.prepared.data
        model = train(
            self.learner,
            replace(self.candidates[self.best].settings, **changes),
            self.prepared,
            schema,
            progress,
            trace,
        )
        if self.held_out:
            rows, scores = self.held_out
            weights = None if data.weights is None else data.weights[rows]
            model.calibration = calibrate(scores, data.labels[rows], len(data.classes), weights)
        return model

    def where(self, axis: str, value: Any) -> "Search":
        """The search as if that axis had had only that value. Its refit has no probabilities."""
        kept = [at for at, candidate in enumerate(self.candidates) if candidate.point[axis] == value]
        candidates, fold_scores = [self.candidates[at] for at in kept], self.fold_scores[kept]
        return Search(
            self.learner, self.prepared, candidates, fold_scores, _winner(self.learner, candidates, fold_scores), None
        )

    def note_edges(self) -> None:
        for axis, direction in rising_edges(self.candidates, self.means, self.best):
            advice = f"try a {direction} {self.learner.axis_settings.get(axis, axis)}"
            note(f"the best {axis} is on the edge of the grid and scores still rise toward it; {advice}")


def search(
    learner: Learner[Any],
    prepared: Prepared,
    candidates: Sequence[Candidate],
    plan: Sequence[Folds],
    metric: Metric,
    progress: Progress | None = None,
    team: Team = ALONE,
) -> Search:
    data, first = prepared.data, candidates[0].settings
    data = replace(data, X=data.X.astype(first.dtype))
    rows, sizes = (
        np.concatenate([folds.rows for folds in plan]),
        np.concatenate([np.diff(folds.starts) for folds in plan]),
    )
    # One row says nothing of F1 or AUC, so leave-one-out pools its predictions.
    pooled = metric.name != "accuracy" and sizes.max() == 1
    starts = np.array([0, len(rows)]) if pooled else np.append(0, np.cumsum(sizes))
    labels, weights = data.labels[rows], None if data.weights is None else data.weights[rows]
    runtime = runtime_on(choose_device(learner, first, data, len(candidates) * len(sizes)), first, progress)

    candidate_bytes = len(rows) * data.outputs * runtime.dtype.itemsize
    memory.require(
        candidate_bytes + 8 * len(starts) * len(candidates), "the held-out scores", "use fewer rows or folds"
    )
    fold_scores = np.full((len(candidates), len(starts) - 1), np.nan)
    best, held_out = 0, None
    for chunk in _chunks(
        learner, candidates, team.least(min(runtime.budget, memory.host_limit()) // 4 // candidate_bytes)
    ):
        settings = [candidates[at].settings for at in chunk]
        scores = _held_out_scores(learner, data, plan, settings, runtime.part(len(chunk) / len(candidates)), team)
        with np.errstate(over="ignore", invalid="ignore"):
            finite = np.isfinite(np.einsum("ij->j", scores.reshape(len(rows), -1))).reshape(len(chunk), -1).all(1)
        fold_scores[chunk] = np.where(finite, metric.of(scores, labels, starts, weights), np.nan).T
        if finite.any() and np.isnan(fold_scores[chunk]).all():
            raise InputError(
                f"{metric.name} is undefined in every fold, as none holds out two classes; use fewer folds"
            )
        best = _winner(learner, candidates, fold_scores)
        if best in chunk:
            held_out = rows, scores[:, chunk.index(best)].copy()
        del scores
    if np.isnan(fold_scores[best]).all():
        raise InputError(f"every candidate diverged; {learner.cure_for_divergence}")
    return Search(learner, prepared, candidates, fold_scores, best, held_out)


def _winner(learner: Learner[Any], candidates: Sequence[Candidate], fold_scores: np.ndarray) -> int:
    """The highest mean, and among equals the simplest model."""
    means = np.nan_to_num(mean_of_defined(fold_scores, 1).round(TIE_DIGITS), nan=-np.inf)
    return min(
        np.flatnonzero(means == means.max()).tolist(), key=lambda at: learner.complexity(candidates[at].settings)
    )


def _chunks(learner: Learner[Any], candidates: Sequence[Candidate], most: int) -> Iterator[list[int]]:
    """Candidates that can share a sweep, few enough at a time for their held-out scores to fit."""
    sweeps: dict[str, list[int]] = {}
    for at, candidate in enumerate(candidates):
        shared = [
            item
            for item in sorted(candidate.point.items())
            if learner.axis_settings.get(item[0], item[0]) not in learner.lane_settings
        ]
        sweeps.setdefault(repr(shared), []).append(at)
    for members in sweeps.values():
        pieces = -(-len(members) // max(1, most))
        for span in threads.spans(len(members), -(-len(members) // pieces)):
            yield members[span]


def _own_share(learner: Learner[Any], folds: int, candidates: int, team: Team) -> tuple[slice, slice]:
    """This rank's folds and candidates. Ranks divide what the learner prefers, and the other if there are more."""
    totals = (folds, candidates) if learner.ranks_share_folds else (candidates, folds)
    major = min(team.size, totals[0])
    place, turn = team.rank % major, team.rank // major
    minor = len(range(place, team.size, major))
    first = slice(totals[0] * place // major, totals[0] * (place + 1) // major)
    second = slice(totals[1] * turn // minor, totals[1] * (turn + 1) // minor)
    return (first, second) if learner.ranks_share_folds else (second, first)


def _held_out_scores(
    learner: Learner[Any], data: Dataset, plan: Sequence[Folds], candidates: Sequence[Any], runtime: Runtime, team: Team
) -> np.ndarray:
    scores = runtime.zeros(sum(len(folds.rows) for folds in plan), len(candidates), data.outputs)
    own_folds, own = _own_share(learner, sum(map(len, plan)), len(candidates), team)
    fold = slot = 0
    for folds in plan:
        span = slice(max(0, own_folds.start - fold), min(len(folds), own_folds.stop - fold))
        if span.start < span.stop and own.start < own.stop:
            share = runtime.part((span.stop - span.start) / (own_folds.stop - own_folds.start))
            with exact_products(runtime.device):
                _score_folds(
                    learner, data, folds.subset(span), candidates[own], share, scores[slot:][folds.slots(span), own]
                )
        fold, slot = fold + len(folds), slot + len(folds.rows)
    scores = scores.cpu()
    team.add_up(scores)
    return scores.numpy()


def _score_folds(
    learner: Learner[Any], data: Dataset, folds: Folds, candidates: Sequence[Any], runtime: Runtime, out: Tensor
) -> None:
    if not data.has_missing:
        learner.held_out_scores(data, folds, candidates, runtime, out)
        return
    for fold, slots in folds.one_by_one():
        filled = with_fill(data, learn_fill(data.X, fold.training_rows()))
        learner.held_out_scores(filled, fold, candidates, runtime.part(1 / len(folds)), out[slots])
