"""Kernel lanes in block form. Every row's score is kept up to date, so a block's margins are only looked up."""

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.gram import Gram
from torch_hw.backends.lanes import Expansions, Lanes, Schedule
from torch_hw.backends.tensors.replay import Stepper
from torch_hw.backends.tensors.scan import BLOCK, DeviceLanes, Scan, Visits
from torch_hw.runtime.context import Runtime

_MOST_BLOCKS_A_STEP = 32


def train(gram: Gram, lanes: Lanes, schedule: Schedule, runtime: Runtime, scan: Scan) -> Expansions:
    rule, kernels, count = lanes.rule, gram.kernels, len(gram.X)
    on_device = DeviceLanes([lanes], lanes.groups(by_fold=False), schedule, runtime)
    # Side by side, so that one pass shrinks both.
    state, mean = runtime.zeros(2, len(kernels), len(lanes), count), runtime.zeros(len(kernels), len(lanes), count)
    scores, coefficients = state
    bias, total = runtime.zeros(*mean.shape[:2], 1), runtime.zeros(*mean.shape[:2], dtype=torch.int64)
    updates = runtime.zeros(*mean.shape[:2], 0 if rule.shrinks else schedule.epochs, dtype=torch.int64)

    def step(order: Tensor) -> None:
        every_row, visits = on_device.visit(order)
        visits = Visits(*(table.expand(len(kernels), -1, -1) for table in visits))
        base = gram.among(blocks := every_row.view(-1, BLOCK))
        values = torch.stack([kernel.finish(base) for kernel in kernels], 1).add_(rule.intercept)
        for at, (rows, among) in enumerate(zip(blocks, values)):
            found = scan(
                scores.index_select(2, rows).add_(bias), among, visits.block(at), rule.margin, bool(rule.averaged)
            )
            if rule.averaged:
                mean.addcmul_(coefficients, found.kept).index_add_(2, rows, found.averaged)
            if rule.shrinks:
                state.addcmul_(state, found.lost, value=-1)
                bias.addcmul_(bias, found.lost, value=-1).add_(found.taken.sum(2, keepdim=True), alpha=rule.intercept)
            else:
                total.add_((found.taken != 0).sum(2))
            coefficients.index_add_(2, rows, found.taken)
            gram.add_scores(scores, rows, found.taken)

    size = BLOCK * min(_MOST_BLOCKS_A_STEP, -(-count // BLOCK))
    runs_users_code = gram.base is None and callable(kernels[0].name)
    stepper = Stepper(step, (1, size), runtime, 0 if runs_users_code else schedule.epochs * -(-count // size))
    for epochs, order in schedule.stages():
        # No block spans two epochs, so none holds a row twice, whose sums CUDA would take in any order.
        for epoch, visits in zip(epochs, np.split(order, len(epochs))):
            stepper.visit([visits], 1 / schedule.epochs)
            if not rule.shrinks:
                updates[..., epoch] = total
                total.zero_()
    overflow = 0 * scores.sum(2, keepdim=True)
    return Expansions(coefficients + overflow, mean + overflow if rule.averaged else None, updates)
