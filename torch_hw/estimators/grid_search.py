"""The search as a scikit-learn estimator."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import class_index, encode
from torch_hw.estimators.base import Classifier, Predictor
from torch_hw.estimators.classifiers import estimator_of
from torch_hw.estimators.inputs import as_array, checked_weights, training_data
from torch_hw.learners.model import Model, Prepared
from torch_hw.learners.options import options_of
from torch_hw.runtime.errors import InputError
from torch_hw.search.engine import TIE_DIGITS, Search, search
from torch_hw.search.grid import Axes, candidates_of, checked_axes, with_default_axes
from torch_hw.search.metrics import DEFAULT_METRIC, Metric
from torch_hw.search.splits import DEFAULT_FOLDS, from_index_pairs, make_folds


class GridSearch(MetaEstimatorMixin, Predictor):
    """Cross-validate every candidate and fold in one sweep, then refit the winner.

    `param_grid` is a dict of lists, or a list of those. None takes a grid derived from the data, less
    any parameter that the estimator sets. `cv` is a number of shuffled, stratified folds, "loo", a
    scikit-learn splitter, or (train, test) index pairs. `positive` is the class whose F1 counts.
    """

    def __init__(
        self,
        estimator: Classifier,
        param_grid: Any = None,
        cv: Any = DEFAULT_FOLDS,
        scoring: str = DEFAULT_METRIC,
        refit: bool = True,
        positive: Any = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.positive = positive

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.classifier_tags = inner.input_tags, inner.classifier_tags
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None, **fit_params: Any) -> Self:
        """`groups` keeps rows together in a fold. `sample_weight` weighs both training and scoring."""
        if not isinstance(self.estimator, Classifier):
            raise InputError(f"GridSearch tunes torch_hw's estimators, not {type(self.estimator).__name__}")
        if unknown := fit_params.keys() - {"sample_weight"}:
            raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}")
        learner, settings = self.estimator.learner, self.estimator.checked_settings(X)
        data, schema = training_data(X, y, fit_params.get("sample_weight"), settings.dtype)
        metric = Metric.named(self.scoring, data.classes, self.positive)
        plan = self._plan(X, data, None if groups is None else as_array(groups), settings.random_state)
        prepared = Prepared.of(data, learner)
        candidates = candidates_of(learner, settings, prepared.filled, self._grids(settings, prepared.filled))
        result = search(learner, prepared, candidates, plan, metric)
        result.note_edges()

        for stale in ("model_", "best_estimator_"):
            self.__dict__.pop(stale, None)
        self.cv_results_, self.n_splits_ = _results(result), sum(map(len, plan))
        self.best_index_, self.best_params_ = result.best, candidates[result.best].params
        self.best_score_, self.classes_ = float(result.means[result.best]), data.classes
        if self.refit:
            self._adopt(result.refit(schema))
            self.best_estimator_ = estimator_of(self.model_, self.estimator.get_params() | self.best_params_)
        return self

    def _grids(self, settings: Any, data: Dataset) -> list[Axes]:
        learner, grids = self.estimator.learner, self.param_grid
        if grids is None:
            defaults = options_of(learner.settings)
            fixed = {name: getattr(settings, name) for name in learner.lane_settings}
            given = {name: [value] for name, value in fixed.items() if value != defaults[name].default}
            return with_default_axes(learner, settings, data, given)
        several = isinstance(grids, list | tuple) and len(grids)
        return [checked_axes(learner, axes) for axes in (grids if several else [grids])]

    def _plan(self, X: Any, data: Dataset, groups: np.ndarray | None, seed: int) -> list[Folds]:
        if isinstance(self.cv, str) or not (hasattr(self.cv, "split") or isinstance(self.cv, Iterable)):
            return [make_folds(self.cv, data, seed, groups)]
        if hasattr(self.cv, "split"):
            rows = np.empty((len(data), 0)) if hasattr(X, "detach") else X
            return from_index_pairs(self.cv.split(rows, data.labels, groups), len(data))
        return from_index_pairs(self.cv, len(data))

    def _has_probabilities(self) -> bool:
        return bool(self.refit)

    @property
    def _model(self) -> Model:
        if not self.refit:
            raise NotFittedError("a GridSearch with refit=False keeps no model to predict with")
        return super()._model

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The search's own metric."""
        if self.scoring == "accuracy":
            return super().score(X, y, sample_weight)
        scores, (codes, found) = self._model.host_scores(self._rows(X)), encode(as_array(y).ravel())
        if len(codes) != len(scores):
            raise InputError(f"inconsistent numbers of samples: X has {len(scores)} rows and y {len(codes)}")
        labels = np.array([class_index(label, self.classes_, "y") for label in found.tolist()], np.int32)[codes]
        metric = Metric.named(self.scoring, self.classes_, self.positive)
        return metric.overall(scores, labels, checked_weights(sample_weight, len(labels)))


def _results(result: Search) -> dict[str, Any]:
    """Laid out as `GridSearchCV.cv_results_`. Fits share a sweep, so they have no times of their own."""
    params, means = [candidate.params for candidate in result.candidates], result.means
    table: dict[str, Any] = {}
    for name in dict.fromkeys(name for some in params for name in some):
        column = np.ma.masked_all(len(params), object)
        for at, some in enumerate(params):
            if name in some:
                column[at] = some[name]
        numeric = all(isinstance(value, int | float) for value in column.compressed())
        table[f"param_{name}"] = (
            np.ma.array([some.get(name, 0) for some in params], mask=column.mask) if numeric else column
        )
    table["params"] = params
    table |= {f"split{fold}_test_score": scores for fold, scores in enumerate(result.fold_scores.T)}
    losses = np.nan_to_num(-means.round(TIE_DIGITS), nan=np.inf)
    ranks = np.searchsorted(np.sort(losses), losses).astype(np.int32) + 1
    return table | {"mean_test_score": means, "std_test_score": result.deviations, "rank_test_score": ranks}
