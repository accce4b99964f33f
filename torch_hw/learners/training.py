"""The steps around every learner's training: the choice of a device, and the model that comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from torch_hw.backends import triton_fault
from torch_hw.backends.reference import ReferenceBackend
from torch_hw.data.dataset import Dataset
from torch_hw.data.labels import output_count
from torch_hw.learners import sgd
from torch_hw.learners.base import Learner, Size
from torch_hw.learners.model import Model, backend_for, build_module
from torch_hw.learners.options import Settings
from torch_hw.learners.prepared import Prepared
from torch_hw.runtime import threads
from torch_hw.runtime.context import Progress
from torch_hw.runtime.devices import CPU, exact_products, named_device
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import MAIN, Budget
from torch_hw.runtime.notes import note

_GPU_START_SECONDS, _GPU_JOB_SECONDS = 2.0, 0.2  # making a CUDA context and loading kernels; copies and graphs
_THREADS_POWER = 0.6  # sixteen threads were measured to do the work of about five


def choose_device(learner: Learner[Any], candidates: Sequence[Settings], data: Dataset, size: Size) -> torch.device:
    settings = candidates[0]
    if settings.device != "auto":
        return named_device(settings.device)
    if settings.backend not in ("auto", "triton"):
        return CPU
    seconds = learner.total_seconds(candidates, size)
    start = _GPU_JOB_SECONDS if torch.cuda.is_initialized() else _GPU_START_SECONDS
    if seconds.cpu / threads.count() ** _THREADS_POWER < start + seconds.gpu or not torch.cuda.is_available():
        return CPU
    device = named_device("cuda")
    if fault := triton_fault(device):
        note(f"the GPU is not used, as it failed a self-test: {fault}")
    return device if not fault and Budget.of(device).fits(data.X.nbytes, MAIN) else CPU


def train(
    learner: Learner[Any], settings: Settings, prepared: Prepared, progress: Progress | None = None, curve: bool = False
) -> Model:
    data = prepared.data
    settings = learner.resolve(settings, data, {})
    backend = backend_for(learner, settings, choose_device(learner, [settings], data, Size.of(data)), progress)
    with exact_products(backend.device):
        tensors = learner.fit(data, settings, backend, curve) | prepared.input_tensors(backend)
    module = build_module(learner, settings, prepared.width, len(data.classes), tensors)
    return Model(learner, settings, data.classes, module, prepared.schema)


def reference_steps(learner: Learner[Any], settings: Settings, prepared: Prepared, output: int = 0) -> Iterator[Any]:
    """Each step of one binary model's reference run."""
    settings = learner.resolve(settings, prepared.data, {})
    classes = len(prepared.data.classes)
    if not 0 <= output < (outputs := output_count(classes, sgd.has_pairs(settings, classes))):
        raise InputError(f"output must be from 0 to {outputs - 1}, not {output}")
    literal = settings if callable(settings.backend) else replace(settings, backend="reference")
    backend = backend_for(learner, literal, named_device(settings.device))
    assert isinstance(backend, ReferenceBackend)
    return learner.steps(prepared.data, settings, backend, output)
