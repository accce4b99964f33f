"""Data frames of pandas, Polars and Arrow, dicts, and Parquet files, as tables."""

import sys
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from torch_hw.data.matrix import narrowest
from torch_hw.data.source import Source, refuse
from torch_hw.data.table import Cells, Table
from torch_hw.runtime.errors import InputError

# A column's name, its numbers or its cells, and whether the frame declares it categorical.
Columns = Iterator[tuple[object, np.ndarray | Cells, bool]]


def _is_from(library: str, X: Any) -> bool:
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def is_frame(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    if isinstance(X, dict):
        return not hasattr(X, "tocsr")  # SciPy's DOK matrix is a dict
    return hasattr(X, "columns") and hasattr(X, "shape") and 0 not in X.shape


def _from_pandas(frame: Any) -> Columns:
    for name, series in frame.items():
        if series.dtype.kind in "iufb":
            is_plain = isinstance(series.dtype, np.dtype)
            yield name, series.values if is_plain else series.to_numpy(float, na_value=np.nan), False
        else:
            codes, values = series.factorize()
            distinct = Cells.of([*values.tolist(), None])  # the code of a missing cell is -1
            yield name, Cells.among(distinct.codes[codes], distinct.texts), series.dtype.name == "category"


def _from_polars(frame: Any) -> Columns:
    import polars as pl

    from torch_hw.data.strings import factorize

    for series in frame:
        if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object):
            raise InputError(
                f"column {series.name!r} holds {series.dtype}, and a cell must be one number, date or text"
            )
        if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Duration):
            exact = series.dtype == pl.Float32 or (series.dtype.is_integer() and not series.has_nulls())
            yield series.name, (series if exact else series.cast(pl.Float64)).to_numpy(), False
        else:
            codes, texts = factorize(series.cast(pl.String))
            distinct = Cells.of(texts.to_list())
            is_declared = series.dtype in (pl.Categorical, pl.Enum)
            yield series.name, Cells.among(distinct.codes[codes], distinct.texts), is_declared


def _from_dicts(X: Any) -> Columns:
    """One row, a list of rows, or a list for each column."""
    if isinstance(X, Mapping) and X and all(np.ndim(value) == 1 for value in X.values()):
        columns = {name: list(values) for name, values in X.items()}
    else:
        rows = [X] if isinstance(X, Mapping) else X
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("X mixes dicts with rows of another kind")
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in names}
    if len({len(values) for values in columns.values()}) != 1:
        raise InputError("X needs at least one column, and equally many values in each")
    for name, values in columns.items():
        numeric = all(value is None or isinstance(value, Real) for value in values)
        yield name, np.array(values, float) if numeric else Cells.of(values), False


def frame_table(X: Any, dtype: str, source: str = "X", as_text: Collection[str] = ()) -> Table:
    if _is_from("pandas", X):
        columns = list(_from_pandas(X))
    elif isinstance(X, Mapping | list | tuple):
        columns = list(_from_dicts(X))
    else:
        import polars as pl

        columns = list(_from_polars(pl.DataFrame(X)))
    names = [str(name) for name, _, _ in columns]
    if len(set(names)) < len(names):
        raise InputError(f"{source} has two columns with the same name")
    numbers, texts = {}, {}
    for name, (_, column, _) in zip(names, columns):
        if isinstance(column, Cells):
            texts[name] = column
        elif name in as_text:
            texts[name] = Cells.of_numbers(column)
        else:
            numbers[name] = column
    rows = len(first.codes if isinstance(first := columns[0][1], Cells) else first)
    kind = np.result_type(np.float32, *{column.dtype for column in numbers.values()})
    block = narrowest(np.array(list(numbers.values()), kind).reshape(-1, rows).T, dtype)
    places = X.index if _is_from("pandas", X) else np.arange(rows) + (source != "X")
    declared = frozenset(name for name, (_, _, categorical) in zip(names, columns) if categorical)
    plain = {name: at for at, name in enumerate(numbers)}
    return Table(source, names, block, plain, texts, places, "row", None, declared)


def read_parquet(source: Source) -> Any:
    import polars as pl

    try:
        frame = pl.read_parquet(source.binary())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        refuse(source.name, None, f"this is not a whole Parquet file ({str(error).splitlines()[0]})")
    if 0 in frame.shape:
        refuse(source.name, None, "the file has no rows")
    return frame.rename({"__index_level_0__": "Unnamed: 0"}, strict=False)  # pandas's row labels
