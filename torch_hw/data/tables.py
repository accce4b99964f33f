"""Tables in any format: which columns are the label and the features, and which rows count."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from torch_hw.data.columns import Column, Number
from torch_hw.data.encoding import column_type, is_named_as_id, unusable_columns
from torch_hw.data.formats.frames import frame_table, read_parquet
from torch_hw.data.formats.layout import find_layout
from torch_hw.data.labels import Labels
from torch_hw.data.options import TableOptions
from torch_hw.data.schema import Schema
from torch_hw.data.source import Source, refuse
from torch_hw.data.spelling import is_missing
from torch_hw.data.table import Table, name_finder, name_key
from torch_hw.runtime.notes import listing, note

_USUAL_LABELS = ("label", "class", "target")
_PIECES_A_BATCH = 8


def read_tables(
    source: Source, format: str, dtype: str, options: TableOptions, schema: Schema | None = None, whole: bool = True
) -> Iterator[Table]:
    """The cells of a training file or, given its `schema`, of a later one: `whole`, or a batch of rows at a time."""
    columns = (schema.columns or []) if schema else []
    labels = [options.label] if options.label else [] if schema else list(_USUAL_LABELS)
    texts = [*labels, *options.text, *options.words, *options.keep, *filter(None, [options.group])]
    texts += [column.name for column in columns if not isinstance(column, Number)]

    def as_text(names: Sequence[str], mark: str | None = None) -> set[str]:
        """Also the numbers that the model reads with another decimal mark than the parser would."""
        odd = [c.name for c in columns if isinstance(c, Number) and c.mark and (c.mark == ",") != (mark == ",")]
        find = name_finder(names, (column.name for column in columns))
        return {*filter(None, map(find, texts + odd)), *(() if schema else filter(is_named_as_id, names))}

    if format == "parquet":
        frame = read_parquet(source)
        chosen = as_text(frame.columns, ".") & {*texts, *filter(is_named_as_id, frame.columns)}
        yield frame_table(frame, dtype, source.name, chosen)
        return
    from torch_hw.data.formats import arff, delimited  # Polars loads only for tables

    if format == "arff":
        yield arff.read_arff(list(source.pieces()), source.name, dtype, as_text)
        return
    pieces = source.pieces(held=whole)
    first = next(pieces, None) or refuse(source.name, None, "the file has no rows")
    header = options.header and not (schema and schema.numbered)
    layout = find_layout(first, source.name, source.suffixes, [*labels, *(column.name for column in columns)], header)
    if schema and not layout.has_header:
        layout = replace(layout, names=_names_by_position(source.name, len(layout.names), schema))
    batch, chosen = [first], as_text(layout.names, layout.mark)
    for piece in chain(pieces, [None]):
        if piece is None or (not whole and len(batch) == _PIECES_A_BATCH):
            table = delimited.read_delimited(batch, layout, source.name, dtype, chosen)
            yield replace(table, is_numbered=not layout.has_header)
        batch += [piece] if piece else []


def _names_by_position(source: str, width: int, schema: Schema) -> list[str]:
    """For a later file with no header. It has the training file's columns, with or without the label."""
    if schema.numbered is None:
        names = [column.name for column in schema.columns or []]
        refuse(source, None, f"the model finds its columns by name, so the file needs a header with {listing(names)}")
    if width not in (schema.numbered, schema.numbered - 1):
        refuse(source, None, f"this file has {width} columns, and the training file {schema.numbered} with its label")
    names = [str(column + 1) for column in range(schema.numbered)]
    return names if width == schema.numbered else [name for name in names if name != schema.label_column]


def column_named(table: Table, name: str, flag: str) -> str:
    return name_finder(table.names)(name) or table.refuse(
        None, f"{flag} names {name!r}, but the columns are {listing(table.names, 12)}"
    )


