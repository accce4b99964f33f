"""A linear model of scaled rows."""

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.features.scaler import Scaler
from torch_hw.modules.base import Fitted, Scorer, Shape, Tensors, pair_sides
from torch_hw.runtime import memory
from torch_hw.runtime.arrays import Floats, host

_LARGEST_FULL_TABLE = 1 << 22
_BLANKS = {"weights": 0, "input_fill": 0, "shift": 0, "factor": 1, "spread": 0}  # of a column that was not in use
_LARGEST_OFFSET = 30  # spreads, past which rows are scored in float64


class Linear(Fitted):
    def __init__(self, shape: Shape, tensors: Tensors) -> None:
        super().__init__(shape, tensors)
        self.weights = self.keep("weights", self.features + 1, shape.outputs)  # the intercept's is last
        self.spread = self.optional("spread", self.features)  # each scaled feature's standard deviation
        self.steps = self.optional("steps", 1, dtype=(torch.int64,))  # t, for `partial_fit`

    def margins(self, X: Tensor) -> Tensor:
        return self.scaled(X).to(self.weights.dtype) @ self.weights[:-1] + self.weights[-1]

    def scorer(self, backend: Backend) -> Scorer:
        is_large = self.shape.width * self.shape.outputs > _LARGEST_FULL_TABLE
        if self.input_columns is None or self.input_fill is not None or is_large:
            return super().scorer(backend)
        # Weights of zero for the unused columns save renumbering every row.
        weights = self.widened(unscaled(host(self.weights), self.scaler))
        return self.finished(lambda X: X, self._product(weights, backend), backend)

    def fast_margins(self, backend: Backend) -> Scorer:
        return self._product(unscaled(host(self.weights), self.scaler), backend)

    def _product(self, weights: Floats, backend: Backend) -> Scorer:
        table = backend.tensor(weights[:, None], backend.precise if is_offset(self.scaler) else backend.dtype)
        if table.dtype == backend.dtype:  # a conversion that does nothing would still slow one row's prediction
            return lambda X: backend.linear_scores(X, table)
        return lambda X: backend.linear_scores(X, table).to(backend.dtype)

    def open_ended(self) -> "Linear":
        """For further training: with every column, and with each class against the rest as the mean of its pairs."""
        if self.input_columns is None and not self.shape.pairs:
            return self
        memory.require(16 * self.shape.width * self.shape.classes, "weights for every column", "hash into fewer")
        arrays = {name: host(tensor) for name, tensor in self.named_buffers() if name in _BLANKS}
        if self.shape.pairs:
            arrays["weights"] = arrays["weights"] @ pair_sides(self.shape.classes) / (self.shape.classes - 1)
        tensors = {
            name: torch.from_numpy(self.widened(array, _BLANKS[name])).to(self.device) for name, array in arrays.items()
        }
        tensors |= {} if self.steps is None else {"steps": self.steps}
        return Linear(self.shape._replace(pairs=False), tensors)

    def importances(self) -> Floats:
        size = np.sqrt(np.square(host(self.weights[:-1]), dtype=float).mean(1))
        return size if self.spread is None else size * host(self.spread)


def is_offset(scaler: Scaler | None) -> bool:
    """Whether products with unscaled rows could cancel, or overflow, in float32."""
    if scaler is None:
        return False
    return scaler.shift.dtype == np.float64 or float(abs(scaler.shift * scaler.factor).max()) > _LARGEST_OFFSET


def unscale(weights: Floats, scaler: Scaler | None) -> Floats:
    """Fold the scaling into [features + 1, m] weights, in place."""
    if scaler is not None:
        shifted = np.flatnonzero(scaler.shift)
        with np.errstate(over="ignore", invalid="ignore"):
            weights[:-1] *= scaler.factor[:, None]
            weights[-1] -= np.einsum("i,ij->j", scaler.shift[shifted], weights[shifted], dtype=float)
    return weights


def unscaled(weights: Floats, scaler: Scaler | None) -> Floats:
    return unscale(weights.astype(np.float64), scaler)


def in_user_units(module: Fitted) -> Floats:
    """A module's weights, in float64, that give the scores from its unscaled rows, or from its votes."""
    weights = unscaled(host(module.get_buffer("weights")), module.scaler if isinstance(module, Linear) else None)
    weights[-1] -= 0 if module.cut is None else host(module.cut)
    return weights
