"""The four classifiers. Their parameters are the fields of the learners' settings classes."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import TransformerMixin
from torch import Tensor

from torch_hw.estimators.base import Classifier, state_tensor
from torch_hw.estimators.inputs import like_input
from torch_hw.learners import LEARNERS
from torch_hw.learners.bayes import BayesSettings
from torch_hw.learners.ensemble import EnsembleSettings, forest_of, tree_features
from torch_hw.learners.model import Model
from torch_hw.learners.perceptron import PerceptronSettings
from torch_hw.learners.svm import SvmSettings, in_user_units
from torch_hw.runtime.context import CPU, named_device
from torch_hw.runtime.files import PathLike
from torch_hw.store.liblinear import export_liblinear
from torch_hw.store.model_file import portable_settings, read_model
from torch_hw.store.runs import model_path

_WIDEST_DENSE_COEF = 1 << 24


class _Linear(Classifier):
    @property
    def weights_(self) -> Tensor:
        """[features, outputs] on the device, for rows as the SVM saw them. The intercept's weight is last."""
        weights = self._model.state["weights"]
        return weights if self._model.settings.fit_intercept else weights[:-1]

    @property
    def coef_(self) -> Any:
        """[outputs, features] in the user's units."""
        return in_user_units(self._model.state)[0]

    @property
    def intercept_(self) -> np.ndarray:
        return in_user_units(self._model.state)[1]


class LinearSVM(SvmSettings, _Linear):
    """A linear SVM by per-example SGD, one class against the rest.

    It minimises w·w / 2 + C * mean hinge loss, so its C is LIBLINEAR's times the number of rows. The
    rate at step t is rho0 / (1 + rho0 * t / C). "auto" derives C and rho0 from the data; see `params_`.
    """

    learner = LEARNERS["svm"]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    @property
    def coef_(self) -> Any:
        """[outputs, features] in the user's units; SciPy CSR past 2**24 features."""
        model, coefficients = self._model, super().coef_
        if model.columns is None:
            return coefficients
        outputs, used = coefficients.shape
        parts = (coefficients.ravel(), np.tile(model.columns, outputs), np.arange(outputs + 1) * used)
        spread = sp.csr_matrix(parts, (outputs, model.width))
        return spread if model.width > _WIDEST_DENSE_COEF else spread.toarray()

    def export_liblinear(self, path: PathLike) -> None:
        """Write a model file for LIBLINEAR's `predict`, with the scaling folded in."""
        export_liblinear(self._model, path)


class KernelPerceptron(PerceptronSettings, Classifier):
    """A kernel perceptron, one class against the rest, that keeps only the examples it erred on.

    `kernel` is "rbf", "poly", "linear", "precomputed", or a symmetric function of two dense tensors
    of rows, [a, features] and [b, features], that returns [a, b].
    """

    learner = LEARNERS["perceptron"]
    support_ = state_tensor("support", "The training rows on which it erred.")
    alpha_ = state_tensor("alpha", "[support, outputs] mistake counts.")
    dual_coef_ = state_tensor("coefficients", "[support, outputs]: y times the averaged or the last alpha.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(X, y)

    @property
    def mistakes_(self) -> Tensor:
        """Mistakes in each epoch, summed over the outputs."""
        return self._model.state["mistakes"].sum(1)


class NaiveBayes(BayesSettings, Classifier):
    """Bernoulli, multinomial or Gaussian naive Bayes.

    `kind="auto"` is multinomial for sparse counts. Otherwise it takes indicator columns as Bernoulli
    and the others as Gaussian, and adds their log-likelihoods.
    """

    learner = LEARNERS["bayes"]
    class_count_ = state_tensor("class_count", "The training rows, or their weight, in each class.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kind == "multinomial"
        tags.classifier_tags.poor_score = self.kind in ("multinomial", "bernoulli")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    @property
    def feature_count_(self) -> Tensor:
        """[classes, columns] counts of the Bernoulli or multinomial columns."""
        for kind in ("bernoulli", "multinomial"):
            if f"{kind}_sums" in self._model.state:
                return self._model.state[f"{kind}_sums"][0]
        raise AttributeError("this model has only Gaussian columns, which have no counts")


class TreeEnsembleSVM(EnsembleSettings, TransformerMixin, _Linear, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A linear SVM over the votes of information-gain trees, each grown on a random half of the rows."""

    learner = LEARNERS["ensemble"]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = [self.dtype] if self.dtype in ("float32", "float64") else []
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(X, y)

    def transform(self, X: Any) -> Any:
        """The trees' votes as ±1: a column for each tree, or with more than two classes for each tree and class."""
        model = self._model
        return like_input(tree_features(model.state, model.settings, model.inputs(self._rows(X)), model.runtime), X)

    @property
    def trees_(self) -> Any:
        """The trees as flat tensors: roots, features, thresholds, children and votes."""
        return forest_of(self._model.state)


_BY_LEARNER = {kind.learner.name: kind for kind in (LinearSVM, KernelPerceptron, NaiveBayes, TreeEnsembleSVM)}


def estimator_of(model: Model, params: dict[str, Any]) -> Classifier:
    return _BY_LEARNER[model.learner.name](**params)._adopt(model)


def load_model(path: PathLike, device: str = "auto") -> Classifier:
    """The fitted estimator in a run folder or a model file. It goes on the CPU unless `device` names another."""
    model = read_model(model_path(path), CPU if device == "auto" else named_device(device))
    return estimator_of(model, portable_settings(model.settings) | {"device": device})
