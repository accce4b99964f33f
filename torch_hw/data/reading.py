"""Data files of any format. The training file settles how every other file is read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from torch_hw.data import tables
from torch_hw.data.dataset import Dataset
from torch_hw.data.encoding import encode
from torch_hw.data.formats import badges
from torch_hw.data.formats.arrays import read_arrays
from torch_hw.data.formats.libsvm import IndexedRows, parse_libsvm
from torch_hw.data.labels import Labels
from torch_hw.data.matrix import Matrix
from torch_hw.data.options import TableOptions
from torch_hw.data.schema import Schema
from torch_hw.data.source import Piece, Source, refuse
from torch_hw.data.table import Cells, Table
from torch_hw.runtime.arrays import Floats
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import listing, note

_TABLES = ("table", "arff", "parquet")
_SNIFFED_BYTES, _PIECES_A_BATCH = 1 << 14, 8
_NO_OPTIONS = TableOptions()


@dataclass(frozen=True, eq=False)
class Training:
    data: Dataset
    schema: Schema
    rows: np.ndarray  # each row's place among the file's data rows
    groups: np.ndarray | None = None
    kept: dict[str, Cells] = field(default_factory=dict)  # columns that identify a row


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of a later file, aligned to the training file."""

    X: Matrix
    labels: Labels | None = None
    table: Table | None = None


def guess_format(source: Source) -> str | None:
    """None if the content could be several things, such as bare labels or bare names."""
    head = source.head[:_SNIFFED_BYTES]
    if head.startswith((b"PAR1", b"PK\x03\x04")) and b"\0" in head:
        return "parquet" if head.startswith(b"PAR1") else "arrays"
    if re.match(rb"\s*(%[^\r\n]*\s*)*@(relation|attribute)\s", source.head, re.IGNORECASE):
        return "arff"
    head = re.sub(rb"#[^\r\n]*", b"", head).strip()
    is_named_a_table = bool({".csv", ".tsv"} & set(source.suffixes))
    label = rb"[-+\d.]+" if is_named_a_table else rb"[^\s,;:]+"
    if re.match(rb"(%s[ \t]*[\r\n]\s*)*(%s[ \t]+)?(qid|\d+):[^,;\r\n]*([\r\n]|$)" % (label, label), head):
        return "libsvm"
    if is_named_a_table:
        return "table"
    if re.match(rb"[+-][ \t]*[^\s\d.]", head):
        return "badges"
    return "table" if re.search(rb"[,;\t|]|\S +\S", head) and not re.match(rb"[^\r\n]* \d+:\S+ \d+:", head) else None


def _indexed_rows(pieces: list[Piece], name: str, format: str, dtype: str) -> IndexedRows:
    return (badges.parse_badges if format == "badges" else parse_libsvm)(pieces, name, dtype)


def _in_kernel_order(rows: IndexedRows, name: str) -> np.ndarray:
    """In LIBSVM's layout for a precomputed kernel, `0:i` says that a row is example i."""
    if not rows.zero_line:
        return np.arange(len(rows.X))
    numbers = rows.X.select_columns(np.zeros(1, np.int64)).to_dense().values[:, 0]
    if not np.array_equal(np.sort(numbers), np.arange(1, len(numbers) + 1)):
        refuse(name, None, f"with a precomputed kernel, the entries 0:i must number the rows from 1 to {len(numbers)}")
    return np.argsort(numbers)


def _training(
    source: Source, X: Matrix, labels: Labels | None, schema: Schema, weights: Floats | None = None
) -> Training:
    if labels is None:
        refuse(source.name, None, "the rows have no labels, so they cannot be trained on")
    if labels.merged:
        note(f"{source.name}: the labels read {listing(labels.merged)}")
    has_missing = schema.format in ("table", "arrays") and X.has_nan
    try:
        data = Dataset.checked(X, labels.codes, labels.classes, weights, has_missing)
    except InputError as error:
        refuse(source.name, None, str(error))
    return Training(data, replace(schema, label_names=labels.names), np.arange(len(X)))


def _table_training(source: Source, format: str, dtype: str, options: TableOptions) -> Training:
    (table,) = tables.read_tables(source, format, dtype, options)
    options, weights = tables.resolve_options(table, options, format), None
    assert options.label
    rows, labels = tables.labelled_rows(table, options.label, options.label in options.text)
    table = table if len(rows) == len(table) else table.take(rows)
    if options.weight:
        weights = tables.row_weights(table, options.weight)
        heavy = np.flatnonzero(weights)
        cells = Cells.among(labels.codes[heavy], labels.names)
        labels = replace(Labels.from_text(cells.texts, cells.codes, exact=True), merged=labels.merged)
        table, rows, weights = table.take(heavy), rows[heavy], weights[heavy]
    columns, ids = tables.learn_columns(table, options)
    X, kept = encode(table, columns, dtype), {name: table.cells(name) for name in options.keep or ids[:1]}
    schema = Schema("table", None, 1, options.label, columns, len(table.names) if table.is_numbered else None)
    groups = tables.row_groups(table, options.group) if options.group else None
    return replace(_training(source, X, labels, schema, weights), rows=rows, groups=groups, kept=kept)


