"""Every lane by a learner's literal `steps`: one model and one example at a time, on any device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.gram import Gram
from torch_hw.backends.lanes import Expansions, Lanes, Problem, Schedule
from torch_hw.backends.tensors import TorchBackend
from torch_hw.features.scaler import scaled
from torch_hw.runtime import memory

Steps = Callable[..., Any]


@dataclass(frozen=True)
class ReferenceBackend(TorchBackend):
    is_literal = True
    steps: Steps = field(default=iter)

    def run(self, rows: Tensor, lanes: Lanes, lane: int, schedule: Schedule, **start: object) -> Iterator[Any]:
        """The steps of one lane over its features, or its Gram matrix."""
        fold, candidate, output = np.unravel_index(lane, (lanes.folds, len(lanes.C), len(lanes.sides)))
        trains = self._trains(lanes, lane)
        order = (row for _, visits in schedule.stages() for row in visits[trains[visits]].tolist())
        y = np.where(lanes.labels == lanes.sides[output, 1], 1, -1)
        rates = (float(lanes.C[candidate]), float(lanes.rho0[candidate])) if lanes.rule.shrinks else ()
        weights = self.tensor(lanes.weights(int(fold)), self.dtype)
        return self.steps(rows, self.tensor(y, self.dtype), weights, *rates, order, **start)

    def _trains(self, lanes: Lanes, lane: int) -> np.ndarray:
        seen = np.isin(lanes.labels, lanes.sides[lane % len(lanes.sides)]) | (not lanes.pairs)
        return seen & (lanes.owners != lane * lanes.folds // len(lanes))

    def features(self, problem: Problem, fold: int = 0) -> Tensor:
        """The dense rows, with the intercept's feature if there is one."""
        X = scaled(problem.X, problem.scalers[fold] if problem.scalers else None, self.host_dtype)
        rows = self.tensor(X.to_dense().values)
        rows = 2 * rows - 1 if problem.signed else rows
        return torch.nn.functional.pad(rows, (0, int(problem.lanes.rule.intercept)), value=1)

    def gram_matrix(self, gram: Gram, kernel: int, lanes: Lanes) -> Tensor:
        memory.require(3 * len(gram.X) ** 2 * self.dtype.itemsize, "the Gram matrix", "use backend auto")
        rows, chosen = self.tensor(gram.X.to_dense().values, self.precise), gram.kernels[kernel]
        base = rows if chosen.name == "precomputed" else chosen.base(rows, rows)
        return chosen.finish(base).to(self.dtype) + lanes.rule.intercept

    def train_linear(
        self, problems: Sequence[Problem], schedule: Schedule, checkpoints: Sequence[int] = ()
    ) -> Iterator[list[Tensor]]:
        epochs = sorted({*checkpoints, schedule.epochs})
        found = [self.zeros(len(epochs), problem.X.width + 1, len(problem.lanes)) for problem in problems]
        for problem, weights in zip(problems, found):
            lanes, table = problem.lanes, problem.lanes.table(schedule.epochs)
            for lane in range(len(lanes)):
                X, rows = self.features(problem, table.fold[lane]), int(self._trains(lanes, lane).sum())
                start = {}
                if problem.start is not None:
                    start = {"w": problem.start[: X.shape[1], lane], "t": schedule.first_step}
                places, total = {epoch * rows: at for at, epoch in enumerate(epochs)}, X.new_zeros(X.shape[1])
                for done, step in enumerate(self.run(X, lanes, lane, schedule, **start), 1):
                    counted = done - table.first_averaged[lane] if lanes.rule.averaged else 0
                    total += step.w if counted > 0 else 0
                    if done in places:
                        weights[places[done], : X.shape[1], lane] = total / counted if counted > 0 else step.w
                self.advance(1 / len(problems) / len(lanes))
        return (list(stage) for stage in zip(*found))

    def train_kernel(self, gram: Gram, lanes: Lanes, schedule: Schedule) -> Expansions:
        shape, table = (len(gram.kernels), len(lanes)), lanes.table(schedule.epochs)
        last, mean = self.zeros(2, *shape, len(gram.X))
        updates = self.zeros(*shape, schedule.epochs, dtype=torch.int64)
        for kernel in range(shape[0]):
            K = self.gram_matrix(gram, kernel, lanes)
            for lane in range(len(lanes)):
                rows, cell = int(self._trains(lanes, lane).sum()), (kernel, lane)
                for done, step in enumerate(self.run(K, lanes, lane, schedule)):
                    last[cell] = step.alpha
                    mean[cell] += step.alpha if done >= table.first_averaged[lane] else 0
                    updates[cell][done // rows] += step.updated
                y = self.tensor(np.where(lanes.labels == table.positive[lane], 1, -1), self.dtype)
                y += 0 * (K @ last[cell]).sum()  # so that scores which overflowed show as NaN
                last[cell], mean[cell] = y * last[cell], y * mean[cell] / table.averaged_steps[lane]
                self.advance(1 / (shape[0] * shape[1]))
        return Expansions(last, mean if lanes.rule.averaged else None, updates)
