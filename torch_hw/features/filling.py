"""Missing cells take the mean of their column's training rows, or in a 0/1 column the commoner value."""

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.loops.columns import column_stats


def learn_fill(X: Matrix, rows: np.ndarray | None = None) -> np.ndarray:
    missing = np.isnan(X.values)
    stats = column_stats(X.with_values(np.where(missing, 0, X.values)), rows)
    present = 1 - column_stats(X.with_values(missing.astype(X.values.dtype)), rows).mean
    mean = np.divide(stats.mean, present, out=np.zeros(X.width), where=present > 0)
    is_indicator = (stats.mean == stats.filled) & (stats.high <= 1)
    return np.where(is_indicator, mean.round(), mean).astype(X.values.dtype)


def apply_fill(X: Matrix, fill: np.ndarray) -> Matrix:
    missing = np.isnan(X.values)
    if not missing.any():
        return X
    values = X.values.copy()
    values[missing] = fill[X.indices[missing] if X.sparse else np.nonzero(missing)[1]]
    filled = X.with_values(values)
    return filled.keep_entries(values != 0, X.indices, X.width) if X.sparse else filled
