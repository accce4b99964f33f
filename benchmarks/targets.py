"""The jobs that have a stated goal, warm and in one process."""

import io
import json
import shutil
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from sklearn.inspection import permutation_importance
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import peer_study, peers
from benchmarks.datasets import Files, Split, dense, words
from benchmarks.timing import THREADS, Entry, Table
from torch_hw import GridSearch, KernelPerceptron, KernelSVM, LinearSVM, NaiveBayes, load_badges, load_libsvm
from torch_hw.backends import choose_backend
from torch_hw.cli.main import main
from torch_hw.data.checks import as_matrix
from torch_hw.report import explanations
from torch_hw.runtime.devices import CPU
from torch_hw.runtime.memory import Budget
from torch_hw.search.metrics import Metric
from torch_hw.trees.growing import entropy_table, grow
from torch_hw.trees.nodes import Growth


def searching(model: Any, grid: Any, data: Split, folds: Any = 10) -> Entry:
    search = GridSearch(model.set_params(device="cpu"), grid, folds)
    return Entry(lambda: search.fit(data.X, data.y), lambda fitted: fitted.best_score_)


def textbook_grid(theirs: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """The candidates of a `peers.sgd_grid`. Each gives rho0, and so has the textbook's ten epochs."""
    return [{"C": [1 / alpha], "rho0": [step * alpha for step in theirs["eta0"]]} for alpha in theirs["alpha"]]


def _svm(files: Files, badges: Split, table: Table) -> None:
    a9a, name, wide = files.a9a, files.a9a_name, dense(5000, 512)
    jobs = (name, a9a, 150), ("badges", badges, 100), ("dense 5,000 x 512", wide, 30)
    for job, data, goal in *jobs, ("sparse 15,000 x 300,000", words(15_000, 300_000), 40):
        grid = peers.sgd_grid(data.X, 6, 6)
        ours = searching(LinearSVM(scale="none"), textbook_grid(grid), data)
        theirs = peers.searching(peers.sgd(), grid, data)
        table.race(f"SVM, 36 candidates x 10 folds, {job}", ours, theirs, goal)
    pipeline, grid = Pipeline([("scale", StandardScaler()), ("sgd", peers.sgd())]), peers.sgd_grid(wide.X, 6, 6)
    ours = searching(LinearSVM(scale="standard"), textbook_grid(grid), wide)
    theirs = peers.searching(pipeline, {f"sgd__{axis}": values for axis, values in grid.items()}, wide)
    table.race("SVM, that dense grid, standardised in each fold", ours, theirs, 20)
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
    table.race(f"naive Bayes, 10 alphas x 10 folds, {name}", searching(NaiveBayes(), alphas, a9a), theirs, 200)

    def fit_and_predict(model: Any) -> Entry:
        return Entry(lambda: a9a.accuracy(model.fit(a9a.X, a9a.y)), float)

    theirs = {"BernoulliNB": fit_and_predict(BernoulliNB())}
    table.race(f"naive Bayes, fit and predict, {name}", fit_and_predict(NaiveBayes()), theirs, 2)


def _kernels(table: Table) -> None:
    data, gammas = dense(5000, 40), {"gamma": [0.003, 0.01, 0.03, 0.1]}
    pipeline = Pipeline([("scale", StandardScaler()), ("svc", SVC())])
    theirs = peers.searching(pipeline, {"svc__gamma": gammas["gamma"]}, data)
    for name, kind in ("kernel SVM", KernelSVM), ("perceptron", KernelPerceptron):
        ours = searching(kind(scale="standard"), gammas, data)
        table.race(f"{name}, 4 gammas x 10 folds, standardised 5,000 x 40", ours, theirs, 30)


def _importance(table: Table) -> None:
    if table.wants(job := "permutation importance, 20 columns of 5,000 rows"):
        data = dense(5000, 20, test_rows=5000)
        ours, theirs = KernelSVM().fit(data.X, data.y), SVC().fit(data.X, data.y)
        metric = Metric("accuracy", 2, 1)
        peer = Entry(
            partial(permutation_importance, theirs, data.X_test, data.y_test, n_repeats=1, n_jobs=THREADS), share=0.2
        )
        table.race(
            job,
            Entry(
                partial(
                    explanations.permutation_importance,
                    ours.model_,
                    as_matrix(data.X_test, "float32"),
                    data.y_test,
                    metric,
                    5,
                    0,
                )
            ),
            {"SVC": peer},
            3,
        )


def _trees(name: str, data: Split, depth: int, goals: tuple[float, float], table: Table) -> None:
    backend, labels = choose_backend("auto", CPU, "float32", Budget.of(CPU)), np.unique(data.y, return_inverse=True)[1]
    growth = Growth(labels.astype(np.int32), None, entropy_table(len(labels)), depth, 1.0, False, 0)

    def grown() -> Any:
        return grow(as_matrix(data.X, "float32"), 2, 100, growth, backend)[0]

    def vote(forest: Any) -> float:
        votes = backend.votes(forest, as_matrix(data.X_test, "float32"), [depth])[0].numpy()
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
            main(["study", str(files.folder / "badges"), "--out", str(out), "--seeds", "1", "--no-plot", "--json"])
        return json.loads(printed.getvalue())["svm"]["test_accuracy"]

    rows = badges._replace(X=badges.X.toarray(), X_test=badges.X_test.toarray())
    theirs = {"scikit-learn": Entry(lambda: peer_study.study(rows)[0], float)}
    table.race("the badges study, plots aside", Entry(ours, float), theirs, 10)


def run(files: Files, table: Table) -> None:
    train, test = (load_badges(files.folder / "badges" / f"badges-{part}.txt") for part in ("train", "test"))
    badges = Split(*train, *test)
    _svm(files, badges, table)
    _perceptron_and_bayes(files, table)
    _kernels(table)
    _importance(table)
    for depth in 8, 20:
        _trees(files.a9a_name, files.a9a, depth, (20, 4), table)
    _trees("dense 20,000 x 20", dense(20_000, 20, test_rows=20_000), 8, (2, 2), table)
    _study(files, badges, table)
