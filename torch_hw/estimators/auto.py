"""The best of all the learners."""

import time
from typing import Any, Self

from torch_hw.estimators.base import checked_settings
from torch_hw.estimators.classifiers import estimator_of
from torch_hw.estimators.inputs import training_data
from torch_hw.estimators.searching import Searcher
from torch_hw.learners import LEARNERS
from torch_hw.learners.options import Settings, check_value, options_of
from torch_hw.report.results import leaderboard
from torch_hw.runtime.progress import progress_bar
from torch_hw.search.advice import advise
from torch_hw.search.grid import Request
from torch_hw.search.metrics import DEFAULT_METRIC
from torch_hw.search.race import checked_budget, race
from torch_hw.search.splits import DEFAULT_FOLDS


class AutoClassifier(Searcher):
    """Search all five learners on the same folds, and refit the best.

    On large data, learners that are far behind are dropped and slow ones get a sample; `leaderboard_` says which.
    `time_budget` is in seconds. The other parameters are those of `GridSearch` and of every learner.
    """

    def __init__(
        self,
        cv: Any = DEFAULT_FOLDS,
        scoring: str = DEFAULT_METRIC,
        time_budget: float | None = None,
        *,
        positive: Any = None,
        threshold: Any = None,
        class_weight: Any = Settings.class_weight,
        random_state: Any = Settings.random_state,
        device: Any = Settings.device,
        dtype: Any = Settings.dtype,
        memory_budget: Any = Settings.memory_budget,
    ) -> None:
        self.cv = cv
        self.scoring = scoring
        self.time_budget = time_budget
        self.positive = positive
        self.threshold = threshold
        self.class_weight, self.random_state = class_weight, random_state
        self.device, self.dtype, self.memory_budget = device, dtype, memory_budget

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` keeps rows together in a fold. `sample_weight` weighs both training and scoring."""
        budget = checked_budget(self.time_budget)
        deadline = budget and time.perf_counter() + budget
        shared = {name: value for name, value in vars(self).items() if name in options_of(Settings)}
        shared["random_state"] = seed = check_value(Settings, "random_state", self.random_state)
        requests = [Request(learner, checked_settings(learner, shared, X)) for learner in LEARNERS.values()]
        task = self._task(X, y, groups, *training_data(X, y, sample_weight, requests[0].settings.dtype), seed)
        with progress_bar("searching") as progress:
            result = race(requests, task, deadline, progress)
        advise(result.best, lambda grid: f"a GridSearch of the {result.best.learner.title} over {grid}")
        assert result.model
        self.leaderboard_ = leaderboard(result)
        self.best_score_ = result.best.score
        self.best_params_ = result.best.winner.params
        self.best_estimator_ = estimator_of(result.model, shared | self.best_params_)
        return self._adopt(result.model)
