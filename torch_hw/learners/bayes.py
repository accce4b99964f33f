"""Naive Bayes: the score of a class is  log P(class) + the sum over columns of log P(value | class).

With n the weight of a class's rows, and s and ss the weighted sums of a column's values and of their squares:

    Bernoulli     P(x > 0) = (s + alpha) / (n + 2 alpha),  where s counts the values above 0
    multinomial   P(x) = ((s + alpha) / (the sum of s + alpha over the columns)) ** x
    Gaussian      mean = s / n,  variance = ss / n - mean² + a floor

So training is only the sums in `count`. A fold's sums are the total less its own, and smoothing is a broadcast.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import class_weights
from torch_hw.data.matrix import Matrix
from torch_hw.learners import column_kinds, options
from torch_hw.learners.base import Axes, Learner, Seconds, Size
from torch_hw.learners.column_kinds import BY_COLUMN
from torch_hw.learners.counts import TABLES_AT_ONCE, counts_of, table_bytes
from torch_hw.learners.likelihoods import Likelihood, as_table, likelihood, log_prior
from torch_hw.learners.options import is_auto, or_auto
from torch_hw.modules.base import Fitted, Shape, Tensors
from torch_hw.modules.bayes import TERM_COUNTS, Likelihoods, Terms, joint_scores, normalised, pieces
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import copy_into, host
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import MAIN


def count(X: Tensor, y: Tensor, weights: Tensor, classes: int) -> Tensor:
    sums = X.new_zeros(classes, X.shape[1])
    for x, label, weight in zip(X, y, weights):
        sums[label] += weight * x
    return sums


_MOST_TABLE_BYTES, _CELLS_A_PIECE = 1 << 28, 1 << 22
_VALUES_A_COLUMN = 4
_AXES: Axes = {
    "alpha": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0],
    "var_smoothing": [1e-9, 1e-6, 1e-3, 0.01, 0.1, 1.0],
}
_SMOOTHING = options.number("a number from 1e-14 to 1e14", lambda value: 1e-14 <= value <= 1e14)


@dataclass(eq=False, repr=False)
class BayesSettings(options.Settings):
    kind: str = options.option(
        "auto",
        options.one_of("auto", *TERM_COUNTS, *BY_COLUMN),
        "auto (counts or mixed), bernoulli, multinomial or gaussian",
    )
    alpha: Any = options.option("auto", or_auto(options.NOT_NEGATIVE), "added to every Bernoulli and multinomial count")
    var_smoothing: Any = options.option(
        "auto", or_auto(_SMOOTHING), "sets the floor that is added to every Gaussian variance"
    )


def _smoothing(part: Likelihood, candidates: Sequence[BayesSettings], like: Tensor) -> Tensor:
    return like.new_tensor([getattr(settings, part.smoothed_by) for settings in candidates]).view(-1, 1, 1)


def _tables(
    parts: Sequence[Likelihood],
    counts: list[Tensor],
    classes: np.ndarray,
    candidates: Sequence[BayesSettings],
    per_class: bool = False,
    kept: Tensor | slice = slice(None),
) -> list[Tensor]:
    """One table of `linear_scores` for each term. Unless `per_class`, two classes become their log-odds."""
    if candidates[0].class_weight is not None:
        weights = class_weights(candidates[0].class_weight, classes, host(counts[-1][:, 0, :, 0]))
        counts = [tensor * tensor.new_tensor(weights)[:, None, :, None] for tensor in counts]
    *sums, sizes = counts
    tables, constant = [], log_prior(sizes[..., 0])
    for part in parts:
        own, sums = sums[: TERM_COUNTS[part.terms.kind]], sums[TERM_COUNTS[part.terms.kind] :]
        forms, part_constant = part.linear_form(own, sizes, _smoothing(part, candidates, sizes), kept)
        tables += forms
        constant = constant + part_constant
    if len(classes) == 2 and not per_class:
        tables, constant = [table.diff(dim=2) for table in tables], constant.diff(dim=2)
    return [as_table(table, constant * (at == 0)) for at, table in enumerate(tables)]


def _score(parts: list[Terms], tables: list[Tensor], X: Matrix, folds: Folds, backend: Backend, out: Tensor) -> None:
    def fill(span: slice) -> None:
        joint = joint_scores(parts, tables, X, backend, folds.rows[span], folds.fold_of_slot[span])
        copy_into(out[span], normalised(joint.view(out[span].shape)))

    backend.each(fill, pieces(X, len(out), out[0].numel()), out.numel() * X.row_size)


def _likelihoods(parts: Sequence[Terms], settings: BayesSettings, width: int) -> list[Likelihood]:
    return [likelihood(part, width, adapts=settings.kind not in TERM_COUNTS) for part in parts]


def _totals(
    data: Dataset, settings: BayesSettings, backend: Backend, count: Callable[[], list[Tensor]]
) -> list[Tensor]:
    """Over all the rows. A search leaves them for its refit."""
    return data.remember(("counts", settings.kind, settings.backend, backend.device), count)


class Bayes(Learner[BayesSettings]):
    name = "bayes"
    title = "naive Bayes"
    settings = BayesSettings
    literal = staticmethod(count)
    lane_settings = ("alpha", "var_smoothing")
    cure_for_divergence = "rescale the features"
    scores_are_log_odds = True
    ranks_share_folds = False
    widest_kept = float("inf")  # smoothing counts empty columns too

    def fit(self, data: Dataset, settings: BayesSettings, backend: Backend, curve: bool) -> Tensors:
        counts = _totals(
            data, settings, backend, lambda: counts_of(*column_kinds.counted(data, settings.kind), backend)
        )
        return self._tensors(column_kinds.terms(data, settings.kind), counts, data, settings, backend)

    def carry_on(self, module: Fitted | None, data: Dataset, settings: BayesSettings, backend: Backend) -> Tensors:
        earlier = [module.terms(kind) for kind in module.kinds] if isinstance(module, Likelihoods) else []
        parts = column_kinds.widened(earlier or column_kinds.terms(data, settings.kind), data.X)
        counts = counts_of(parts, column_kinds.without_typos(data, settings.kind), backend)
        if isinstance(module, Likelihoods):
            totals = iter(counts)
            for before, part in zip(earlier, parts):
                for sums in module.get_buffer(f"{part.kind}_sums"):
                    next(totals)[0, 0, :, backend.tensor(np.searchsorted(part.columns, before.columns))] += sums
            next(totals).add_(module.class_count[:, None])
        return self._tensors(parts, counts, data, settings, backend)

    def _tensors(
        self, parts: list[Terms], counts: list[Tensor], data: Dataset, settings: BayesSettings, backend: Backend
    ) -> Tensors:
        likelihoods = _likelihoods(parts, settings, data.X.width)
        # A column that training never saw has the weight of one more empty column.
        has_rest = likelihoods[0].empty > 0 and parts[0].kind != "gaussian"
        if has_rest:
            likelihoods[0].empty -= 1
        padded = [torch.nn.functional.pad(counts[0], (0, 1)), counts[1]] if has_rest else counts
        tables = _tables(likelihoods, padded, data.classes, [settings])
        if not all(np.isfinite(host(table)).all() for table in tables):
            raise InputError("the features' values are too large or too small for naive Bayes; rescale them")
        tensors = {"class_count": counts[-1].flatten()}
        if has_rest:
            tensors[f"{parts[0].kind}_rest"] = torch.nn.functional.pad(tables[0][-2:-1], (0, 0, 0, 0, 0, 1))
            tables = [torch.cat([tables[0][:-2], tables[0][-1:]])]
        for part in parts:
            terms = TERM_COUNTS[part.kind]
            tensors[f"{part.kind}_columns"] = backend.tensor(part.columns)
            tensors[f"{part.kind}_sums"], counts = torch.cat(counts[:terms])[:, 0], counts[terms:]
            tensors[f"{part.kind}_weights"], tables = torch.stack(tables[:terms]), tables[terms:]
            if part.centre is not None:
                tensors[f"{part.kind}_centre"] = backend.tensor(part.centre)
        backend.advance(1)
        return tensors

    def module(self, settings: BayesSettings, shape: Shape, tensors: Tensors) -> Likelihoods:
        return Likelihoods(shape, tensors)

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[BayesSettings], backend: Backend, out: Tensor
    ) -> None:
        likelihoods = _likelihoods(column_kinds.terms(data, candidates[0].kind), candidates[0], data.X.width)
        given, (parts, counted) = data, column_kinds.counted(data, candidates[0].kind)
        discrete = len(parts) == 1 and parts[0].kind != "gaussian"
        data = counted if discrete else data
        # Of wide rows, a fold may hold out only a small share of the columns, and needs weights only for those.
        wide = data is not given and data.X.values.size < _VALUES_A_COLUMN * len(folds) * data.X.width
        unweighted = data.weights is None and candidates[0].class_weight is None
        if discrete and unweighted and len(folds) == len(folds.rows) == (folds.owners >= 0).sum():
            self._leave_one_out(parts[0], likelihoods[0], data, folds, candidates, backend, out)
            return
        fit_bytes = TABLES_AT_ONCE * table_bytes(parts, len(data.classes))
        fits, totals = backend.memory.count(fit_bytes, MAIN, _MOST_TABLE_BYTES), None
        for span in threads.spans(len(folds), 1 if wide else fits // len(candidates)):
            some = folds.subset(span)
            if totals is None:
                counts = counts_of(parts, counted, backend, some.owners + 1, len(some) + 1)
                totals, own = [tensor.sum(0, keepdim=True) for tensor in counts], [tensor[1:] for tensor in counts]
                _totals(given, candidates[0], backend, totals.copy)
            else:
                held = np.flatnonzero(some.owners >= 0)
                own = counts_of(parts, counted, backend, some.owners[held], len(some), held)
            training = [total - tensor for total, tensor in zip(totals, own)]
            scoring = (
                [Terms(parts[0].kind, np.flatnonzero(host(own[0]).any((0, 1, 2))), data.X.width)] if wide else parts
            )
            kept = backend.tensor(scoring[0].columns) if wide else slice(None)
            for chosen in threads.spans(len(candidates), fits):
                tables = _tables(likelihoods, training, data.classes, candidates[chosen], kept=kept)
                _score(scoring, tables, data.X, some, backend, out[folds.slots(span), chosen])
            backend.advance(len(some) / len(folds))

    def _leave_one_out(
        self,
        terms: Terms,
        part: Likelihood,
        data: Dataset,
        folds: Folds,
        candidates: Sequence[BayesSettings],
        backend: Backend,
        out: Tensor,
    ) -> None:
        """Leaving a row out changes only its own class's score, and at the cost of its non-zeros."""
        sums, sizes = counts = counts_of([terms], data, backend)
        for chosen in backend.memory.spans(len(candidates), TABLES_AT_ONCE * sums.nbytes, MAIN):
            some = candidates[chosen]
            tables, alpha = _tables([part], counts, data.classes, some, per_class=True), _smoothing(part, some, sums)
            size = int(_CELLS_A_PIECE / len(some) / (data.X.row_size + len(data.classes)))
            for span in threads.spans(len(folds), size):
                X, labels = data.X.take(folds.rows[span]), backend.tensor(data.labels[folds.rows[span]], torch.int64)
                joint = joint_scores([terms], tables, X, backend).view(len(X), len(some), -1)
                own = part.own_class_without_row(terms.of(X)[0], labels, sums, sizes, alpha, backend)
                own += log_prior(sizes.flatten() - 1)[labels, None]
                joint[torch.arange(len(X), device=backend.device), :, labels] = own
                out[span, chosen] = normalised(joint.diff() if len(data.classes) == 2 else joint)
                backend.advance(len(X) * len(some) / (len(folds) * len(candidates)))

    def default_grids(self, settings: BayesSettings, data: Dataset) -> list[Axes]:
        kinds = column_kinds.plausible_kinds(data) if is_auto(settings.kind) else [settings.kind]
        grids = []
        for kind in kinds:
            smoothings = [likelihood(part, 0, adapts=True).smoothed_by for part in column_kinds.terms(data, kind)]
            grids.append(({"kind": [kind]} if len(kinds) > 1 else {}) | {name: _AXES[name] for name in smoothings})
        return grids

    def resolve(self, settings: BayesSettings, data: Dataset, point: dict[str, Any]) -> BayesSettings:
        settings = replace(settings, **point)
        settings.alpha = 1.0 if is_auto(settings.alpha) else settings.alpha
        settings.var_smoothing = 1e-9 if is_auto(settings.var_smoothing) else settings.var_smoothing
        if is_auto(settings.kind):
            settings.kind = data.remember("kind", lambda: column_kinds.likelier_kind(data))
        return settings

    def complexity(self, settings: BayesSettings) -> tuple[float, ...]:
        return -settings.alpha, -settings.var_smoothing

    def seconds(self, candidates: Sequence[BayesSettings], size: Size) -> Seconds:
        # One pass over the rows takes no longer than copying them to a GPU.
        seconds = size.rows * (size.row_size * 1e-8 + len(candidates) * size.classes * (1e-8 + size.row_size * 1e-10))
        return Seconds(seconds, seconds)
