"""Naive Bayes: the score of a class is log P(class) + the sum over columns of log P(value | class).

Rows are counted once. A fold's training counts are the total less its own, and every smoothing value
is a broadcast over them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import class_weights, output_count
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaling import whole_stats
from torch_hw.learners import options
from torch_hw.learners.base import Learner, Scorer, State, StateReader
from torch_hw.learners.likelihoods import KINDS, Bernoulli, Discrete, Gaussian, Likelihood, Multinomial, as_table
from torch_hw.loops.columns import add_rows
from torch_hw.loops.products import linear_scores
from torch_hw.loops.softmax import log_softmax
from torch_hw.runtime import memory, threads
from torch_hw.runtime.context import Runtime, host
from torch_hw.runtime.errors import InputError

_IMPOSSIBLE = -1e30  # the log-prior of a class with no training rows; finite, so that sums stay numbers
_DENSE_VALUES_A_PIECE, _SPARSE_VALUES_A_PIECE = 1 << 18, 1 << 22
_SCORES_A_PIECE = 1 << 19
_TABLES_AT_ONCE = 5
_WIDE = 1 << 12  # sparse columns, past which a search skips those that it can


@dataclass(eq=False, repr=False)
class BayesSettings(options.Settings):
    kind: str = options.option(
        "auto", options.one_of("auto", *KINDS), "auto (by column), bernoulli, multinomial or gaussian"
    )
    alpha: float = options.option(1.0, options.NOT_NEGATIVE, "added to every Bernoulli and multinomial count")
    var_smoothing: float = options.option(
        1e-9,
        options.number("a number from 1e-14 to 1e14", lambda value: 1e-14 <= value <= 1e14),
        "share of the largest column variance that is added to every Gaussian variance",
    )
    class_weight: Any = options.class_weight()


def _likelihoods(data: Dataset, kind: str) -> list[Likelihood]:
    if ("likelihoods", kind) not in data.memo:
        data.memo["likelihoods", kind] = _choose_likelihoods(data, kind)
    return data.memo["likelihoods", kind]


def _choose_likelihoods(data: Dataset, kind: str) -> list[Likelihood]:
    X, every_column = data.X, np.arange(data.X.width)
    if kind == "multinomial" or (kind == "auto" and _are_plainly_counts(X)):
        return [Multinomial(every_column)]
    if kind == "bernoulli" or (kind == "auto" and X.all_ones):
        return [Bernoulli(every_column)]
    stats = whole_stats(data)
    real = np.ones(X.width, bool)
    if kind == "auto":
        # Within [0, 1], or [-1, 1] with no zeros, only the end points give a mean square equal to the share filled.
        within = (stats.high <= 1) & ((stats.low >= 0) | ((stats.low >= -1) & (stats.filled == 1)))
        real = ~(within & (stats.mean_square == stats.filled))
        filled = stats.filled[real]
        if real.any() and stats.low.min() >= 0 and _are_counts(X, filled, stats.filled, stats.high):
            return [Multinomial(every_column)]
    # Far from zero, sums of squares cancel. Such columns are nearly full, so centring them keeps data sparse.
    centre = np.where(stats.mean**2 > 4 * stats.variance, stats.mean, 0)[real]
    parts = [Bernoulli(every_column[~real]), Gaussian(every_column[real], centre if centre.any() else None)]
    return [part for part in parts if len(part.columns)]


def _are_plainly_counts(X: Matrix) -> bool:
    """Enough for `_are_counts`, and found with no pass over the columns, of which text has very many."""
    if not X.sparse or X.width <= _WIDE or X.all_ones or X.values.min(initial=0) < 0:
        return False
    real = X.values != 1
    some_real_columns = np.unique(X.indices[:_WIDE][real[:_WIDE]])
    return int(np.count_nonzero(real)) >= len(real) / 4 and len(some_real_columns) > max(100, 2 * X.row_size)


def _are_counts(X: Matrix, filled_real: np.ndarray, filled: np.ndarray, high: np.ndarray) -> bool:
    """Whether the columns that are not indicators look like word counts or tf-idf, and are no side show."""
    if filled_real.mean() >= 0.5 or filled_real.sum() < filled.sum() / 4:
        return False
    return X.sparse and bool(high.max() <= 1 or len(filled_real) > 100 or (X.values == X.values.round()).all())


def _pieces(X: Matrix, rows: int, scores_a_row: int = 1) -> list[slice]:
    by_values = (_SPARSE_VALUES_A_PIECE if X.sparse else _DENSE_VALUES_A_PIECE) / (1 + X.row_size)
    return threads.spans(rows, min(int(by_values), _SCORES_A_PIECE // scores_a_row))


def _terms(parts: Sequence[Likelihood], X: Matrix) -> Iterator[Matrix]:
    return (term for part in parts for term in part.terms(X))


def _count(
    parts: Sequence[Likelihood], data: Dataset, rows: Any, groups: np.ndarray, count: int, runtime: Runtime
) -> list[Tensor]:
    """Every term's sums and then the class sizes, each [count, 1, classes, ...], over `rows` (None for all)."""
    classes = len(data.classes)
    widths = [len(part.columns) for part in parts for _ in range(part.term_count)]
    memory.require(8 * _TABLES_AT_ONCE * classes * sum(widths), "the table of counts", "use fewer features or classes")
    sums = [runtime.zeros(count * classes, width, dtype=runtime.precise) for width in widths]
    chosen = slice(None) if rows is None else rows
    cells = groups.astype(np.int64) * classes + data.labels[chosen]
    weights = None if data.weights is None else data.weights[chosen]
    for span in _pieces(data.X, len(cells)):
        for total, term in zip(sums, _terms(parts, data.X.take(span if rows is None else rows[span]))):
            add_rows(total, term, cells[span], None if weights is None else weights[span], runtime)
    sizes = runtime.tensor(np.bincount(cells, weights, count * classes), runtime.precise)
    return [tensor.view(count, 1, classes, -1) for tensor in (*sums, sizes)]


