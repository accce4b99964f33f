"""Between the containers that users pass and the package's own."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import DataConversionWarning

from torch_hw.data import encoding
from torch_hw.data.checks import as_matrix
from torch_hw.data.columns import Number
from torch_hw.data.dataset import Dataset
from torch_hw.data.formats.frames import frame_table, is_frame
from torch_hw.data.labels import as_array, encode, label_array
from torch_hw.data.matrix import Matrix
from torch_hw.data.options import TableOptions
from torch_hw.data.schema import Schema
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing


def like_input(values: np.ndarray | torch.Tensor, X: Any) -> Any:
    """A tensor beside X if X is one, else NumPy. Text labels cannot be a tensor."""
    if isinstance(X, torch.Tensor) and (isinstance(values, torch.Tensor) or values.dtype.kind in "biuf"):
        return torch.as_tensor(values).to(X.device, torch.float32 if X.is_mps and values.dtype == np.float64 else None)
    return as_array(values)


def training_labels(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise InputError("a classifier requires y to be passed, but the target y is None")
    if as_array(y).shape[1:] == (1,):
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=4)
    return label_array(y, rows)


def checked_weights(sample_weight: Any, rows: int) -> Floats | None:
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


def training_data(
    X: Any, y: Any, sample_weight: Any, dtype: str, classes: np.ndarray | None = None
) -> tuple[Dataset, Schema]:
    """Rows of weight 0 are left out before anything is learned."""
    rows = frame_table(X, dtype) if is_frame(X) else as_matrix(X, dtype)
    labels, weights, origin = training_labels(y, len(rows)), checked_weights(sample_weight, len(rows)), None
    if weights is not None and not weights.all():
        origin = np.flatnonzero(weights)
        rows, labels, weights = rows.take(origin), labels[origin], weights[origin]
        if classes is None and (labels == labels[0]).all():
            raise InputError("the rows whose sample_weight is above 0 hold only one class; a classifier needs two")
    schema, options = Schema(), TableOptions()
    if not isinstance(rows, Matrix):
        columns = [encoding.column_type(rows, name, options).learn(rows, name, options) for name in rows.names]
        if not any(column.width for column in columns):
            raise InputError("X has no column that could be a feature")
        rows, schema = encoding.encode(rows, columns, dtype), Schema("table", columns=columns)
    has_missing = schema.columns is not None and rows.has_nan
    if classes is None:
        return Dataset.checked(rows, *encode(labels), weights, has_missing, origin), schema
    return Dataset(rows, declared_codes(labels, classes), classes, weights, has_missing, origin), schema


def codes_among(labels: np.ndarray, classes: np.ndarray) -> Ints:
    """Each label's index into the classes, or -1."""
    codes, found = encode(labels)
    if isinstance(found[0], str) != isinstance(classes[0], str):
        raise InputError("y and the training labels must both be text or both be numbers")
    places = {label: at for at, label in enumerate(classes.tolist())}
    return np.array([places.get(label, -1) for label in found.tolist()], np.int32)[codes]


def declared_codes(labels: np.ndarray, classes: np.ndarray) -> Ints:
    if ((codes := codes_among(labels, classes)) < 0).any():
        raise InputError(
            f"y has the label {labels[codes.argmin()]!s}, which is not a declared class {{{listing(classes)}}}"
        )
    return codes


def rows_like(X: Any, schema: Schema, width: int, dtype: str, allow_missing: bool, owner: str) -> Matrix:
    """Later rows, read as the training rows were."""
    if not isinstance(X, np.ndarray) and is_frame(X):
        table = frame_table(X, dtype)
        if schema.columns:
            return encoding.encode(table, schema.columns, dtype)
        if isinstance(X, dict | list | tuple):
            raise InputError(f"{owner} was fitted without column names, so X cannot be given by name")
        X = encoding.encode(table, [Number(name) for name in table.names], dtype).values
    elif schema.columns and not all(isinstance(column, Number) for column in schema.columns):
        raise InputError(f"{owner} was fitted on a table with text columns, so X must be a data frame")
    matrix = as_matrix(X, dtype, allow_missing)
    if matrix.width != width:
        raise InputError(f"X has {matrix.width} features, but {owner} is expecting {width} features as input")
    return matrix
