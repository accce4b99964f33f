"""An SVM over the votes of decision trees.

Each tree grows on a random half of the rows. A node tries some of the features, with one random threshold each or
with all, and takes the split that leaves the least entropy. A row becomes the vector of the trees' ±1 votes,
and `learners.svm.steps` trains on those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import log2, sqrt
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.lanes import Problem
from torch_hw.backends.reference import ReferenceBackend
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import class_weights, output_count
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaler import Scaler
from torch_hw.features.scaling import OFFSETS, Scaling, learn_scaling
from torch_hw.features.statistics import column_stats, whole_stats
from torch_hw.learners import linear, options, sgd, svm
from torch_hw.learners.base import Axes, Learner, Seconds, Size
from torch_hw.learners.options import is_auto
from torch_hw.modules.base import Shape, Tensors, scaler_tensors
from torch_hw.modules.votes import TreeVotes, tree_inputs, vote_indicators
from torch_hw.runtime import memory
from torch_hw.runtime.arrays import Ints, host
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.shuffle import Key, draw
from torch_hw.trees import growing
from torch_hw.trees.forest import Forest
from torch_hw.trees.nodes import LEFT, RIGHT, ROOT, Growth, draw_sample


def tree(X: Tensor, y: Tensor, depth: int, growth: Growth, tree_key: Key, key: Key) -> growing.Node:
    """A node's random numbers come from its `key`, and its children's keys from that."""
    vote, splits = int(y.bincount().argmax()), []
    varying = (X.amin(0) < X.amax(0)).nonzero()[:, 0].tolist() if depth and len(y.unique()) > 1 else []
    chances = {feature: draw(key, feature)[1] for feature in varying}
    for feature in [f for f in varying if chances[f] <= max(growth.share, min(chances.values()))]:
        x = X[:, feature]
        if growth.random:
            low, high = float(x.min()), float(x.max())
            thresholds = [float(np.float32(low + chances[feature] * 4096 % 1 * (high - low)))]
        else:
            values = torch.cat([x, x.new_zeros(1)]).unique()
            middles = (values[:-1] / 2 + values[1:] / 2).tolist()
            thresholds = [middle for middle in middles if x.min() < middle < x.max()]
        for threshold in thresholds:
            counts = [y[side].bincount().cpu().double() for side in (x <= threshold, x > threshold)]
            entropy = float(sum(torch.xlogy(count, count.sum() / count).sum() for count in counts))
            tie_break = chances[feature] if growth.random else draw(~tree_key, 2 * feature + (threshold < 0))[0]
            splits.append((round(entropy, 6), tie_break, -abs(threshold), feature, threshold))
    if not splits:
        return growing.Node(vote)
    *_, feature, threshold = min(splits)
    above = X[:, feature] > threshold
    children = [
        tree(X[rows], y[rows], depth - 1, growth, tree_key, np.uint64(draw(key, side)[0]))
        for rows, side in ((~above, LEFT), (above, RIGHT))
    ]
    return growing.Node(vote, feature, threshold, children)


CLASSIC_DEPTHS, RANDOM_DEPTHS = (4, 8, 20), (8, 40)
RATES = sgd.Rates((0.01, 1), (0.01, 0.3), (0.1, 0.1))
_GROWING_SHARE = 0.5  # of the progress bar


def _max_features(value: Any) -> Any:
    if value is None or (isinstance(value, str) and value in ("all", "sqrt", "log2")):
        return value or "all"
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0:
        return int(value)
    check = options.number("a share above 0 and up to 1, a count, all, sqrt or log2", lambda share: 0 < share <= 1)
    return check(value)


@dataclass(eq=False, repr=False)
class _TreeSettings:
    n_trees: int = options.option(100, options.whole(1, 100_000), "number of trees")
    max_depth: Any = options.option("auto", options.or_auto(options.whole(1, 10_000)), "depth limit of each tree")
    max_features: Any = options.option(
        0.5, _max_features, "features that a node tries: a share, a count, all, sqrt or log2", kw_only=True
    )
    splitter: str = options.option(
        "random", options.one_of("random", "best"), "random (one threshold a feature) or best", kw_only=True
    )


@dataclass(eq=False, repr=False)
class EnsembleSettings(sgd.SgdSettings, _TreeSettings):
    """The trees' settings, and then the SVM's."""


def _share(max_features: Any, width: int) -> float:
    counts = {"all": width, "sqrt": sqrt(width), "log2": log2(width + 1)}
    return max_features if isinstance(max_features, float) else min(1.0, counts.get(max_features, max_features) / width)


def _offsets(data: Dataset) -> Scaler | None:
    return learn_scaling(data, Scaling(OFFSETS, "float64")).scaler


def _rows(data: Dataset) -> Matrix:
    return data.remember("tree rows", lambda: tree_inputs(data.X, _offsets(data)))


def _require_room(data: Dataset, trees: int, depths: int, copies: int) -> None:
    """For the votes at each depth, and for `copies` of the features made from them."""
    size = len(data) * trees * (2 * depths + 8 * copies)
    memory.require(size, "the trees' votes on the training rows", "lower n_trees or use fewer rows")


class Ensemble(Learner[EnsembleSettings]):
    name = "ensemble"
    title = "SVM over decision trees"
    settings = EnsembleSettings
    literal = staticmethod(svm.steps)
    lane_settings = ("max_depth", "C", "rho0")

    def _grow(
        self, data: Dataset, rows: Ints | None, settings: EnsembleSettings, backend: Backend
    ) -> tuple[Forest, Tensor]:
        chosen = slice(0, len(data)) if rows is None else rows
        X, labels, classes = _rows(data).take(chosen), data.labels[chosen], len(data.classes)
        weights = None if data.weights is None else data.weights[chosen]
        if settings.class_weight:
            totals = np.bincount(labels, weights, classes)
            (by_class,) = class_weights(settings.class_weight, data.classes, totals[None])
            weights = by_class[labels] * (1 if weights is None else weights)
        columns = np.arange(X.width)
        if (settings.splitter, settings.max_features) != ("best", "all"):  # so that a constant column moves no draw
            stats = whole_stats(data) if rows is None else column_stats(X)
            columns = np.flatnonzero(~stats.is_constant) if not stats.is_constant.all() else columns
        X, share = X.select_columns(columns), _share(settings.max_features, len(columns))
        entropies = growing.entropy_table((len(X) + 1) // 2)
        kept, is_random = growing.chances_to_stay(weights), settings.splitter == "random"
        growth = Growth(labels, kept, entropies, settings.max_depth, share, is_random, settings.random_state)
        if backend.is_literal:
            forest = growing.flattened(list(_literal_trees(X, settings.n_trees, growth, backend)), backend)
            gains = backend.zeros(X.width)
        else:
            forest, gains = growing.grow(X, classes, settings.n_trees, growth, backend)
        if len(columns) < data.X.width:
            forest = forest._replace(features=backend.tensor(columns.astype(np.int32)[host(forest.features)]))
            gains = backend.zeros(data.X.width).index_copy_(0, backend.tensor(columns), gains)
        return forest, gains

    def _votes(self, votes: Tensor, data: Dataset, backend: Backend) -> Matrix:
        return vote_indicators(host(votes), len(data.classes), backend.host_dtype)

    def _problem(self, data: Dataset, settings: EnsembleSettings, backend: Backend) -> tuple[Problem, Tensors]:
        _require_room(data, settings.n_trees, 1, 1)
        forest, gains = self._grow(data, None, settings, backend.part(_GROWING_SHARE))
        X = self._votes(backend.votes(forest, _rows(data), [settings.max_depth])[0], data, backend)
        tensors = {f"tree_{part}": tensor for part, tensor in forest._asdict().items()}
        tensors |= {} if backend.is_literal else {"gains": gains}
        return Problem(X, sgd.lanes(data, Folds.whole(len(data)), [settings], backend), signed=X.sparse), tensors

    def fit(self, data: Dataset, settings: EnsembleSettings, backend: Backend, curve: bool) -> Tensors:
        problem, tensors = self._problem(data, settings, backend)
        tensors |= scaler_tensors(_offsets(data), backend)
        return tensors | linear.fit(problem, settings, backend.part(1 - _GROWING_SHARE), curve)

    def module(self, settings: EnsembleSettings, shape: Shape, tensors: Tensors) -> TreeVotes:
        if is_auto(settings.max_depth):
            raise InputError("its depth is not a number")
        return TreeVotes(shape, tensors, settings.n_trees, settings.max_depth)

    def steps(
        self, data: Dataset, settings: EnsembleSettings, backend: ReferenceBackend, output: int
    ) -> Iterator[svm.Step]:
        problem, _ = self._problem(data, settings, backend)
        return backend.run(backend.features(problem), problem.lanes, output, sgd.schedule(len(data), settings))

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[EnsembleSettings], backend: Backend, out: Tensor
    ) -> None:
        order = sorted(range(len(candidates)), key=lambda at: candidates[at].max_depth)
        runs = groupby((candidates[at] for at in order), lambda settings: settings.max_depth)
        by_depth = {depth: list(some) for depth, some in runs}
        _require_room(data, candidates[0].n_trees, len(by_depth), 2)

        def groups() -> Iterator[linear.Group]:
            # A shallow tree is the top of the deepest one, so one forest serves every depth.
            deepest, share = replace(candidates[0], max_depth=max(by_depth)), backend.part(_GROWING_SHARE / len(folds))
            for fold, slots in folds.one_by_one():
                (forest, _), first = self._grow(data, fold.training_rows(), deepest, share), 0
                for votes, some in zip(backend.votes(forest, _rows(data), list(by_depth)), by_depth.values()):
                    X = self._votes(votes, data, backend)
                    yield linear.Group(X, X, fold, [], some, out[slots, first : first + len(some)], X.sparse)
                    first += len(some)

        linear.held_out_scores(groups(), data, len(folds) * len(candidates), backend.part(1 - _GROWING_SHARE))
        if order != sorted(order):
            out[:, order] = out.clone()

    def _q(self, settings: EnsembleSettings, data: Dataset) -> float:
        """Every feature is ±1, so a row's squared length is their number."""
        return settings.n_trees * data.outputs + settings.fit_intercept

    def default_grids(self, settings: EnsembleSettings, data: Dataset) -> list[Axes]:
        depths = CLASSIC_DEPTHS if settings.splitter == "best" else RANDOM_DEPTHS
        return [{"max_depth": list(depths)} | sgd.default_axes(settings, data, self._q(settings, data), RATES)]

    def resolve(self, settings: EnsembleSettings, data: Dataset, point: dict[str, Any]) -> EnsembleSettings:
        settings = sgd.resolve(settings, point, data, lambda resolved: self._q(resolved, data), RATES)
        if is_auto(settings.max_depth):
            settings.max_depth = CLASSIC_DEPTHS[1] if settings.splitter == "best" else RANDOM_DEPTHS[-1]
        return settings

    def complexity(self, settings: EnsembleSettings) -> tuple[float, ...]:
        return settings.max_depth, settings.n_trees, settings.C, settings.rho0, settings.epochs

    def seconds(self, candidates: Sequence[EnsembleSettings], size: Size) -> Seconds:
        trees, depths = candidates[0].n_trees, {settings.max_depth for settings in candidates}
        is_sparse = size.row_size < size.width / 4  # then a split peels off few rows, and trees reach their limit
        levels = max(depths) if is_sparse else min(max(depths), 1.3 * log2(size.rows))
        value = 2.5e-10 * (1 + is_sparse * min(20, size.width / 3000))  # wide rows and large samples miss the cache
        visits = size.folds * trees * size.rows * levels
        growing_seconds = visits * (1 + size.rows / 3e5) * (6e-9 + size.row_size * value)
        votes = size._replace(width=trees * output_count(size.classes), row_size=trees * (1 + size.classes / 100))
        of_one_depth = candidates[: -(-len(candidates) // len(depths))]
        cpu, gpu = linear.seconds(of_one_depth, votes._replace(folds=size.folds * len(depths)))
        return Seconds(cpu + growing_seconds, gpu + growing_seconds / 8)


def _literal_trees(X: Matrix, trees: int, growth: Growth, backend: Backend) -> Iterator[growing.Node]:
    rows = backend.tensor(X.to_dense().values)
    y = backend.tensor(growth.labels)
    sample = np.empty(len(X) + 1, np.uint32)
    for number in range(trees):
        key, size = draw_sample(growth.seed, number, len(X), growth.kept, sample)
        half, key = backend.tensor(sample[:size].astype(np.int64)), np.uint64(key)
        root_key = np.uint64(draw(key, ROOT)[0])
        yield tree(rows[half], y[half], growth.max_depth, growth, key, root_key) if size else growing.Node(0)
