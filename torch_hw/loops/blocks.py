"""What the block form needs on any device: rows and lanes as tensors, and a replayed step."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.loops.lanes import Course, Lanes
from torch_hw.runtime.context import Runtime

BLOCK = 64  # rows a scan
_STEPS_WORTH_A_GRAPH = 8


class DeviceRows:
    """A matrix on the device, read a few dense rows at a time with no word back to the host."""

    def __init__(self, X: Matrix, runtime: Runtime) -> None:
        self.width, self.sparse = X.width, X.sparse
        self.values = runtime.tensor(X.values)
        if X.sparse:
            self.indices, self.indptr = runtime.tensor(X.indices), runtime.tensor(X.indptr)
            self.offsets = torch.arange(int(np.diff(X.indptr).max(initial=0)), device=runtime.device)

    def take(self, rows: Tensor) -> Tensor:
        if not self.sparse:
            return self.values.index_select(0, rows)
        entries = self.indptr[rows, None] + self.offsets
        stored = entries < self.indptr[rows + 1, None]
        entries = entries * stored
        # Shapes must not depend on the rows, so what lies past a row's end goes to a spare column.
        columns = torch.where(stored, self.indices[entries].long(), self.width)
        dense = self.values.new_zeros(len(rows), self.width + 1).scatter_(1, columns, self.values[entries])
        return dense[:, : self.width]


class DeviceLanes:
    """Groups of equally many lanes on the device."""

    def __init__(self, groups: Sequence[Lanes], course: Course, runtime: Runtime) -> None:
        self.labels = runtime.tensor(course.labels, torch.int64)
        self.owners = runtime.tensor(np.stack([lanes.owners for lanes in groups]))
        self.folds = runtime.tensor(np.stack([lanes.folds for lanes in groups]))[:, None]
        self.signs = runtime.tensor(np.stack([lanes.signs for lanes in groups]), runtime.dtype)

    def read(self, order: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For visits padded with -1: their rows, and [groups, visits, lanes] of y and of whether a lane trains."""
        rows = order.clamp(min=0)
        trains = (self.owners[:, rows, None] != self.folds) & (order >= 0)[:, None]
        return rows, self.signs.index_select(1, self.labels[rows]), trains


def _gains_from_a_graph(runtime: Runtime, steps: int) -> bool:
    return runtime.device.type == "cuda" and steps >= _STEPS_WORTH_A_GRAPH


class Stepper:
    """Feeds an order to `step` in pieces of one size, padded with -1.

    `step` works in place on tensors that outlive it and never reads a value back. On CUDA it is
    therefore recorded once as a graph and replayed, since its many small launches would dominate.
    """

    def __init__(
        self, step: Callable[[Tensor], None], size: int, course: Course, runtime: Runtime, recordable: bool = True
    ) -> None:
        self.step, self.size, self.runtime = step, size, runtime.part(1 / course.visits)
        self.piece = torch.full((size,), -1, device=runtime.device)
        self.graph = self._record() if recordable and _gains_from_a_graph(runtime, course.visits // size) else None

    def _record(self) -> torch.cuda.CUDAGraph:
        with torch.cuda.device(self.runtime.device):
            # A piece of padding changes nothing, and gets kernels compiled before they are recorded.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self.step(self.piece)
            torch.cuda.current_stream().wait_stream(stream)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self.step(self.piece)
        return graph

    def visit(self, order: np.ndarray) -> None:
        padded = np.full(-(-len(order) // self.size) * self.size, -1)
        padded[: len(order)] = order
        for at, piece in enumerate(self.runtime.tensor(padded).split(self.size)):
            if self.graph:
                self.piece.copy_(piece)
                self.graph.replay()
            else:
                self.step(piece)
            self.runtime.advance(min(self.size, len(order) - at * self.size))
