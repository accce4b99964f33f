"""Kernel values, finished in registers on their way into the scores."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_hw.features.kernels import Kernel

_COLUMNS_A_PROGRAM, _LANES_A_PROGRAM = 512, 8


@triton.jit(do_not_specialize=["lanes", "rows", "first"])
def add_kernel(  # type: ignore[no-untyped-def]
    scores,
    base,
    finishes,
    steps,
    chosen,
    lanes,
    rows,
    columns,
    first,
    score_stride,
    RBF: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    kernel = tl.program_id(2).to(tl.int64)
    column = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    lane = tl.program_id(1) * LANES + tl.arange(0, LANES)[:, None]
    own, has_lane, has_column = kernel * lanes + lane, lane < lanes, column < columns
    gamma, coef0 = tl.load(finishes + 3 * kernel), tl.load(finishes + 3 * kernel + 1)
    degree = tl.load(finishes + 3 * kernel + 2).to(tl.int32)

    target = scores + own * score_stride + first + column
    sums = tl.load(target, has_lane & has_column, 0)
    for row in tl.range(rows, loop_unroll_factor=8):
        values = tl.load(base + tl.load(chosen + row) * columns + column, has_column, 0)
        if RBF:
            values = tl.exp(-gamma * values)
        else:
            factor = gamma * values + coef0
            values = factor
            for _ in range(1, degree):
                values *= factor
        sums += tl.load(steps + own * rows + row, has_lane, 0) * values
    tl.store(target, sums, has_lane & has_column)


@lru_cache(64)
def _finishes(kernels: tuple[Kernel, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Made before a graph is recorded, and kept for as long as it is replayed."""
    return torch.tensor([kernel.numbers for kernel in kernels], dtype=dtype, device=device)


def add(scores: Tensor, first: int, base: Tensor, kernels: tuple[Kernel, ...], steps: Tensor, rows: Tensor) -> None:
    columns, lanes = base.shape[1], scores.shape[1]
    grid = triton.cdiv(columns, _COLUMNS_A_PROGRAM), triton.cdiv(lanes, _LANES_A_PROGRAM), len(kernels)
    tensors = scores, base, _finishes(kernels, base.dtype, base.device), steps, rows
    sizes = lanes, len(rows), columns, first, scores.stride(1)
    with torch.cuda.device_of(scores):
        add_kernel[grid](*tensors, *sizes, kernels[0].name == "rbf", _LANES_A_PROGRAM, _COLUMNS_A_PROGRAM)
