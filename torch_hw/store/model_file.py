"""A model as one safetensors file. Loading runs no code from the file and trusts nothing in it."""

import json
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from torch_hw.data.labels import MOST_CLASSES
from torch_hw.data.schema import Schema
from torch_hw.learners import LEARNERS
from torch_hw.learners.base import StateReader
from torch_hw.learners.calibration import Calibration
from torch_hw.learners.model import Model
from torch_hw.learners.options import Settings
from torch_hw.runtime import files
from torch_hw.runtime.context import CPU, host
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

FORMAT_VERSION = 1
_MACHINE_SETTINGS = ("device", "memory_budget", "backend")
_CLASS_TYPES = {"object", "str", "bool", "float16", "float32", "float64"} | {
    f"{u}int{b}" for u in ("", "u") for b in (8, 16, 32, 64)
}


def portable_settings(settings: Settings) -> dict[str, Any]:
    """The settings that shape a model, without those that only say how this machine ran it."""
    return {name: value for name, value in settings.as_dict().items() if name not in _MACHINE_SETTINGS}


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return f"{checksum:08x}"


def save_model(model: Model, path: PathLike) -> None:
    settings = portable_settings(model.settings)
    if any(map(callable, settings.values())):
        raise InputError("a model with a callable kernel cannot go in a model file, which holds no code; pickle it")
    if isinstance(settings.get("class_weight"), dict):  # JSON would turn its keys into text
        settings["class_weight"] = list(settings["class_weight"].items())
    class_type = "str" if model.classes.dtype.kind == "U" else model.classes.dtype.name
    classes = [label.item() if isinstance(label, np.generic) else label for label in model.classes.tolist()]
    if class_type not in _CLASS_TYPES or not all(isinstance(label, str | int | float) for label in classes):
        raise InputError("only a model whose labels are numbers or text can go in a model file")
    arrays = {name: host(tensor.contiguous()) for name, tensor in model.state.items()}
    extras = {"input_columns": model.columns, "input_fill": model.fill}
    if model.calibration:
        extras["calibration"] = np.append(*model.calibration)
    arrays |= {name: array for name, array in extras.items() if array is not None}
    description = json.dumps(
        {
            "learner": model.learner.name,
            "settings": settings,
            "classes": classes,
            "class_type": class_type,
            "width": model.width,
            "schema": model.schema.to_json(),
        }
    )
    metadata = {"format_version": str(FORMAT_VERSION), "torch_hw": description, "crc32": _checksum(description, arrays)}
    files.write(path, safetensors.numpy.save(arrays, metadata))


def read_model(path: PathLike, device: torch.device = CPU) -> Model:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if "torch_hw" not in metadata or "format_version" not in metadata:
                raise InputError("it is a safetensors file of some other program")
            version = int(metadata["format_version"])
            names = file.keys() if version == FORMAT_VERSION else []
            arrays = {name: file.get_tensor(name) for name in names}
        if version == FORMAT_VERSION:
            if metadata["crc32"] != _checksum(metadata["torch_hw"], arrays):
                raise InputError("its checksum does not match its content")
            return _checked_model(json.loads(metadata["torch_hw"]), arrays, device)
    except FileNotFoundError:
        raise InputError(f"{path}: No such file or directory") from None
    except (
        safetensors.SafetensorError,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{path}: this is not a whole torch_hw model file ({error})") from None
    raise InputError(
        f"{path}: the model has format version {version} and this release reads {FORMAT_VERSION}; upgrade torch_hw"
    )


def _checked_model(description: dict[str, Any], arrays: dict[str, np.ndarray], device: torch.device) -> Model:
    learner = LEARNERS[description["learner"]]
    stored = {name: value for name, value in description["settings"].items() if name not in _MACHINE_SETTINGS}
    if isinstance(stored.get("class_weight"), list):
        stored["class_weight"] = dict(stored["class_weight"])
    settings, width = learner.settings.checked(stored), description["width"]
    if description["class_type"] not in _CLASS_TYPES or type(width) is not int or not 0 < width < 2**63:
        raise InputError("its width or the type of its classes is not valid")
    classes = np.array(description["classes"], description["class_type"])
    if classes.ndim != 1 or not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError("its classes are not valid")
    schema = Schema.from_json(description["schema"], width, len(classes))

    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    reader = StateReader(tensors, getattr(torch, settings.dtype))
    columns = reader.read_columns("input_columns", width, "input").numpy() if "input_columns" in reader else None
    seen_width = width if columns is None else len(columns)
    if seen_width >= 2**31:
        raise InputError("its width is not valid")
    fill = reader.read("input_fill", seen_width).numpy() if "input_fill" in reader or schema.columns else None
    calibration = None
    if "calibration" in reader:
        numbers = reader.read("calibration", len(classes) + 1, dtype=torch.float64).numpy()
        calibration = Calibration(float(numbers[0]), numbers[1:])
    state = {name: tensors[name] for name in sorted(reader.unread)}
    learner.check(reader, settings, seen_width, len(classes))
    if reader.unread:
        raise InputError(f"the tensor {min(reader.unread)} does not belong in it")
    state = {name: tensor.to(device) for name, tensor in state.items()}
    return Model(learner, settings, classes, width, state, schema, columns, fill, calibration)
