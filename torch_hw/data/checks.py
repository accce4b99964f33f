"""A user's tensor, array or sparse matrix, checked on its way into a `Matrix`."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from torch_hw.data.matrix import Matrix, plain, sum_over
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.errors import InputError

_LARGEST = {dtype: float(np.finfo(dtype).max) for dtype in ("float32", "float64")}


def as_matrix(X: Any, dtype: str, allow_missing: bool = False) -> Matrix:
    """Check a tensor, an array or a SciPy sparse matrix. The caller's arrays are never written to.

    Values keep their precision, since offsets must come off before they are narrowed to `dtype`.
    """
    if isinstance(X, torch.Tensor):
        X = _from_tensor(X.detach().cpu())
    sparse = not isinstance(X, np.ndarray) and sp.issparse(X)
    if not sparse:
        X = np.asarray(X)
    if X.dtype.kind == "c":
        raise InputError("Complex data not supported")
    if X.ndim != 2:
        raise InputError(
            f"X must be 2-D, [rows, features], but has shape {X.shape}. "
            "Reshape your data with X.reshape(1, -1) for one row or X.reshape(-1, 1) for one feature."
        )
    if 0 in X.shape:
        what = "feature(s)" if X.shape[0] else "sample(s)"
        raise InputError(f"X has 0 {what} (shape={X.shape}) while a minimum of 1 is required.")
    precision = "float32" if dtype == "float32" and np.can_cast(X.dtype, np.float32) else "float64"
    try:
        matrix = _from_sparse(X, precision) if sparse else Matrix.dense(plain(X, precision))
    except ValueError as error:
        raise InputError(str(error)) from None
    flat, largest = matrix.values.reshape(-1), _LARGEST[dtype]
    # One fast pass clears nearly all input; only a sum that is out of range calls for a closer look.
    total = partial(np.einsum, "i->") if precision == dtype else lambda x: np.einsum("i,i->", x, x)
    if not (matrix.all_ones or abs(sum_over(flat, total)) < largest):
        if (abs(flat) > largest).any():
            raise InputError(f"X holds infinity, or a value too large for {dtype}")
        if not allow_missing and np.isnan(flat).any():
            raise InputError("X holds NaN; fill it in, or pass a data frame, whose missing cells are filled")
    return matrix


def _from_tensor(tensor: torch.Tensor) -> Any:
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy()
    if tensor.layout == torch.sparse_coo:
        return sp.coo_array((tensor._values().numpy(), tuple(tensor._indices().numpy())), tuple(tensor.shape))
    if tensor.layout == torch.sparse_csr:
        parts, build = (tensor.values(), tensor.col_indices(), tensor.crow_indices()), sp.csr_array
    elif tensor.layout == torch.sparse_csc:
        parts, build = (tensor.values(), tensor.row_indices(), tensor.ccol_indices()), sp.csc_array
    else:
        raise InputError(f"a sparse tensor must be COO, CSR or CSC, not {tensor.layout}")
    return build(tuple(part.numpy() for part in parts), tuple(tensor.shape))


def check_compressed(values: Floats, indices: Ints, indptr: Ints, major: int, minor: int) -> None:
    """Raise unless the arrays describe `major` runs of indices below `minor`."""
    if not (
        indices.ndim == 1
        and indptr.shape == (major + 1,)
        and indices.dtype.kind == indptr.dtype.kind == "i"
        and indptr[0] == 0
        and indptr[-1] == len(indices) == len(values)
        and (indptr[1:] >= indptr[:-1]).all()
        and (not len(indices) or (indices.min() >= 0 and indices.max() < minor))
    ):
        raise InputError("the sparse matrix is malformed: its index arrays do not fit its shape and values")


def _from_sparse(X: Any, dtype: str) -> Matrix:
    # SciPy's conversions do not check bounds either, so each format is checked before it is converted.
    if X.format == "csc":
        check_compressed(X.data, X.indices, X.indptr, X.shape[1], X.shape[0])
    elif X.format == "bsr":
        rows, columns = X.blocksize
        check_compressed(X.data, X.indices, X.indptr, X.shape[0] // rows, X.shape[1] // columns)
    elif X.format == "coo":
        X = sp.coo_array((X.data, X.coords), X.shape)
    X = X.tocsr()
    check_compressed(X.data.reshape(len(X.data)), X.indices, X.indptr, *X.shape)
    matrix = Matrix.csr(X.shape, plain(X.data, dtype), X.indices, X.indptr)
    if not _is_canonical(matrix.indptr, matrix.indices) or not (matrix.all_ones or (matrix.values != 0).all()):
        tidy = matrix.to_scipy().copy()
        tidy.sum_duplicates()
        tidy.eliminate_zeros()
        matrix = Matrix.from_scipy(tidy)
    return matrix


def _is_canonical(indptr: np.ndarray, indices: np.ndarray) -> bool:
    """Whether indices rise within every row."""
    rises = np.ones(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=rises[1:-1])
    rises[indptr] = True
    return bool(rises.all())
