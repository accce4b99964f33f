"""Naive Bayes: each likelihood's log is linear in a few *terms* of a row."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.data.matrix import Matrix, column_lookup
from torch_hw.features.scaler import Scaler
from torch_hw.modules.base import FLOATS, Fitted, Scorer, Shape, Tensors
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints, host
from torch_hw.runtime.errors import InputError

TERM_COUNTS = {"bernoulli": 1, "multinomial": 1, "gaussian": 2}
_DENSE_VALUES_A_PIECE, _SPARSE_VALUES_A_PIECE, _SCORES_A_PIECE = 1 << 18, 1 << 22, 1 << 19


class Terms:
    """Of some columns under one likelihood: whether x is above 0; x itself; or x and x², about a centre.

    With `rest`, a last term covers all the other columns together. Zeros give zeros, so sparse rows stay sparse.
    """

    def __init__(self, kind: str, columns: Ints, width: int, centre: Floats | None = None, rest: bool = False) -> None:
        self.kind, self.columns, self.centre, self.rest = kind, columns, centre, rest
        self.width, self.has_all = width, len(columns) == width
        self.scaler = None if centre is None else Scaler(centre, np.ones(len(centre)))

    @cached_property
    def lookup(self) -> Ints | None:
        return None if self.has_all else column_lookup(self.columns, self.width)

    def of(self, X: Matrix) -> list[Matrix]:
        if self.kind == "gaussian":
            X = X.select_columns(self.columns, self.lookup)
            X = X.astype(np.float64) if self.scaler is None else self.scaler.apply(X, np.float64)
            return [X, X.with_values(np.square(X.values))]
        whole = X if self.rest else X.select_columns(self.columns, self.lookup)
        if self.kind == "bernoulli" and not whole.all_ones:
            whole = whole.with_values((whole.values > 0).astype(whole.values.dtype))
        if self.kind == "multinomial" and not whole.all_ones and whole.values.min(initial=0) < 0:
            raise InputError("Negative values in data: multinomial naive Bayes takes counts; use kind gaussian")
        if not self.rest:
            return [whole]
        own = whole.select_columns(self.columns, self.lookup)
        return [own, Matrix.dense((whole.row_sums() - own.row_sums())[:, None])]


class Likelihoods(Fitted):
    """Its margins are log-odds for two classes, and log-probabilities for more."""

    def __init__(self, shape: Shape, tensors: Tensors) -> None:
        super().__init__(shape, tensors)
        self.class_count = self.keep("class_count", shape.classes, dtype=FLOATS)
        self.kinds, precise = [kind for kind in TERM_COUNTS if f"{kind}_columns" in tensors], (self.class_count.dtype,)
        if not self.kinds:
            raise InputError("no column has a likelihood")
        for kind in self.kinds:
            count, terms = len(self.keep_columns(f"{kind}_columns", self.features)), TERM_COUNTS[kind]
            self.keep(f"{kind}_sums", terms, shape.classes, count, dtype=precise)
            self.keep(f"{kind}_weights", terms, count + 1, 1, shape.outputs, dtype=precise)  # with a constant last
            if kind == "gaussian":
                self.optional("gaussian_centre", count, dtype=precise)
            else:
                self.optional(f"{kind}_rest", 2, 1, shape.outputs, dtype=precise)

    def margins(self, X: Tensor) -> Tensor:
        X, joint = X.to(self.class_count.dtype), self.class_count.new_zeros(())
        for kind in self.kinds:
            whole = (X > 0).to(X.dtype) if kind == "bernoulli" else X
            x = whole.index_select(1, self.get_buffer(f"{kind}_columns"))
            if (centre := self._buffers.get(f"{kind}_centre")) is not None:
                x = x - centre
            terms = [x, x * x] if kind == "gaussian" else [x, (whole.sum(1) - x.sum(1))[:, None]]
            for term, table in zip(terms, self._tables(kind)):
                joint = joint + term @ table[:-1, 0] + table[-1]
        return normalised(joint)

    def _tables(self, kind: str) -> list[Tensor]:
        rest = self._buffers.get(f"{kind}_rest")
        return [*self.get_buffer(f"{kind}_weights").unbind(), *([] if rest is None else [rest])]

    def terms(self, kind: str) -> Terms:
        centre, columns = self._buffers.get(f"{kind}_centre"), host(self.get_buffer(f"{kind}_columns"))
        offsets = None if centre is None else host(centre).astype(float)
        return Terms(kind, columns, self.features, offsets, f"{kind}_rest" in self._buffers)

    def fast_margins(self, backend: Backend) -> Scorer:
        parts = [self.terms(kind) for kind in self.kinds]
        tables = [table for kind in self.kinds for table in self._tables(kind)]

        def of_piece(X: Matrix, span: slice) -> Tensor:
            return normalised(joint_scores(parts, tables, X.take(span), backend))

        def margins(X: Matrix) -> Tensor:
            found = backend.each(partial(of_piece, X), pieces(X, len(X), self.shape.outputs), X.values.size)
            return (torch.cat(found) if len(found) > 1 else found[0]).to(backend.dtype)

        return margins

    def importances(self) -> Floats:
        """The information of each feature: how far its classes' distributions lie from their mixture."""
        found, sizes = np.zeros(self.features), host(self.class_count)[:, None]
        for kind in self.kinds:
            sums, weights = (host(self.get_buffer(f"{kind}_{part}")) for part in ("sums", "weights"))
            weights = weights[:, :-1, 0].mT
            weights = np.concatenate([0 * weights, weights], 1) if self.shape.classes == 2 else weights
            excess = sums - sizes * sums.sum(1, keepdims=True) / sizes.sum()
            found[host(self.get_buffer(f"{kind}_columns"))] = abs((weights * excess).sum((0, 1)))
        return np.sqrt(found)


def pieces(X: Matrix, rows: int, scores_a_row: int = 1, least: int = 1) -> list[slice]:
    """Few enough rows at a time for their terms to stay in cache."""
    by_values = (_SPARSE_VALUES_A_PIECE if X.sparse else _DENSE_VALUES_A_PIECE) / (1 + X.row_size)
    return threads.spans(rows, max(least, min(int(by_values), _SCORES_A_PIECE // scores_a_row)))


def joint_scores(
    parts: list[Terms],
    tables: list[Tensor],
    X: Matrix,
    backend: Backend,
    rows: Ints | None = None,
    folds: Ints | None = None,
) -> Tensor:
    """`rows` and `folds` are those of `linear_scores`."""
    if rows is not None:
        kind = parts[0].kind
        if parts[0].has_all and (kind == "multinomial" or (kind == "bernoulli" and X.all_ones)):
            return backend.linear_scores(X, tables[0], rows, folds)  # the rows are their own terms
        X = X.take(rows)
    terms = (term for part in parts for term in part.of(X))
    first, *others = (backend.linear_scores(term, table, None, folds) for term, table in zip(terms, tables))
    for scores in others:
        first += scores
    return first


def normalised(joint: Tensor) -> Tensor:
    return joint if joint.shape[-1] == 1 else joint.log_softmax(-1)