def _indexed_training(source: Source, format: str, dtype: str, precomputed: bool) -> Training:
    indexed = _indexed_rows(list(source.pieces()), source.name, format, dtype)
    schema = Schema(
        "badges" if format == "badges" else "libsvm", base=0 if indexed.zero_line and not precomputed else 1
    )
    if indexed.X.width <= schema.base:
        refuse(source.name, None, "no row has a feature; a libSVM row is `label index:value ...`")
    X, labels = indexed.aligned(schema.base, indexed.X.width - schema.base)[0], indexed.labels
    if not (precomputed and labels):
        return _training(source, X, labels, schema)
    rows = _in_kernel_order(indexed, source.name)
    return replace(_training(source, X.take(rows), replace(labels, codes=labels.codes[rows]), schema), rows=rows)


def read_training(
    source: Source,
    dtype: str,
    format: str | None = None,
    options: TableOptions = _NO_OPTIONS,
    precomputed: bool = False,
) -> Training:
    format = format or guess_format(source) or ("table" if options else "libsvm")
    if format in _TABLES:
        return _table_training(source, format, dtype, options)
    if options:
        cause = f"--label and the other flags for columns are for tables, and this is a {format} file"
        refuse(source.name, None, cause)
    if format == "arrays":
        return _training(source, *read_arrays(source, dtype), Schema("arrays"))
    return _indexed_training(source, format, dtype, precomputed)


def read_like(
    source: Source, schema: Schema, width: int, dtype: str, options: TableOptions = _NO_OPTIONS, whole: bool = True
) -> Iterator[Batch]:
    """The rows of a later file: `whole`, or a batch at a time. A table's labels are read if `options` name them."""
    format = guess_format(source) or schema.format
    if schema.format == "badges" and format == "table":  # names hold spaces, and may hold commas
        format = "badges"
    if schema.columns and format in (*_TABLES, "badges"):
        for table in tables.read_tables(source, format, dtype, options, schema, whole):
            labels = None
            if options.label:
                label = tables.column_named(table, options.label, "--label")
                rows, labels = tables.labelled_rows(table, label, known=schema.label_names or [])
                table = table if len(rows) == len(table) else table.take(rows)
            X = encode(table, schema.columns, dtype) if len(table) else Matrix.dense(np.zeros((0, width)))
            yield Batch(X, labels, table)
    elif options.keep:
        refuse(source.name, None, "--keep is for tables, and the model was not trained on one")
    elif format == "arrays":
        X, labels = read_arrays(source, dtype)
        if X.width != width:
            refuse(source.name, None, f"X has {X.width} features, and the model needs {width}")
        yield Batch(X, labels)
    elif format in _TABLES or schema.columns or (format == "badges" != schema.format and width > badges.FEATURES):
        cause = f"this looks like a {format} file, but the model was trained on a {schema.format} file"
        refuse(source.name, None, cause)
    else:
        yield from _indexed_like(source, format, schema.base, width, dtype, whole)


def _indexed_like(source: Source, format: str, base: int, width: int, dtype: str, whole: bool) -> Iterator[Batch]:
    pieces, ignored, batch = source.pieces(held=whole), set[int](), list[Piece]()
    while True:
        # A piece is kept in hand, so that a file's last blank lines never make a batch of their own.
        batch += islice(pieces, None if whole else _PIECES_A_BATCH)
        later = [] if whole or len(batch) < _PIECES_A_BATCH else [batch.pop()]
        rows = _indexed_rows(batch, source.name, format, dtype)
        X, unseen = rows.aligned(base, width)
        ignored.update(unseen[:100].tolist())
        yield Batch(X, rows.labels)
        if not (batch := later):
            break
    if ignored:
        indices = listing(sorted(ignored), 5)
        note(f"{source.name}: features that the training file does not have are ignored (index {indices})")


def read_labelled(
    source: Source, schema: Schema, width: int, dtype: str, options: TableOptions = _NO_OPTIONS
) -> tuple[Matrix, np.ndarray]:
    """Rows aligned to the training file, and their indices into its classes; -1 for a rare class that it lacks."""
    (rows,) = read_like(source, schema, width, dtype, replace(options, label=options.label or schema.label_column))
    if rows.labels is None:
        refuse(source.name, None, "this file needs labels; use `torch-hw predict` for a file without")
    return rows.X, rows.labels.codes_among(schema.label_names or [], source.name)
