"""Rows on the device."""

from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.matrix import Matrix
from torch_hw.runtime.arrays import Ints
from torch_hw.runtime.context import Runtime

# Rows that are being trained on, so that scoring them needs no second copy.
_uploaded: WeakValueDictionary[Matrix, Tensor] = WeakValueDictionary()


class DeviceRows:
    """A matrix that is read a few dense rows at a time, with no word back to the host."""

    def __init__(self, X: Matrix, runtime: Runtime) -> None:
        self.width, self.sparse = X.width, X.sparse
        self.values = runtime.tensor(X.values)
        if not self.values.is_cpu:
            _uploaded[X] = self.values
        if X.sparse:
            self.indices, self.indptr = runtime.tensor(X.indices), runtime.tensor(X.indptr)
            self.offsets = torch.arange(int(np.diff(X.indptr).max(initial=0)), device=runtime.device)

    def take(self, rows: Tensor) -> Tensor:
        if not self.sparse:
            return self.values.index_select(0, rows)
        entries = self.indptr[rows, None] + self.offsets
        stored = entries < self.indptr[rows + 1, None]
        entries = entries * stored
        # Shapes must not depend on the rows, so what lies past a row's end goes to a spare column.
        columns = torch.where(stored, self.indices[entries].long(), self.width)
        dense = self.values.new_zeros(len(rows), self.width + 1).scatter_(1, columns, self.values[entries])
        return dense[:, : self.width]


def dense_rows(X: Matrix, rows: Ints | slice, runtime: Runtime) -> Tensor:
    if (values := _uploaded.get(X)) is None or values.device != runtime.device:
        return runtime.tensor(X.take(rows).values)
    return values[rows if isinstance(rows, slice) else runtime.tensor(rows)]


def sparse_product(values: Tensor, indices: Tensor, indptr: Tensor, dense: Tensor) -> Tensor:
    """CSR times dense. An embedding bag is this product, on every device and without sparse tensors."""
    bags = indices, dense.contiguous(), indptr.to(indices.dtype)
    return torch.nn.functional.embedding_bag(*bags, mode="sum", per_sample_weights=values, include_last_offset=True)
