"""What every fitted estimator does with its model."""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from torch_hw.data.labels import decide
from torch_hw.data.matrix import Matrix
from torch_hw.estimators.inputs import as_array, checked_weights, like_input, rows_for, training_data
from torch_hw.learners.base import Learner
from torch_hw.learners.calibration import from_log_odds
from torch_hw.learners.model import Model, Prepared, train
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike
from torch_hw.store.model_file import save_model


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
        return rows_for(self._model, X, type(self).__name__)

    def _has_probabilities(self) -> bool:
        raise NotImplementedError

    def decision_function(self, X: Any) -> Any:
        """[rows] scores for two classes, positive for the later one; else [rows, classes]."""
        return like_input(self._model.scores(self._rows(X)).squeeze(1), X)

    def predict(self, X: Any) -> Any:
        """The class that the score picks."""
        return like_input(self._model.classes.take(decide(self._model.host_scores(self._rows(X)))), X)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any) -> Any:
        """[rows, classes] probabilities: calibrated after a search, and otherwise naive Bayes's own."""
        return like_input(self._model.probabilities(self._model.host_scores(self._rows(X))), X)

    @available_if(lambda self: self._has_probabilities())
    def predict_log_proba(self, X: Any) -> Any:
        model = self._model
        scores = model.host_scores(self._rows(X))
        with np.errstate(divide="ignore"):
            return like_input(np.log(model.probabilities(scores)) if model.calibration else from_log_odds(scores), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted, y = as_array(self.predict(X)), as_array(y).ravel()
        if len(y) != len(predicted):
            raise InputError(f"inconsistent numbers of samples: X has {len(predicted)} rows and y {len(y)}")
        if isinstance(y[0], str) != isinstance(predicted[0], str):
            raise InputError("y and the training labels must both be text or both be numbers")
        return float(np.average(predicted == y, weights=checked_weights(sample_weight, len(y))))

    def save(self, path: PathLike) -> None:
        """Write a model file for `load_model` and `torch-hw predict`."""
        save_model(self._model, path)


class Classifier(Predictor):
    """A learner as an estimator. Subclasses take their parameters from the learner's settings class."""

    learner: ClassVar[Learner[Any]]

    def checked_settings(self, X: Any) -> Any:
        settings = self.learner.settings.checked(vars(self))
        if settings.device == "auto" and isinstance(X, torch.Tensor) and not X.is_cpu:
            settings.device = str(X.device)
        return settings

    def _has_probabilities(self) -> bool:
        return self.model_.has_probabilities if "model_" in vars(self) else self.learner.scores_are_log_odds

    def _fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        settings = self.checked_settings(X)
        data, schema = training_data(X, y, sample_weight, settings.dtype)
        return self._adopt(train(self.learner, settings, Prepared.of(data, self.learner), schema))

    @property
    def params_(self) -> dict[str, Any]:
        """The parameters as trained, with every "auto" number worked out."""
        return self._model.settings.as_dict()


def state_tensor(name: str, doc: str) -> Any:
    """A fitted attribute that is one of the model's tensors."""
    return property(lambda self: self._model.state[name], doc=doc)
