"""The scan of `backends.tensors.scan` as one kernel.

A program owns all the visits of a few lanes and keeps them in registers, so programs share nothing and
there is nothing to race on.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_hw.backends.tensors.scan import BLOCK, Scanned, Visits

_LANES_A_PROGRAM = 1


@triton.jit(do_not_specialize=["lanes"])
def scan_kernel(  # type: ignore[no-untyped-def]
    margins,
    gram,
    ys,
    steps,
    rates,
    shares,
    taken,
    lost,
    averaged,
    kept,
    lanes,
    gram_stride,
    group_stride,
    lane_stride,
    MARGIN: tl.constexpr,
    AVERAGES: tl.constexpr,
    BLOCK: tl.constexpr,
    LANES: tl.constexpr,
):
    group = tl.program_id(1).to(tl.int64)
    lane = tl.minimum(tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES), lanes - 1)[:, None]
    visit = tl.arange(0, BLOCK)[None, :]
    own, table = group * lanes + lane, group * group_stride + lane * lane_stride

    m = tl.load(margins + own * BLOCK + visit)
    y, step = tl.load(ys + table + visit), tl.load(steps + table + visit)
    a, mean = tl.zeros_like(m), tl.zeros_like(m)
    shrunk, held = tl.zeros([LANES, 1], m.dtype), tl.zeros([LANES, 1], m.dtype)
    for j in tl.range(BLOCK, loop_unroll_factor=8):  # so that loads need not wait for the visit before
        u = tl.sum(tl.where((visit == j) & (y * m <= MARGIN), step, 0), 1, keep_dims=True)
        rate = tl.load(rates + table + j)
        m = m - m * rate + tl.load(gram + group * gram_stride + j * BLOCK + visit) * u
        a = tl.where(visit == j, u, a - a * rate)
        shrunk += (1 - shrunk) * rate
        if AVERAGES:
            share = tl.load(shares + table + j)
            mean += a * share
            held += (1 - shrunk) * share
    tl.store(taken + own * BLOCK + visit, a)
    tl.store(lost + own, shrunk)
    if AVERAGES:
        tl.store(averaged + own * BLOCK + visit, mean)
        tl.store(kept + own, held)


def scan(margins: Tensor, gram: Tensor, visits: Visits, margin: float, averages: bool) -> Scanned:
    groups, lanes, _ = margins.shape
    found = Scanned(*(margins.new_empty(groups, lanes, size) for size in (BLOCK, 1, BLOCK, 1)))
    # The interpreter runs programs one after another, so it is given few and wide ones.
    width = triton.next_power_of_2(lanes) if triton.knobs.runtime.interpret else _LANES_A_PROGRAM
    grid, sizes = (triton.cdiv(lanes, width), groups), (lanes, gram.stride(0), *visits.y.stride()[:2])
    with torch.cuda.device_of(margins):
        scan_kernel[grid](margins, gram, *visits, *found, *sizes, margin, averages, BLOCK, width, num_warps=1)
    return found
