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
from torch_hw.learners.calibration import Calibration
from torch_hw.learners.model import Model, build_module
from torch_hw.learners.options import MACHINE_SETTINGS
from torch_hw.runtime import files
from torch_hw.runtime.arrays import host
from torch_hw.runtime.devices import CPU
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike
from torch_hw.store.migrations import FORMAT_VERSION, migrated

_CLASS_TYPES = {"object", "str", "bool", "float16", "float32", "float64"} | {
    f"{u}int{b}" for u in ("", "u") for b in (8, 16, 32, 64)
}
_OF_BAD_CONTENT = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return f"{checksum:08x}"


def save_model(model: Model, path: PathLike) -> None:
    settings = model.settings.portable()
    if any(map(callable, settings.values())):
        raise InputError("a model with a callable kernel cannot go in a model file, which holds no code; pickle it")
    if isinstance(settings.get("class_weight"), dict):  # JSON would turn its keys into text
        settings["class_weight"] = list(settings["class_weight"].items())
    class_type = "str" if model.classes.dtype.kind == "U" else model.classes.dtype.name
    classes = [label.item() if isinstance(label, np.generic) else label for label in model.classes.tolist()]
    if class_type not in _CLASS_TYPES or not all(isinstance(label, str | int | float) for label in classes):
        raise InputError("only a model whose labels are numbers or text can go in a model file")
    arrays = {name: host(tensor) for name, tensor in model.module.named_buffers()}
    if model.calibration:
        arrays["calibration"] = np.append(*model.calibration)
    description = json.dumps(
        {
            "learner": model.learner.name,
            "settings": settings,
            "classes": classes,
            "class_type": class_type,
            "width": model.width,
            "positive": model.positive,
            "schema": model.schema.to_json(),
        }
    )
    metadata = {"format_version": str(FORMAT_VERSION), "torch_hw": description, "crc32": _checksum(description, arrays)}
    content = memoryview(safetensors.numpy.save(arrays, metadata))
    end = 8 + int.from_bytes(content[:8], "little")
    # The library writes the metadata in any order, and the same model should give the same bytes.
    header = json.dumps(json.loads(content[8:end].tobytes()), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with files.atomic(path) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.write(content[end:])


def read_model(path: PathLike, device: torch.device = CPU) -> Model:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if "torch_hw" not in metadata or "format_version" not in metadata:
                raise InputError("it is a safetensors file of some other program")
            version = int(metadata["format_version"])
            names = file.keys() if 1 <= version <= FORMAT_VERSION else []
            arrays = {name: file.get_tensor(name) for name in names}
        if 1 <= version <= FORMAT_VERSION:
            if metadata["crc32"] != _checksum(metadata["torch_hw"], arrays):
                raise InputError("its checksum does not match its content")
            return _checked_model(migrated(json.loads(metadata["torch_hw"]), version), arrays, device)
    except FileNotFoundError:
        raise InputError(f"{path}: No such file or directory") from None
    except (safetensors.SafetensorError, OSError, *_OF_BAD_CONTENT) as error:
        raise InputError(f"{path}: this is not a whole torch_hw model file ({error})") from None
    raise InputError(
        f"{path}: this is format version {version} and this release reads 1 to {FORMAT_VERSION}; upgrade torch_hw"
    )


def _checked_model(description: dict[str, Any], arrays: dict[str, np.ndarray], device: torch.device) -> Model:
    learner = LEARNERS[description["learner"]]
    stored = {name: value for name, value in description["settings"].items() if name not in MACHINE_SETTINGS}
    if isinstance(stored.get("class_weight"), list):
        stored["class_weight"] = dict(stored["class_weight"])
    settings, width = learner.settings.checked(stored), description["width"]
    if description["class_type"] not in _CLASS_TYPES or type(width) is not int or not 0 < width < 2**63:
        raise InputError("its width or the type of its classes is not valid")
    classes = np.array(description["classes"], description["class_type"])
    if classes.ndim != 1 or not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError("its classes are not valid")
    schema = Schema.from_json(description["schema"], width, len(classes))

    calibration, positive = None, description["positive"]
    if (numbers := arrays.pop("calibration", None)) is not None:
        if numbers.shape != (len(classes) + 1,) or numbers.dtype != np.float64 or not np.isfinite(numbers).all():
            raise InputError("its calibration is not valid")
        calibration = Calibration(float(numbers[0]), numbers[1:])
    if type(positive) is not int or positive not in (0, 1) or (schema.columns and "input_fill" not in arrays):
        raise InputError("its description does not fit its tensors")
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    module = build_module(learner, settings, width, len(classes), tensors)
    module = module if device == CPU else module.to(device)
    return Model(learner, settings, classes, module, schema, calibration, positive)
