"""A scikit-learn pipeline's earlier steps, fitted inside each fold."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing as take

from torch_hw.data.dataset import Dataset
from torch_hw.data.labels import as_array
from torch_hw.data.matrix import Matrix
from torch_hw.data.schema import Schema
from torch_hw.estimators.inputs import rows_like, training_data
from torch_hw.features.filling import learn_fill, with_fill
from torch_hw.learners.base import Learner
from torch_hw.learners.options import Settings
from torch_hw.learners.prepared import Prepared
from torch_hw.runtime.arrays import Floats, Ints


class Steps:
    """The steps before the learner, with the rows that they are fitted on and the parameters that their `fit` takes."""

    def __init__(
        self, steps: Pipeline, X: Any, y: Any, weights: Floats | None, params: dict[str, Any], dtype: str
    ) -> None:
        self.steps, self.y, self.weights, self.params, self.dtype = steps, as_array(y), weights, params, dtype
        self.X = X.tocsr() if sp.issparse(X) else as_array(X) if hasattr(X, "detach") else X
        self.origin = np.arange(len(self.y)) if weights is None else np.flatnonzero(weights)
        self.fitted, transformed = self._fit(self.origin)
        kept = None if weights is None else weights[self.origin]
        data, self.schema = training_data(transformed, self.y[self.origin], kept, dtype)
        self.data = replace(data, origin=None if len(data) == len(self.y) else self.origin)

    def _fit(self, rows: Ints) -> tuple[Pipeline, Any]:
        steps = clone(self.steps)
        by_row = {name for name, value in self.params.items() if np.shape(value)[:1] == self.y.shape[:1]}
        params = {name: take(value, rows) if name in by_row else value for name, value in self.params.items()}
        return steps, steps.fit_transform(take(self.X, rows), self.y[rows], **params)

    def prepared(self, learner: Learner[Any], settings: Settings) -> Prepared:
        def refitted(rows: Ints) -> Dataset:
            others = np.setdiff1d(np.arange(len(self.data)), rows, assume_unique=True)
            steps, transformed = self._fit(self.origin[rows])
            train, schema = training_data(transformed, self.y[self.origin[rows]], None, self.dtype, self.data.classes)
            held_out = steps.transform(take(self.X, self.origin[others]))
            later = rows_like(held_out, schema, train.X.width, self.dtype, bool(schema.columns), "the learner")
            X = _stacked(train.X, later).take(np.append(rows, others).argsort())
            data = replace(self.data, X=X, origin=None)
            data = with_fill(data, learn_fill(X, rows)) if X.has_nan else replace(data, has_missing=False)
            return Prepared.of(data, Schema(), learner, settings).data

        return replace(Prepared.of(replace(self.data, origin=None), self.schema, learner, settings), refitted=refitted)


def _stacked(above: Matrix, below: Matrix) -> Matrix:
    if above.sparse or below.sparse:
        return Matrix.from_scipy(sp.vstack([above.to_scipy(), below.to_scipy()], "csr"))
    return Matrix.dense(np.concatenate([above.values, below.values]))
