"""Feeding an order to a step in pieces of one size."""

from collections.abc import Callable, Sequence
from functools import cache
from threading import get_ident

import numpy as np
import torch
from torch import Tensor

from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.context import Runtime

_STEPS_WORTH_A_GRAPH = 8


def gains_from_a_graph(runtime: Runtime, steps: int) -> bool:
    return runtime.device.type == "cuda" and steps >= _STEPS_WORTH_A_GRAPH


@cache
def _recording_stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    """Only one for each thread, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


class Stepper:
    """`step` takes [orders, size] rows padded with -1, works in place and never reads a value back.

    On CUDA it is therefore recorded once as a graph and replayed, since its many small launches would dominate.
    What owns `step` must not hold its stepper, or device memory would wait for the cycle collector.
    """

    def __init__(self, step: Callable[[Tensor], None], shape: tuple[int, int], runtime: Runtime, steps: int) -> None:
        self.step, self.runtime = step, runtime
        self.piece = torch.full(shape, -1, device=runtime.device)
        self.graph = self._record() if gains_from_a_graph(runtime, steps) else None

    def _record(self) -> torch.cuda.CUDAGraph:
        with torch.cuda.device(self.runtime.device):
            stream, graph = _recording_stream(self.runtime.device, get_ident()), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self.step(self.piece)  # a piece of padding changes nothing, and gets kernels compiled
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.step(self.piece)
                finally:
                    graph.capture_end()
            torch.cuda.current_stream().wait_stream(stream)
        return graph

    def visit(self, orders: Sequence[Ints], share: float) -> None:
        size = self.piece.shape[1]
        padded = np.full((len(orders), -(-max(map(len, orders)) // size) * size), -1, np.int32)
        for row, order in zip(padded, orders):
            row[: len(order)] = order
        pieces = self.runtime.tensor(padded).split(size, 1)
        for piece in pieces:
            self.piece.copy_(piece)
            if self.graph:
                self.graph.replay()
            else:
                self.step(self.piece)
            self.runtime.advance(share / len(pieces))
