"""Missing cells take the mean of their column's training rows, or in a 0/1 column the commoner value."""

from dataclasses import replace

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.features.statistics import ColumnStats, column_stats, limited, outlier_limits
from torch_hw.runtime.arrays import Floats, Ints


def typical_row(stats: ColumnStats) -> Floats:
    return np.where(stats.is_indicator, stats.mean.round(), stats.mean)


def learn_fill(X: Matrix, rows: Ints | None = None) -> Floats:
    X = X if rows is None else X.take(rows)
    missing = np.isnan(X.values)
    fill = typical_row(column_stats(X.with_values(np.where(missing, 0, X.values))))
    for column in np.unique(X.indices[missing]) if X.sparse else np.flatnonzero(missing.any(0)):
        cells = X.select_columns(np.array([column])).to_dense().values
        if len(present := Matrix.dense(cells[~np.isnan(cells[:, 0])])):
            limits = outlier_limits(present, stats := column_stats(present))
            fill[column] = typical_row(stats if limits is None else column_stats(limited(present, limits)))[0]
    return fill.astype(X.values.dtype)


def apply_fill(X: Matrix, fill: Floats) -> Matrix:
    missing = np.isnan(X.values)
    if not missing.any():
        return X
    values = X.values.astype(np.result_type(X.values, fill))
    values[missing] = fill[X.indices[missing] if X.sparse else np.nonzero(missing)[1]]
    filled = X.with_values(values)
    return filled.keep_entries(values != 0, X.indices, X.width) if X.sparse else filled


def with_fill(data: Dataset, fill: Floats) -> Dataset:
    return replace(data, X=apply_fill(data.X, fill), has_missing=False)
