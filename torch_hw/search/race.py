"""Several learners on the same folds, within a time that is bounded however large the data is.

What a learner cannot search in its allowance, it searches on a sample of the rows. Times are estimates from
operation counts, so without a budget every choice depends on the data and the seed alone. With one, the
estimates are corrected by the clock.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, sqrt

import numpy as np

from torch_hw.learners.base import Size, rounded
from torch_hw.learners.model import Model
from torch_hw.learners.prepared import Prepared
from torch_hw.runtime import threads
from torch_hw.runtime.context import Progress, share_of
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import note
from torch_hw.search.engine import Search, search
from torch_hw.search.grid import Request, candidates_of
from torch_hw.search.selection import Contest
from torch_hw.search.splits import stratified_sample
from torch_hw.search.task import Task

# Seconds on two cores, where there is no budget: for all learners with no trial, for a trial, for each learner's
# search after one, and for the refit.
_OUTRIGHT, _TRIAL, _SEARCH, _REFIT = 12.0, 4.0, 8.0, 25.0
_FEWEST_ROWS, _ROWS_A_CLASS, _PLANNED_ROWS = 300, 4, 20_000
_HOPELESS = 0.02  # behind the leader in a trial, beyond the noise


class _OutOfTime(Exception):
    pass


@dataclass(eq=False)
class Entry:
    """A learner's line on the leaderboard."""

    request: Request
    search: Search | None = None
    remark: str = ""  # why it did not run, or not on all rows
    is_out: bool = False
    pace: float = 1.0  # its real seconds for an estimated one
    planned: list[object] = field(default_factory=list)  # its candidates' settings, for estimates


@dataclass(frozen=True)
class Race:
    entries: list[Entry]
    best: Search
    model: Model | None  # unless another rank refits


