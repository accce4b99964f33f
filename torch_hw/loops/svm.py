"""The choice between the SVM's two forms."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from torch_hw.loops import svm_blocks, svm_numba
from torch_hw.loops.blocks import BLOCK
from torch_hw.loops.lanes import Course, SvmLanes
from torch_hw.runtime.context import Runtime


def train(
    problems: Sequence[SvmLanes], course: Course, runtime: Runtime, trace: bool = False
) -> Iterator[list[Tensor]]:
    """Yield each problem's [features + 1, lanes] weights, bias last: at the end, or after every epoch."""
    form = svm_numba if runtime.backend == "numba" else svm_blocks
    return form.train(problems, course, runtime, trace)


def lane_bytes(features: int, classes: int, runtime: Runtime) -> int:
    """Memory that one lane takes while it trains: its weights twice over, and its tables."""
    tables = 0 if runtime.backend == "numba" else BLOCK * svm_blocks.TABLES_A_VISIT
    return (2 * (features + 1) + tables) * runtime.dtype.itemsize + 32 * classes + 128
