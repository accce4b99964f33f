"""What every fitted module does around its own margins."""

import copy
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from torch_hw.backends.base import Backend
from torch_hw.data.labels import class_pairs, output_count
from torch_hw.data.matrix import Matrix, column_lookup
from torch_hw.features.filling import apply_fill
from torch_hw.features.scaler import Scaler
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, host
from torch_hw.runtime.errors import InputError

Tensors = dict[str, Tensor]
Scorer = Callable[[Matrix], Tensor]
FLOATS = (torch.float32, torch.float64)
_MARGINS_A_PIECE = 1 << 18


class Shape(NamedTuple):
    width: int
    classes: int
    dtype: torch.dtype
    pairs: bool = False  # whether there is a margin for each pair of classes, which then vote

    @property
    def outputs(self) -> int:
        return output_count(self.classes, self.pairs)


class Fitted(nn.Module):
    """Features in the user's units to scores: [rows] for two classes, positive for the later one, else [rows, classes].

    A constructor declares its buffers with `keep`, and so checks a file's tensors before a compiled loop sees them.
    """

    def __init__(self, shape: Shape, tensors: Tensors) -> None:
        super().__init__()
        self.shape, self._given = shape, tensors
        self.input_columns = self.keep_columns("input_columns", shape.width) if "input_columns" in tensors else None
        self.features = shape.width if self.input_columns is None else len(self.input_columns)
        self.input_fill = self.optional("input_fill", self.features, dtype=FLOATS)
        self.shift = self.optional("shift", self.features, dtype=FLOATS)
        self.factor = None if self.shift is None else self.keep("factor", self.features, dtype=(self.shift.dtype,))
        self.limits = None
        if self.shift is not None:
            self.limits = self.optional("limits", 2, self.features, dtype=FLOATS, finite=False)
        self.objective = self.optional("objective", -1, finite=False)  # of an SVM, as it trained
        self.cut = self.optional("cut", 1) if shape.classes == 2 else None  # the margin that scores 0

    def keep(self, name: str, *shape: int, dtype: tuple[torch.dtype, ...] = (), finite: bool = True) -> Tensor:
        """Take a tensor as a buffer. A size of -1 is any but 0."""
        tensor = self._given.pop(name, None)
        if tensor is None or tensor.dtype not in (dtype or (self.shape.dtype,)) or tensor.ndim != len(shape):
            raise InputError(f"the tensor {name} is missing or of the wrong type")
        if not tensor.numel() or any(size not in (-1, found) for size, found in zip(shape, tensor.shape)):
            raise InputError(f"the tensor {name} has the wrong shape")
        if finite and tensor.is_floating_point() and not np.isfinite(host(tensor)).all():
            raise InputError(f"the tensor {name} is not finite")
        self._buffers[name] = tensor = tensor.contiguous()
        return tensor

    def optional(
        self, name: str, *shape: int, dtype: tuple[torch.dtype, ...] = (), finite: bool = True
    ) -> Tensor | None:
        return self.keep(name, *shape, dtype=dtype, finite=finite) if name in self._given else None

    def keep_columns(self, name: str, width: int) -> Tensor:
        """Distinct column numbers below `width`, in rising order."""
        columns = host(tensor := self.keep(name, -1, dtype=(torch.int64,)))
        if columns[0] < 0 or columns[-1] >= width or not (columns[1:] > columns[:-1]).all():
            raise InputError(f"the tensor {name} does not list columns in order")
        return tensor

    def forward(self, X: Tensor) -> Tensor:
        if X.shape[-1] != self.shape.width:
            raise InputError(f"X has {X.shape[-1]} features, but the model is expecting {self.shape.width}")
        rows = X if self.input_columns is None else X.index_select(1, self.input_columns)
        if self.input_fill is not None:
            rows = torch.where(rows != rows, self.input_fill.to(X.dtype), rows)
        scores = self.scores(self.margins(rows)).to(X.dtype)
        return scores[:, 0] if self.shape.classes == 2 else scores

    def scaled(self, X: Tensor) -> Tensor:
        return X if self.shift is None or self.factor is None else (X - self.shift) * self.factor

    def margins(self, X: Tensor) -> Tensor:
        """[rows, outputs], from the features in use with their missing cells filled."""
        raise NotImplementedError

    def fast_margins(self, backend: Backend) -> Scorer:
        """`margins` for a matrix, which may be sparse. Whatever does not depend on the rows is done here, once."""
        raise NotImplementedError

    def importances(self) -> Floats:
        """Of the features in use, on any scale, where the tensors show them."""
        raise NotImplementedError

    def scores(self, margins: Tensor) -> Tensor:
        if self.shape.pairs:
            return vote(margins, self.shape.classes)
        return margins if self.cut is None else margins - self.cut

    def widened(self, values: Floats, blank: float = 0) -> Floats:
        """From a row for each feature in use to one for each of the user's. An intercept's row stays last."""
        if self.input_columns is None:
            return values
        full = np.full((self.shape.width + len(values) - self.features, *values.shape[1:]), blank, values.dtype)
        full[host(self.input_columns)], full[self.shape.width :] = values[: self.features], values[self.features :]
        return full

    def reader(self) -> Callable[[Matrix], Matrix]:
        """From the user's rows to what `fast_margins` takes."""
        columns, fill = (None if tensor is None else host(tensor) for tensor in (self.input_columns, self.input_fill))
        lookup = None if columns is None else column_lookup(columns, self.shape.width)

        def read(X: Matrix) -> Matrix:
            X = X if columns is None else X.select_columns(columns, lookup)
            return X if fill is None else apply_fill(X, fill)

        return read

    def scorer(self, backend: Backend) -> Scorer:
        """The faster form of `forward`. It gives [rows, 1] for two classes."""
        return self.finished(self.reader(), self.fast_margins(backend), backend)

    def finished(self, read: Callable[[Matrix], Matrix], margins: Scorer, backend: Backend) -> Scorer:
        def whole(X: Matrix) -> Tensor:
            return self.scores(margins(read(X)))

        def in_pieces(X: Matrix) -> Tensor:
            spans = threads.spans(len(X), max(256, _MARGINS_A_PIECE // self.shape.outputs))
            return torch.cat(backend.each(lambda span: whole(X.take(span)), spans, len(X) * self.shape.outputs))

        return in_pieces if self.shape.pairs else whole

    @property
    def scaler(self) -> Scaler | None:
        """As it applies to new rows."""
        return None if self.shift is None or self.factor is None else Scaler(host(self.shift), host(self.factor))

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def standalone(self) -> Self:
        """A copy that is ready for `forward`."""
        return copy.deepcopy(self).eval()


def scaler_tensors(scaler: Scaler | None, backend: Backend) -> Tensors:
    arrays = {} if scaler is None else {"shift": scaler.shift, "factor": scaler.factor, "limits": scaler.limits}
    return {name: backend.tensor(array) for name, array in arrays.items() if array is not None}


@cache
def pair_sides(classes: int) -> Floats:
    """[pairs, classes]: -1 at a pair's earlier class, and 1 at its later."""
    return np.diff(np.eye(classes, dtype=np.float32)[class_pairs(classes)], axis=1)[:, 0]


def vote(margins: Tensor, classes: int) -> Tensor:
    """From [..., pairs] to [..., classes]: each class's votes, plus its summed margins squashed below one vote."""
    sides = torch.from_numpy(pair_sides(classes)).to(margins)
    confidence = margins @ sides
    # A class starts with the votes of the pairs in which it is the earlier.
    votes = (margins.sign().clamp_(min=0) @ sides).add_((sides < 0).sum(0))
    return votes.addcdiv_(confidence, confidence.abs().add_(1), value=1 / 3)
