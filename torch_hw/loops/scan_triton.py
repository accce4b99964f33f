"""The scan of `loops.scan` as one Triton kernel.

A program owns all the rows of a few lanes and keeps them in registers, so programs share nothing and
there is nothing to race on.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_hw.runtime.errors import InputError

_LANES_A_PROGRAM = 8


@triton.jit
def scan_kernel(  # type: ignore[no-untyped-def]
    margins,
    gram,
    signs,
    steps,
    rates,
    taken,
    lost,
    rows,
    lanes,
    THRESHOLD: tl.constexpr,
    SHRINKS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
):
    group = tl.program_id(1).to(tl.int64)
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    row = tl.arange(0, ROWS)
    has_lane, has_row = lane < lanes, row < rows
    cells = (group * rows + row[:, None]) * lanes + lane[None, :]
    inside = has_row[:, None] & has_lane[None, :]

    m = tl.load(margins + cells, inside, 0)
    a = tl.zeros_like(m)
    shrunk = tl.zeros([LANES], m.dtype)
    for j in range(rows):
        at = (group * rows + j) * lanes + lane
        is_j = (row == j)[:, None]
        margin = tl.load(signs + at, has_lane, 0) * tl.sum(tl.where(is_j, m, 0), 0)
        u = tl.where(margin <= THRESHOLD, tl.load(steps + at, has_lane, 0), 0)
        if SHRINKS:
            rate = tl.load(rates + at, has_lane, 0)
            m -= m * rate[None, :]
            a -= a * rate[None, :]
            shrunk += (1 - shrunk) * rate
        column = tl.load(gram + (group * rows + j) * rows + row, has_row, 0)
        m += column[:, None] * u[None, :]
        a = tl.where(is_j, u[None, :], a)
    tl.store(taken + cells, a, inside)
    tl.store(lost + group * lanes + lane, shrunk, has_lane)


def scan(
    margins: Tensor, gram: Tensor, signs: Tensor, steps: Tensor, rates: Tensor | None, threshold: float
) -> tuple[Tensor, Tensor]:
    interpreted = triton.knobs.runtime.interpret
    if not (margins.is_cuda or interpreted):
        raise InputError("backend triton needs a CUDA device, or TRITON_INTERPRET=1; use backend auto")
    groups, rows, lanes = margins.shape
    taken, lost = torch.empty_like(margins), margins.new_empty(groups, 1, lanes)
    # The interpreter runs programs one after another, so it is given few and wide ones.
    width = min(triton.next_power_of_2(lanes), 1024 if interpreted else _LANES_A_PROGRAM)
    with torch.cuda.device_of(margins):
        scan_kernel[triton.cdiv(lanes, width), groups](
            *(margins, gram, signs, steps, steps if rates is None else rates, taken, lost, rows, lanes),
            THRESHOLD=threshold,
            SHRINKS=rates is not None,
            ROWS=triton.next_power_of_2(rows),
            LANES=width,
            num_warps=1,
        )
    return taken, lost
