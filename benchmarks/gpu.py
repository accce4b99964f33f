"""CUDA beside the product's own CPU path: first that it is right, then how fast it is. It needs no peer."""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.datasets import Files, Split, dense, words
from benchmarks.timing import Table, best_time, duration, figure, verdict
from torch_hw import GridSearch, KernelPerceptron, KernelSVM, LinearSVM, NaiveBayes, TreeEnsembleSVM

_IMAGES, _POINTS = partial(dense, 60_000, 784, 10), partial(dense, 50_000, 100)
_GAMMAS = {"gamma": [0.001, 0.003, 0.01, 0.03]}
_TEXTBOOK = {"C": np.geomspace(1, 1e4, 6), "rho0": np.geomspace(1e-9, 1e-6, 6)}
# The search, its data, and on an H100 the most seconds or the least ratio wanted.
_JOBS = {
    "SVM, 3,600 lanes, 60,000 x 784, unscaled": (
        GridSearch(LinearSVM(scale="none"), _TEXTBOOK, refit=False),
        _IMAGES,
        "1 s",
    ),
    "SVM, those lanes, scaled in each fold, and the refit": (GridSearch(LinearSVM(), _TEXTBOOK), _IMAGES, None),
    "SVM, default search, 60,000 x 784, 10 classes": (GridSearch(LinearSVM()), _IMAGES, None),
    "kernel SVM, 4 gammas x 5 folds, 50,000 x 100": (GridSearch(KernelSVM(), _GAMMAS, 5), _POINTS, "20x"),
    "perceptron, 4 gammas x 5 folds, 50,000 x 100": (GridSearch(KernelPerceptron(), _GAMMAS, 5), _POINTS, "20x"),
    "naive Bayes, default search, 60,000 x 784": (GridSearch(NaiveBayes()), _IMAGES, None),
    "ensemble, default search, 50,000 x 100": (GridSearch(TreeEnsembleSVM()), _POINTS, None),
}


def _is_right(table: Table) -> bool:
    """Whether every learner gives the reference's scores, and the CPU's table, on dense and on sparse rows."""
    right, kinds = True, (LinearSVM, KernelSVM, KernelPerceptron, NaiveBayes, partial(TreeEnsembleSVM, 5, 4))
    for kind in kinds if table.wants("checks") else ():
        errors = []
        for X, y, _, _ in dense(600, 20, 3), words(600, 300, 10):
            settings = {"dtype": "float64"} | ({"epochs": 2} if "epochs" in kind().get_params() else {})
            fits = [
                kind(**settings, **how).fit(X[:100], y[:100]) for how in ({"device": "cuda"}, {"backend": "reference"})
            ]
            errors.append(abs(fits[0].decision_function(X[:100]) - fits[1].decision_function(X[:100])).max())
            tables = [
                GridSearch(kind(**settings, device=device), cv=3, scoring="roc_auc").fit(X, y).cv_results_
                for device in ("cuda", "cpu")
            ]
            errors.append(abs(tables[0]["mean_test_score"] - tables[1]["mean_test_score"]).max())
        right &= (holds := max(errors) < 1e-3)
        table.row(
            {
                "Learner": type(fits[0]).__name__,
                "Largest difference": f"{max(errors):.0e}",
                "Goal": verdict("1e-3", holds),
            }
        )
    return right


def _search(search: Any, data: Split, device: str) -> float:
    search.set_params(estimator__device=device).fit(data.X, data.y)
    torch.cuda.synchronize()
    return search.best_score_


def run(files: Files, table: Table) -> None:
    if not torch.cuda.is_available():
        print("No CUDA device.")
        return
    if not _is_right(Table(table.pattern)):
        sys.exit("The GPU gave wrong results.")
    print()
    for job, (search, make, goal) in _JOBS.items():
        if table.wants(job):
            data = make()
            _search(search, data, "cuda")
            _search(search, data.first(2000), "cpu")
            gpu, gpu_score = best_time(partial(_search, search, data, "cuda"), 2)
            cpu, cpu_score = best_time(partial(_search, search, data, "cpu"), 1)
            met = goal and (gpu < float(goal[:-1]) if goal.endswith("s") else cpu / gpu >= float(goal[:-1]))
            table.row(
                {
                    "Job": job,
                    torch.cuda.get_device_name(): duration(gpu),
                    "CPU": duration(cpu),
                    "Ratio": f"{figure(cpu / gpu)}x",
                    "Goal": verdict(goal, met) if goal else "",
                    "CV accuracy, GPU / CPU": f"{100 * gpu_score:.2f} / {100 * cpu_score:.2f}",
                }
            )
