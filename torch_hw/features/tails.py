"""A log scale for columns with a heavy tail, such as incomes, whose few large values would decide every distance.

x becomes sign(z) * log(1 + |z|) for z = (x - origin) / unit, less what 0 becomes, so that sparse rows stay sparse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.features.scaling import Scaling, has_unit_rows, learn_scaling, needs_none, share_a_unit
from torch_hw.features.statistics import spread_rows
from torch_hw.runtime.arrays import Floats, Ints

_HEAVY = 3  # a column's root mean square distance over its typical one, which is 1.9 for a Gaussian
_ONE_SIDED = 4  # times as far from the median as the other tail
_SAMPLE, _MOST_COLUMNS = 511, 10_000
_UNIT_AT_AN_END, _UNIT_IN_THE_MIDDLE = 0.25, 2  # typical distances from the origin


def _log(x: Floats, origin: Floats, unit: Floats) -> Floats:
    z = (x - origin) / unit
    return np.copysign(np.log1p(abs(z)), z)


def _forth(x: Floats, origin: Floats, unit: Floats, zero: Floats) -> Floats:
    return _log(x, origin, unit) - zero


def _back(x: Floats, origin: Floats, unit: Floats, zero: Floats) -> Floats:
    return origin + unit * np.copysign(np.expm1(abs(x + zero)), x + zero)


@dataclass(frozen=True, eq=False)
class LogScale:
    table: Floats  # [2, columns]: the origin and the unit, which is 0 in a column that is left alone

    @cached_property
    def _columns(self) -> Ints:
        return np.flatnonzero(self.table[1] > 0)

    @cached_property
    def _numbers(self) -> Floats:
        origin, unit = self.table[:, self._columns].astype(float)
        return np.array([origin, unit, _log(0 * origin, origin, unit)])

    def _mapped(self, X: Matrix, function: Callable[..., Floats]) -> Matrix:
        values = X.values.copy()
        if X.sparse:
            entries = np.flatnonzero(self.table[1, X.indices] > 0)
            numbers = self._numbers[:, np.searchsorted(self._columns, X.indices[entries])]
            values[entries] = function(values[entries], *numbers)
        else:
            values[:, self._columns] = function(values[:, self._columns], *self._numbers)
        return X.with_values(values)

    def apply(self, X: Matrix) -> Matrix:
        return self._mapped(X, _forth)

    def undo(self, X: Matrix) -> Matrix:
        return self._mapped(X, _back)


def _learn(data: Dataset, scaling: Scaling) -> LogScale | None:
    if needs_none(data, scaling.mode) or has_unit_rows(data):
        return None
    stats = learn_scaling(data, scaling).stats  # in which a lone typo is no tail
    is_heavy = (stats.square > stats.moved * (_HEAVY * stats.typical) ** 2) & ~stats.is_constant
    if not 0 < len(columns := np.flatnonzero(is_heavy)) <= _MOST_COLUMNS or share_a_unit(stats):
        return None
    rows = data.X.take(spread_rows(np.arange(len(data)), _SAMPLE)).select_columns(columns)
    sample, tail = np.sort(rows.to_dense().values, 0).astype(float), max(1, len(rows) // 50)
    low, median, high = sample[[tail, len(sample) // 2, -1 - tail]]
    ends = [high - median > _ONE_SIDED * (median - low), median - low > _ONE_SIDED * (high - median)]
    origin = np.select(ends, [low, high], median)
    distances = np.sort(abs(sample - origin), 0)
    away = np.count_nonzero(distances, 0)
    typical = distances[-1 - away // 2, np.arange(len(columns))]
    table = np.zeros((2, data.X.width))
    table[:, columns] = origin, typical * np.where(ends[0] | ends[1], _UNIT_AT_AN_END, _UNIT_IN_THE_MIDDLE)
    return LogScale(table)


def on_log_scale(data: Dataset, scaling: Scaling) -> tuple[Dataset, LogScale | None]:
    """The data with its heavy-tailed columns on a log scale, and that scale, if it has any such column."""

    def learn() -> tuple[Dataset, LogScale] | None:
        scale = _learn(data, scaling)
        return None if scale is None else (replace(data, X=scale.apply(data.X)), scale)

    return data.remember(("log scale", scaling), learn) or (data, None)
