"""The jobs that have a stated goal, warm and in one process."""

import io
import json
import shutil
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import peer_study, peers
from benchmarks.datasets import Files, Split, dense
from benchmarks.timing import Entry, Table
from torch_hw import GridSearch, KernelPerceptron, LinearSVM, NaiveBayes, load_badges, load_libsvm
from torch_hw.cli.main import main
from torch_hw.data.matrix import as_matrix
from torch_hw.features.growing import grow
from torch_hw.learners.model import runtime_on
from torch_hw.learners.options import Settings
from torch_hw.runtime.context import CPU


def searching(model: Any, grid: Any, data: Split, folds: Any = 10) -> Entry:
    search = GridSearch(model.set_params(device="cpu"), grid, folds)
    return Entry(lambda: search.fit(data.X, data.y), lambda fitted: fitted.best_score_)


def _svm(files: Files, badges: Split, table: Table) -> None:
    a9a, name, wide = files.a9a, files.a9a_name, dense(5000, 512)
    for job, data, goal in (name, a9a, 100), ("badges", badges, 100), ("dense 5,000 x 512", wide, 30):
        theirs = peers.searching(peers.sgd(), peers.sgd_grid(data.X, 6, 6), data)
        table.race(
            f"SVM, 36 candidates x 10 folds, {job}", searching(LinearSVM(scale="none"), None, data), theirs, goal
        )
    pipeline = Pipeline([("scale", StandardScaler()), ("sgd", peers.sgd())])
    grid = {f"sgd__{axis}": values for axis, values in peers.sgd_grid(wide.X, 6, 6).items()}
    ours = searching(LinearSVM(scale="standard"), None, wide)
    table.race("SVM, that dense grid, standardised in each fold", ours, peers.searching(pipeline, grid, wide), 20)
    liblinear = Entry(partial(peers.Compiled("-C -s 2 -v 10").fit, a9a.X, a9a.y), lambda fitted: fitted.result[2])
    ours = searching(LinearSVM(), None, a9a)
    table.race(f"SVM, default search, {name}", ours, {"LIBLINEAR -C -s 2 -v 10": liblinear}, 10)
    theirs = {"SGDClassifier": peers.fitting(peers.sgd(), a9a)}
    table.race(f"SVM, one fit, {name}", peers.fitting(LinearSVM(), a9a), theirs, 2)
    path = files.folder / "a9a"
    table.race(f"reading {name}", Entry(lambda: load_libsvm(path)), peers.readers(path), 2)


def _perceptron_and_bayes(files: Files, table: Table) -> None:
    a9a, name = files.a9a, files.a9a_name
    some, gammas = a9a.first(8000), {"gamma": [0.01, 0.03, 0.1, 0.3]}
    theirs = peers.searching(SVC(), gammas, some._replace(X=some.X.toarray()), 5)
    ours = searching(KernelPerceptron(), gammas, some, 5)
    table.race(f"perceptron, 4 gammas x 5 folds, 8,000 rows of {name}", ours, theirs, 20)
    alphas = {"alpha": np.geomspace(0.001, 30, 10)}
    theirs = peers.searching(BernoulliNB(), alphas, a9a)
    table.race(f"naive Bayes, 10 alphas x 10 folds, {name}", searching(NaiveBayes(), alphas, a9a), theirs, 50)

    def fit_and_predict(model: Any) -> Entry:
        return Entry(lambda: a9a.accuracy(model.fit(a9a.X, a9a.y)), float)

    theirs = {"BernoulliNB": fit_and_predict(BernoulliNB())}
    table.race(f"naive Bayes, fit and predict, {name}", fit_and_predict(NaiveBayes()), theirs, 2)


def _trees(name: str, data: Split, depth: int, goals: tuple[float, float], table: Table) -> None:
    runtime, labels = runtime_on(CPU, Settings()), np.unique(data.y, return_inverse=True)[1].astype(np.int32)

    def grown() -> Any:
        return grow(as_matrix(data.X, "float32"), labels, 2, 100, depth, 0, runtime)

    def vote(forest: Any) -> float:
        votes = forest.vote(as_matrix(data.X_test, "float32"), [depth], runtime)[0].numpy()
        return float(np.mean(np.unique(data.y)[(votes.sum(1) > 50).astype(int)] == data.y_test))

    rows = data if isinstance(data.X, np.ndarray) else data._replace(X=data.X.toarray(), X_test=data.X_test.toarray())
    forest, job = peers.forest(depth), f"100 trees of depth {depth}, {name}"
    table.race(f"growing {job}", Entry(grown, vote), {"scikit-learn": peers.fitting(forest, rows)}, goals[0])
    theirs = {"LightGBM": peers.fitting(peers.lightgbm_forest(depth), rows)}
    table.race(f"growing {job}", Entry(grown, vote), theirs, goals[1])
    if table.wants(f"predicting with {job}"):
        theirs = {"scikit-learn": Entry(partial(rows.accuracy, forest.fit(rows.X, rows.y)), float)}
        table.race(f"predicting with {job}", Entry(partial(vote, grown()), float), theirs, 2)


def _study(files: Files, badges: Split, table: Table) -> None:
    def ours() -> float:
        shutil.rmtree(out := files.scratch / "study", ignore_errors=True)
        with redirect_stdout(io.StringIO()) as printed:
            main(["study", str(files.folder / "badges"), "--out", str(out), "--no-plot", "--json"])
        return json.loads(printed.getvalue())["svm"]["test_accuracy"]

    rows = badges._replace(X=badges.X.toarray(), X_test=badges.X_test.toarray())
    theirs = {"scikit-learn": Entry(lambda: peer_study.study(rows)[0], float)}
    table.race("the badges study, plots aside", Entry(ours, float), theirs, 10)


def run(files: Files, table: Table) -> None:
    train, test = (load_badges(files.folder / "badges" / f"badges-{part}.txt") for part in ("train", "test"))
    badges = Split(*train, *test)
    _svm(files, badges, table)
    _perceptron_and_bayes(files, table)
    for depth in 8, 20:
        _trees(files.a9a_name, files.a9a, depth, (20, 4), table)
    _trees("dense 20,000 x 20", dense(20_000, 20, test_rows=20_000), 8, (2, 2), table)
    _study(files, badges, table)