def _smoothing(part: Likelihood, candidates: Sequence[BayesSettings], like: Tensor) -> Tensor:
    return like.new_tensor([getattr(settings, part.smoothed_by) for settings in candidates]).view(-1, 1, 1)


def _log_prior(sizes: Tensor) -> Tensor:
    return torch.where(sizes > 1e-12 * sizes.sum(-1, keepdim=True), sizes.log(), _IMPOSSIBLE)


def _tables(
    parts: Sequence[Likelihood],
    counts: list[Tensor],
    data: Dataset,
    candidates: Sequence[BayesSettings],
    per_class: bool = False,
    kept: Any = slice(None),
) -> list[Tensor]:
    """One table of `linear_scores` for each term. Unless `per_class`, two classes become their log-odds."""
    if candidates[0].class_weight is not None:
        weights = class_weights(candidates[0].class_weight, data.classes, host(counts[-1][:, 0, :, 0]))
        counts = [tensor * tensor.new_tensor(weights)[:, None, :, None] for tensor in counts]
    *sums, sizes = counts
    tables, constant = [], _log_prior(sizes[..., 0])
    for part in parts:
        own, sums = sums[: part.term_count], sums[part.term_count :]
        forms, part_constant = part.linear_form(own, sizes, _smoothing(part, candidates, sizes), kept)
        tables += forms
        constant = constant + part_constant
    if len(data.classes) == 2 and not per_class:
        tables, constant = [table.diff(dim=2) for table in tables], constant.diff(dim=2)
    return [as_table(table, constant * (at == 0)) for at, table in enumerate(tables)]


def _joint(
    parts: Sequence[Likelihood], tables: Sequence[Tensor], X: Matrix, runtime: Runtime, folds: Any = None
) -> Tensor:
    first, *others = (linear_scores(term, table, runtime, folds=folds) for term, table in zip(_terms(parts, X), tables))
    for scores in others:
        first += scores
    return first


