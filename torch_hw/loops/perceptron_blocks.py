"""The kernel perceptron in block form, for any device."""

import torch
from torch import Tensor

from torch_hw.loops.blocks import BLOCK, DeviceLanes, Stepper
from torch_hw.loops.lanes import Course, GramMatrices, Lanes, Ledger
from torch_hw.loops.scan import choose_scan
from torch_hw.runtime.context import Runtime


def train(gram: GramMatrices, lanes: Lanes, course: Course, ledger: Ledger, runtime: Runtime) -> None:
    on_device, scan = DeviceLanes([lanes], course, runtime), choose_scan(runtime.backend)
    scores, alpha, waited, steps, mistakes = ledger

    def step(order: Tensor) -> None:
        rows, signs, trains = on_device.read(order)
        margins, base = scores.index_select(2, rows).mT.contiguous(), gram.among(rows)
        signs = signs.expand_as(margins).contiguous()
        among = torch.stack([kernel.finish(base) for kernel in gram.kernels])
        taken, _ = scan(margins, among, signs, signs * trains, None, 0.0)
        erred, trains = (taken != 0).mT, trains[0].T.long()
        alpha.index_add_(2, rows, erred.int())
        waited.index_add_(2, rows, erred * (steps + trains.cumsum(1) - trains))
        steps.add_(trains.sum(1, keepdim=True))
        gram.add_scores(scores, rows, taken)

    runs_users_code = gram.base is None and callable(gram.kernels[0].name)
    stepper = Stepper(step, min(BLOCK, gram.block_size), course, runtime, recordable=not runs_users_code)
    for epoch, order in course.stages(every_epoch=True):
        before = alpha.sum(2, keepdim=True)
        stepper.visit(order)
        mistakes[:, :, epoch] = alpha.sum(2, keepdim=True) - before


def add_all_rows(gram: GramMatrices, scores: Tensor, coefficients: Tensor, runtime: Runtime) -> None:
    """`gram.add_scores` for [kernels, rows, lanes] coefficients."""
    for rows in coefficients.any(2).any(0).nonzero()[:, 0].split(gram.block_size):
        gram.add_scores(scores, rows, coefficients.index_select(1, rows))
