"""Seeded data for tests."""

import sys
from pathlib import Path

import numpy as np

from torch_hw import KernelPerceptron, KernelSVM, LinearSVM, NaiveBayes, TreeEnsembleSVM
from torch_hw.runtime.shuffle import visit_order

ROOT = Path(__file__).parent.parent
TORCH_HW = [sys.executable, "-m", "torch_hw"]
ESTIMATORS = {
    "svm": LinearSVM,
    "kernel-svm": KernelSVM,
    "perceptron": KernelPerceptron,
    "bayes": NaiveBayes,
    "ensemble": TreeEnsembleSVM,
}


def quick(kind, **settings):
    """An estimator with a short run, since the torch back end takes seconds over the default 100,000 steps."""
    kind = ESTIMATORS.get(kind, kind)
    short = {name: value for name, value in (("epochs", 3), ("n_trees", 10)) if name in kind().get_params()}
    return kind(**short | settings)


def plane(rows=1000, features=4, seed=0):
    """Rows that the first two columns nearly separate, and the generator."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, (X[:, 0] + 0.5 * X[:, 1] + 0.15 * rng.normal(size=rows) > 0).astype(int), rng


def accuracy(model, X, y):
    """Fitted on the first half, and scored on the second."""
    half = len(y) // 2
    return model.fit(X[:half], y[:half]).score(X[half:], y[half:])


def blobs(rows=60, features=6, classes=2, density=1.0, noise=0.5, seed=0):
    """Real-valued rows whose classes a linear function nearly separates."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)
    scores = X @ rng.normal(size=(features, classes))
    y = (scores / scores.std() + noise * rng.normal(size=scores.shape)).argmax(1)
    y[:classes] = np.arange(classes)
    return X, y


def indicators(rows=60, features=12, classes=2, density=0.25, seed=0):
    X, y = blobs(rows, features, classes, seed=seed)
    return (np.quantile(X, 1 - density) < X).astype(float), y


def orders(rows, epochs, seed=0):
    """The product's order of visits, one list an epoch."""
    return visit_order(rows, range(epochs), seed).reshape(epochs, rows).tolist()


def one_vs_rest(y):
    """Lists of ±1, one for each output."""
    classes = np.unique(y)
    return [np.where(y == label, 1, -1).tolist() for label in (classes[1:] if len(classes) == 2 else classes)]


def numpy(tensor):
    return tensor.cpu().numpy()
