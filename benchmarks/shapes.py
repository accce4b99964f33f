"""Every learner and step on shapes far from a9a's. The goal is to beat the fastest peer, and 20x on 100 fits."""

import os
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import scipy.sparse as sp
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.svm import SVC

from benchmarks import peers
from benchmarks.datasets import Files, Split, dense, words
from benchmarks.targets import searching, textbook_grid
from benchmarks.timing import Entry, Table
from torch_hw import (
    KernelPerceptron,
    KernelSVM,
    LinearSVM,
    NaiveBayes,
    TreeEnsembleSVM,
    load_libsvm,
    load_model,
    save_libsvm,
)

SHAPES: dict[str, Callable[[], Split]] = {
    "200 x 20": partial(dense, 200, 20),
    "1,000,000 x 4": partial(dense, 1_000_000, 4),
    "2,000 x 2,000": partial(dense, 2000, 2000),
    "sparse 20,000 x 1,000,000": partial(words, 20_000, 1_000_000),
    "10,000 x 16, 26 classes": partial(dense, 10_000, 16, 26),
}


class Contest(NamedTuple):
    ours: Any
    peers: dict[str, Any]  # the first is scikit-learn's, which GridSearchCV tunes
    grids: Callable[[int], tuple[Any, Any]]  # ours and theirs, for a number of candidates


def _svm(data: Split) -> Contest:
    def grids(count: int) -> tuple[Any, Any]:
        theirs = peers.sgd_grid(data.X, count, 1)
        return textbook_grid(theirs), theirs

    rivals = {"SGDClassifier": peers.sgd(), "LIBLINEAR": peers.Compiled("-s 2 -B 1")}
    return Contest(LinearSVM(epochs=10), rivals, grids)


def _kernel(kind: Any, data: Split) -> Contest:
    gamma = 1.0 if sp.issparse(data.X) else 1 / data.X.shape[1]
    rivals = {"SVC": SVC(gamma=gamma), "LIBSVM": peers.Compiled(f"-g {gamma}", kernel=True)}
    return Contest(kind(), rivals, lambda count: ({"gamma": gamma * np.geomspace(0.1, 10, count)},) * 2)


def _bayes(data: Split) -> Contest:
    peer, axis = (MultinomialNB(), "alpha") if sp.issparse(data.X) else (GaussianNB(), "var_smoothing")
    return Contest(NaiveBayes(), {type(peer).__name__: peer}, lambda count: ({axis: np.geomspace(1e-3, 1, count)},) * 2)


def _trees(data: Split) -> int:
    return 100 if data.X.shape[1] < 1000 else 10  # the peers take seconds a tree on wide rows


def _ensemble(data: Split) -> Contest:
    rivals = {"scikit-learn": peers.forest(8), "LightGBM": peers.lightgbm_forest(8)}
    trees = _trees(data)
    rivals = {name: model.set_params(n_estimators=trees) for name, model in rivals.items()}
    return Contest(
        TreeEnsembleSVM(trees, 8, max_features="all", splitter="best", epochs=10),
        rivals,
        lambda count: ({"max_depth": list(range(1, count + 1))},) * 2,
    )


# Kernels and the peers' forests would take hours on the largest shapes.
LEARNERS = {
    "SVM": (_svm, 10**6),
    "kernel SVM": (partial(_kernel, KernelSVM), 10_000),
    "perceptron": (partial(_kernel, KernelPerceptron), 10_000),
    "naive Bayes": (_bayes, 10**6),
    "ensemble": (_ensemble, 100_000),
}


def _searches(job: str, contest: Contest, data: Split, table: Table) -> None:
    peer, small = next(iter(contest.peers.values())), len(data.y) <= 200
    trees = isinstance(contest.ours, TreeEnsembleSVM)
    for count, folds in [(10, 10), *[(3, 10), (300, 10), (3, "loo")] * small]:
        name = f"{job}: {count} candidates x {'leave-one-out' if folds == 'loo' else f'{folds} folds'}"
        if table.wants(name):
            ours, theirs = contest.grids(count)
            timed = None if small and not trees else 10 if count == 3 else 1
            goal = 1 if (count, folds) == (3, 10) else 20
            theirs = peers.searching(peer, theirs, data, folds, timed)
            table.race(name, searching(contest.ours, ours, data, folds), theirs, goal)


def _predictions(job: str, ours: Any, fitted: dict[str, Any], data: Split, table: Table) -> None:
    million = data.X.shape[1] <= 4
    many = np.tile(data.X_test, (10**6 // len(data.y_test), 1)) if million else data.X_test
    for rows in data.X_test[:1], many:
        # A peer's time is linear in the rows, so the kernel machines are timed on a fiftieth of the million.
        share = 0.02 if rows.shape[0] == 10**6 and "SVC" in fitted else 1
        some = rows[: int(share * rows.shape[0])]
        theirs = {name: Entry(partial(model.predict, some), share=share) for name, model in fitted.items()}
        table.race(f"{job}: predict {rows.shape[0]:,}", Entry(partial(ours.predict, rows)), theirs)


def _storage(job: str, ours: Any, peer: Any, scratch: Path, table: Table) -> None:
    def save(dump: Callable[[Any, Any], Any], name: str) -> None:
        with open(scratch / name, "wb") as file:
            dump(peer, file)
            file.flush()
            os.fsync(file.fileno())  # as the product does

    savers = {"pickle": partial(save, pickle.dump, "pickle"), "joblib": partial(save, joblib.dump, "joblib")}
    for call in (*savers.values(), ours_save := partial(ours.save, scratch / "ours")):
        call()
    table.race(f"{job}: save", Entry(ours_save), {name: Entry(call) for name, call in savers.items()})
    loaders = {
        "pickle": Entry(lambda: pickle.loads((scratch / "pickle").read_bytes())),
        "joblib": Entry(partial(joblib.load, scratch / "joblib")),
    }
    table.race(f"{job}: load", Entry(partial(load_model, scratch / "ours")), loaders)


def _reading(shape: str, data: Split, scratch: Path, table: Table) -> None:
    if table.wants(job := f"read libSVM, {shape}"):
        save_libsvm(path := scratch / "rows", data.X.astype(np.float64), data.y)
        table.race(job, Entry(partial(load_libsvm, path)), peers.readers(path))


def run(files: Files, table: Table) -> None:
    for shape, make in SHAPES.items():
        whole = make()
        _reading(shape, whole, files.scratch, table)
        for learner, (contest_of, most_rows) in LEARNERS.items():
            data = whole.first(most_rows)
            job = f"{learner}, {shape}" + f" (first {most_rows:,})" * (len(whole.y) > most_rows)
            job += " (10 trees)" * (learner == "ensemble" and _trees(data) == 10)
            if not any(table.wants(f"{job}: {step}") for step in ("fit", "predict", "save", "load", "10 candidates")):
                continue
            contest = contest_of(data)
            theirs = {name: peers.fitting(model, data) for name, model in contest.peers.items()}
            table.race(f"{job}: fit", peers.fitting(contest.ours.set_params(device="cpu"), data), theirs)
            _searches(job, contest, data, table)
            if any(table.wants(f"{job}: {step}") for step in ("predict", "save", "load")):
                if not table.wants(f"{job}: fit"):
                    for model in contest.ours, *contest.peers.values():
                        model.fit(data.X, data.y)
                _predictions(job, contest.ours, contest.peers, data, table)
                _storage(job, contest.ours, next(iter(contest.peers.values())), files.scratch, table)