class _Racer:
    def __init__(
        self, requests: Sequence[Request], task: Task, deadline: float | None, progress: Progress | None
    ) -> None:
        self.task, self.deadline, self.progress = task, deadline, progress
        self.entries, self.seed = [Entry(request) for request in requests], requests[0].settings.random_state
        self.least = min(len(task.sizes), _ROWS_A_CLASS)
        self.fewest = min(len(task.data), max(_FEWEST_ROWS, self.least * len(task.data.classes)))
        self.workers = 2 if deadline is None else min(8, threads.count()) * task.team.size

    @property
    def left(self) -> float:
        """Seconds, the same on every rank."""
        if self.deadline is None:
            return inf
        return self.task.team.least(int(1000 * (self.deadline - time.perf_counter()))) / 1000

    @property
    def running(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.is_out]

    def sample(self, rows: int) -> Task:
        data = self.task.data
        return self.task if rows >= len(data) else self.task.among(stratified_sample(data, rows, self.seed, self.least))

    def seconds(self, entry: Entry, rows: int, refit: bool = False) -> float:
        learner, data = entry.request.learner, self.task.data
        size = Size.of(data, 1 if refit else len(self.task.sizes), data.has_missing)._replace(rows=rows)
        if rows > learner.most_rows:
            return inf
        if refit and entry.search:
            return entry.pace * learner.seconds([entry.search.winner.settings], size).cpu / min(1.5, self.workers)
        seconds = learner.total_seconds(entry.planned, size).cpu
        if size.sweeps > 1 and self.deadline is None:  # what no sample would save is no reason to lose a learner
            least = size._replace(rows=self.fewest)
            shared = learner.seconds(entry.planned, least._replace(folds=size.sweeps))
            seconds -= learner.total_seconds(entry.planned, least).cpu - shared.cpu
        return entry.pace * seconds / self.workers

    def affordable(self, entries: Sequence[Entry], allowance: float, refit: bool = False) -> int:
        """The most rows on which they all finish in time."""
        rows = len(self.task.data)
        while rows > self.fewest and sum(self.seconds(entry, rows, refit) for entry in entries) > allowance:
            rows = max(self.fewest, int(rounded(rows * 0.85)))
        return rows

    def leave_out(self, entry: Entry, reason: str) -> None:
        entry.is_out, entry.remark = True, reason

    def run(self, entry: Entry, task: Task, share: float) -> None:
        progress, started = share_of(self.progress, share), time.perf_counter()
        is_spare = not entry.request.given_axes and any(other.search for other in self.entries)
        can_stop = self.deadline and self.task.team.size == 1 and is_spare
        latest = started + 0.85 * self.left if can_stop else inf

        def advance(done: float) -> None:
            if progress:
                progress(done)
            if time.perf_counter() > latest:
                raise _OutOfTime

        try:
            if started > latest:
                raise _OutOfTime
            entry.search = search([entry.request], task, advance if can_stop or progress else None)
        except _OutOfTime:
            entry.remark, entry.is_out = "the time budget ran out", entry.search is None
            return
        except InputError as error:
            if self.task.team.size > 1 or self.running == [entry]:  # ranks must not fall out of step
                raise
            self.leave_out(entry, str(error))
            return
        entry.remark = "" if task is self.task else f"searched on {len(task.data):,} rows, to save time"
        if self.deadline is not None:
            taken = -self.task.team.least(int(1000 * (started - time.perf_counter()))) / 1000
            entry.pace *= float(np.clip((taken + 0.02) / (self.seconds(entry, len(task.data)) + 0.02), 0.2, 5))

    def plan(self) -> None:
        task = self.sample(_PLANNED_ROWS)
        for entry in self.entries:
            prepared = Prepared.of(task.data, task.schema, entry.request.learner, entry.request.settings)
            entry.planned = [candidate.settings for candidate in candidates_of(entry.request, prepared)]

    def trial(self) -> None:
        """On a small sample, to drop the learners that are far behind."""
        entries = [entry for entry in self.running if not entry.request.given_axes]
        entries.sort(key=lambda entry: self.seconds(entry, self.fewest))
        task = self.sample(self.affordable(entries, _TRIAL if self.deadline is None else 0.15 * self.left))
        for entry in entries:
            self.run(entry, task, 0.1 / len(entries))
        sign, tried = task.metric.sign, {entry: entry.search for entry in entries if entry.search}
        leader = max(tried.values(), key=lambda result: sign * result.score, default=None)
        for entry in entries if task is not self.task else []:
            is_cheap = self.seconds(entry, len(self.task.data)) < min(_SEARCH / 16, self.left / 50)
            if leader and (own := tried.get(entry)) and not is_cheap:
                noise = sqrt(sum((result.spread or 0.1) ** 2 for result in (own, leader)) / len(task.sizes))
                # More rows help trees and kernels the most, so they are given more doubt.
                doubt = 1 if entry.request.learner.name in ("svm", "bayes") else 2
                if sign * (leader.score - own.score) > doubt * _HOPELESS + 2 * noise:
                    self.leave_out(entry, f"dropped, as it was far behind on {len(task.data):,} rows")

    def drop_slow(self) -> None:
        """Those that no sample would bring within the time, as with very many classes. The quickest always runs."""
        seconds = {entry: self.seconds(entry, self.fewest) for entry in self.entries}
        allowance = max(min(seconds.values()), _SEARCH if self.deadline is None else self.left / 2)
        for entry in self.entries:
            if seconds[entry] > allowance and not entry.request.given_axes:
                self.leave_out(entry, "even a sample would take too long")

    def searches(self) -> None:
        rows = len(self.task.data)
        total = sum(self.seconds(entry, rows) for entry in self.running)
        is_outright = total <= (_OUTRIGHT if self.deadline is None else 0.3 * self.left)
        if not is_outright:
            self.trial()
        waiting = sorted(self.running, key=lambda entry: (not entry.request.given_axes, self.seconds(entry, rows)))
        for at, entry in enumerate(waiting):
            allowance = _SEARCH if self.deadline is None else 0.7 * self.left / (len(waiting) - at + 0.3)
            size = rows if is_outright or entry.request.given_axes else self.affordable([entry], allowance)
            before = len(entry.search.task.data) if entry.search else 0
            if size > 1.3 * before or size == rows > before:
                self.run(entry, self.sample(size), 0.8 / len(waiting))
            if entry.request.given_axes and self.left < 0:
                note(f"the grid given for {entry.request.learner.name} was run in full, which overran the time budget")

    def winner(self) -> Entry:
        finishers = [(entry, entry.search) for entry in self.running if entry.search]
        finishers = finishers or [(entry, entry.search) for entry in self.entries if entry.search]
        leader = max((result for _, result in finishers), key=lambda result: result.task.metric.sign * result.score)
        contest = Contest[int](leader.task, lambda at: (at,))
        for at, (_, result) in enumerate(finishers):
            if len(result.task.data) == len(leader.task.data):
                contest.enter([at], np.array([result.score]), result.held_out[:, None])
        assert contest.winner
        return finishers[contest.winner[0]][0]

    def refit(self, entry: Entry, allowance: float, curve: bool) -> Model:
        assert entry.search
        rows = max(len(entry.search.task.data), self.affordable([entry], allowance, refit=True))
        data, request, prepared = self.sample(rows).data, entry.request, None
        if len(data) != len(entry.search.task.data):
            prepared = Prepared.of(data, self.task.schema, request.learner, request.settings)
        if len(data) < len(self.task.data):
            entry.remark += f"; refitted on {len(data):,} of the {len(self.task.data):,}"
        return entry.search.refit(share_of(self.progress, 0.15), curve, prepared)


def race(
    requests: Sequence[Request],
    task: Task,
    deadline: float | None = None,
    progress: Progress | None = None,
    curve: bool = False,
) -> Race:
    """`deadline` is a reading of `time.perf_counter`."""
    racer = _Racer(requests, task, deadline, progress)
    racer.plan()
    racer.drop_slow()
    racer.searches()
    winner, allowance = racer.winner(), _REFIT if deadline is None else 0.7 * racer.left
    model = racer.refit(winner, allowance, curve) if task.team.leads else None
    for entry in racer.entries:
        if entry.remark:
            note(f"{entry.request.learner.name}{' is left out' * (entry.search is None)}: {entry.remark}")
    assert winner.search
    return Race(racer.entries, winner.search, model)


def checked_budget(seconds: object) -> float | None:
    if seconds is None:
        return None
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not 0 < seconds < inf:
        raise InputError(f"the time budget must be a number of seconds above 0, not {seconds!r}")
    return seconds
