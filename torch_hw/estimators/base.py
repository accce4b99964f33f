"""What every fitted estimator does with its model."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from torch_hw.data.dataset import Dataset
from torch_hw.data.labels import as_array, decide, label_array
from torch_hw.data.matrix import Matrix
from torch_hw.estimators.inputs import (
    checked_weights,
    codes_among,
    declared_codes,
    like_input,
    rows_like,
    training_data,
    training_labels,
)
from torch_hw.learners import streaming, training
from torch_hw.learners.base import Learner
from torch_hw.learners.model import Model
from torch_hw.learners.prepared import Prepared
from torch_hw.report.explanations import feature_importances
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike
from torch_hw.search.metrics import Metric
from torch_hw.store.model_file import save_model
from torch_hw.store.onnx_file import export_onnx


class Predictor(ClassifierMixin, BaseEstimator):
    model_: Model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _adopt(self, model: Model) -> Self:
        self.model_, self.classes_, columns = model, model.classes, model.schema.columns
        self.n_features_in_ = len(columns) if columns else model.width
        self.__dict__.pop("feature_names_in_", None)
        if columns:
            self.feature_names_in_ = np.array([column.name for column in columns], object)
        return self

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self.model_

    def _rows(self, X: Any) -> Matrix:
        model = self._model
        return rows_like(X, model.schema, model.width, model.settings.dtype, model.fills, type(self).__name__)

    def _has_probabilities(self) -> bool:
        raise NotImplementedError

    def _metric(self) -> Metric:
        return Metric("accuracy", len(self._model.classes))

    def decision_function(self, X: Any) -> Any:
        """[rows] scores for two classes, positive for the later one; else [rows, classes]."""
        return like_input(self._model.scores(self._rows(X)).squeeze(1), X)

    def predict(self, X: Any) -> Any:
        """The class that the score picks."""
        model = self._model
        return like_input(model.classes.take(decide(model.host_scores(self._rows(X)))), X)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any) -> Any:
        """[rows, classes] probabilities: calibrated after a search, and otherwise naive Bayes's own."""
        return like_input(np.exp(self._model.log_probabilities(self._model.host_scores(self._rows(X)))), X)

    @available_if(lambda self: self._has_probabilities())
    def predict_log_proba(self, X: Any) -> Any:
        return like_input(self._model.log_probabilities(self._model.host_scores(self._rows(X))), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or, after a search, its metric."""
        model = self._model
        scores = model.host_scores(self._rows(X))
        labels = codes_among(label_array(y, len(scores)), model.classes)
        weights = checked_weights(sample_weight, len(scores))
        return self._metric().overall(scores, labels, model.log_probabilities, weights)

    def encode(self, X: Any) -> Any:
        """The dense features that `module_` and an ONNX export take, in the order of `feature_names_`."""
        return like_input(self._rows(X).to_dense().values.copy(), X)

    def save(self, path: PathLike) -> None:
        """Write a model file for `load_model` and `torch-hw predict`."""
        save_model(self._model, path)

    def export_onnx(self, path: PathLike) -> None:
        """Write `module_` as an ONNX file. This needs the `onnx` extra."""
        export_onnx(self._model, path)

    @property
    def module_(self) -> torch.nn.Module:
        """From a float tensor of features in the user's units to the scores of `decision_function`."""
        return self._model.standalone

    @property
    def feature_names_(self) -> np.ndarray:
        """Of the encoded features, such as `plan=premium`."""
        return np.array(self._model.schema.feature_names(self._model.width), object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """A share for each input column."""
        try:
            return feature_importances(self._model)
        except InputError as error:
            raise AttributeError(str(error)) from None

    @property
    def threshold_(self) -> float:
        """The probability at which a two-class model from a search predicts the positive class."""
        if (threshold := self._model.threshold) is None:
            raise AttributeError("only a two-class model from a search has a threshold")
        return threshold


def checked_settings(learner: Learner[Any], values: Mapping[str, Any], X: Any) -> Any:
    settings = learner.settings.checked(values)
    if settings.device == "auto" and isinstance(X, torch.Tensor) and not X.is_cpu:
        settings.device = str(X.device)
    return settings


class Classifier(Predictor):
    """A learner as an estimator. Subclasses take their parameters from the learner's settings class."""

    learner: ClassVar[Learner[Any]]

    def _has_probabilities(self) -> bool:
        return self.model_.has_probabilities if "model_" in vars(self) else self.learner.scores_are_log_odds

    def _job(self, X: Any, y: Any, sample_weight: Any) -> tuple[Learner[Any], Any, Prepared]:
        settings = checked_settings(self.learner, vars(self), X)
        data, schema = training_data(X, y, sample_weight, settings.dtype)
        return self.learner, settings, Prepared.of(data, schema, self.learner, settings)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._adopt(training.train(*self._job(X, y, sample_weight)))

    @property
    def params_(self) -> dict[str, Any]:
        """The parameters as trained, with every "auto" worked out."""
        return self._model.settings.as_dict()


class Stepping(Classifier):
    def steps(self, X: Any, y: Any, sample_weight: Any = None, output: int = 0) -> Iterator[Any]:
        """Each step of the reference run. With more than two classes, `output` picks a class or a pair."""
        return training.reference_steps(*self._job(X, y, sample_weight), output)


class Streaming(Classifier):
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train on further rows. The first call settles every "auto", and needs the `classes` if its y lacks any."""
        declared = None if classes is None else np.unique(label_array(classes, len(as_array(classes))))
        if "model_" not in vars(self):
            if declared is not None and len(declared) < 2:
                raise InputError("classes must name at least two")
            settings = checked_settings(self.learner, vars(self), X)
            first, schema = training_data(X, y, sample_weight, settings.dtype, declared)
            return self._adopt(streaming.start(self.learner, settings, first, schema))
        model, rows = self.model_, self._rows(X)
        if declared is not None and declared.tolist() != model.classes.tolist():
            raise InputError("`classes` is not the same as on the first call to partial_fit")
        labels = declared_codes(training_labels(y, len(rows)), model.classes)
        weights = checked_weights(sample_weight, len(rows))
        data = Dataset(rows, labels, model.classes, weights)
        return self._adopt(streaming.carry_on(model, data if weights is None else data.take(np.flatnonzero(weights))))


def buffer(name: str, doc: str) -> Any:
    """A fitted attribute that is one of the module's tensors."""
    return property(lambda self: self._model.module.get_buffer(name), doc=doc)
