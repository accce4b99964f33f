"""The badges study: its experiments, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.data.reading import Training
from torch_hw.learners import LEARNERS
from torch_hw.learners.base import Axes
from torch_hw.learners.ensemble import CLASSIC_DEPTHS
from torch_hw.report.results import Results, held_back_results, model_results, search_results
from torch_hw.runtime.arrays import Ints
from torch_hw.search.engine import search
from torch_hw.search.grid import Request
from torch_hw.search.metrics import Metric
from torch_hw.search.splits import make_folds
from torch_hw.search.task import Task

FOLDS, SEARCH_EPOCHS, REFIT_EPOCHS, SEEDS = 10, 10, 30, 5
TEXTBOOK_AXES: Axes = {"C": [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0], "rho0": [1e-5, 1e-4, 0.001, 0.01, 0.1, 1.0]}


@dataclass(frozen=True)
class Study:
    svm: Results
    ensembles: dict[int, Results]  # by depth
    perceptrons: dict[str, Results]  # "last" and "averaged"
    bayes: Results
    majority_test_accuracy: float
    seed: int


_SVM: Axes = TEXTBOOK_AXES | {"fit_intercept": [False]}
_CLASSIC: Axes = {"max_features": ["all"], "splitter": ["best"]}
_EXPERIMENTS: list[tuple[str, Axes]] = [
    ("svm", _SVM | {"scale": ["none"]}),
    *(("ensemble", _SVM | _CLASSIC | {"max_depth": [depth]}) for depth in CLASSIC_DEPTHS),
    *(("perceptron", {"average": [average]}) for average in (False, True)),
    ("bayes", {}),
]


def run_study(
    training: Training,
    test: tuple[Matrix, Ints],
    seed: int,
    dtype: str,
    seeds: int,
    command: Callable[[str, Axes], str],
) -> Study:
    """`command` gives the one that searches a learner with some settings."""
    data, found = training.data, list[Results]()
    for own_seed in range(seed, seed + seeds):
        task = Task(data, training.schema, [make_folds(FOLDS, data, own_seed)], Metric("accuracy", len(data.classes)))
        for at, (name, axes) in enumerate(_EXPERIMENTS):
            given: dict[str, list[Any]] = axes | {"random_state": [own_seed], "dtype": [dtype]}
            result, is_svm = search([Request.of(LEARNERS[name], given)], task), "rho0" in axes
            longer: dict[str, Any] = {"epochs": REFIT_EPOCHS} if is_svm else {}
            model = result.refit(curve=own_seed == seed, **longer)
            tested = held_back_results(model, *test)
            if own_seed == seed:
                found.append(model_results(model, data) | search_results(result) | tested)
                found[at] |= {"search_command": command(name, given), "test_accuracy_by_seed": []}
            found[at]["test_accuracy_by_seed"].append(tested["test_accuracy"])
    svm, *ensembles, last, averaged, bayes = found
    baseline = float(np.mean(test[1] == np.bincount(data.labels).argmax()))
    return Study(svm, dict(zip(CLASSIC_DEPTHS, ensembles)), {"last": last, "averaged": averaged}, bayes, baseline, seed)
