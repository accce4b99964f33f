"""Each peer, set to do the same work as the product or as near as it can."""

from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import islice
from typing import Any

import lightgbm
import numpy as np
import readsparse
import scipy.sparse as sp
from liblinear import liblinearutil
from libsvm import svmutil
from sklearn.base import clone
from sklearn.datasets import load_svmlight_file
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV, LeaveOneOut, StratifiedKFold

from benchmarks.datasets import Split
from benchmarks.timing import THREADS, Entry


def sgd(**settings: Any) -> Any:
    return SGDClassifier(**{"max_iter": 10, "tol": None, "random_state": 0} | settings)


def sgd_grid(X: Any, alphas: int, rates: int) -> dict[str, list[Any]]:
    """The same range of regularisation and of first steps as the product's textbook grid."""
    q = 1 + float((X.multiply(X) if sp.issparse(X) else X * X).sum()) / X.shape[0]
    return {
        "alpha": (q / np.geomspace(10, max(1e5, 100 * X.shape[0]), alphas)).tolist(),
        "eta0": (np.geomspace(0.003, 1, rates) / q).tolist(),
        "learning_rate": ["constant"],  # the cheapest schedule
    }


def forest(depth: int) -> Any:
    return RandomForestClassifier(
        criterion="entropy", max_depth=depth, max_features=None, max_samples=0.5, n_jobs=THREADS, random_state=0
    )


def lightgbm_forest(depth: int) -> Any:
    return lightgbm.LGBMClassifier(
        boosting_type="rf",
        max_depth=depth,
        num_leaves=min(2**depth, 4096),
        subsample=0.5,
        subsample_freq=1,
        min_child_samples=1,
        n_jobs=THREADS,
        verbose=-1,
    )


class Compiled:
    """LIBLINEAR or LIBSVM behind fit and predict."""

    def __init__(self, options: str, kernel: bool = False) -> None:
        self.options, self.kernel = f"{options} -q", kernel

    def fit(self, X: Any, y: np.ndarray) -> "Compiled":
        train = svmutil.svm_train if self.kernel else liblinearutil.train
        with redirect_stdout(None):
            self.result = train(y.astype(float), sp.csr_matrix(X, dtype=float), self.options)
        return self

    def predict(self, X: Any) -> np.ndarray:
        predict = svmutil.svm_predict if self.kernel else liblinearutil.predict
        return np.array(predict([], sp.csr_matrix(X, dtype=float), self.result, "-q")[0])


def fitting(model: Any, data: Split) -> Entry:
    return Entry(lambda: model.fit(data.X, data.y), data.accuracy)


def searching(model: Any, grid: Any, data: Split, folds: Any = 10, timed_folds: int | None = None) -> dict[str, Entry]:
    """GridSearchCV on one worker and on all.

    With `timed_folds` only those run, and past 200 rows a forest has a tenth of its trees; the time is scaled up.
    """
    splitter = LeaveOneOut() if folds == "loo" else StratifiedKFold(folds, shuffle=True, random_state=0)
    splits = list(islice(splitter.split(data.X, data.y), timed_folds))
    share = len(splits) / splitter.get_n_splits(data.X)
    if isinstance(model, RandomForestClassifier):
        fewer = 1 if len(data.y) <= 200 else 10
        model, share = clone(model).set_params(n_jobs=1, n_estimators=model.n_estimators // fewer), share / fewer

    def entry(workers: int) -> Entry:
        search = GridSearchCV(model, grid, cv=splits, n_jobs=workers, refit=share == 1)
        return Entry(
            lambda: search.fit(data.X, data.y), (lambda fitted: fitted.best_score_) if share == 1 else None, share
        )

    return {f"GridSearchCV (n_jobs={workers})": entry(workers) for workers in {THREADS, 1 if share == 1 else THREADS}}


def readers(path: Any) -> dict[str, Entry]:
    calls: dict[str, Callable[[], Any]] = {
        "readsparse": lambda: readsparse.read_sparse(str(path)),
        "scikit-learn": lambda: load_svmlight_file(str(path)),
    }
    return {name: Entry(call) for name, call in calls.items()}
