"""The five classifiers. Their parameters are the fields of the learners' settings classes."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.base import TransformerMixin
from torch import Tensor

from torch_hw.estimators.base import Classifier, Stepping, Streaming, buffer
from torch_hw.estimators.inputs import like_input
from torch_hw.learners import LEARNERS
from torch_hw.learners.bayes import BayesSettings
from torch_hw.learners.ensemble import EnsembleSettings
from torch_hw.learners.kernel_svm import KernelSvmSettings
from torch_hw.learners.model import Model
from torch_hw.learners.perceptron import PerceptronSettings
from torch_hw.learners.svm import SvmSettings
from torch_hw.modules.linear import in_user_units
from torch_hw.modules.votes import TreeVotes
from torch_hw.runtime.arrays import host
from torch_hw.runtime.devices import named_device
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike
from torch_hw.store.liblinear import export_liblinear
from torch_hw.store.model_file import read_model
from torch_hw.store.runs import model_path
from torch_hw.trees.forest import Forest

_WIDEST_DENSE_COEF = 1 << 24


class _Linear(Stepping):
    def _weights(self, pairs: bool) -> np.ndarray:
        module = self._model.module
        if module.shape.pairs and not pairs:
            raise AttributeError(
                'this model has pairs of classes: use pair_coef_ and pair_intercept_, or multiclass="ovr"'
            )
        if pairs and not module.shape.pairs and module.shape.classes > 2:
            raise AttributeError('this model has no pairs of classes: use coef_ and intercept_, or multiclass="ovo"')
        return in_user_units(module)

    def _coefficients(self, pairs: bool) -> Any:
        return self._weights(pairs)[:-1].T

    @property
    def weights_(self) -> Tensor:
        """[features, outputs] on the device, for rows as the SVM saw them. The intercept's weight is last."""
        weights = self._model.module.get_buffer("weights")
        return weights if self._model.settings.fit_intercept else weights[:-1]

    @property
    def coef_(self) -> Any:
        """[outputs, features] in the user's units; SciPy CSR past 2**24 features."""
        return self._coefficients(pairs=False)

    @property
    def intercept_(self) -> np.ndarray:
        return self._weights(pairs=False)[-1]


class LinearSVM(SvmSettings, _Linear, Streaming):
    """A linear SVM by per-example SGD.

    It minimises w·w / 2 + C * mean hinge loss, so its C is LIBLINEAR's times the number of rows. The
    rate at step t is rho0 / (1 + rho0 * t / C). Giving rho0 selects the textbook run: 10 epochs, the last w,
    one class against the rest. Otherwise w is averaged, and classes are paired; see `params_`.
    """

    learner = LEARNERS["svm"]

    def _coefficients(self, pairs: bool) -> Any:
        model, coefficients = self._model, super()._coefficients(pairs)
        if model.module.input_columns is None:
            return coefficients
        outputs, used = coefficients.shape
        indices, indptr = np.tile(host(model.module.input_columns), outputs), np.arange(outputs + 1) * used
        spread = sp.csr_matrix((coefficients.ravel(), indices, indptr), (outputs, model.width))
        return spread if model.width > _WIDEST_DENSE_COEF else spread.toarray()

    @property
    def pair_coef_(self) -> Any:
        """[pairs, features] for the classes (0, 1), (0, 2) and so on. A positive margin votes for the later one."""
        return self._coefficients(pairs=True)

    @property
    def pair_intercept_(self) -> np.ndarray:
        return self._weights(pairs=True)[-1]

    def export_liblinear(self, path: PathLike) -> None:
        """Write a model file for LIBLINEAR's `predict`, with the scaling folded in."""
        export_liblinear(self._model, path)


