"""Reading CSV and TSV files as people save them."""

import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from torch_hw.data.cells import MISSING, name_key, shown_marks
from torch_hw.data.frames import FrameEncoder, distinct_cells
from torch_hw.data.labels import Labels
from torch_hw.data.matrix import Matrix
from torch_hw.data.schema import Column, Schema, TableOptions
from torch_hw.runtime import files
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike
from torch_hw.runtime.notes import listing, note

_USUAL_LABELS = ("label", "class", "target")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_MARK_SAMPLE = 2000
_ID = re.compile(r"id|index|idx|row|row ?(id|no|num|number|names?)|#|no\.?|unnamed: \d+", re.IGNORECASE)
_SOME_ID = re.compile(r".*([ _.-](?i:id)|[a-z]I[dD])|(?i:id)[ _.-].*")
_ENOUGH_TO_JUDGE = 20  # rows


class _Table:
    """A file's cells under its header. `wanted` are names that mark the header; `as_text` are never numbers."""

    def __init__(self, content: bytearray, path: PathLike, wanted: Sequence[str], as_text: Sequence[str]) -> None:
        self.path = path
        self.text = files.decode(content, path)
        if "\r" in self.text:  # far quicker than a replacement that finds nothing
            self.text = self.text.replace("\r\n", "\n").replace("\r", "\n")
        self.delimiter, self.header_row, header = self._find_header({name_key(name) for name in wanted})
        names = [name.strip() or f"Unnamed: {at}" for at, name in enumerate(header)]
        self.name_of = {name_key(name): name for name in names}
        if len(self.name_of) < len(names):
            twice = next(name for at, name in enumerate(names) if name_key(name) in map(name_key, names[:at]))
            raise InputError(f"{path}, line {self._line(self.header_row)}: the column name {twice!r} appears twice")
        frame = self._read(names, [self.name_of[key] for key in map(name_key, as_text) if key in self.name_of])
        sample = frame.head(_MARK_SAMPLE)
        texts = pd.unique(sample.select_dtypes(exclude=["number", "bool"]).to_numpy(object).ravel())
        marks = shown_marks(text for text in texts if isinstance(text, str))
        if marks == {","}:  # then 1.234 may mean 1234, so nothing can be left to pandas
            frame = self._read(names, names)
        elif (np.modf(sample.select_dtypes("float").to_numpy(float))[0] ** 2 > 0).any():
            marks.add(".")
        self.frame = frame
        self.encoder = FrameEncoder(frame, self.locate, marks.pop() if len(marks) == 1 else None)

    def _rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts."""
        lines = (match[0] for match in re.finditer(r".*\n|.+", self.text))
        reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            raise InputError(f"{self.path}, line {line}: a quote is never closed, or a cell is too long") from None

    def _line(self, row: int) -> int:
        return next(islice(self._rows(self.delimiter), row, None))[0]

    def locate(self, row: int | None) -> str:
        return (
            f"{self.path}"
            if row is None
            else f"{self.path}, line {self._line(self.header_row + 1 + self.frame.index[row])}"
        )

    def _find_header(self, wanted: set[str]) -> tuple[str, int, list[str]]:
        """The row with the most wanted names or, failing any, the first with the most cells."""
        candidates = [
            (delimiter, row, cells)
            for delimiter in _DELIMITERS
            for row, (_, cells) in enumerate(islice(self._rows(delimiter), _HEADER_WITHIN))
        ]

        def merit(candidate: tuple[str, int, list[str]]) -> tuple[int, int]:
            keys = [name_key(cell) for cell in candidate[2]]
            named = len(wanted.intersection(keys)) if any(key not in wanted for key in keys) or len(wanted) > 1 else 0
            return named, len(keys) - keys.count("")

        if not candidates or not merit(best := max(candidates, key=merit))[1]:
            raise InputError(f"{self.path}: the file has no rows")
        return best

    def _check_widths(self, width: int) -> None:
        for line, cells in islice(self._rows(self.delimiter), self.header_row + 1, None):
            if any(cell.strip() for cell in (cells if len(cells) < width else cells[width:])):
                raise InputError(f"{self.path}, line {line}: this row has {len(cells)} cells and the header {width}")

    def _read(self, names: list[str], as_text: Sequence[str]) -> Any:
        def read(**more: Any) -> Any:
            return pd.read_csv(
                io.BytesIO(self.text.encode()),
                sep=self.delimiter,
                header=None,
                names=names,
                index_col=False,
                skiprows=self.header_row + 1,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                dtype=dict.fromkeys(as_text, str),
                keep_default_na=False,
                na_values=[*MISSING, *map(str.upper, MISSING), "NaN"],
                **more,
            )

        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                frame = read()
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if "EOF inside string" in str(error):
                line = max(line for line, _ in self._rows(self.delimiter))
                raise InputError(f"{self.path}, line {line}: a quote is never closed") from None
            self._check_widths(len(names))
            frame = read(usecols=range(len(names)))  # the cells past the header are empty
        last = names[-1]
        if frame[last].hasnans:  # blank and short rows both show in the last column
            frame = frame.dropna(how="all")
            if frame[last].hasnans:  # pandas pads a short row without a word
                self._check_widths(len(names) - last.startswith("Unnamed: ") * frame[last].isna().all())
        if frame.empty:
            raise InputError(f"{self.path}: the table has a header but no rows")
        return frame

    def column(self, name: str, flag: str) -> str:
        if name_key(name) not in self.name_of:
            raise InputError(
                f"{self.path}: {flag} names {name!r}, but the columns are {listing(self.frame.columns, 12)}"
            )
        return self.name_of[name_key(name)]

    def labels(self, name: str, what: str = "label") -> Labels:
        codes, texts = distinct_cells(self.frame[name])
        if (codes < 0).any():
            self.encoder.fail(np.argmax(codes < 0), f"this row has no {what} in column {name!r}")
        return Labels.from_text([" ".join(text.splitlines()) for text in texts], codes)

    def why_not_a_feature(self, name: str) -> str | None:
        series = self.encoder.series[name]
        cells = series.to_numpy()
        if pd.isna(cells).all():
            return "it is empty"
        if _ID.fullmatch(name) and (name.lower() == "id" or series.is_unique):
            return "it is an id or a row number"
        if _SOME_ID.fullmatch(name) and series.nunique() >= 0.9 * len(series):
            return "it is an id"
        start = pd.to_numeric(cells[:_ENOUGH_TO_JUDGE], errors="coerce").astype(float)
        if (
            len(start) > 5
            and (start[1:] == start[:-1] + 1).all()
            and (np.diff(pd.to_numeric(series, errors="coerce")) >= 1).all()
        ):
            return "it is a row number"
        return None


def read_training_table(
    content: bytearray, path: PathLike, dtype: str, options: TableOptions
) -> tuple[Matrix, Labels, Schema, np.ndarray | None]:
    """The features, the labels, how to read more such files, and each row's group."""
    wanted = [options.label] if options.label else list(_USUAL_LABELS)
    table = _Table(content, path, wanted, [*wanted, *options.text, *filter(None, [options.group])])
    usual = [name for name in _USUAL_LABELS if name in table.name_of]
    if not options.label and len(usual) != 1:
        raise InputError(
            f"{path}: name the label column with --label; the columns are {listing(table.frame.columns, 12)}"
        )
    label = table.column(options.label or usual[0], "--label")
    group = options.group and table.column(options.group, "--group")
    skipped = {label, group, *(table.column(name, "--ignore") for name in options.ignore)}
    as_text = {table.column(name, "--text") for name in options.text}
    labels = table.labels(label)

    columns: list[Column] = []
    for name in (name for name in table.frame.columns if name not in skipped):
        reason = None if name in as_text else table.why_not_a_feature(name)
        if not reason:
            column = table.encoder.learn_column(name, name in as_text)
            if name in as_text or column.width < max(_ENOUGH_TO_JUDGE, 0.9 * len(table.frame)):
                columns.append(column)
                continue
            reason = "nearly every row has a different text, like an id"
        if reason != "it is empty" or not name.startswith("Unnamed: "):
            note(f"{path}: column {name!r} is not used as a feature: {reason}")
    if not sum(column.width for column in columns):
        raise InputError(f"{path}: no column is left to use as a feature")
    schema = Schema("table", label_column=label, columns=columns, decimal_mark=table.encoder.decimal_mark)
    return (table.encoder.encode(columns, dtype), labels, schema, table.labels(group, "group").codes if group else None)


def read_table_like(
    content: bytearray, path: PathLike, dtype: str, schema: Schema, labelled: bool
) -> tuple[Matrix, Labels | None]:
    assert schema.columns is not None
    label = [schema.label_column] if schema.label_column else []
    texts = [column.name for column in schema.columns if column.categories is not None]
    table = _Table(content, path, [*label, *(column.name for column in schema.columns)], label + texts)
    encoder = replace(table.encoder, decimal_mark=table.encoder.decimal_mark or schema.decimal_mark)
    X = encoder.encode(schema.columns, dtype)
    return X, table.labels(table.column(label[0], "--label")) if labelled else None
