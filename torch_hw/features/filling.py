"""Missing cells take the mean of their column's training rows, or in a 0/1 column the commoner value."""

from dataclasses import replace

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.features.statistics import ColumnStats, column_stats, limited_stats, outlier_limits, spread_rows
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints

_MEDIAN_CELLS, _CELLS_A_PIECE = 31, 1 << 22


def typical_row(stats: ColumnStats) -> Floats:
    return np.where(stats.is_indicator, stats.mean.round(), stats.mean)


def _present_means(cells: Floats) -> Floats:
    """Of [rows, columns] cells. Those that are missing stand at the median meanwhile, where they are no outliers."""
    missing, rows = np.isnan(cells), np.arange(len(cells))
    present = np.maximum(1, len(cells) - np.einsum("ij->j", missing, dtype=np.int32))
    sample = np.sort(cells[spread_rows(rows, _MEDIAN_CELLS * len(cells) // present.min())], 0)
    median = np.nan_to_num(sample[np.count_nonzero(sample == sample, 0) // 2, np.arange(len(present))])
    stats = column_stats(X := Matrix.dense(np.where(missing, median, cells)))
    stats = stats if (limits := outlier_limits(X, stats)) is None else limited_stats(X, stats, limits)
    mean = median + (stats.pivot - median + stats.offset) * len(cells) / present
    return np.where(stats.is_indicator, mean.round(), mean)


def learn_fill(X: Matrix, rows: Ints | None = None) -> Floats:
    """From the `rows`, for the columns that have a missing cell in any row. Without `rows`, for every column."""
    fill, columns = np.zeros(X.width, X.values.dtype), np.flatnonzero(np.bincount(X.gaps[1]))
    for span in threads.spans(len(columns), _CELLS_A_PIECE // len(X)):
        cells = X.select_columns(columns[span]).to_dense()
        fill[columns[span]] = _present_means((cells if rows is None else cells.take(rows)).values)
    if rows is None:
        others = np.setdiff1d(np.arange(X.width), columns, assume_unique=True)
        fill[others] = typical_row(column_stats(apply_fill(X, fill)))[others]
    return fill


def apply_fill(X: Matrix, fill: Floats) -> Matrix:
    places, columns = X.gaps
    if not len(places):
        return X
    values = X.values.astype(np.result_type(X.values, fill))
    values.put(places, fill[columns])
    filled = X.with_values(values)
    return filled.keep_entries(values != 0, X.indices, X.width) if X.sparse else filled


def with_fill(data: Dataset, fill: Floats) -> Dataset:
    return replace(data, X=apply_fill(data.X, fill), has_missing=False)
