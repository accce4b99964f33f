"""Training data as a learner gets it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.schema import Schema
from torch_hw.features.filling import learn_fill, typical_row, with_fill
from torch_hw.features.statistics import whole_stats
from torch_hw.learners.base import Learner
from torch_hw.learners.options import Settings
from torch_hw.modules.base import Tensors
from torch_hw.runtime.arrays import Floats, Ints
from torch_hw.runtime.context import Runtime


def _in_best_layout(data: Dataset) -> Dataset:
    """The same object each time, so that all learners share what it remembers."""
    changed = data.remember("layout", lambda: None if (X := data.X.in_best_layout()) is data.X else replace(data, X=X))
    return changed or data


@dataclass(frozen=True, eq=False)
class Prepared:
    """Training data in the layout that suits it, without the empty columns of a very wide matrix."""

    data: Dataset  # with missing cells filled from all its rows
    schema: Schema
    width: int
    columns: Ints | None
    fill: Floats | None  # of the columns that had missing cells
    refitted: Callable[[Ints], Dataset] | None  # all the rows, under what only the given ones teach, if that differs

    @classmethod
    def of(
        cls, data: Dataset, schema: Schema, learner: Learner[Any], settings: Settings, narrow: bool = True
    ) -> "Prepared":
        width, columns = data.X.width, None
        data = _in_best_layout(data)
        may_narrow = narrow and data.X.sparse and width > learner.widest_kept
        if getattr(settings, "kernel", None) == "precomputed":
            columns = data.origin if data.origin is not None and data.origin[-1] < width else None
        elif may_narrow and len(used := data.X.used_columns()) < width / 2:
            columns = used if len(used) else np.zeros(1, np.int64)
        if columns is not None:
            data = replace(data, X=data.X.select_columns(columns).in_best_layout())
        if not data.has_missing:
            return cls(data, schema, width, columns, None, None)
        fill = learn_fill(data.X)

        def refitted(rows: Ints) -> Dataset:
            return with_fill(data, learn_fill(data.X, rows))

        return cls(with_fill(data, fill), schema, width, columns, fill, refitted)

    def input_tensors(self, runtime: Runtime) -> Tensors:
        fill = self.fill
        # Later rows of a table may have missing cells, even if these have none.
        if fill is not None or self.schema.columns:
            fill = typical_row(whole_stats(self.data), fill).astype(self.data.X.values.dtype)
        arrays = {"input_columns": self.columns, "input_fill": fill}
        return {name: runtime.tensor(array) for name, array in arrays.items() if array is not None}
