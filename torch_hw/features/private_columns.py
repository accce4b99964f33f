"""Columns that only one row uses, as half the words of any text are."""

import numpy as np
import scipy.sparse as sp

from torch_hw.data.matrix import Matrix

_FEWEST_SAVED = 1 << 12  # columns


def merge_private(X: Matrix) -> Matrix:
    """Each row's private columns as one that holds their length, if that saves many.

    No product of two rows changes, and so neither does any score that a linear SVM gives these rows.
    """
    if not X.sparse or X.width < len(X) + _FEWEST_SAVED:
        return X
    is_shared = X.column_counts() > 1
    if np.count_nonzero(~is_shared) < len(X) + _FEWEST_SAVED:
        return X
    private, shared = X.select_columns(np.flatnonzero(~is_shared)), X.select_columns(np.flatnonzero(is_shared))
    squares = private.with_values(np.square(private.values, dtype=float)).to_scipy().sum(1)
    lengths = sp.diags_array(np.sqrt(np.ravel(squares)).astype(X.values.dtype), format="csr")
    return Matrix.from_scipy(sp.hstack([shared.to_scipy(), lengths], "csr"))
