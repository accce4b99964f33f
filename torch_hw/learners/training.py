"""The steps around every learner's training: the data's layout, the device, and the model that comes out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_hw.backends import triton_fault
from torch_hw.backends.reference import ReferenceBackend
from torch_hw.data.dataset import Dataset
from torch_hw.data.labels import output_count
from torch_hw.data.schema import Schema
from torch_hw.features.filling import learn_fill, typical_row, with_fill
from torch_hw.features.statistics import whole_stats
from torch_hw.learners import sgd
from torch_hw.learners.base import Learner, Size
from torch_hw.learners.model import Model, backend_for, build_module
from torch_hw.learners.options import Settings
from torch_hw.modules.base import Tensors
from torch_hw.modules.linear import Linear
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.context import Progress, Runtime
from torch_hw.runtime.devices import CPU, exact_products, named_device
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import MAIN, Budget
from torch_hw.runtime.notes import note

_GPU_START_SECONDS, _GPU_JOB_SECONDS = 2.0, 0.2  # making a CUDA context and loading kernels; copies and graphs
_THREADS_POWER = 0.6  # sixteen threads were measured to do the work of about five
_STREAM_ROWS = 10_000  # C and the step suit at least this many, however small the first part is


def choose_device(learner: Learner[Any], candidates: Sequence[Settings], data: Dataset, folds: int) -> torch.device:
    settings = candidates[0]
    if settings.device != "auto":
        return named_device(settings.device)
    if settings.backend not in ("auto", "triton"):
        return CPU
    seconds = learner.seconds(candidates, Size.of(data, folds))
    start = _GPU_JOB_SECONDS if torch.cuda.is_initialized() else _GPU_START_SECONDS
    if seconds.cpu / threads.count() ** _THREADS_POWER < start + seconds.gpu or not torch.cuda.is_available():
        return CPU
    device = named_device("cuda")
    if fault := triton_fault(device):
        note(f"the GPU is not used, as it failed a self-test: {fault}")
    return device if not fault and Budget.of(device).fits(data.X.nbytes, MAIN) else CPU


@dataclass(frozen=True, eq=False)
class Prepared:
    """Training data in the layout that suits it, without the empty columns of a very wide matrix."""

    data: Dataset  # with missing cells filled from all its rows
    schema: Schema
    width: int
    columns: Ints | None
    fill: Floats | None
    refitted: Callable[[Ints], Dataset] | None  # all the rows, under what only the given ones teach, if that differs

    @classmethod
    def of(
        cls, data: Dataset, schema: Schema, learner: Learner[Any], settings: Settings, narrow: bool = True
    ) -> "Prepared":
        width, columns = data.X.width, None
        data = (
            data.remember("layout", lambda: None if (X := data.X.in_best_layout()) is data.X else replace(data, X=X))
            or data
        )
        if getattr(settings, "kernel", None) == "precomputed":
            columns = data.origin if data.origin is not None and data.origin[-1] < width else None
        elif (
            narrow and data.X.sparse and width > learner.widest_kept and len(used := data.X.used_columns()) < width / 2
        ):
            columns = used if len(used) else np.zeros(1, np.int64)
        if columns is not None:
            data = replace(data, X=data.X.select_columns(columns).in_best_layout())
        if not data.has_missing:
            return cls(data, schema, width, columns, None, None)
        fill = learn_fill(data.X)
        return cls(
            with_fill(data, fill), schema, width, columns, fill, lambda rows: with_fill(data, learn_fill(data.X, rows))
        )

    def input_tensors(self, runtime: Runtime) -> Tensors:
        fill = self.fill
        if (
            fill is None and self.schema.columns
        ):  # a table may have missing cells later, even if it had none in training
            fill = typical_row(whole_stats(self.data)).astype(self.data.X.values.dtype)
        arrays = {"input_columns": self.columns, "input_fill": fill}
        return {name: runtime.tensor(array) for name, array in arrays.items() if array is not None}


def train(
    learner: Learner[Any], settings: Settings, prepared: Prepared, progress: Progress | None = None, curve: bool = False
) -> Model:
    data = prepared.data
    settings = learner.resolve(settings, data, {})
    backend = backend_for(learner, settings, choose_device(learner, [settings], data, 1), progress)
    with exact_products(backend.device):
        tensors = learner.fit(data, settings, backend, curve) | prepared.input_tensors(backend)
    return Model(
        learner,
        settings,
        data.classes,
        build_module(learner, settings, prepared.width, len(data.classes), tensors),
        prepared.schema,
    )


def start_stream(learner: Learner[Any], settings: Settings, data: Dataset, schema: Schema) -> Model:
    """The first part settles every "auto", and a scaling."""
    if isinstance(settings, sgd.SgdSettings):
        if settings.average is True or getattr(settings, "multiclass", None) == "ovo":
            raise InputError(
                "partial_fit keeps the last w, one class against the rest; leave average and multiclass at auto"
            )
        if settings.class_weight == "balanced":
            raise InputError("partial_fit cannot balance classes whose sizes it does not know yet; give their weights")
        settings = replace(settings, average=False, multiclass="ovr", epochs=1, shuffle=False)  # type: ignore[call-arg]
    prepared = Prepared.of(data, schema, learner, settings, narrow=False)
    settings = learner.resolve(
        settings, prepared.data, {"rows": max(len(data), _STREAM_ROWS)} if isinstance(settings, sgd.SgdSettings) else {}
    )
    backend = backend_for(learner, settings, named_device(settings.device))
    with exact_products(backend.device):
        tensors = learner.carry_on(None, prepared.data, settings, backend) | prepared.input_tensors(backend)
    return Model(
        learner,
        settings,
        data.classes,
        build_module(learner, settings, prepared.width, len(data.classes), tensors),
        schema,
    )


def carry_on(model: Model, data: Dataset) -> Model:
    """A new model, so that an error leaves the old one as it was. A search's probabilities and cut no longer hold."""
    module, settings = model.module, model.settings
    if isinstance(module, Linear):
        settings = replace(settings, average=False, multiclass="ovr", epochs=1, shuffle=False)
        module = module.open_ended()
    data = replace(data, X=module.reader()(data.X).in_best_layout(), has_missing=False)
    with exact_products(model.device):
        tensors = model.learner.carry_on(module, data, settings, model.backend)
    tensors |= {name: tensor for name, tensor in module.named_buffers() if name.startswith("input_")}
    return Model(
        model.learner,
        settings,
        model.classes,
        build_module(model.learner, settings, model.width, len(model.classes), tensors),
        model.schema,
    )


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
