"""A text table's cells, read by Polars a piece at a time.

A piece of full rows, with plain numbers where they are expected, is read column by column. Any other is read as one
long column of text, which shows each row's faults, and whose cost for a cell never depends on the table's width.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from torch_hw.data.formats.layout import SPACES, Layout
from torch_hw.data.formats.quoting import with_regular_quotes, with_tabs
from torch_hw.data.matrix import narrowest
from torch_hw.data.numerals import NO_NUMBER
from torch_hw.data.source import Piece, count_byte, refuse
from torch_hw.data.strings import factorize, split
from torch_hw.data.table import Cells, Table
from torch_hw.runtime import threads

_ROW_END = "\x1e"  # a cell of its own after each row, which shows how many cells the row had
_GAPS = ["NA", "N/A", "#N/A", "null", "NULL", "?", "-", "."]  # the usual spellings among NO_NUMBER
_ROWS_WORTH_COLUMNS, _FEWEST_PIECES, _MOST_JOINED = 200, 8, 16


class _Block(NamedTuple):
    """The rows of one piece."""

    lines: np.ndarray
    empty_rows: np.ndarray
    is_text: np.ndarray  # of each column
    numbers: np.ndarray  # [rows, other columns]
    codes: np.ndarray  # [text columns, rows] indices into `texts`
    texts: pl.Series


def _by_columns(piece: Piece, layout: Layout, is_text: np.ndarray) -> _Block | None:
    """None unless every line is a data row of the right width."""
    rows, frame = count_byte(piece.content, b"\n"), None
    if rows < _ROWS_WORTH_COLUMNS or layout.mark == ",":
        return None
    schema = {str(at): pl.String if text else pl.Float64 for at, text in enumerate(is_text.tolist())}
    quote = '"' if b'"' in piece.content else None
    read = partial(
        pl.read_csv, piece.content, has_header=False, separator=layout.delimiter, schema=schema, quote_char=quote
    )
    for gaps in None, _GAPS:
        with suppress(pl.exceptions.PolarsError):
            frame = read(null_values=gaps)
            break
    # Polars fills a short row with nulls.
    if frame is None or frame.height != rows or frame[:, -1].has_nulls():
        return None
    columns = frame.get_columns()
    if gaps and any(column.has_nulls() for column in compress(columns, is_text)):  # where NA may be a category
        columns = read(ignore_errors=True).get_columns()
    codes, texts = factorize(pl.concat([pl.Series(dtype=pl.String), *compress(columns, is_text)]))
    codes, texts = codes.reshape(-1, rows), texts.str.strip_chars()
    if is_text.all() and ((texts == "").to_numpy()[codes[-1]].any() or (texts == layout.names[0]).any()):
        return None  # some row may be empty, or the header again
    numbers = pl.DataFrame(list(compress(columns, ~is_text))).to_numpy(order="c").reshape(rows, -1)
    return _Block(piece.line + np.arange(rows), np.zeros(0, int), is_text, numbers, codes, texts)


def _rows(piece: Piece, layout: Layout, name: str) -> tuple[pl.Series, np.ndarray, np.ndarray, np.ndarray]:
    """All cells, where each data row starts among them, those rows' lines, and the lines of empty rows."""
    content, row_end = piece.content, layout.delimiter + _ROW_END + layout.delimiter
    quoted = b'"' in content
    cells = split(content.replace(b"\n", row_end.encode()), layout.delimiter, quoted).rechunk()
    ends = (cells == _ROW_END).arg_true().to_numpy().astype(np.int64)
    lines = piece.line + np.arange(len(ends))
    if quoted and content.count(b"\n") > len(ends):  # some cells hold line breaks
        lines += np.append(
            0, cells.str.count_matches(row_end, literal=True).fill_null(0).cum_sum().to_numpy()[ends[:-1]]
        )
        cells = cells.str.replace_all(row_end, "\n", literal=True)
    starts, width = np.append(0, ends[:-1] + 1)[: len(ends)], len(layout.names)
    is_blank = (ends - starts == 1) & cells.is_null().to_numpy()[starts]
    if b" " in content:
        cells = cells.str.strip_chars()
    filled = np.append(0, np.cumsum((cells != "").fill_null(False).to_numpy(), dtype=np.int32))
    is_empty = filled[ends] == filled[starts]
    is_blank |= is_empty & (ends - starts == 1) & (width > 1 or not quoted)
    is_empty &= ~is_blank & (width > 1)  # a lone "" is how a table of one column writes a missing cell
    kept = ~(is_blank | is_empty)
    is_ragged = (ends - starts < width) | (filled[ends] > filled[np.minimum(ends, starts + width)])
    for row in np.flatnonzero(kept & is_ragged)[:1]:
        others = "the header" if layout.has_header else "the others"
        unclosed = cells[starts[row] : ends[row]].str.starts_with('"').any()
        cause = f"this row has {ends[row] - starts[row]} cells and {others} {width}"
        refuse(name, lines[row], "a quote is never closed" if unclosed else cause)
    if layout.has_header and width > 1:  # files that were joined repeat their header
        for row in np.flatnonzero(kept & (cells.gather(starts) == layout.names[0]).fill_null(False).to_numpy()):
            kept[row] = cells[starts[row] : starts[row] + width].to_list() != layout.names
    return cells, starts[kept], lines[kept], lines[is_empty]


