"""The kernel perceptron on the CPU: scan a block of visits, then add the rows of its mistakes to the scores."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.loops import perceptron_blocks
from torch_hw.loops.kernel_rows import BATCH, Scratch, add_finished, finish, strip
from torch_hw.loops.lanes import Course, GramMatrices, Lanes, Ledger
from torch_hw.runtime import simd, threads
from torch_hw.runtime.context import NUMPY_TYPES, Runtime, aligned_zeros
from torch_hw.runtime.jit import jit

_WORK_A_CALL = 1 << 32  # score updates, if every visit were a mistake


def _shares(kernels: int, lanes: int) -> list[tuple[int, slice]]:
    """A kernel and some of its lanes for each task. Lanes are parted only to keep threads busy."""
    parts = 1 if kernels >= 4 * threads.count() else threads.count() // np.gcd(kernels, threads.count())
    return [(kernel, span) for kernel in range(kernels) for span in threads.spans(lanes, -(-lanes // parts))]


class _Share:
    """What the compiled loops need for some lanes under one kernel, in blocks of `size` visits."""

    def __init__(self, kernel: Any, lanes: Lanes, own: slice, course: Course, books: list[Any], size: int) -> None:
        dtype, self.count, self.books = books[0].dtype, own.stop - own.start, Ledger(*(b[own] for b in books))
        self.kernel, self.strip = kernel.numbers, strip(dtype)
        self.problem = (course.labels, lanes.owners, lanes.folds[own], lanes.signs[:, own].astype(dtype, "C"))
        self.margins = aligned_zeros((self.count + 1, -(-size // len(self.strip)) * len(self.strip)), dtype)
        self.taken = np.empty((size, self.count), dtype)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.kernel, self.problem, self.books, self.margins, self.taken, self.strip


def train(gram: GramMatrices, lanes: Lanes, course: Course, ledger: Ledger, runtime: Runtime) -> None:
    rows, books = len(course.labels), [tensor.numpy() for tensor in ledger]

    def share(kernel: int, own: slice, size: int) -> _Share:
        return _Share(gram.kernels[kernel], lanes, own, course, [book[kernel] for book in books], size)

    if gram.base is None:
        shares = [share(kernel, slice(0, len(lanes)), gram.block_size) for kernel in range(len(gram.kernels))]
        _train_uncached(gram, shares, course, ledger, runtime)
        return
    base, cells = gram.base.numpy(), len(gram.kernels) * len(lanes)

    def visit(before: int, order: np.ndarray, own: _Share) -> None:
        scratch = Scratch.of(own.count, base.dtype)
        for span in threads.spans(len(order), _WORK_A_CALL // (rows * (own.count + 4))):
            _sweep(base, order[span], before + span.start, *own.arguments, scratch)
            runtime.advance((span.stop - span.start) * own.count / (course.visits * cells))

    shares = [share(kernel, own, BATCH) for kernel, own in _shares(len(gram.kernels), len(lanes))]
    for epochs, order in course.stages():
        threads.run(partial(visit, epochs.start * rows, order), shares, len(order) * cells * (2 + rows / 100))


def _train_uncached(gram: GramMatrices, shares: list[_Share], course: Course, ledger: Ledger, runtime: Runtime) -> None:
    for epochs, order in course.stages():
        for span in threads.spans(len(order), gram.block_size):
            block, before = order[span], epochs.start * len(course.labels) + span.start
            rows = block.astype(np.int64)
            among, places = gram.among(torch.from_numpy(rows)).numpy(), np.arange(len(rows), dtype=np.uint32)
            for share in shares:
                _scan(among, places, block, before, *share.arguments)
            taken = np.stack([share.taken[: len(rows)] for share in shares])
            if len(erred := np.flatnonzero(taken.any((0, 2)))):
                gram.add_scores(ledger.scores, torch.from_numpy(rows[erred]), torch.from_numpy(taken.take(erred, 1)))
            runtime.advance(len(rows) / course.visits)


def add_all_rows(gram: GramMatrices, scores: Tensor, coefficients: Tensor, runtime: Runtime) -> None:
    if gram.base is None:
        perceptron_blocks.add_all_rows(gram, scores, coefficients, runtime)
        return
    base, dtype = gram.base.numpy(), NUMPY_TYPES[runtime.dtype]
    every_row, lanes = np.arange(len(base), dtype=np.uint32), scores.shape[1]

    def add(kernel: int) -> None:
        work = (gram.kernels[kernel].numbers, scores.numpy()[kernel], 0, Scratch.of(lanes, dtype), strip(dtype))
        for span in threads.spans(len(base), _WORK_A_CALL // (len(base) * (lanes + 4))):
            add_finished(base, every_row[span], coefficients.numpy()[kernel, span], *work)
            threads.checkpoint()

    threads.run(add, range(len(scores)), scores.numel() * len(base) / 16)


@jit
def _scan(
    base: Any,
    places: Any,
    order: Any,
    before: int,
    kernel: Any,
    problem: Any,
    books: Any,
    margins: Any,
    taken: Any,
    size: simd.Width,
) -> None:
    """Settle one block, whose rows lie at `places` in `base`. The last row of `margins` holds kernel values."""
    labels, owners, folds, signs = problem
    lanes, stride = len(folds), margins.shape[1]
    for lane in range(lanes):
        for j in range(len(order)):
            margins[lane, j] = books.scores[lane, order[j]]
    for j in range(len(order)):
        row, finished = order[j], False
        for lane in range(lanes):
            taken[j, lane] = 0
            if owners[row] == folds[lane]:
                continue
            y = signs[labels[row], lane]
            if y * margins[lane, j] <= 0:
                taken[j, lane] = y
                books.alpha[lane, row] += 1
                books.waited[lane, row] += books.steps[lane, 0]
                books.mistakes[lane, (before + j) // len(labels)] += 1
                if not finished:
                    for other in range(len(order)):
                        margins[lanes, other] = base[places[j], places[other]]
                for at in range(0, len(order), len(size)):
                    values = simd.load(margins, lanes * stride + at, size)
                    if not finished:
                        values = finish(values, kernel)
                        simd.store(margins, lanes * stride + at, values)
                    simd.store(
                        margins, lane * stride + at, simd.fma(y, values, simd.load(margins, lane * stride + at, size))
                    )
                finished = True
            books.steps[lane, 0] += 1


@jit
def _sweep(
    base: Any,
    order: Any,
    before: int,
    kernel: Any,
    problem: Any,
    books: Any,
    margins: Any,
    taken: Any,
    size: simd.Width,
    scratch: Any,
) -> None:
    for start in range(0, len(order), len(taken)):
        block = order[start : start + len(taken)]
        _scan(base, block, block, before + start, kernel, problem, books, margins, taken, size)
        add_finished(base, block, taken, kernel, books.scores, np.int64(0), scratch, size)
