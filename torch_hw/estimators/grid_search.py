"""The search as a scikit-learn estimator."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object, process_routing

from torch_hw.data.labels import as_array
from torch_hw.data.matrix import Matrix
from torch_hw.estimators.base import Classifier, checked_settings
from torch_hw.estimators.classifiers import estimator_of
from torch_hw.estimators.inputs import checked_weights, training_data
from torch_hw.estimators.pipelines import Steps
from torch_hw.estimators.searching import Searcher
from torch_hw.learners.model import Model
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike
from torch_hw.search.advice import advise
from torch_hw.search.engine import Search, search
from torch_hw.search.grid import Request, checked_axes
from torch_hw.search.metrics import DEFAULT_METRIC
from torch_hw.search.selection import TIE_DIGITS
from torch_hw.search.splits import DEFAULT_FOLDS


class GridSearch(MetaEstimatorMixin, Searcher):
    """Cross-validate every candidate and fold in one sweep, then refit the winner.

    `estimator` is one of the learners, or a `Pipeline` that ends in one. `param_grid` is a dict of lists, or a
    list of those. None takes a grid derived from the data, less any parameter that the estimator sets. `cv` is
    a number of shuffled, stratified folds, "loo", a scikit-learn splitter, or (train, test) index pairs.
    `positive` is the class whose F1 counts. `threshold` is "auto", its probability, or "none".
    """

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"sample_weight": None, "groups": True}

    def __init__(
        self,
        estimator: Any,
        param_grid: Any = None,
        cv: Any = DEFAULT_FOLDS,
        scoring: str = DEFAULT_METRIC,
        refit: bool = True,
        positive: Any = None,
        threshold: Any = None,
    ) -> None:
        self.estimator, self.param_grid, self.cv, self.scoring = estimator, param_grid, cv, scoring
        self.refit, self.positive, self.threshold = refit, positive, threshold

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.classifier_tags = inner.input_tags, inner.classifier_tags
        return tags

    def get_metadata_routing(self) -> Any:
        """As in `GridSearchCV`, weights go to the estimator and groups to the splitter, unless the search asks."""
        own = super().get_metadata_routing()
        if own.fit.requests["sample_weight"] is not None:
            return own
        splitter = self.cv if hasattr(self.cv, "get_n_splits") else GroupKFold()
        router = MetadataRouter(owner=type(self).__name__)
        methods = MethodMapping().add(caller="fit", callee="fit").add(caller="score", callee="score")
        router.add(estimator=self.estimator, method_mapping=methods)
        return router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def _parts(self) -> tuple[Pipeline | None, str, Classifier]:
        """The earlier steps if there are any, the prefix of the learner's parameters, and the learner."""
        steps, prefix, last = None, "", self.estimator
        if isinstance(last, Pipeline):
            steps, prefix, last = last[:-1] if len(last) > 1 else None, f"{last.steps[-1][0]}__", last[-1]
        if not isinstance(last, Classifier):
            raise InputError(
                f"GridSearch tunes torch_hw's learners, alone or at the end of a Pipeline, not {type(last).__name__}"
            )
        return steps, prefix, last

    def _routed(self, params: dict[str, Any], groups: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The learner's sample weights, the groups, and the parameters for the earlier steps' `fit`."""
        steps, prefix, last = self._parts()
        if get_config()["enable_metadata_routing"] and isinstance(self.get_metadata_routing(), MetadataRouter):
            routed = process_routing(self, "fit", **params, **({} if groups is None else {"groups": groups}))
            wanted = get_routing_for_object(steps).consumes("fit_transform", params) if steps else ()
            weights = [params[name] for name in get_routing_for_object(last).consumes("fit", params)]
            groups = routed["splitter"]["split"].get("groups")
            return next(iter(weights), None), groups, {name: params[name] for name in wanted}
        params = dict(params)
        weights = params.pop(f"{prefix}sample_weight", params.pop("sample_weight", None) if prefix else None)
        if params and not steps:
            raise TypeError(f"fit() got an unexpected keyword argument {min(params)!r}")
        return weights, groups, params

    def _requests(self, request: Request) -> Iterator[Request]:
        """One for each setting of the earlier steps."""
        steps, prefix, _ = self._parts()
        if self.param_grid is None:
            yield request
            return
        is_list = isinstance(self.param_grid, list | tuple) and self.param_grid
        for axes in self.param_grid if is_list else [self.param_grid]:
            if not isinstance(axes, Mapping):
                raise InputError(f"a grid is a dict of lists of values, not {axes!r}")
            outer = {name: values for name, values in axes.items() if steps and not name.startswith(prefix)}
            inner = {name.removeprefix(prefix): axes[name] for name in axes if name not in outer}
            own = checked_axes(request.learner, inner)
            for point in ParameterGrid(outer):
                yield replace(request, grids=[own], outer=point)

    def fit(self, X: Any, y: Any, groups: Any = None, **params: Any) -> Self:
        """`groups` keeps rows together in a fold. `sample_weight` weighs both training and scoring."""
        steps, prefix, last = self._parts()
        weights, groups, params = self._routed(params, groups)
        learner, settings = last.learner, checked_settings(last.learner, vars(last), X)
        requests, fitted = list(self._requests(Request.pinned(learner, settings))), {}
        if steps is None:
            data, schema = training_data(X, y, weights, settings.dtype)
        else:
            for at, request in enumerate(requests):
                configured = clone(steps).set_params(**clone(request.outer, safe=False))
                own = Steps(configured, X, y, checked_weights(weights, len(as_array(y))), params, settings.dtype)
                requests[at] = replace(request, prepared=own.prepared(learner, settings))
                data, schema, fitted[requests[at]] = own.data, own.schema, own.fitted
        result = search(requests, self._task(X, y, groups, data, schema, settings.random_state))
        advise(result, lambda grid: str({prefix + name: values for name, values in grid.items()}))

        for stale in ("model_", "best_estimator_"):
            self.__dict__.pop(stale, None)
        self.cv_results_, self.n_splits_ = _results(result, prefix), len(result.task.sizes)
        self.best_index_, self.best_params_ = result.best, self.cv_results_["params"][result.best]
        self.best_score_, self.classes_, self._steps = result.score, data.classes, fitted.get(result.winner.request)
        if self.refit:
            self._adopt(result.refit())
            best = estimator_of(self.model_, last.get_params() | result.winner.params)
            earlier = self._steps.steps if self._steps else []
            self.best_estimator_ = Pipeline([*earlier, (prefix[:-2], best)]) if prefix else best
            for name in ("n_features_in_", "feature_names_in_") if self._steps else ():
                self.__dict__.pop(name, None)
                self.__dict__.update({name: getattr(self._steps, name)} if hasattr(self._steps, name) else {})
        return self

    def _has_probabilities(self) -> bool:
        return bool(self.refit)

    @property
    def _model(self) -> Model:
        if not self.refit:
            raise NotFittedError("a GridSearch with refit=False keeps no model to predict with")
        return super()._model

    def _rows(self, X: Any) -> Matrix:
        return super()._rows(self._steps.transform(X) if self._model and self._steps else X)

    def save(self, path: PathLike) -> None:
        if self._model and self._steps:
            raise InputError("a pipeline's earlier steps cannot go in a model file, which holds no code; pickle it")
        super().save(path)


def _results(result: Search, prefix: str) -> dict[str, Any]:
    """Laid out as `GridSearchCV.cv_results_`. Fits share a sweep, so they have no times of their own."""
    params = [c.request.outer | {prefix + name: value for name, value in c.params.items()} for c in result.candidates]
    table: dict[str, Any] = {}
    for name in dict.fromkeys(name for some in params for name in some):
        values = [some.get(name, 0) for some in params]
        numeric = all(isinstance(value, int | float) for value in values)
        column = np.array(values) if numeric else np.fromiter(values, object, len(values))
        table[f"param_{name}"] = np.ma.array(column, mask=[name not in some for some in params])
    table["params"] = params
    table |= {f"split{fold}_test_score": scores for fold, scores in enumerate(result.fold_scores.T)}
    losses = np.nan_to_num(-result.task.metric.sign * result.means.round(TIE_DIGITS), nan=np.inf)
    ranks = np.searchsorted(np.sort(losses), losses).astype(np.int32) + 1
    return table | {"mean_test_score": result.means, "std_test_score": result.deviations, "rank_test_score": ranks}
