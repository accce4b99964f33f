"""What every candidate of a search is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.schema import Schema
from torch_hw.features.statistics import spread_rows
from torch_hw.learners.calibration import HeldOut
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.team import ALONE, Team
from torch_hw.search.metrics import OF_LABELS, OF_PROBABILITIES, Metric
from torch_hw.search.thresholds import Cuts, Threshold, choose_cuts

_RANKED_SCORES = 1 << 13
_BLOCKS = 10


@dataclass(frozen=True, eq=False)
class Task:
    """Held-out scores are listed by slot: the folds' rows, one fold after another."""

    data: Dataset
    schema: Schema
    plan: list[Folds]
    metric: Metric
    threshold: Threshold = None
    team: Team = ALONE

    @cached_property
    def rows(self) -> Ints:
        return np.concatenate([folds.rows for folds in self.plan])

    @cached_property
    def labels(self) -> Ints:
        return self.data.labels[self.rows]

    @cached_property
    def weights(self) -> Floats | None:
        return None if self.data.weights is None else self.data.weights[self.rows]

    @cached_property
    def sizes(self) -> Ints:
        return np.concatenate([np.diff(folds.starts) for folds in self.plan])

    @cached_property
    def fold_of_slot(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def lacks_a_class(self) -> bool:
        """Whether some fold holds out no row of a class that another does."""
        present, classes = np.count_nonzero(np.bincount(self.labels)), self.metric.classes
        if self.sizes.min() < present:
            return True
        cells = np.bincount(self.fold_of_slot * classes + self.labels)
        return bool(np.count_nonzero(cells) < present * len(self.sizes))

    @cached_property
    def starts(self) -> Ints:
        """Of the runs of slots that are scored apart: the folds or, where one cannot give the metric, all pooled."""
        pooled = self.metric.name not in ("accuracy", *OF_PROBABILITIES) and self.lacks_a_class
        return np.array([0, len(self.rows)]) if pooled else np.append(0, self.sizes.cumsum())

    def among(self, rows: Ints) -> "Task":
        """On a sample of the rows, each in the fold that it had."""
        plan = [folds.among(rows) for folds in self.plan]
        return replace(self, data=self.data.take(rows), plan=[folds for folds in plan if len(folds)])

    def held_out(self, scores: Floats) -> HeldOut:
        return HeldOut.thinned(scores, self.labels, self.metric.classes, self.weights)

    def cuts(self, scores: Floats) -> Cuts | None:
        """For one candidate's [slots, outputs] scores."""
        if self.threshold is None:
            return None
        blocks = (self.fold_of_slot if len(self.sizes) > 1 else np.arange(len(scores))) % _BLOCKS
        return choose_cuts(self.threshold, self.metric, scores[:, 0], self.labels, self.weights, blocks)

    def judge(self, scores: Floats) -> Floats:
        """[candidates, runs] from [slots, candidates, outputs] scores; all NaN for a candidate that diverged."""
        with np.errstate(over="ignore", invalid="ignore"):
            totals = np.einsum("ij->j", scores.reshape(len(scores), -1))
            finite = np.isfinite(totals).reshape(scores.shape[1], -1).all(1)
        if self.metric.name not in OF_PROBABILITIES and (self.threshold is None or self.metric.name not in OF_LABELS):
            return np.where(finite, self.metric.of(scores, self.labels, self.starts, self.weights), np.nan).T
        found = np.full((len(finite), len(self.starts) - 1), np.nan)
        for at in np.flatnonzero(finite):
            own = scores[:, at]
            if self.metric.name in OF_PROBABILITIES:
                own = self.held_out(own).calibrate().log_probabilities(own)
            elif cuts := self.cuts(own):
                own = own - cuts.by_slot[:, None]
            found[at] = self.metric.of(np.ascontiguousarray(own)[:, None], self.labels, self.starts, self.weights)[:, 0]
        return found

    @cached_property
    def _ranked(self) -> tuple[Ints, Ints]:
        """Some slots of each class, and where their folds start."""
        most = max(100, _RANKED_SCORES // self.data.outputs // self.metric.classes)
        slots = np.arange(len(self.rows))
        if len(slots) > most * self.metric.classes:
            kept = np.zeros(len(slots), bool)
            for label in range(self.metric.classes):
                kept[spread_rows(np.flatnonzero(self.labels == label), most)] = True
            slots = np.flatnonzero(kept)
        # Each fold's model has a scale of its own, so folds are ranked apart where they can be.
        apart = not self.lacks_a_class and len(self.sizes) * self.data.outputs <= 60
        return slots, np.searchsorted(slots, np.append(0, self.sizes.cumsum())) if apart else np.array([0, len(slots)])

    def ranking(self, candidates: Sequence[Floats]) -> Floats:
        """How well each candidate ranks the held-out rows: its AUC."""
        slots, starts = self._ranked
        weights = None if self.weights is None else self.weights[slots]
        table = np.stack([scores[slots] for scores in candidates], 1)
        areas = Metric("roc_auc", self.metric.classes).of(table, self.labels[slots], starts, weights)
        return np.nan_to_num(areas, nan=0.5).mean(0)
