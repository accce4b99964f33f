"""Missing cells take the mean of their column's training rows, or in a 0/1 column the commoner value."""

from dataclasses import replace

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.features.statistics import (
    FEWEST_FENCED,
    ColumnStats,
    column_stats,
    limited_stats,
    outlier_limits,
    spread_rows,
)
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints

_QUANTILES, _CELLS_A_PIECE = 63, 1 << 22


def _typical(mean: Floats, stats: ColumnStats) -> Floats:
    return np.where(stats.is_indicator, mean.round(), mean)


def typical_row(stats: ColumnStats, fill: Floats | None = None) -> Floats:
    """For every column. `stats` are of rows whose missing cells took the `fill`, which holds where it has a value."""
    typical = _typical(stats.mean, stats)
    return typical if fill is None else np.where(np.isnan(fill), typical, fill)


def _quantiles(cells: Floats, fewest: int) -> Floats:
    """Evenly spaced ones of each column's present cells, of which no column has under `fewest`."""
    sample = np.sort(cells[spread_rows(np.arange(len(cells)), _QUANTILES * len(cells) // fewest)], 0)
    shares, counts = np.linspace(0, 1, _QUANTILES)[:, None], np.count_nonzero(sample == sample, 0)
    places = shares * np.maximum(0, counts - 1)
    # Toward the median, so that a lone typo is no tail, if there are cells enough to tell.
    places = np.where((shares < 0.5) == (counts >= FEWEST_FENCED), np.ceil(places), places)
    return np.nan_to_num(np.take_along_axis(sample, places.astype(int), 0))


def _present_means(cells: Floats) -> Floats:
    """Of [rows, columns] cells. Those that are missing stand at the median meanwhile, where they are no outliers."""
    missing = np.isnan(cells)
    present = np.maximum(1, len(cells) - np.einsum("ij->j", missing, dtype=np.int32))
    quantiles = _quantiles(cells, present.min())
    median = quantiles[_QUANTILES // 2]
    stats = column_stats(X := Matrix.dense(np.where(missing, median, cells)))
    if (limits := outlier_limits(Matrix.dense(quantiles), stats)) is not None:
        stats = limited_stats(X, stats, limits)
    return _typical(median + (stats.pivot - median + stats.offset) * len(cells) / present, stats)


def learn_fill(X: Matrix, rows: Ints | None = None) -> Floats:
    """From the `rows`, for the columns that have a missing cell in any row. The others get NaN."""
    fill, columns = np.full(X.width, np.nan, X.values.dtype), np.flatnonzero(np.bincount(X.gaps[1]))
    for span in threads.spans(len(columns), _CELLS_A_PIECE // len(X)):
        cells = X.select_columns(columns[span]).to_dense()
        fill[columns[span]] = _present_means((cells if rows is None else cells.take(rows)).values)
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