def _normalise(joint: Tensor, out: Tensor, runtime: Runtime) -> None:
    """Fill [rows, candidates, outputs] `out` with log-odds for two classes, or log-probabilities for more."""
    joint = joint.view(*out.shape[:2], -1)
    if out.shape[2] > 1:
        log_softmax(joint, out, runtime)
    else:
        out.copy_(joint if joint.shape[2] == 1 else joint.diff())


class Bayes(Learner[BayesSettings]):
    name = "bayes"
    title = "naive Bayes"
    settings = BayesSettings
    lane_settings = ("alpha", "var_smoothing")
    takes_weights = True
    scores_are_log_odds = True
    ranks_share_folds = False
    widest_kept = 1 << 21  # smoothing counts empty columns too, so they stay for as long as is bearable

    def default_axes(self, settings: BayesSettings, data: Dataset) -> dict[str, list[Any]]:
        axes = {
            "alpha": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0],
            "var_smoothing": [1e-12, 1e-9, 1e-6, 1e-3, 0.1],
        }
        return {part.smoothed_by: axes[part.smoothed_by] for part in _likelihoods(data, settings.kind)}

    def complexity(self, settings: BayesSettings) -> tuple[float, ...]:
        return -settings.alpha, -settings.var_smoothing

    def seconds(self, settings: BayesSettings, data: Dataset, fits: int) -> tuple[float, float]:
        # One pass over the rows takes no longer than copying them to a GPU.
        return data.X.values.size * 1e-9, data.X.values.size * 1e-9

    def fit(self, data: Dataset, settings: BayesSettings, runtime: Runtime, trace: bool) -> State:
        parts = _likelihoods(data, settings.kind)
        counts = _count(parts, data, None, np.zeros(len(data), np.int32), 1, runtime)
        tables, sums = iter(_tables(parts, counts, data, [settings])), iter(counts)
        state = {"class_count": counts[-1].flatten()}
        for part in parts:
            state[f"{part.name}_columns"] = runtime.tensor(part.columns)
            state[f"{part.name}_sums"] = torch.stack([next(sums)[0, 0] for _ in range(part.term_count)])
            state[f"{part.name}_weights"] = torch.stack([next(tables) for _ in range(part.term_count)])
            if part.centre is not None:
                state[f"{part.name}_centre"] = runtime.tensor(part.centre, runtime.precise)
            if not np.isfinite(host(state[f"{part.name}_weights"])).all():
                raise InputError("the features' values are too large or too small for naive Bayes; rescale them")
        runtime.advance(1)
        return state

    def scorer(self, state: State, settings: BayesSettings, width: int, runtime: Runtime) -> Scorer:
        parts: list[Likelihood] = []
        tables: list[Tensor] = []
        for name, kind in KINDS.items():
            if f"{name}_columns" in state:
                centre = state.get(f"{name}_centre")
                parts.append(kind(host(state[f"{name}_columns"]), None if centre is None else host(centre)))
                tables += state[f"{name}_weights"].unbind()
        outputs = tables[0].shape[-1]

        def scores(X: Matrix) -> Tensor:
            out = runtime.zeros(len(X), 1, outputs)
            for span in _pieces(X, len(X), outputs):
                _normalise(_joint(parts, tables, X.take(span), runtime), out[span], runtime)
            return out[:, 0]

        return scores

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[BayesSettings], runtime: Runtime, out: Tensor
    ) -> None:
        parts = _likelihoods(data, candidates[0].kind)
        wide = data.X.sparse and data.X.width > _WIDE and isinstance(parts[-1], Discrete) and len(data.X.values) > 0
        if wide:
            used = data.X.used_columns()
            parts = [type(parts[-1])(np.arange(len(used)), empty=data.X.width - len(used))]
            data = replace(data, X=data.X.select_columns(used))
        unweighted = data.weights is None and candidates[0].class_weight is None
        if (
            unweighted
            and len(folds) == len(folds.rows) == (folds.owners >= 0).sum()
            and isinstance(parts[-1], Discrete)
        ):
            self._leave_one_out(parts[-1], data, folds, candidates, runtime, out)
            return
        fit_bytes = 8 * _TABLES_AT_ONCE * len(data.classes) * sum(len(part.columns) * part.term_count for part in parts)
        fits = max(1, min(runtime.budget // 2, 1 << 28) // fit_bytes)
        totals = None
        for span in threads.spans(len(folds), 1 if wide else fits // len(candidates)):
            some = folds.subset(span)
            if totals is None:
                counts = _count(parts, data, None, some.owners + 1, len(some) + 1, runtime)
                totals, own = [tensor.sum(0) for tensor in counts], [tensor[1:] for tensor in counts]
            else:
                held = np.flatnonzero(some.owners >= 0)
                own = _count(parts, data, held, some.owners[held], len(some), runtime)
            training = [total - tensor for total, tensor in zip(totals, own)]
            # Of wide rows, a fold holds out only a small share of the columns, and needs weights only for those.
            scoring = [type(parts[0])(data.X.take(some.rows).used_columns())] if wide else parts
            kept = runtime.tensor(scoring[0].columns) if wide else slice(None)
            for chosen in threads.spans(len(candidates), fits):
                tables = _tables(parts, training, data, candidates[chosen], kept=kept)
                target = out[folds.slots(span), chosen]
                for piece in _pieces(data.X, len(some.rows), target[0].numel()):
                    joint = _joint(scoring, tables, data.X.take(some.rows[piece]), runtime, some.fold_of_slot[piece])
                    _normalise(joint, target[piece], runtime)
            runtime.advance(len(some) / len(folds))

    def _leave_one_out(
        self,
        part: Discrete,
        data: Dataset,
        folds: Folds,
        candidates: Sequence[BayesSettings],
        runtime: Runtime,
        out: Tensor,
    ) -> None:
        """Leaving a row out changes only its own class's score, and at the cost of its non-zeros."""
        counts = _count([part], data, None, np.zeros(len(data), np.int32), 1, runtime)
        sums, sizes = counts
        for chosen in threads.spans(len(candidates), runtime.budget // 2 // (8 * _TABLES_AT_ONCE * sums.numel())):
            some = candidates[chosen]
            tables, alpha = _tables([part], counts, data, some, per_class=True), _smoothing(part, some, sums)
            cells = len(some) * (data.X.row_size + len(data.classes))
            for span in threads.spans(len(folds), int(_SPARSE_VALUES_A_PIECE / cells)):
                X, labels = (data.X.take(folds.rows[span]), runtime.tensor(data.labels[folds.rows[span]], torch.int64))
                joint = _joint([part], tables, X, runtime).view(len(X), len(some), -1)
                own = part.own_class_without_row(part.terms(X)[0], labels, sums, sizes, alpha, runtime)
                joint[torch.arange(len(X), device=runtime.device), :, labels] = (
                    own + _log_prior(sizes.flatten() - 1)[labels, None]
                )
                _normalise(joint, out[span, chosen], runtime)
                runtime.advance(len(X) * len(some) / (len(folds) * len(candidates)))

    def check(self, state: StateReader, settings: BayesSettings, width: int, classes: int) -> None:
        precise = (
            torch.float32
            if "class_count" in state and state.state["class_count"].dtype == torch.float32
            else torch.float64
        )
        state.read("class_count", classes, dtype=precise)
        present = {name: kind for name, kind in KINDS.items() if f"{name}_columns" in state}
        if not present:
            raise InputError("no column has a likelihood")
        for name, kind in present.items():
            count = len(state.read_columns(f"{name}_columns", width, name))
            state.read(f"{name}_sums", kind.term_count, classes, count, dtype=precise)
            state.read(f"{name}_weights", kind.term_count, count + 1, 1, output_count(classes), dtype=precise)
            if f"{name}_centre" in state:
                state.read(f"{name}_centre", count, dtype=precise)
