"""Rows times weights, where each row may use the weights of its own fold."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.loops.rows import bounds, entry, prefetch
from torch_hw.runtime import simd, threads
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import jit

WIDEST_LOOPED_ROW = 32  # dense rows wider than this are better served by a matrix product
_ROWS_WORTH_A_PRODUCT = 16
_VALUES_A_PIECE = 1 << 22
_AHEAD = 8


def linear_scores(
    X: Matrix,
    weights: Tensor,
    runtime: Runtime,
    rows: np.ndarray | None = None,
    folds: np.ndarray | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """[slots, m] scores from [features + 1, folds, m] weights, whose last row is the bias.

    Slot s is row `rows[s]` under fold `folds[s]`, which never falls. The defaults are every row, and fold 0.
    The rows of `out` may be apart in memory, but each must be contiguous.
    """
    features, fold_count, m = weights.shape
    if features != X.width + 1:
        raise InputError(f"the rows have {X.width} features and the weights {features - 1}")
    slots = len(X) if rows is None else len(rows)
    loops_better = X.sparse or X.width <= WIDEST_LOOPED_ROW or slots < _ROWS_WORTH_A_PRODUCT * fold_count
    if runtime.backend == "numba" and loops_better:
        array = np.ascontiguousarray(weights.numpy())
        lanes = simd.width(min(128 // array.itemsize, 1 << (m.bit_length() - 1)))
        if out is None:
            flat, stride = np.empty((slots, m), array.dtype), m
        else:
            flat, stride = out.as_strided([(slots - 1) * out.stride(0) + m, 1], [1, 1]).numpy(), out.stride(0)
        arrays = (*X.arrays, rows, folds, array, flat, stride, lanes)
        threads.over_range(partial(_score, *arrays), slots, X.values.size * slots / len(X) * (1 + m / 8))
        return torch.from_numpy(flat) if out is None else out
    scores = runtime.zeros(slots, m, dtype=weights.dtype) if out is None else out
    starts = [0, slots] if folds is None else np.searchsorted(folds, np.arange(fold_count + 1)).tolist()
    for fold, (first, last) in enumerate(pairwise(starts)):
        for piece in threads.spans(last - first, int(min(_VALUES_A_PIECE, runtime.budget / 16) / (1 + X.row_size))):
            span = slice(first + piece.start, first + piece.stop)
            part = X.take(span if rows is None else rows[span])
            values, table = runtime.tensor(part.values, weights.dtype), weights[:, fold]
            if part.sparse:
                indices, indptr = runtime.tensor(part.indices), runtime.tensor(part.indptr)
                scores[span] = sparse_product(values, indices, indptr, table) + table[-1]
            else:
                scores[span] = torch.addmm(table[-1], values, table[:-1])
    return scores


def sparse_product(values: Tensor, indices: Tensor, indptr: Tensor, dense: Tensor) -> Tensor:
    """CSR times dense. An embedding bag is this product, on every device and without sparse tensors."""
    return torch.nn.functional.embedding_bag(
        indices,
        dense.contiguous(),
        indptr.to(indices.dtype),
        mode="sum",
        per_sample_weights=values,
        include_last_offset=True,
    )


@jit
def _score(
    indptr: Any,
    indices: Any,
    values: Any,
    width: int,
    rows: Any,
    folds: Any,
    weights: Any,
    scores: Any,
    score_stride: int,
    lanes: simd.Width,
    first: int,
    last: int,
) -> None:
    m = weights.shape[2]
    stride = weights.shape[1] * m
    for slot in range(first, last):
        if rows is not None:
            coming, _ = bounds(indptr, rows[slot + _AHEAD if slot + _AHEAD < last else slot], width)
            prefetch(indices, coming)
            prefetch(values, coming)
        start, stop = bounds(indptr, slot if rows is None else rows[slot], width)
        fold = 0 if folds is None else folds[slot]
        for lane in range(0, m, len(lanes)):
            lane = lane if lane + len(lanes) <= m else m - len(lanes)  # the last vector overlaps the one before
            sums = simd.load(weights, width * stride + fold * m + lane, lanes)
            for at in range(start, stop):
                column, x = entry(indices, values, start, at)
                sums = simd.fma(x, simd.load(weights, column * stride + fold * m + lane, lanes), sums)
            simd.store(scores, slot * score_stride + lane, sums)
