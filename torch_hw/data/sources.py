"""Data files of any format. The training file settles how every other file is read."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from torch_hw.data import badges
from torch_hw.data.dataset import Dataset
from torch_hw.data.labels import Labels
from torch_hw.data.libsvm import IndexedRows, parse_libsvm
from torch_hw.data.matrix import Matrix
from torch_hw.data.schema import Schema, TableOptions
from torch_hw.runtime import files
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike
from torch_hw.runtime.notes import listing, note

_SNIFFED_BYTES = 1 << 14
_NO_TABLE_OPTIONS = TableOptions()


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    content: bytearray
    digest: str  # SHA-256 of the unpacked content

    @classmethod
    def of(cls, name: str, content: bytearray) -> "Source":
        return cls(name, content, hashlib.sha256(content).hexdigest())

    @classmethod
    def read(cls, path: PathLike) -> "Source":
        return cls.of(str(path), files.read_bytes(path))

    @classmethod
    def built_in(cls, part: str) -> "Source":
        return cls.of(f"built-in badges ({part})", badges.generated_badges(part))

    def guess_format(self) -> str | None:
        """None if the content could be several things, such as bare labels or bare names."""
        head = re.sub(rb"#[^\r\n]*", b"", self.content[:_SNIFFED_BYTES]).strip()
        if re.match(rb"([^\s,;]+[ \t]*[\r\n]\s*)*([^\s,;:]+[ \t]+)?(qid|\d+):[^,;\r\n]*([\r\n]|$)", head):
            return "libsvm"
        if {".csv", ".tsv"} & set(Path(self.name.lower()).suffixes):
            return "table"
        if re.match(rb"[+-][ \t]*[^\s\d.]", head):
            return "badges"
        return "table" if b":" not in head and re.search(rb"[,;\t]", head) else None

    def indexed_rows(self, format: str, dtype: str) -> IndexedRows:
        return (badges.parse_badges if format == "badges" else parse_libsvm)(self.content, self.name, dtype)


@dataclass(frozen=True, eq=False)
class Training:
    data: Dataset
    schema: Schema
    groups: np.ndarray | None


def read_training(
    source: Source,
    dtype: str,
    format: str | None = None,
    table: TableOptions = _NO_TABLE_OPTIONS,
    base: int | None = None,
) -> Training:
    """`base` is the first libSVM index; by default 0 if the file uses it, else 1."""
    has_columns = bool(table.label or table.ignore or table.text or table.group)
    format = format or source.guess_format() or ("table" if has_columns else "libsvm")
    labels: Labels | None
    if format == "table":
        from torch_hw.data.tables import read_training_table  # pandas loads only for tables

        X, labels, schema, groups = read_training_table(source.content, source.name, dtype, table)
    elif has_columns:
        raise InputError(
            f"{source.name}: --label, --ignore, --text and --group are for tables, and this is a {format} file"
        )
    else:
        rows = source.indexed_rows(format, dtype)
        schema = Schema(format, base=(0 if rows.zero_line else 1) if base is None else base)
        if rows.X.width <= schema.base:
            raise InputError(f"{source.name}: no row has a feature; a libSVM row is `label index:value ...`")
        X, labels, groups = rows.aligned(schema.base, rows.X.width - schema.base)[0], rows.labels, None
    if labels is None:
        raise InputError(f"{source.name}: the rows have no labels, so they cannot be trained on")
    try:
        data = Dataset(
            X, labels.codes, labels.classes, has_missing=format == "table" and bool(np.isnan(X.values).any())
        )
    except ValueError as error:
        raise InputError(f"{source.name}: {error}") from None
    return Training(data, replace(schema, label_names=labels.names), groups)


def read_like(source: Source, schema: Schema, width: int, dtype: str, labelled: bool) -> tuple[Matrix, Labels | None]:
    """Rows aligned to the training file. Unless `labelled`, labels need not be there."""
    format = source.guess_format() or schema.format
    if schema.format == "table" and format != "libsvm":
        from torch_hw.data.tables import read_table_like

        return read_table_like(source.content, source.name, dtype, schema, labelled)
    if schema.format == "badges" and format == "table":  # names may hold commas
        format = "badges"
    if "table" in (format, schema.format) or (format == "badges" != schema.format and width > badges.FEATURES):
        raise InputError(
            f"{source.name}: this looks like a {format} file, but the model was trained on a {schema.format} file"
        )
    rows = source.indexed_rows(format, dtype)
    X, unseen = rows.aligned(schema.base, width)
    if len(unseen):
        note(f"{source.name}: features that the training file does not have are ignored (index {listing(unseen, 5)})")
    return X, rows.labels


def read_test(source: Source, training: Training, dtype: str) -> tuple[Matrix, np.ndarray]:
    """Rows aligned to the training file, and their indices into its classes."""
    X, labels = read_like(source, training.schema, training.data.X.width, dtype, labelled=True)
    if labels is None:
        raise InputError(f"{source.name}: a test file needs labels; use `torch-hw predict` for a file without")
    try:
        return X, labels.codes_among(training.schema.label_names or [])
    except ValueError as error:
        raise InputError(f"{source.name}: {error}") from None
