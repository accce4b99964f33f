"""The linear SVM on scaled rows. The algorithm is in `learners.sgd`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import output_count
from torch_hw.features.scaling import learn_scaler, scaled, scaled_groups, spread_after_scaling
from torch_hw.learners import options, sgd
from torch_hw.learners.base import Learner, Scorer, State, StateReader, scaler_of, scaler_state
from torch_hw.loops.products import linear_scores
from torch_hw.runtime.context import Runtime, host


@dataclass(eq=False, repr=False)
class SvmSettings(sgd.SgdSettings):
    scale: str = options.scale()
    class_weight: Any = options.class_weight()


class Svm(Learner[SvmSettings]):
    name = "svm"
    title = "linear SVM"
    settings = SvmSettings
    lane_settings = ("C", "rho0")
    axis_settings = sgd.AXIS_SETTINGS
    cure_for_divergence = "lower rho0"
    takes_weights = True

    def _q(self, settings: SvmSettings, data: Dataset) -> float:
        """The mean squared length of a row as the SVM sees it."""
        key = ("q", settings.scale, settings.fit_intercept)
        if key not in data.memo:
            plain = data.X.all_ones and settings.scale != "standard"
            length = data.X.row_size if plain else spread_after_scaling(data, *key[1:])[0]
            data.memo[key] = length + settings.fit_intercept or 1.0
        return data.memo[key]

    def default_axes(self, settings: SvmSettings, data: Dataset) -> dict[str, list[Any]]:
        return sgd.default_axes(settings, len(data), self._q(settings, data))

    def settle(self, settings: SvmSettings, data: Dataset, point: dict[str, Any]) -> SvmSettings:
        return sgd.settle(settings, point, len(data), lambda settled: self._q(settled, data))

    def complexity(self, settings: SvmSettings) -> tuple[float, ...]:
        return settings.C, settings.rho0, settings.epochs

    def seconds(self, settings: SvmSettings, data: Dataset, fits: int) -> tuple[float, float]:
        return sgd.seconds(*data.X.shape, data.X.row_size, settings.epochs, fits * data.outputs)

    def fit(self, data: Dataset, settings: SvmSettings, runtime: Runtime, trace: bool) -> State:
        scaler = learn_scaler(data, settings.scale, settings.fit_intercept)
        state = sgd.fit(scaled(data.X, scaler), data, settings, runtime, trace, settings.class_weight)
        return state | scaler_state(scaler, runtime)

    def scorer(self, state: State, settings: SvmSettings, width: int, runtime: Runtime) -> Scorer:
        scaler, weights = scaler_of(state), state["weights"].unsqueeze(1)
        return lambda X: linear_scores(scaled(X, scaler), weights, runtime)

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[SvmSettings], runtime: Runtime, out: Tensor
    ) -> None:
        shared = candidates[0]
        groups = (
            sgd.Group(X, some_folds, candidates, out[slots])
            for X, some_folds, slots in scaled_groups(data, folds, shared.scale, shared.fit_intercept)
        )
        sgd.held_out_scores(groups, data, len(folds) * len(candidates), runtime, shared.class_weight)

    def check(self, state: StateReader, settings: SvmSettings, width: int, classes: int) -> None:
        sgd.check(state, width, output_count(classes))
        state.read_scaler(width)

    def curve(self, state: State) -> tuple[str, np.ndarray] | None:
        return sgd.curve(state)


def in_user_units(state: State) -> tuple[np.ndarray, np.ndarray]:
    """[outputs, features] coefficients and [outputs] intercepts that apply to unscaled rows, in float64."""
    weights = host(state["weights"]).astype(np.float64)
    coefficients, intercepts = weights[:-1].T, weights[-1]
    if scaler := scaler_of(state):
        coefficients = coefficients * scaler.factor
        intercepts = intercepts - coefficients @ scaler.shift
    return coefficients, intercepts