class _Kernel(Stepping):
    kernel: Any
    dual_coef_ = buffer(
        "coefficients", "[support, outputs]: y times the alpha that predicts. With pairs, by the other class."
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags

    @property
    def support_(self) -> Tensor:
        """The training rows that the model keeps."""
        module = self._model.module
        support, columns = module.get_buffer("support"), module.input_columns
        return columns[support] if self._model.settings.kernel == "precomputed" and columns is not None else support


class KernelSVM(KernelSvmSettings, _Kernel):
    """The SVM's update over a Gram matrix. It takes `KernelPerceptron`'s kernels and `LinearSVM`'s settings."""

    learner = LEARNERS["kernel-svm"]

    @property
    def intercept_(self) -> np.ndarray:
        """One for each output or pair."""
        module = self._model.module
        return host(module.get_buffer("intercept") - (0 if module.cut is None else module.cut))


class KernelPerceptron(PerceptronSettings, _Kernel):
    """A kernel perceptron, one class against the rest, that keeps only the examples it erred on.

    `kernel` is "rbf", "poly", "linear", "precomputed", or a symmetric function of two dense tensors
    of rows, [a, features] and [b, features], that returns [a, b].
    """

    learner = LEARNERS["perceptron"]
    alpha_ = buffer("alpha", "[support, outputs] mistake counts.")

    @property
    def mistakes_(self) -> Tensor:
        """Mistakes in each epoch, summed over the outputs."""
        return self._model.module.get_buffer("mistakes").sum(1)


class NaiveBayes(BayesSettings, Streaming):
    """Bernoulli, multinomial or Gaussian naive Bayes.

    `kind="auto"` is "counts", a multinomial, for counts. Otherwise it is "mixed", which takes indicator
    columns as Bernoulli and the others as Gaussian, and adds their log-likelihoods.
    """

    learner = LEARNERS["bayes"]
    class_count_ = buffer("class_count", "The training rows, or their weight, in each class.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kind in ("multinomial", "counts")
        tags.classifier_tags.poor_score = self.kind in ("multinomial", "counts", "bernoulli")
        return tags

    @property
    def feature_count_(self) -> Tensor:
        """[classes, columns] counts of the Bernoulli or multinomial columns. Past 2**24, of those in use."""
        module = self._model.module
        tensors = dict(module.named_buffers())
        kind = "bernoulli" if "bernoulli_sums" in tensors else "multinomial"
        if f"{kind}_sums" not in tensors:
            raise AttributeError("this model has only Gaussian columns, which have no counts")
        sums, others = tensors[f"{kind}_sums"][0], tensors.get("gaussian_columns", tensors["class_count"][:0].long())
        if module.features > _WIDEST_DENSE_COEF:
            return sums
        columns = tensors[f"{kind}_columns"]
        table = sums.new_zeros(len(sums), module.features - len(others))
        return table.index_copy_(1, columns - torch.searchsorted(others, columns), sums)


class TreeEnsembleSVM(EnsembleSettings, TransformerMixin, _Linear):
    """A linear SVM over the votes of information-gain trees, each grown on a random half of the rows."""

    learner = LEARNERS["ensemble"]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = [self.dtype] if self.dtype in ("float32", "float64") else []
        return tags

    @property
    def _module(self) -> TreeVotes:
        module = self._model.module
        assert isinstance(module, TreeVotes)
        return module

    def transform(self, X: Any) -> Any:
        """The trees' votes as ±1: a column for each tree, or with more than two classes for each tree and class."""
        return like_input(self._module.transform(self._rows(X), self._model.backend), X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Of the columns of `transform` and `coef_`."""
        trees, classes, known = self._model.settings.n_trees, self.classes_, getattr(self, "feature_names_in_", None)
        if input_features is not None and known is not None and list(input_features) != list(known):
            raise InputError("input_features is not equal to feature_names_in_")
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise InputError(f"input_features should have length equal to the {self.n_features_in_} columns of X")
        suffixes = [""] if len(classes) == 2 else [f"={label}" for label in classes]
        return np.array([f"tree{tree}{suffix}" for tree in range(trees) for suffix in suffixes], object)

    @property
    def trees_(self) -> Forest:
        """The trees as flat tensors: roots, features, thresholds, children and votes."""
        return self._module.forest


_BY_LEARNER = {
    kind.learner.name: kind for kind in (LinearSVM, KernelSVM, KernelPerceptron, NaiveBayes, TreeEnsembleSVM)
}


def estimator_of(model: Model, params: dict[str, Any]) -> Classifier:
    return _BY_LEARNER[model.learner.name](**params)._adopt(model)


def load_model(path: PathLike, device: str = "auto") -> Classifier:
    """The fitted estimator in a run folder or a model file. It goes on the CPU unless `device` names another."""
    model = read_model(model_path(path), named_device(device))
    return estimator_of(model, model.settings.portable() | {"device": device})