def _by_cells(piece: Piece, layout: Layout, is_text: np.ndarray, name: str) -> _Block:
    """Columns become text where `is_text` says so, and wherever a cell is not a plain number."""
    cells, starts, lines, empty_rows = _rows(piece, layout, name)
    places = starts[:, None] + np.flatnonzero(~is_text)
    digits = cells
    if layout.mark == ",":  # then a point may part thousands, which is for the column to work out
        digits = cells.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    numbers = digits.cast(pl.Float64, strict=False).to_numpy().take(places)
    if len(unread := np.flatnonzero(np.isnan(numbers))):
        is_gap = cells.gather(places.ravel()[unread]).fill_null("").str.to_lowercase().is_in(NO_NUMBER).to_numpy()
        has_text = np.zeros(places.shape[1], bool)
        has_text[unread[~is_gap] % places.shape[1]] = True
        is_text = is_text.copy()
        is_text[~is_text], numbers = has_text, numbers[:, ~has_text]
    places = np.flatnonzero(is_text)[:, None] + starts
    codes, texts = factorize(cells.gather(places.ravel()))
    return _Block(lines, empty_rows, is_text, numbers, codes.reshape(places.shape), texts)


def _read_block(piece: Piece, layout: Layout, name: str, dtype: str, is_text: np.ndarray) -> _Block:
    skipped = max(0, layout.first_line - piece.line)
    content = b"".join(piece.content.split(b"\n", skipped)[skipped:])
    if not content.isascii():
        piece.text(name)
    if layout.delimiter == SPACES:
        content, layout = with_tabs(content), Layout("\t", layout.names, 0, False)
    piece = Piece(with_regular_quotes(content, layout) if b'"' in content else content, piece.line + skipped)
    block = _by_columns(piece, layout, is_text) or _by_cells(piece, layout, is_text, name)
    codes = block.codes.astype(np.min_scalar_type(len(block.texts)))
    return block._replace(numbers=narrowest(block.numbers, dtype), codes=codes)


def _joined(pieces: list[Piece]) -> Piece:
    return Piece(b"".join(piece.content for piece in pieces), pieces[0].line)


def _join_pieces(pieces: list[Piece]) -> None:
    """Each call to Polars costs a little for each column, so a large file has larger pieces after its first."""
    size = max(1, min(_MOST_JOINED, len(pieces) // _FEWEST_PIECES))
    for at in range(1, 1 + -(-(len(pieces) - 1) // size)):
        pieces[at : at + size] = [_joined(pieces[at : at + size])]
    if count_byte(pieces[-1].content, b"\n") < _ROWS_WORTH_COLUMNS:  # too few to show what precision they need
        pieces[-2:] = [_joined(pieces[-2:])]


def read_delimited(pieces: list[Piece], layout: Layout, name: str, dtype: str, as_text: Collection[str]) -> Table:
    """Empties `pieces`. The columns in `as_text` are never taken for plain numbers."""
    _join_pieces(pieces)
    read = partial(_read_block, layout=layout, name=name, dtype=dtype)
    blocks = [read(pieces[0], is_text=np.array([column in as_text for column in layout.names]))]
    size = sum(len(piece.content) for piece in pieces)
    blocks += threads.run(partial(read, is_text=blocks[0].is_text), pieces[1:], size)
    is_text = np.any([block.is_text for block in blocks], 0)
    stale = [at for at, block in enumerate(blocks) if (block.is_text != is_text).any()]
    for at, block in zip(stale, threads.run(lambda at: read(pieces[at], is_text=is_text), stale, size)):
        blocks[at] = block
    pieces.clear()

    lines, empty_rows = (np.concatenate([block[part] for block in blocks]) for part in (0, 1))
    recode, distinct = factorize(pl.concat([block.texts for block in blocks]))
    recodes = np.split(recode, np.cumsum([len(block.texts) for block in blocks]))
    texts, names = distinct.to_numpy(), np.array(layout.names, object)

    def cells(at: int) -> Cells:
        return Cells.among(np.concatenate([own.take(block.codes[at]) for own, block in zip(recodes, blocks)]), texts)

    count = int(is_text.sum())
    columns = dict(zip(names[is_text], threads.run(cells, range(count), len(lines) * count * (len(lines) > 5000))))
    numbers = np.empty((len(lines), (~is_text).sum()), np.result_type(*{block.numbers.dtype for block in blocks}))
    row = 0
    while blocks:  # each block is freed as it is copied
        part = blocks.pop(0).numbers
        numbers[row : row + len(part)], row = part, row + len(part)
    plain = {column: at for at, column in enumerate(names[~is_text])}
    numbers = narrowest(numbers, dtype)  # one piece may have asked for more than the whole needs
    return Table(name, layout.names, numbers, plain, columns, lines, mark=layout.mark, empty_rows=empty_rows)
