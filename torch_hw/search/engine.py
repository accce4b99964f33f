"""Cross-validation of a grid. The scripts, the estimators and the study all search through `search`."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.data.dataset import Folds
from torch_hw.data.labels import decide
from torch_hw.learners.base import Learner, Size
from torch_hw.learners.model import Model, backend_for
from torch_hw.learners.prepared import Prepared
from torch_hw.learners.training import choose_device, train
from torch_hw.runtime import memory, threads
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.context import Progress
from torch_hw.runtime.devices import exact_products
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import SIDE
from torch_hw.runtime.team import Team
from torch_hw.search.grid import Candidate, Request, candidates_of
from torch_hw.search.metrics import mean_of_defined
from torch_hw.search.selection import Contest
from torch_hw.search.task import Task
from torch_hw.search.thresholds import Cuts


@dataclass(frozen=True, eq=False)
class Search:
    task: Task
    candidates: Sequence[Candidate]
    fold_scores: Floats  # [candidates, folds], or one pooled column; all NaN for a candidate that diverged
    best: int
    held_out: Floats  # the winner's [slots, outputs] scores, before any cut

    @property
    def winner(self) -> Candidate:
        return self.candidates[self.best]

    @property
    def learner(self) -> Learner[Any]:
        return self.winner.request.learner

    @cached_property
    def means(self) -> Floats:
        return mean_of_defined(self.fold_scores, 1)

    @property
    def deviations(self) -> Floats:
        return np.sqrt(mean_of_defined((self.fold_scores - self.means[:, None]) ** 2, 1))

    @property
    def score(self) -> float:
        return float(self.means[self.best])

    @property
    def spread(self) -> float | None:
        """The standard deviation of the winner's score over the folds, unless they were pooled."""
        return float(self.deviations[self.best]) if self.fold_scores.shape[1] > 1 else None

    @cached_property
    def cuts(self) -> Cuts | None:
        return self.task.cuts(self.held_out)

    @cached_property
    def decisions(self) -> Floats:
        """The winner's held-out scores, less the cuts that were chosen without them."""
        return self.held_out if self.cuts is None else self.held_out - self.cuts.by_slot[:, None]

    @property
    def predictions(self) -> Ints:
        return decide(self.decisions)

    def refit(
        self, progress: Progress | None = None, curve: bool = False, prepared: Prepared | None = None, **changes: Any
    ) -> Model:
        """The winner trained on all rows, with the probabilities and the cut that its held-out scores give."""
        settings = replace(self.winner.settings, **changes)
        model = train(self.learner, settings, prepared or self.winner.prepared, progress, curve)
        model = replace(model, calibrated_by=self.task.held_out(self.held_out), positive=self.task.metric.positive)
        return model if self.cuts is None else model.with_cut(self.cuts.final)


def search(requests: Sequence[Request], task: Task, progress: Progress | None = None) -> Search:
    """The requests are for one learner, and their candidates compete as one grid."""
    learner = requests[0].learner
    shared = requests[0].prepared or Prepared.of(task.data, task.schema, learner, requests[0].settings)
    candidates = [candidate for request in requests for candidate in candidates_of(request, request.prepared or shared)]
    team, settings = task.team, [candidate.settings for candidate in candidates]
    if team.size > 1:
        job = repr((task.schema, task.metric, task.threshold, [own.portable() for own in settings])).encode()
        digest = hashlib.sha256(job)
        for array in task.data.X.values, task.rows, task.labels:
            digest.update(array.tobytes())
        team.agree(digest.digest())
    data, apart = candidates[0].prepared.data, candidates[0].prepared.refitted is not None
    device = choose_device(learner, settings, data, Size.of(data, len(task.sizes), apart))
    backend = backend_for(learner, settings[0], device, progress)
    candidate_bytes = len(task.rows) * task.data.outputs * backend.dtype.itemsize
    table_bytes = 8 * len(task.sizes) * len(candidates)
    memory.require(candidate_bytes + table_bytes, "the held-out scores", "use fewer rows or folds")

    fold_scores = np.full((len(candidates), len(task.starts) - 1), np.nan)
    contest = Contest[int](task, lambda at: learner.complexity(settings[at]))
    for chunk in _chunks(learner, candidates, team.least(backend.host_memory.count(candidate_bytes, SIDE))):
        share = backend.part(len(chunk) / len(candidates))
        scores = _held_out_scores(learner, candidates[chunk[0]].prepared, task, [settings[at] for at in chunk], share)
        fold_scores[chunk] = task.judge(scores)
        if np.isnan(fold_scores[chunk]).all() and np.isfinite(scores).all():
            raise InputError(f"{task.metric.name} is undefined, as the held-out rows are all of one class")
        contest.enter(chunk, mean_of_defined(fold_scores[chunk], 1), scores)
        del scores
    if contest.winner is None:
        raise InputError(f"every candidate diverged; {learner.cure_for_divergence}")
    return Search(task, candidates, fold_scores, *contest.winner)


def _chunks(learner: Learner[Any], candidates: Sequence[Candidate], most: int) -> Iterator[list[int]]:
    """Candidates that can share a sweep, few enough at a time for their held-out scores to fit."""
    sweeps: dict[tuple[Prepared, str], list[int]] = {}
    for at, candidate in enumerate(candidates):
        shared = [item for item in sorted(candidate.params.items()) if item[0] not in learner.lane_settings]
        sweeps.setdefault((candidate.prepared, repr(shared)), []).append(at)
    for members in sweeps.values():
        chunks = ceil(len(members) / most)
        for span in threads.spans(len(members), ceil(len(members) / chunks)):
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
    learner: Learner[Any], prepared: Prepared, task: Task, candidates: Sequence[Any], backend: Backend
) -> Floats:
    scores = backend.zeros(len(task.rows), len(candidates), task.data.outputs)
    own_folds, own = _own_share(learner, len(task.sizes), len(candidates), task.team)
    fold = slot = 0
    for folds in task.plan:
        span = slice(max(0, own_folds.start - fold), min(len(folds), own_folds.stop - fold))
        if span.start < span.stop and own.start < own.stop:
            share = backend.part((span.stop - span.start) / (own_folds.stop - own_folds.start))
            with exact_products(backend.device):
                out = scores[slot:][folds.slots(span), own]
                _score_folds(learner, prepared, folds.subset(span), candidates[own], share, out)
        fold, slot = fold + len(folds), slot + len(folds.rows)
    if scores.is_cuda:  # several times as fast as into pageable memory
        scores = torch.empty_like(scores, device="cpu", pin_memory=True).copy_(scores)
    scores = scores.cpu()
    task.team.add_up(scores)
    return scores.numpy()


def _score_folds(
    learner: Learner[Any], prepared: Prepared, folds: Folds, candidates: Sequence[Any], backend: Backend, out: Tensor
) -> None:
    if prepared.refitted is None:
        learner.held_out_scores(prepared.data, folds, candidates, backend, out)
        return
    for fold, slots in folds.one_by_one():
        data = prepared.refitted(fold.training_rows())
        learner.held_out_scores(data, fold, candidates, backend.part(1 / len(folds)), out[slots])
