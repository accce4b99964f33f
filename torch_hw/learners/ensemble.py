"""An SVM over the votes of decision trees, each grown on a random half of the training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import output_count
from torch_hw.data.matrix import Matrix
from torch_hw.features.forest import Forest, vote_features
from torch_hw.features.growing import grow
from torch_hw.learners import options, sgd
from torch_hw.learners.base import Learner, Scorer, State, StateReader
from torch_hw.runtime import memory, threads
from torch_hw.runtime.context import Runtime, host

CLASSIC_DEPTHS = (4, 8, 20)
_GROWING_SHARE = 0.5  # of the progress bar
_VOTES_A_PIECE, _FEATURES_A_PIECE = 1 << 25, 1 << 20


@dataclass(eq=False, repr=False)
class _TreeSettings:
    n_trees: int = options.option(100, options.whole(1, 100_000), "number of trees")
    max_depth: int = options.option(8, options.whole(1, 10_000), "depth limit of each tree")


@dataclass(eq=False, repr=False)
class EnsembleSettings(sgd.SgdSettings, _TreeSettings):
    """The trees' settings, and then the SVM's."""


def forest_of(state: State) -> Forest:
    return Forest(*(state[f"tree_{part}"] for part in Forest._fields))


def tree_features(state: State, settings: EnsembleSettings, X: Matrix, runtime: Runtime) -> Tensor:
    """The rows as the SVM sees them."""
    (votes,) = forest_of(state).vote(X, [settings.max_depth], runtime)
    return vote_features(votes, max(2, state["weights"].shape[1]), runtime)


def _require_room(data: Dataset, trees: int, depths: int, copies: int) -> None:
    """For the votes at each depth, and for `copies` of the features made from them."""
    size = len(data) * trees * (2 * depths + copies * data.outputs * data.X.values.itemsize)
    memory.require(size, "the trees' votes on the training rows", "lower n_trees or use fewer rows")


class Ensemble(Learner[EnsembleSettings]):
    name = "ensemble"
    title = "SVM over decision trees"
    settings = EnsembleSettings
    lane_settings = ("max_depth", "C", "rho0")
    axis_settings = sgd.AXIS_SETTINGS
    cure_for_divergence = "lower rho0"

    def _q(self, settings: EnsembleSettings, data: Dataset) -> float:
        """Every feature is ±1, so a row's squared length is their number."""
        return settings.n_trees * data.outputs + settings.fit_intercept

    def default_axes(self, settings: EnsembleSettings, data: Dataset) -> dict[str, list[Any]]:
        return {"max_depth": list(CLASSIC_DEPTHS)} | sgd.default_axes(settings, len(data), self._q(settings, data))

    def settle(self, settings: EnsembleSettings, data: Dataset, point: dict[str, Any]) -> EnsembleSettings:
        return sgd.settle(settings, point, len(data), lambda settled: self._q(settled, data))

    def complexity(self, settings: EnsembleSettings) -> tuple[float, ...]:
        return settings.max_depth, settings.n_trees, settings.C, settings.rho0, settings.epochs

    def seconds(self, settings: EnsembleSettings, data: Dataset, fits: int) -> tuple[float, float]:
        width = settings.n_trees * data.outputs
        return sgd.seconds(len(data), width, width, settings.epochs, fits * data.outputs)

    def _grow(self, data: Dataset, rows: Any, settings: EnsembleSettings, depth: int, runtime: Runtime) -> Forest:
        X, labels = data.X.take(rows), data.labels[rows]
        return grow(X, labels, len(data.classes), settings.n_trees, depth, settings.random_state, runtime)

    def fit(self, data: Dataset, settings: EnsembleSettings, runtime: Runtime, trace: bool) -> State:
        _require_room(data, settings.n_trees, 1, 1)
        forest = self._grow(data, slice(0, len(data)), settings, settings.max_depth, runtime.part(_GROWING_SHARE))
        (votes,) = forest.vote(data.X, [settings.max_depth], runtime)
        X = Matrix.dense(host(vote_features(votes, len(data.classes), runtime)))
        state = sgd.fit(X, data, settings, runtime.part(1 - _GROWING_SHARE), trace)
        return state | {f"tree_{part}": tensor for part, tensor in forest._asdict().items()}

    def scorer(self, state: State, settings: EnsembleSettings, width: int, runtime: Runtime) -> Scorer:
        forest, weights, bias = forest_of(state), state["weights"][:-1], state["weights"][-1]

        def scores(X: Matrix) -> Tensor:
            out = runtime.zeros(len(X), len(bias))
            for span in threads.spans(len(X), min(runtime.budget // 8, _VOTES_A_PIECE) // settings.n_trees):
                (votes,) = forest.vote(X.take(span), [settings.max_depth], runtime)
                for piece in threads.spans(len(votes), _FEATURES_A_PIECE // len(weights)):
                    features = vote_features(votes[piece], max(2, len(bias)), runtime)
                    torch.addmm(bias, features, weights, out=out[span][piece])
            return out

        return scores

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[EnsembleSettings], runtime: Runtime, out: Tensor
    ) -> None:
        order = sorted(range(len(candidates)), key=lambda at: candidates[at].max_depth)
        by_depth = [candidates[at] for at in order]
        depths, starts = np.unique([settings.max_depth for settings in by_depth], return_index=True)
        spans = [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(order)])]
        _require_room(data, candidates[0].n_trees, len(depths), 2)

        def groups() -> Iterator[sgd.Group]:
            growing = runtime.part(_GROWING_SHARE / len(folds))
            for fold, slots in folds.one_by_one():
                # A shallow tree is the top of the deepest one, so one forest serves every depth.
                forest = self._grow(data, fold.training_rows(), candidates[0], int(depths[-1]), growing)
                for votes, span in zip(forest.vote(data.X, depths.tolist(), runtime), spans):
                    X = Matrix.dense(host(vote_features(votes, len(data.classes), runtime)))
                    yield sgd.Group(X, fold, by_depth[span], out[slots, span])

        sgd.held_out_scores(groups(), data, len(folds) * len(candidates), runtime.part(1 - _GROWING_SHARE))
        if order != sorted(order):
            out[:, order] = out.clone()

    def check(self, state: StateReader, settings: EnsembleSettings, width: int, classes: int) -> None:
        sgd.check(state, settings.n_trees * output_count(classes), output_count(classes))
        Forest(
            state.read("tree_roots", settings.n_trees, dtype=torch.int32),
            state.read("tree_features", "nodes", dtype=torch.int32),
            state.read("tree_thresholds", "nodes", dtype=torch.float32, infinite=True),
            state.read("tree_children", "nodes", dtype=torch.int32),
            state.read("tree_votes", "nodes", dtype=torch.int16),
        ).check(width, classes)

    def curve(self, state: State) -> tuple[str, np.ndarray] | None:
        return sgd.curve(state)

    def test_details(
        self, state: State, settings: EnsembleSettings, X: Matrix, labels: np.ndarray, runtime: Runtime
    ) -> dict[str, float]:
        votes = host(forest_of(state).vote(X, [settings.max_depth], runtime)[0])
        accuracies = (votes == labels[:, None]).mean(0)
        tallies = [(votes == label).sum(1) for label in range(max(2, state["weights"].shape[1]))]
        return {
            "tree_accuracy_mean": float(accuracies.mean()),
            "tree_accuracy_variance": float(accuracies.var()),
            "vote_accuracy": float((np.argmax(tallies, 0) == labels).mean()),
        }
