"""Test accuracy and time with defaults, on each table of a folder: three 60/40 splits, up to 5,000 training rows."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flaml import AutoML
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from benchmarks.datasets import Files, Split
from benchmarks.timing import THREADS, Table, duration, verdict
from torch_hw import AutoClassifier, GridSearch, KernelPerceptron, KernelSVM, LinearSVM, NaiveBayes, TreeEnsembleSVM

_SEEDS, _MOST_ROWS, _FLAML_SECONDS = 3, 5000, 20
_RECIPE = ("logistic", "SVC", "forest", "LightGBM")


def _svc(X: np.ndarray) -> GridSearchCV:
    grid = {"C": [1, 10, 100], "gamma": np.array([0.1, 0.3, 1, 3]) / X.var(0).sum()}
    return GridSearchCV(SVC(), grid, cv=3, n_jobs=THREADS)


def _flaml(_: np.ndarray) -> AutoML:
    """With its default learners but logistic regression, which fails under scikit-learn 1.10."""
    learners = ["lgbm", "rf", "xgboost", "extra_tree", "xgb_limitdepth", "sgd"]
    return AutoML(metric="accuracy", estimator_list=learners, time_budget=_FLAML_SECONDS, n_jobs=1, verbose=0)


OURS: dict[str, Callable[[Any], Any]] = {
    "AutoClassifier": lambda _: AutoClassifier(),
    "linear SVM": lambda _: GridSearch(LinearSVM()),
    "kernel SVM": lambda _: GridSearch(KernelSVM()),
    "perceptron": lambda _: GridSearch(KernelPerceptron()),
    "naive Bayes": lambda _: GridSearch(NaiveBayes()),
    "ensemble": lambda _: GridSearch(TreeEnsembleSVM()),
}
PEERS: dict[str, Callable[[Any], Any]] = {
    "logistic": lambda _: GridSearchCV(LogisticRegression(), {"C": np.logspace(-2, 2, 5)}, cv=3, n_jobs=THREADS),
    "SVC": _svc,
    "forest": lambda _: RandomForestClassifier(200, n_jobs=THREADS, random_state=0),
    "LightGBM": lambda _: LGBMClassifier(n_jobs=THREADS, verbose=-1),
    "FLAML": _flaml,
}
# Ours, the peers whose best it must pass, and by how many points.
_GOALS = (
    ("linear SVM", ["logistic"], 1),
    ("kernel SVM", ["SVC"], -0.2),
    ("ensemble", ["forest"], 0),
    ("AutoClassifier", list(PEERS), 0.3),
)


def splits(path: Path) -> Iterator[Split]:
    """The label is the last column."""
    frame = pd.read_csv(path)
    X, y = frame.iloc[:, :-1], pd.factorize(frame.iloc[:, -1], sort=True)[0]
    rows = min(_MOST_ROWS, int(0.6 * len(y)))
    for seed in range(_SEEDS):
        train, test = train_test_split(np.arange(len(y)), train_size=rows, stratify=y, random_state=seed)
        yield Split(X.iloc[train], y[train], X.iloc[test], y[test])


def _encoded(data: Split) -> Split:
    """As the peers need it: indicators for text, and filled, standardised numbers."""
    numbers = (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number"))
    encoder = make_column_transformer(numbers, remainder=OneHotEncoder(handle_unknown="ignore"), sparse_threshold=0)
    return data._replace(X=encoder.fit_transform(data.X), X_test=encoder.transform(data.X_test))


def measure(name: str, data: Split) -> tuple[float, float, float]:
    """Test accuracy in points, seconds to fit, and our CV accuracy."""
    data = data if name in OURS else _encoded(data)
    model, started = (OURS | PEERS)[name](data.X), time.perf_counter()
    model.fit(data.X, data.y)
    seconds = time.perf_counter() - started
    return 100 * data.accuracy(model), seconds, 100 * model.best_score_ if name in OURS else np.nan


def _on_noise(name: str) -> float:
    """The mean CV accuracy on ten tables of 500 x 20 with random labels, of two classes."""
    rng = np.random.default_rng(0)
    tables = [pd.DataFrame(rng.standard_normal((500, 20)) * rng.uniform(1, 100, 20)).add_prefix("x") for _ in range(10)]
    labels = [rng.permutation(500) % 2 for _ in tables]
    return np.mean([measure(name, Split(X, y, X, y))[2] for X, y in zip(tables, labels)])


def run(files: Files, table: Table) -> None:
    paths, names = sorted((files.folder / "suite").glob("*.csv*")), list(filter(table.wants, OURS | PEERS))
    if not paths or not names:
        print("This needs a folder with tables in suite/.")
        return
    results = []
    for path in paths:
        parts = list(splits(path))
        for name in set(names) - {"FLAML"}:  # compiles our loops, and starts the peers' workers
            measure(name, parts[0])
        results.append([np.mean([measure(name, data) for data in parts], 0) for name in names])
        table.row({"Table": path.name.split(".")[0]} | {n: f"{r[0]:.1f}" for n, r in zip(names, results[-1])})
    points, seconds = dict(zip(names, np.mean(results, 0)[:, 0])), dict(zip(names, np.sum(results, 0)[:, 1]))
    table.row({"Table": "**mean**"} | {name: f"{points[name]:.2f}" for name in names})
    table.row({"Table": "**total time**"} | {name: duration(seconds[name]) for name in names})
    gaps = {name: cv - points[name] for name, cv in zip(names, np.mean(results, 0)[:, 2]) if not np.isnan(cv)}
    table.row({"Table": "CV less test"} | {name: f"{gaps[name]:+.1f}" if name in gaps else "" for name in names})
    table.row({"Table": "CV on noise"} | {name: f"{_on_noise(name):.1f}" if name in gaps else "" for name in names})
    print()
    for name, rivals, lead in _GOALS:
        if rivals := [rival for rival in rivals if rival in points and name in points]:
            best = max(rivals, key=points.__getitem__)
            print(f"- {name}: {verdict(f'{best} {lead:+g}', points[name] >= points[best] + lead)}")
    if {"AutoClassifier", *_RECIPE} <= seconds.keys():
        share = seconds["AutoClassifier"] / sum(map(seconds.__getitem__, _RECIPE))
        print(f"- AutoClassifier takes {share:.2f} of the time of {', '.join(_RECIPE)}: {verdict('0.5', share <= 0.5)}")
