"""The badges study written with scikit-learn: the same grids, folds and epochs, with trees regrown in each fold."""

from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import SVC

from benchmarks.datasets import Split
from benchmarks.peers import sgd
from benchmarks.timing import THREADS
from torch_hw.learners.ensemble import CLASSIC_DEPTHS
from torch_hw.report.study import FOLDS, REFIT_EPOCHS, TEXTBOOK_AXES

_SVMS = [
    sgd(alpha=1 / C, eta0=rho0 * C, learning_rate="invscaling", fit_intercept=False)
    for C in TEXTBOOK_AXES["C"]
    for rho0 in TEXTBOOK_AXES["rho0"]
]


def _features(data: Split, depth: int | None) -> Split:
    if depth is None:
        return data
    trees = RandomForestClassifier(criterion="entropy", max_depth=depth, max_features=None, max_samples=0.5)
    trees.fit(data.X, data.y)
    X, X_test = (2 * np.column_stack([tree.predict(X) for tree in trees]) - 1 for X in (data.X, data.X_test))
    return data._replace(X=X, X_test=X_test)


def _fold_scores(fold: Split, depth: int | None) -> list[float]:
    fold = _features(fold, depth)
    return [fold.accuracy(clone(svm).fit(fold.X, fold.y)) for svm in _SVMS]


def study(data: Split) -> list[float]:
    """Test accuracies, the plain SVM's first."""
    splitter, accuracies = StratifiedKFold(FOLDS, shuffle=True, random_state=0), []
    folds = [Split(data.X[a], data.y[a], data.X[b], data.y[b]) for a, b in splitter.split(data.X, data.y)]
    for depth in (None, *CLASSIC_DEPTHS):
        scores = Parallel(THREADS)(delayed(_fold_scores)(fold, depth) for fold in folds)
        best, whole = clone(_SVMS[np.mean(scores, 0).argmax()]), _features(data, depth)
        accuracies.append(whole.accuracy(best.set_params(max_iter=REFIT_EPOCHS).fit(whole.X, whole.y)))
    others: list[Any] = [
        (SVC(), {"gamma": np.geomspace(0.01, 3, 6)}),
        (BernoulliNB(), {"alpha": np.logspace(-3, 1, 10)}),
    ]
    for model, grid in others:
        accuracies.append(data.accuracy(GridSearchCV(model, grid, cv=splitter, n_jobs=THREADS).fit(data.X, data.y)))
    return accuracies
