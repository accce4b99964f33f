"""What the two searching estimators share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import as_array, encode
from torch_hw.data.schema import Schema
from torch_hw.estimators.base import Predictor
from torch_hw.runtime.errors import InputError
from torch_hw.search.metrics import Metric
from torch_hw.search.splits import from_index_pairs, make_folds
from torch_hw.search.task import Task
from torch_hw.search.thresholds import checked_threshold


class Searcher(Predictor):
    cv: Any
    scoring: str
    positive: Any
    threshold: Any

    def _task(self, X: Any, y: Any, groups: Any, data: Dataset, schema: Schema, seed: int) -> Task:
        metric = Metric.named(self.scoring, data.classes, self.positive)
        plan = self._plan(X, as_array(y).ravel(), None if groups is None else as_array(groups), data, seed)
        return Task(data, schema, plan, metric, checked_threshold(self.threshold, metric))

    def _plan(self, X: Any, y: np.ndarray, groups: np.ndarray | None, data: Dataset, seed: int) -> list[Folds]:
        """The user's splits and groups are of all the rows, and `data` lacks those of weight 0."""
        if groups is not None and groups.shape != y.shape:
            raise InputError(f"groups must have one entry for each of the {len(y)} rows")
        if isinstance(self.cv, str) or not (hasattr(self.cv, "split") or isinstance(self.cv, Iterable)):
            kept = groups if groups is None or data.origin is None else groups[data.origin]
            return [make_folds(self.cv, data, seed, kept)]
        rows = X if hasattr(X, "shape") and not hasattr(X, "detach") else np.empty((len(y), 0))
        pairs = self.cv.split(rows, encode(y)[0], groups) if hasattr(self.cv, "split") else self.cv
        plan = from_index_pairs(pairs, len(y))
        return plan if data.origin is None else [some for folds in plan if len(some := folds.among(data.origin))]

    def _metric(self) -> Metric:
        return Metric.named(self.scoring, self._model.classes, self.positive)

    def _has_probabilities(self) -> bool:
        return True
