"""A sum of kernel values against the support rows."""

from dataclasses import replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.points import squared_lengths
from torch_hw.data.checks import check_compressed
from torch_hw.data.labels import class_pairs
from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import LARGEST_SAFE_EXPONENT, Kernel
from torch_hw.features.scaler import Scaler, scaled
from torch_hw.features.tails import LogScale
from torch_hw.modules.base import FLOATS, Fitted, Scorer, Shape, Tensors
from torch_hw.runtime.arrays import host
from torch_hw.runtime.errors import InputError


class Expansion(Fitted):
    """With pairs, the support is sorted by class, and column j of a row's coefficients is for its pair with class j."""

    def __init__(self, shape: Shape, tensors: Tensors, kernel: Kernel) -> None:
        super().__init__(shape, tensors)
        if not isinstance(kernel.gamma, float) or not isinstance(kernel.degree, int):
            raise InputError("its kernel's settings are not numbers")
        self.kernel, self.support = kernel, self.keep("support", -1, dtype=(torch.int64,))
        count = len(self.support)
        self.coefficients = self.keep("coefficients", count, shape.classes if shape.pairs else shape.outputs)
        self.intercept = self.optional("intercept", shape.outputs)
        self.alpha = self.optional("alpha", count, shape.outputs, dtype=(torch.int32,))  # the perceptron's counts
        self.mistakes = self.optional("mistakes", -1, shape.outputs, dtype=(torch.int64,))  # by epoch
        self.log_scale = self.optional("log_scale", 2, self.features, dtype=FLOATS)
        self.starts = [0, count]
        if shape.pairs:
            self.starts = self.keep("class_starts", shape.classes + 1, dtype=(torch.int64,)).tolist()
        if self.starts != sorted(self.starts) or (self.starts[0], self.starts[-1]) != (0, count):
            raise InputError("its classes do not divide its support")
        if kernel.name == "precomputed":
            if self.support.min() < 0 or self.support.max() >= self.features:
                raise InputError("its support lies outside its kernel")
        elif "support_indptr" in tensors:
            values = self.keep("support_values", -1)
            indices = self.keep("support_indices", len(values), dtype=(torch.int32,))
            indptr = self.keep("support_indptr", count + 1, dtype=(torch.int64,))
            check_compressed(host(values), host(indices), host(indptr), count, self.features)
        else:
            self.keep("support_values", count, self.features)

    @property
    def support_rows(self) -> Matrix:
        """As they were scaled."""
        values = host(self.get_buffer("support_values"))
        if "support_indptr" not in self._buffers:
            return Matrix.dense(values)
        indices, indptr = host(self.get_buffer("support_indices")), host(self.get_buffer("support_indptr"))
        return Matrix.csr((len(self.support), self.features), values, indices, indptr)

    @property
    def scaler(self) -> Scaler | None:
        """A kernel that is not linear knows nothing of what lies past the training rows' limits, so they hold on."""
        scaler = super().scaler
        if scaler is None or self.limits is None or self.kernel.name == "linear":
            return scaler
        return replace(scaler, limits=host(self.limits))

    @property
    def tails(self) -> LogScale | None:
        """It comes before the scaler."""
        return None if self.log_scale is None else LogScale(host(self.log_scale))

    def standalone(self) -> Self:
        module = super().standalone()
        if self.kernel.name != "precomputed":
            rows = self.support_rows
            if rows.sparse:
                used = np.arange(rows.width) if callable(self.kernel.name) else rows.used_columns()
                module.register_buffer("used", torch.from_numpy(used).to(self.device), persistent=False)
                points = torch.from_numpy(rows.select_columns(used).to_dense().values)
                module.register_buffer("points", points.to(self.device), persistent=False)
            reach = self.kernel.gamma * float(squared_lengths(rows).max()) if self.kernel.name == "rbf" else 0
            module.is_far = reach > LARGEST_SAFE_EXPONENT
        return module

    is_far = False  # whether distances would cancel in float32

    def _base(self, X: Tensor) -> Tensor:
        if self.kernel.name == "precomputed":
            return X.index_select(1, self.support)
        X = X if self.log_scale is None else _on_log_scale(X, *self.log_scale.unbind())
        if self.limits is not None and self.kernel.name != "linear":
            X = torch.minimum(torch.maximum(X, self.limits[0]), self.limits[1])
        X = self.scaled(X).to(torch.float64 if self.is_far else self.coefficients.dtype)
        if "used" not in self._buffers:
            return self.kernel.base(X, self.get_buffer("support_values").to(X.dtype))
        inside = X.index_select(1, self.get_buffer("used"))
        base = self.kernel.base(inside, self.get_buffer("points").to(X.dtype))
        return base + ((X * X).sum(1) - (inside * inside).sum(1))[:, None] if self.kernel.name == "rbf" else base

    def _sums(self, values: Tensor) -> Tensor:
        coefficients = self.coefficients.to(values.dtype)

        def of_run(start: int, stop: int) -> Tensor:
            if start == stop:  # a class with no support
                return 0 * values[:, :1] * coefficients[0]
            return values[:, start:stop] @ coefficients[start:stop]

        return torch.stack([of_run(*run) for run in pairwise(self.starts)], 1)

    def _from_sums(self, sums: Tensor) -> Tensor:
        margins = pair_margins(sums) if self.shape.pairs else sums[:, 0]
        return margins if self.intercept is None else margins + self.intercept

    def margins(self, X: Tensor) -> Tensor:
        return self._from_sums(self._sums(self.kernel.finish(self._base(X))))

    def fast_margins(self, backend: Backend) -> Scorer:
        if self.kernel.name == "precomputed":
            return lambda X: self.margins(backend.tensor(X.to_dense().values, backend.precise)).to(backend.dtype)
        points, scaler, tails = backend.points(self.support_rows, [self.kernel]), self.scaler, self.tails
        coefficients, starts = self.coefficients.T.contiguous(), np.array(self.starts)

        def margins(X: Matrix) -> Tensor:
            rows = scaled(X if tails is None else tails.apply(X), scaler, backend.host_dtype)
            return self._from_sums(points.sums(rows, coefficients, starts))

        return margins


def _on_log_scale(X: Tensor, origin: Tensor, unit: Tensor) -> Tensor:
    def log(x: Tensor) -> Tensor:
        z = x / torch.where(unit > 0, unit, 1)
        return z.sign() * z.abs().log1p()

    return torch.where(unit > 0, (log(X - origin) - log(-origin)).to(X.dtype), X)


def pair_margins(sums: Tensor) -> Tensor:
    """From [..., class of the support, other class] sums to [..., pairs]."""
    classes = sums.shape[-1]
    one, other = class_pairs(classes).T
    ahead = torch.from_numpy(one * classes + other).to(sums.device)
    behind = torch.from_numpy(other * classes + one).to(sums.device)
    return sums.flatten(-2).index_select(-1, ahead) + sums.flatten(-2).index_select(-1, behind)
