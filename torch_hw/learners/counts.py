"""Naive Bayes's `count` as tensor reductions, for all folds at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.reference import ReferenceBackend
from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.modules.bayes import TERM_COUNTS, Terms, pieces
from torch_hw.runtime import memory
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.memory import PIECE

TABLES_AT_ONCE = 5  # of the size of the counts, that a fit holds
_MOST_CELLS_IN_A_PRODUCT = 4


def table_bytes(parts: Sequence[Terms], classes: int) -> int:
    return 8 * classes * sum(len(part.columns) * TERM_COUNTS[part.kind] for part in parts)


def _add_up(places: Tensor, values: Tensor, size: int) -> Tensor:
    if values.is_cpu and values.ndim == 1:
        return torch.bincount(places, values, size).to(values.dtype)  # of no values, it gives integers
    sums = values.new_zeros(size, *values.shape[1:])
    if values.is_cpu:
        return sums.index_add_(0, places, values)
    return sums.index_put_((places,), values, accumulate=True)  # on CUDA, this alone adds in the same order every time


def _sums(X: Matrix, cells: Ints, weights: Floats | None, size: int, backend: Backend) -> Tensor:
    """`count` as one reduction, where a row's cell stands for its fold and class."""
    dtype = backend.precise
    if isinstance(backend, ReferenceBackend):
        rows = backend.tensor(X.to_dense().values, dtype)
        return backend.steps(rows, backend.tensor(cells), backend.tensor(_or_ones(weights, len(X)), dtype), size)
    if X.sparse:
        lengths, total = np.diff(X.indptr), size * X.width
        places = np.repeat((cells * X.width).astype(np.int32 if total < 2**31 else np.int64), lengths)
        places += X.indices
        if X.all_ones and weights is None:
            return torch.bincount(backend.tensor(places), minlength=total).to(dtype).view(size, X.width)
        values = X.values if weights is None else X.values * np.repeat(weights, lengths)
        return _add_up(backend.tensor(places), backend.tensor(values, dtype), total).view(size, X.width)
    rows, y = backend.tensor(X.values, dtype), backend.tensor(cells)
    if size <= _MOST_CELLS_IN_A_PRODUCT:
        return rows.new_zeros(size, len(X)).scatter_(0, y[None], backend.tensor(_or_ones(weights, len(X)))[None]) @ rows
    return _add_up(y, rows if weights is None else rows * backend.tensor(weights)[:, None], size)


def _or_ones(weights: Floats | None, rows: int) -> Floats:
    return np.ones(rows) if weights is None else weights


def counts_of(
    parts: Sequence[Terms],
    data: Dataset,
    backend: Backend,
    groups: Ints | None = None,
    size: int = 1,
    rows: Ints | None = None,
) -> list[Tensor]:
    """Every term's sums and then the class sizes, each [size, 1, classes, ...], in `size` groups of the `rows`."""
    classes = len(data.classes)
    memory.require(TABLES_AT_ONCE * table_bytes(parts, classes), "the table of counts", "use fewer features or classes")
    chosen = slice(None) if rows is None else rows
    cells = data.labels[chosen].astype(np.int64) + (0 if groups is None else groups * classes)
    weights = None if data.weights is None else data.weights[chosen]

    def of_piece(span: slice) -> list[Tensor]:
        X, own = data.X.take(span if rows is None else rows[span]), None if weights is None else weights[span]
        return [_sums(term, cells[span], own, size * classes, backend) for part in parts for term in part.of(X)]

    sums: list[Tensor] = []
    spans = pieces(data.X, len(cells), least=size * classes)
    for some in backend.memory.spans(len(spans), size * table_bytes(parts, classes), PIECE):
        for found in backend.each(of_piece, spans[some], data.X.values.size):
            sums = [total.add_(more) for total, more in zip(sums, found)] or found
    sizes = _add_up(backend.tensor(cells), backend.tensor(_or_ones(weights, len(cells))), size * classes)
    return [tensor.view(size, 1, classes, -1) for tensor in (*sums, sizes)]
