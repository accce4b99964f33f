"""Training on rows that come in parts."""

from dataclasses import replace
from typing import Any

from torch_hw.data.dataset import Dataset
from torch_hw.data.schema import Schema
from torch_hw.learners import sgd
from torch_hw.learners.base import Learner
from torch_hw.learners.model import Model, backend_for, build_module
from torch_hw.learners.options import Settings
from torch_hw.learners.prepared import Prepared
from torch_hw.modules.linear import Linear
from torch_hw.runtime.devices import exact_products, named_device
from torch_hw.runtime.errors import InputError

_FEWEST_ROWS = 10_000  # C and the step suit at least this many, however small the first part is
_ONE_PASS: dict[str, Any] = {"average": False, "multiclass": "ovr", "epochs": 1, "shuffle": False}


def start(learner: Learner[Any], settings: Settings, data: Dataset, schema: Schema) -> Model:
    """The first part settles every "auto", and a scaling."""
    point = {}
    if isinstance(settings, sgd.SgdSettings):
        if settings.average is True or getattr(settings, "multiclass", None) == "ovo":
            raise InputError(
                "partial_fit keeps the last w, one class against the rest; leave average and multiclass at auto"
            )
        if settings.class_weight == "balanced":
            raise InputError("partial_fit cannot balance classes whose sizes it does not know yet; give their weights")
        settings, point = replace(settings, **_ONE_PASS), {"rows": max(len(data), _FEWEST_ROWS)}
    prepared = Prepared.of(data, schema, learner, settings, narrow=False)
    settings = learner.resolve(settings, prepared.data, point)
    backend = backend_for(learner, settings, named_device(settings.device))
    with exact_products(backend.device):
        tensors = learner.carry_on(None, prepared.data, settings, backend) | prepared.input_tensors(backend)
    module = build_module(learner, settings, prepared.width, len(data.classes), tensors)
    return Model(learner, settings, data.classes, module, schema)


def carry_on(model: Model, data: Dataset) -> Model:
    """A new model, so that an error leaves the old one as it was. A search's probabilities and cut no longer hold."""
    module, settings = model.module, model.settings
    if isinstance(module, Linear):
        module, settings = module.open_ended(), replace(settings, **_ONE_PASS)
    data = replace(data, X=module.reader()(data.X).in_best_layout(), has_missing=False)
    with exact_products(model.device):
        tensors = model.learner.carry_on(module, data, settings, model.backend)
    tensors |= {name: tensor for name, tensor in module.named_buffers() if name.startswith("input_")}
    module = build_module(model.learner, settings, model.width, len(model.classes), tensors)
    return Model(model.learner, settings, model.classes, module, model.schema)
