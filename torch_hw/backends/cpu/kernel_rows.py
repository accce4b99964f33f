"""Kernel values on the CPU. A base is finished in registers, on its way into the scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from torch_hw.features.kernels import Finish
from torch_hw.runtime import simd
from torch_hw.runtime.arrays import Floats, Ints, aligned_zeros
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import Vec, Width

BATCH = 64  # rows whose finished values stay in the first-level cache together
ROWS_AT_ONCE = 4


def strip(dtype: DTypeLike, registers: int = 4) -> Width:
    """The values that are worked on at once: enough registers to hide the latency of an addition."""
    return simd.width(registers * simd.REGISTER_BYTES // np.dtype(dtype).itemsize)


class Scratch(NamedTuple):
    finished: Floats  # [BATCH, strip]
    starts: Ints  # [BATCH]: where in the base each row begins that some lane needs
    picks: Ints  # [lanes, BATCH]: each lane's offsets into `finished`
    factors: Floats  # [lanes, BATCH]
    counts: Ints  # [lanes]

    @classmethod
    def of(cls, lanes: int, dtype: DTypeLike) -> "Scratch":
        finished, starts = aligned_zeros((BATCH, len(strip(dtype))), dtype), np.empty(BATCH, np.int64)
        picks, factors = np.empty((lanes, BATCH), np.int32), np.empty((lanes, BATCH), dtype)
        return cls(finished, starts, picks, factors, np.empty(lanes, np.int64))


@inline
def finish(base: Vec, kernel: Finish) -> Vec:
    gamma, coef0, degree = kernel
    if degree == 0:
        return simd.exp(base * -gamma)
    power = factor = base * gamma + coef0
    for _ in range(1, int(degree)):
        power = power * factor
    return power


@inline
def _load(array: Floats, offset: int, left: int, size: Width) -> Vec:
    """A vector from a run of which `left` elements remain."""
    return simd.load(array, offset, size) if left >= len(size) else simd.load_first(array, offset, left, size)


@inline
def store_some(array: Floats, offset: int, left: int, vector: Vec, size: Width) -> None:
    if left >= len(size):
        simd.store(array, offset, vector)
    else:
        simd.store_first(array, offset, left, vector)


@jit
def add_finished(
    base: Floats,
    rows: Ints,
    coefficients: Floats,
    kernel: Finish,
    scores: Floats,
    first: int,
    scratch: Scratch,
    size: Width,
) -> None:
    """scores[lane, first + j] += the sum over i of coefficients[i, lane] * K(base[rows[i], j]). Zeros cost nothing."""
    finished, starts, picks, factors, counts = scratch
    columns, lanes, done = base.shape[1], len(scores), 0
    while done < len(rows):
        needed = 0
        for lane in range(lanes):
            counts[lane] = 0
        while done < len(rows) and needed < BATCH:
            wanted = False
            for lane in range(lanes):
                if coefficients[done, lane] != 0:
                    picks[lane, counts[lane]] = needed * len(size)
                    factors[lane, counts[lane]] = coefficients[done, lane]
                    counts[lane] += 1
                    wanted = True
            starts[needed] = rows[done] * columns
            needed, done = needed + wanted, done + 1
        for at in range(0, columns if needed else 0, len(size)):
            for slot in range(needed):
                # These are more streams than the processor follows by itself.
                for line in range(0, len(size), len(size) // 4):
                    simd.prefetch(base, starts[slot] + at + 2 * len(size) + line)
                simd.store(
                    finished, slot * len(size), finish(_load(base, starts[slot] + at, columns - at, size), kernel)
                )
            for lane in range(lanes):
                if counts[lane]:
                    target = lane * scores.shape[1] + first + at
                    simd.prefetch(scores, target + len(size))
                    sums = _load(scores, target, columns - at, size)
                    for pick in range(counts[lane]):
                        sums = simd.fma(factors[lane, pick], simd.load(finished, picks[lane, pick], size), sums)
                    store_some(scores, target, columns - at, sums, size)


@jit
def add_sums(
    base: Floats,
    kernel: Finish,
    coefficients: Floats,
    first: int,
    starts: Ints,
    sums: Floats,
    spare: Floats,
    wide: Width,
    size: Width,
) -> None:
    """See `Backend.add_kernel_sums`. Four rows are finished into `spare`, and share each load of the coefficients."""
    rows, columns = base.shape
    for row in range(0, rows, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, rows - row)
        for own in range(count):
            for at in range(0, columns, len(wide)):
                values = finish(_load(base, (row + own) * columns + at, columns - at, wide), kernel)
                store_some(spare, own * columns + at, columns - at, values, wide)
        second, third, fourth = min(1, count - 1) * columns, min(2, count - 1) * columns, (count - 1) * columns
        for run in range(len(starts) - 1):
            start, stop = max(0, starts[run] - first), min(columns, starts[run + 1] - first)
            for output in range(len(coefficients) if start < stop else 0):
                a = b = c = d = simd.full(base, 0, size)
                for at in range(start, stop, len(size)):
                    factors = _load(coefficients, output * coefficients.shape[1] + first + at, stop - at, size)
                    a = simd.fma(factors, _load(spare, at, stop - at, size), a)
                    b = simd.fma(factors, _load(spare, second + at, stop - at, size), b)
                    c = simd.fma(factors, _load(spare, third + at, stop - at, size), c)
                    d = simd.fma(factors, _load(spare, fourth + at, stop - at, size), d)
                totals = simd.total(a), simd.total(b), simd.total(c), simd.total(d)
                for own in range(count):
                    sums[row + own, run, output] += totals[own]
