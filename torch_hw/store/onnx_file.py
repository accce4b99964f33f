"""A model's module as an ONNX file."""

import io
import json
import logging
import warnings
from contextlib import redirect_stdout
from importlib.util import find_spec

import numpy as np
import torch

from torch_hw.learners.model import Model
from torch_hw.runtime import files
from torch_hw.runtime.arrays import host
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

_MOST_FEATURES, _MOST_BYTES = 1 << 22, 2 * 10**9
_FAR = 300  # spreads from zero


def _needs_float64(model: Model) -> bool:
    """Whether float32 would lose a column's spread."""
    tensors = {name: host(tensor) for name, tensor in model.module.named_buffers()}
    if "gaussian_centre" in tensors:
        sums, squares = tensors["gaussian_sums"].sum(1) / tensors["class_count"].sum()
        spread = np.sqrt(np.maximum(0, squares - sums**2))
        return bool(((abs(tensors["gaussian_centre"]) > _FAR * spread) & (spread > 0)).any())
    if "log_scale" in tensors:
        origin, unit = tensors["log_scale"]
        if ((abs(origin) > _FAR * unit) & (unit > 0)).any():
            return True
    return "shift" in tensors and bool((abs(tensors["shift"]) * tensors["factor"] > _FAR).any())


def export_onnx(model: Model, path: PathLike) -> None:
    """Input `X` is rows of encoded features, and output `scores` those of `decision_function`."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("ONNX export needs the onnx extra: in the project's folder, pip install '.[onnx]'")
    if model.width > _MOST_FEATURES:
        raise InputError(f"{model.width:,} features are past the limit of {_MOST_FEATURES:,} for an ONNX file")
    module = model.module.standalone().cpu()
    if sum(tensor.nbytes for tensor in module.buffers()) > _MOST_BYTES:
        raise InputError("the model's dense tensors are past ONNX's limit of 2 GB")
    rows = torch.zeros(3, model.width, dtype=torch.float64 if _needs_float64(model) else torch.float32)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            module,
            (rows,),
            input_names=["X"],
            output_names=["scores"],
            dynamic_shapes=({0: "rows"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for item in graph.graph, *graph.graph.node:
        del item.metadata_props[:]  # they hold this machine's paths
    for key, names in ("classes", model.label_names), ("feature_names", model.schema.feature_names(model.width)):
        graph.metadata_props.add(key=key, value=json.dumps(names, ensure_ascii=False))
    files.write(path, graph.SerializeToString())
