"""The badges study: its experiments, as plain data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.data.reading import Training
from torch_hw.learners import LEARNERS
from torch_hw.learners.ensemble import CLASSIC_DEPTHS
from torch_hw.learners.model import Prepared
from torch_hw.report.results import Results, held_back_results, model_results, search_results
from torch_hw.search.engine import Search, search
from torch_hw.search.grid import Axes, candidates_of, with_default_axes
from torch_hw.search.metrics import Metric
from torch_hw.search.splits import make_folds

FOLDS, SEARCH_EPOCHS, REFIT_EPOCHS = 10, 10, 30
TEXTBOOK_AXES: Axes = {"C": [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0], "rho0": [1e-5, 1e-4, 0.001, 0.01, 0.1, 1.0]}


@dataclass(frozen=True)
class Study:
    svm: Results
    ensembles: dict[int, Results]  # by depth
    perceptrons: dict[str, Results]  # "last" and "averaged"
    bayes: Results
    majority_test_accuracy: float
    seed: int


def run_study(training: Training, test: tuple[Matrix, np.ndarray], seed: int, dtype: str) -> Study:
    data = training.data
    plan, metric = [make_folds(FOLDS, data, seed)], Metric("accuracy", len(data.classes))

    def searched(name: str, axes: Axes, **values: Any) -> Search:
        learner = LEARNERS[name]
        settings = learner.settings.checked(values | {"random_state": seed, "dtype": dtype, "epochs": SEARCH_EPOCHS})
        prepared = Prepared.of(data, learner)
        grids = with_default_axes(learner, settings, prepared.filled, axes)
        return search(learner, prepared, candidates_of(learner, settings, prepared.filled, grids), plan, metric)

    def tested(result: Search, **changes: Any) -> Results:
        model = result.refit(training.schema, trace=True, **changes)
        return model_results(model, data) | search_results(result, metric, FOLDS) | held_back_results(model, *test)

    svm = searched("svm", TEXTBOOK_AXES, fit_intercept=False, scale="none")
    trees = searched("ensemble", {"max_depth": list(CLASSIC_DEPTHS)} | TEXTBOOK_AXES, fit_intercept=False)
    kernels = searched("perceptron", {"average": [False, True]})
    return Study(
        tested(svm, epochs=REFIT_EPOCHS),
        {depth: tested(trees.where("max_depth", depth), epochs=REFIT_EPOCHS) for depth in CLASSIC_DEPTHS},
        {name: tested(kernels.where("average", name == "averaged")) for name in ("last", "averaged")},
        tested(searched("bayes", {})),
        float(np.mean(test[1] == np.bincount(data.labels).argmax())),
        seed,
    )
