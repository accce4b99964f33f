"""`.npz` and `.pt` files that hold X and perhaps y. Nothing in them is ever run."""

import pickle
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from torch_hw.data.checks import as_matrix
from torch_hw.data.labels import Labels, label_array
from torch_hw.data.matrix import Matrix
from torch_hw.data.source import Source, refuse
from torch_hw.data.table import Cells
from torch_hw.runtime import memory
from torch_hw.runtime.errors import InputError

_X_NAMES, _Y_NAMES = ("x", "features", "data", "arr_0"), ("y", "labels", "label", "target", "targets", "arr_1")


def _load(source: Source) -> dict[str, Any]:
    file = source.binary()
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    memory.require(2 * sum(member.file_size for member in members), "unpacking it", "use a sample of its rows")
    file.seek(0)
    if not any(member.filename.endswith((".npy", ".pkl")) for member in members):
        raise InputError("this is a workbook or a zip archive; save or unpack the table as CSV")
    if any(member.filename.endswith(".npy") for member in members):
        stored: Any = dict(np.load(file, allow_pickle=False))
        if "format" in stored and "shape" in stored:  # from scipy.sparse.save_npz
            file.seek(0)
            stored = {"y": stored.get("y"), "X": sp.load_npz(file)}
    else:
        stored = torch.load(file, "cpu", weights_only=True)
    if not isinstance(stored, Mapping):
        stored = dict(zip("xy", stored if isinstance(stored, list | tuple) else [stored]))
    return {str(key).lower(): value for key, value in stored.items()}


def read_arrays(source: Source, dtype: str) -> tuple[Matrix, Labels | None]:
    try:
        stored = _load(source)
        X, y = (next((stored[key] for key in keys if key in stored), None) for keys in (_X_NAMES, _Y_NAMES))
        if X is None:
            raise InputError(f"it holds {', '.join(stored)}, and needs an array named X, with labels named y")
        matrix = as_matrix(X, dtype, allow_missing=True)
        if y is None:
            return matrix, None
        cells = Cells.of(label_array(y, len(matrix)).tolist())
        return matrix, Labels.from_text(cells.texts, cells.codes, exact=True)
    except InputError as error:
        refuse(source.name, None, str(error).removeprefix(f"{source.name}: "))
    except (
        ValueError,
        TypeError,
        KeyError,
        OSError,
        EOFError,
        RuntimeError,
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        refuse(source.name, None, "this is damaged, or holds Python objects, which are never loaded; save plain arrays")
