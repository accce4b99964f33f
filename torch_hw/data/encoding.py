"""From a table's cells to features: learning each column's type, and encoding by what was learned."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
import scipy.sparse as sp

from torch_hw.data.columns import TYPES, Category, Column, Number, Words
from torch_hw.data.matrix import Matrix, narrowest
from torch_hw.data.options import TableOptions
from torch_hw.data.spelling import is_missing
from torch_hw.data.table import Table, name_finder
from torch_hw.runtime import threads
from torch_hw.runtime.notes import listing

_ID = re.compile(r"(?i:id|unnamed: \d+|row ?(id|no|num|number|names?))|.*([ _.-](?i:id)|[a-z]I[dD])|(?i:id)[ _.-].*")
_COUNTER = re.compile(r"index|idx|row|#|no\.?|nr\.?|number", re.IGNORECASE)
_ENOUGH_ROWS = 20
_VALUES_A_PIECE = 1 << 18


def is_named_as_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def column_type(table: Table, name: str, options: TableOptions) -> type[Column]:
    if name in options.words:
        return Words
    if name in options.text or name in table.categorical:
        return Category
    return Number if name in table.plain else next(kind for kind in TYPES.values() if kind.recognises(table, name))


def unusable_columns(table: Table, kinds: dict[str, type[Column]]) -> dict[str, str]:
    """The columns that are no features, each with the reason."""
    start = table.numbers[:_ENOUGH_ROWS]
    start = start if isinstance(start, np.ndarray) else start.toarray()
    steps = np.diff(start, axis=0)
    # Most columns are cleared by their first rows alone, all at once.
    suspect = (np.isnan(start).all(0) | (steps == 1).all(0)).tolist()
    reasons = {
        name: _why_unusable(table, name, kind)
        for name, kind in kinds.items()
        if name not in table.plain or suspect[table.plain[name]] or _COUNTER.fullmatch(name)
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _why_unusable(table: Table, name: str, kind: type[Column]) -> str | None:
    if name in table.plain:
        values = table.values(name)
        if np.isnan(values).all():
            return "it is empty"
        steps = np.diff(values)
        counts_up = len(values) > 5 and (steps[:_ENOUGH_ROWS] == 1).all() and (steps >= 1).all()
        # Shuffled row numbers still fill their range, which measurements never do.
        fills_its_range = _COUNTER.fullmatch(name) and values.min() in (0, 1) and (np.diff(np.sort(values)) == 1).all()
        return "it is a row number" if counts_up or fills_its_range else None
    texts = table.texts[name].texts
    if all(map(is_missing, texts)):
        return "it is empty"
    is_distinct = len(texts) >= 0.9 * len(table)
    has_fractions = kind is Number and any("." in text.rstrip("0")[:-1] for text in texts[:_ENOUGH_ROWS])
    if is_named_as_id(name) and is_distinct and not has_fractions:
        return "it is an id"
    if kind is Category and is_distinct and len(texts) >= _ENOUGH_ROWS:
        return "nearly every row has a different text, like an id; --words or --text would keep it"
    return None


def encode(table: Table, columns: Sequence[Column], dtype: str) -> Matrix:
    """The columns are found by name. The values are float64 only where `dtype` is, or would lose a column's spread."""
    find = name_finder(table.names, (column.name for column in columns))
    found = [(column, find(column.name) or "") for column in columns]
    if absent := [repr(column.name) for column, name in found if not name]:
        table.refuse(None, f"columns that the model needs are missing: {listing(absent)}")
    if isinstance(table.numbers, np.ndarray) and all(isinstance(column, Number) for column in columns):
        return Matrix.dense(_numbers(table, found, dtype))
    parts: list[Callable[[slice], sp.csr_array]] = []
    for are_numbers, group in groupby(found, lambda pair: isinstance(pair[0], Number)):
        run = list(group)
        parts += [_number_rows(table, run, dtype)] if are_numbers else [_coded_rows(table, *pair) for pair in run]

    def piece(rows: slice) -> sp.csr_array:
        return sp.hstack([part(rows) for part in parts], "csr") if len(parts) > 1 else parts[0](rows)

    spans = threads.spans(len(table), max(1 << 14, _VALUES_A_PIECE // len(columns)))
    pieces = threads.run(piece, spans, len(table) * len(columns))
    parts.clear()
    X = sp.vstack(pieces, "csr")
    return Matrix.csr(X.shape, X.data.astype(np.result_type(dtype, X.dtype), copy=False), X.indices, X.indptr)


def _number_rows(table: Table, found: list[tuple[Column, str]], dtype: str) -> Callable[[slice], sp.csr_array]:
    if isinstance(table.numbers, np.ndarray) or any(name in table.texts for _, name in found):
        block = _numbers(table, found, dtype)
        return lambda rows: sp.csr_array(Matrix.dense(block[rows]).to_scipy())
    return table.numbers[:, [table.plain[name] for _, name in found]].tocsr().__getitem__


def _coded_rows(table: Table, column: Column, name: str) -> Callable[[slice], sp.csr_array]:
    (values, indices, indptr), codes = column.encode(table, name), table.cells(name).codes
    values = values.astype(bool if (values == 1).all() else np.float64, copy=False)  # small, since rows are copied
    arrays = values, indices.astype(np.int32, copy=False), indptr.astype(np.int32)
    by_text = sp.csr_array(arrays, (len(indptr) - 1, column.width))
    return lambda rows: by_text[codes[rows]]


def _numbers(table: Table, found: list[tuple[Column, str]], dtype: str) -> np.ndarray:
    places = [table.plain.get(name, -1) for _, name in found]
    if isinstance(table.numbers, np.ndarray) and min(places) >= 0:
        block = table.numbers if places == list(range(table.numbers.shape[1])) else table.numbers.take(places, 1)
    else:
        block = np.empty((len(table), len(found)))
        for at, (column, name) in enumerate(found):
            assert isinstance(column, Number)
            block[:, at] = column.by_row(table, name)
        block = narrowest(block, dtype)
    largest = float(np.finfo(dtype).max)
    if np.fmax.reduce(block, None) > largest or np.fmin.reduce(block, None) < -largest:
        row, at = np.argwhere(abs(block) > largest)[0]
        table.refuse(row, f"{block[row, at]:g} in column {found[at][1]!r} is infinite or too large for {dtype}")
    return block
