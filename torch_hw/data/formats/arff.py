"""Weka's ARFF, dense or sparse."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from torch_hw.data.formats.delimited import read_delimited
from torch_hw.data.formats.layout import Layout
from torch_hw.data.formats.quoting import join_cells
from torch_hw.data.numerals import read_number
from torch_hw.data.source import Piece, refuse
from torch_hw.data.table import Cells, Table

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = re.compile(rf"(?:^|\s*,|\t)\s*+({_QUOTED}|[^,\t]*?) *(?=[,\t]|$)")
_ENTRY = re.compile(rf"\s*(\d+)\s+({_QUOTED}|[^,\s}}]+)\s*(?:,|$)")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+)", re.IGNORECASE)
_COMMENT = re.compile(rf"({_QUOTED})|\s%.*")
_TYPES = ("numeric", "real", "integer", "string", "date")


def _unquoted(text: str) -> str:
    if len(text) < 2 or text[0] not in "'\"" or text[-1] != text[0]:
        return text
    return re.sub(r"\\(.)", lambda escape: " " if escape[1] in "nrt" else escape[1], text[1:-1]).strip()


def _values(line: str) -> list[str]:
    return [_unquoted(value.strip()) for value in _VALUE.findall(line)]


def _lines(piece: Piece, name: str) -> list[str]:
    """Without comments."""
    lines = piece.text(name).split("\n")[:-1]
    return [_COMMENT.sub(r"\1", " " + line).strip() if "%" in line else line.strip() for line in lines]


def read_arff(pieces: list[Piece], name: str, dtype: str, as_text: Callable[[list[str]], set[str]]) -> Table:
    lines = [line for piece in pieces for line in _lines(piece, name)]
    start = next((at + 1 for at, line in enumerate(lines) if line.lower() == "@data"), 0)
    if not start:
        refuse(name, None, "an ARFF file needs a line that says @data")
    types: dict[str, str] = {}
    for number, line in enumerate(lines[:start], 1):
        if line.lower().startswith("@attribute"):
            match = _ATTRIBUTE.match(line)
            if not match or (match[2][0] != "{" and match[2].lower() not in _TYPES) or _unquoted(match[1]) in types:
                refuse(
                    name, number, f"an attribute needs a name of its own, and {{values}} or one of {', '.join(_TYPES)}"
                )
            types[_unquoted(match[1])] = match[2]
    if not types:
        refuse(name, None, "the file declares no @attribute")
    nominal = frozenset(column for column, kind in types.items() if kind[0] == "{")
    if next(filter(None, lines[start:]), "").startswith("{"):
        return replace(_read_sparse(lines, start, types, name), categorical=nominal)
    rows = [join_cells(_values(line), ",") if re.search("['\"\t]", line) else line for line in lines[start:]]
    data = Piece(("\n".join(rows) + "\n").encode(), start + 1)
    layout = Layout(",", list(types), start + 1, True, ".")
    return replace(read_delimited([data], layout, name, dtype, nominal | as_text(layout.names)), categorical=nominal)


def _read_sparse(lines: list[str], start: int, types: dict[str, str], name: str) -> Table:
    """Rows such as {0 1.5, 7 yes}. What a row leaves out is 0, or an attribute's first value."""
    names, places = list(types), [number for number in range(start + 1, len(lines) + 1) if lines[number - 1]]
    defaults = {
        column: _values(kind[1:-1])[0] if kind[0] == "{" else ""
        for column, kind in types.items()
        if kind.lower() not in _TYPES[:3]
    }
    texts: dict[str, dict[int, str]] = {column: {} for column in defaults}
    plain = {column: at for at, column in enumerate(column for column in names if column not in defaults)}
    entries: dict[tuple[int, int], float] = {}
    for row, number in enumerate(places):
        line = lines[number - 1]
        if line[0] + line[-1] != "{}" or _ENTRY.sub("", line[1:-1]).strip():
            refuse(name, number, "a sparse row is {index value, index value, ...}")
        for index, text in _ENTRY.findall(line[1:-1]):
            if int(index) >= len(names):
                refuse(name, number, f"index {index} is past the last attribute")
            if (column := names[int(index)]) in texts:
                texts[column][row] = _unquoted(text)
            elif (value := np.nan if text == "?" else read_number(text, ".")) is None:
                refuse(name, number, f"{text!r} in column {column!r} is not a number")
            else:
                entries[row, plain[column]] = value
    at = np.array(list(entries), np.int64).reshape(-1, 2).T
    numbers = sp.csc_array((np.array(list(entries.values()), float), tuple(at)), (len(places), len(plain)))
    cells = {}
    for column, own in texts.items():
        given, codes = Cells.of([defaults[column], *own.values()]), np.zeros(len(places), np.int32)
        codes[list(own)] = given.codes[1:]
        cells[column] = Cells.among(codes, given.texts)
    return Table(name, names, numbers, plain, cells, np.array(places, np.int64), mark=".")
