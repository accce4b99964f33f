"""Between the containers that users pass and the package's own."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import DataConversionWarning

from torch_hw.data import encoding
from torch_hw.data.dataset import Dataset
from torch_hw.data.encoding import column_type
from torch_hw.data.formats.frames import frame_table, is_frame
from torch_hw.data.labels import encode, label_array
from torch_hw.data.matrix import Matrix, as_matrix
from torch_hw.data.options import TableOptions
from torch_hw.data.schema import Schema
from torch_hw.learners.model import Model
from torch_hw.runtime.errors import InputError


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def like_input(values: np.ndarray | torch.Tensor, X: Any) -> Any:
    """A tensor beside X if X is one, else NumPy. Text labels cannot be a tensor."""
    if isinstance(X, torch.Tensor) and (isinstance(values, torch.Tensor) or values.dtype.kind in "biuf"):
        return torch.as_tensor(values).to(X.device, torch.float32 if X.is_mps and values.dtype == np.float64 else None)
    return as_array(values)


def training_data(X: Any, y: Any, sample_weight: Any, dtype: str) -> tuple[Dataset, Schema]:
    if y is None:
        raise InputError("a classifier requires y to be passed, but the target y is None")
    if is_frame(X):
        table, options = frame_table(X, dtype), TableOptions()
        columns = [column_type(table, name, options).learn(table, name, options) for name in table.names]
        matrix, schema = encoding.encode(table, columns, dtype), Schema("table", columns=columns)
    else:
        matrix, schema = as_matrix(X, dtype), Schema()
    if as_array(y).shape[1:] == (1,):
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=3)
    y = label_array(y, len(matrix))
    has_missing = schema.columns is not None and bool(np.isnan(matrix.values).any())
    return Dataset(matrix, *encode(y), checked_weights(sample_weight, len(matrix)), has_missing), schema


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = as_array(sample_weight).astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"sample_weight must be {rows} finite numbers of 0 or more, one a row")
    if not weights.any():
        raise InputError("sample_weight must have at least one weight that is not zero")
    return weights


def rows_for(model: Model, X: Any, owner: str) -> Matrix:
    columns, dtype = model.schema.columns, model.settings.dtype
    if columns and is_frame(X):
        return encoding.encode(frame_table(X, dtype), columns, dtype)
    if columns and any(column.type != "number" for column in columns):
        raise InputError(f"{owner} was fitted on a table with text columns, so X must be a data frame")
    matrix = as_matrix(X, dtype, allow_missing=model.fill is not None)
    if matrix.width != model.width:
        raise InputError(f"X has {matrix.width} features, but {owner} is expecting {model.width} features as input")
    return matrix