def resolve_options(table: Table, options: TableOptions, format: str) -> TableOptions:
    """With the label chosen, and every column named as the table names it."""
    usual = [name for name in table.names if len(name) < 10 and name_key(name) in _USUAL_LABELS]
    unnamed = usual[0] if len(usual) == 1 else table.names[-1] if format == "arff" else None
    label = options.label or unnamed
    if label is None:
        table.refuse(None, f"name the label column with --label; the columns are {listing(table.names, 12)}")
    lists: dict[str, Any] = {
        flag: [column_named(table, name, f"--{flag}") for name in getattr(options, flag)]
        for flag in ("ignore", "text", "words", "keep")
    }
    weight = options.weight and column_named(table, options.weight, "--sample-weight")
    group = options.group and column_named(table, options.group, "--group")
    return replace(options, label=column_named(table, label, "--label"), group=group, weight=weight, **lists)


def _are_classes(texts: Sequence[str], exact: bool, known: Sequence[str]) -> list[bool]:
    """The others mean that the label is missing. NA is a class among codes of two letters, and - beside +."""
    if exact:
        return [bool(text) or text in known for text in texts]
    others = [text for text in texts if not is_missing(text)]
    are_codes = bool(others) and all(re.fullmatch("[A-Z]{2}", text) for text in others)
    named = known or (["NA"] if are_codes and sorted(others) != ["NO", "OK"] else [])
    are_numbers = len(others) > 2 and "+" not in others and all(re.fullmatch(r"[+-]?[\d.]*-*", text) for text in others)
    gaps = ("-", "--", ".") if are_numbers else ()
    return [text in named or not (is_missing(text) or text in gaps) for text in texts]


def labelled_rows(table: Table, name: str, exact: bool = False, known: Sequence[str] = ()) -> tuple[np.ndarray, Labels]:
    """The rows that have a label, and their labels. `known` are the training file's classes."""
    cells = table.cells(name)
    is_class = np.array(_are_classes(cells.texts, exact, known), bool)
    rows = np.flatnonzero(is_class[cells.codes])
    if not len(rows):
        table.refuse(
            None, f"no row has a label in column {name!r}" if len(table) else "the table has a header but no rows"
        )
    if len(rows) < len(table):
        first = f"{table.unit} {table.places[np.argmin(is_class[cells.codes])]}"
        note(f"{table.source}: rows with no label are left out: {len(table) - len(rows):,}, the first at {first}")
    texts = [text for text, kept in zip(cells.texts, is_class) if kept]
    return rows, Labels.from_text(texts, (np.cumsum(is_class) - 1)[cells.codes[rows]], exact)


def row_weights(table: Table, name: str) -> np.ndarray:
    column = Number.learn(table, name, TableOptions())
    weights = column.by_row(table, name).astype(float)
    for row in np.flatnonzero(~(weights >= 0) | np.isinf(weights))[:1]:
        table.refuse(row, f"the weight in column {name!r} must be a number of 0 or more")
    if not weights.any():
        table.refuse(None, f"every weight in column {name!r} is 0")
    return weights


def row_groups(table: Table, name: str) -> np.ndarray:
    cells = table.cells(name)
    if "" in cells.texts:
        table.refuse(cells.first_row(""), f"this row has no group in column {name!r}")
    return Labels.from_text(cells.texts, cells.codes).codes


def learn_columns(table: Table, options: TableOptions) -> tuple[list[Column], list[str]]:
    """The features of a training file, and the names of its id columns."""
    skipped = {options.label, options.group, options.weight, *options.ignore, *options.keep}
    forced = {*options.text, *options.words}
    kinds = {
        name: column_type(table, name, options)
        for name in table.names
        if (name not in skipped and name.lower() != "id") or name in forced - skipped
    }
    unusable = unusable_columns(table, {name: kind for name, kind in kinds.items() if name not in forced})
    unusable |= {name: "it is an id" for name in table.names if name not in skipped and name not in kinds}
    for name, reason in unusable.items():
        if reason != "it is empty" or not name.startswith("Unnamed: "):
            note(f"{table.source}: column {name!r} is not used as a feature: {reason}")
    columns = [kind.learn(table, name, options) for name, kind in kinds.items() if name not in unusable]
    if not any(column.width for column in columns):
        table.refuse(None, "no column is left to use as a feature")
    return columns, [name for name, reason in unusable.items() if reason != "it is empty"]
