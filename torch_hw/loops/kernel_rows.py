"""Kernel values on the CPU. A base is finished in registers, on its way into the scores.

A kernel travels as (gamma, coef0, degree): exp(-gamma * base) for degree 0, else (gamma * base + coef0) ** degree.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from torch_hw.loops.rows import bounds, entry
from torch_hw.runtime import simd
from torch_hw.runtime.context import aligned_zeros
from torch_hw.runtime.jit import inline, jit

BATCH = 64  # rows whose finished values stay in the first-level cache together


def strip(dtype: DTypeLike) -> simd.Width:
    """The values that are worked on at once: enough registers to hide the latency of an addition."""
    return simd.width(4 * simd.REGISTER_BYTES // np.dtype(dtype).itemsize)


class Scratch(NamedTuple):
    finished: np.ndarray  # [BATCH, strip]
    starts: np.ndarray  # [BATCH]: where in the base each row begins that some lane needs
    picks: np.ndarray  # [lanes, BATCH]: each lane's offsets into `finished`
    factors: np.ndarray  # [lanes, BATCH]
    counts: np.ndarray  # [lanes]

    @classmethod
    def of(cls, lanes: int, dtype: DTypeLike) -> "Scratch":
        finished, starts = aligned_zeros((BATCH, len(strip(dtype))), dtype), np.empty(BATCH, np.int64)
        picks, factors = np.empty((lanes, BATCH), np.int32), np.empty((lanes, BATCH), dtype)
        return cls(finished, starts, picks, factors, np.empty(lanes, np.int64))


class ColumnIndex(NamedTuple):
    """Points by column: frequent columns as dense rows of `table`, and the others as lists."""

    slots: np.ndarray  # [columns]: the row of `table`, or -1
    table: np.ndarray  # [frequent + 1, points and padding]; the last row is added to every product
    indptr: np.ndarray
    points: np.ndarray
    values: np.ndarray


@inline
def finish(base: Any, kernel: Any) -> Any:
    gamma, coef0, degree = kernel
    if degree == 0:
        return simd.exp(base * -gamma)
    power = factor = base * gamma + coef0
    for _ in range(1, int(degree)):
        power = power * factor
    return power


@inline
def _load(array: Any, offset: int, left: int, size: Any) -> Any:
    """A vector from a run of which `left` elements remain."""
    return simd.load(array, offset, size) if left >= len(size) else simd.load_first(array, offset, left, size)


@inline
def _store(array: Any, offset: int, left: int, vector: Any, size: Any) -> None:
    if left >= len(size):
        simd.store(array, offset, vector)
    else:
        simd.store_first(array, offset, left, vector)


@jit
def add_finished(
    base: Any, rows: Any, coefficients: Any, kernel: Any, scores: Any, first: int, scratch: Any, size: simd.Width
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
                    picks[lane, counts[lane]], factors[lane, counts[lane]] = (
                        needed * len(size),
                        coefficients[done, lane],
                    )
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
                    _store(scores, target, columns - at, sums, size)


@jit
def add_expansions(base: Any, kernel: Any, coefficients: Any, first: int, scores: Any, size: simd.Width) -> None:
    """scores[i, output] += the sum over j of K(base[i, j]) * coefficients[output, first + j]. `base` is overwritten."""
    rows, columns = base.shape
    for row in range(rows):
        for output in range(len(coefficients)):
            sums = simd.full(base, 0, size)
            for at in range(0, columns, len(size)):
                values = _load(base, row * columns + at, columns - at, size)
                if output == 0:
                    values = finish(values, kernel)
                    _store(base, row * columns + at, columns - at, values, size)
                factors = _load(coefficients, output * coefficients.shape[1] + first + at, columns - at, size)
                sums = simd.fma(factors, values, sums)
            scores[row, output] += simd.total(sums)


@jit
def products(
    indptr: Any,
    indices: Any,
    values: Any,
    width: int,
    offsets: Any,
    index: Any,
    first: int,
    last: int,
    out: Any,
    origin: int,
    spare: Any,
    size: simd.Width,
) -> None:
    """out[i, j - origin] = offsets[i] + the product of row i with point j, for the points in first..last."""
    starts, factors = spare
    stride = index.table.shape[1]
    for row in range(len(offsets)):
        start, stop = bounds(indptr, row, width)
        frequent = 0
        for at in range(start, stop):
            column, x = entry(indices, values, start, at)
            starts[frequent], factors[frequent] = index.slots[column] * stride, x
            frequent += index.slots[column] >= 0
        for point in range(first, last, len(size)):
            sums = simd.load(index.table, index.table.size - stride + point, size) + offsets[row]
            for at in range(frequent):
                sums = simd.fma(factors[at], simd.load(index.table, starts[at] + point, size), sums)
            _store(out, row * out.shape[1] + point - origin, last - point, sums, size)
        for at in range(start, stop if frequent < stop - start else start):
            column, x = entry(indices, values, start, at)
            low, end = index.indptr[column], index.indptr[column + 1]
            high = end if first else low
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if index.points[middle] < first else (low, middle)
            while x != 0 and low < end and index.points[low] < last:
                out[row, np.uintp(index.points[low] - origin)] += x * index.values[low]
                low += 1
