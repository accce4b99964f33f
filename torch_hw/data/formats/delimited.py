"""A text table's cells. Polars reads each piece as one long column, so the cost of a cell never depends on the width."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from torch_hw.data.formats.layout import SPACES, Layout, split_line
from torch_hw.data.matrix import narrowest
from torch_hw.data.numerals import NO_NUMBER
from torch_hw.data.source import LONGEST_CELL_LINES, Piece, refuse
from torch_hw.data.table import Cells, Table
from torch_hw.runtime import threads

_ROW_END = "\x1e"  # a cell of its own after each row, which shows how many cells the row had


class _Block(NamedTuple):
    """The rows of one piece."""

    lines: np.ndarray
    empty_rows: np.ndarray
    is_text: np.ndarray  # of each column
    numbers: np.ndarray  # [rows, other columns]
    codes: np.ndarray  # [text columns, rows] indices into `texts`
    texts: pl.Series


def _split(content: bytes, end: str, quoted: bool) -> pl.Series:
    options = {"has_header": False, "separator": "\0", "schema": {"cell": pl.String}, "raise_if_empty": False}
    return pl.read_csv(content, eol_char=end, quote_char='"' if quoted else None, **options)["cell"]  # type: ignore[arg-type]


def factorize(texts: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Each text's index into the distinct texts, and those."""
    categories = pl.Categories.random()
    coded = texts.fill_null("").cast(pl.Categorical(categories))
    return coded.to_physical().to_numpy(), categories.to_series()


def join_cells(cells: Iterable[str], delimiter: str) -> str:
    return delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)


def _with_regular_quotes(content: bytes, layout: Layout) -> bytes:
    """Rewrite the lines that a strict parser would misread, and keep every line's number.

    A quote runs on to later lines only where that makes one row of the right width, and those lines are not
    rows already. So a stray quote stays in its cell.
    """
    gap, width = re.escape(layout.delimiter), len(layout.names)
    cell = rf'(?:"(?:[^"]|"")*"|[^"{gap}]*)'
    series = _split(content, "\n", quoted=False).fill_null("")
    irregular = (~series.str.contains(rf"^{cell}(?:{gap}{cell})*$")).arg_true().to_list()
    if not irregular:
        return content
    lines, done = series.to_list(), 0
    for first in irregular:
        if first < done:
            continue
        cells, done = split_line(lines[first], layout.delimiter), first + 1
        runs_on = lines[first].count('"') % 2 and any(text.startswith('"') for text in cells)
        for last in range(first + 1, min(len(lines), first + LONGEST_CELL_LINES) if runs_on else 0):
            text = "\n".join(lines[first : last + 1])
            if not text.count('"') % 2:
                joined = split_line(text, layout.delimiter)
                apart = all(len(split_line(line, layout.delimiter)) == width for line in lines[first : last + 1])
                if len(joined) == width and not apart:
                    cells, done = joined, last + 1
                break
        spanned = join_cells(cells, layout.delimiter).split("\n")
        lines[first:done] = spanned + [""] * (done - first - len(spanned))
    return ("\n".join(lines) + "\n").encode()


def _with_tabs(content: bytes) -> bytes:
    """Cells that white space parts, parted by single tabs."""
    lines = _split(content, "\n", quoted=False).fill_null("")
    if b'"' in content:
        lines = lines.str.extract_all(r'"(?:[^"]|"")*"|\S+').list.join("\t")
    else:
        lines = lines.str.strip_chars().str.replace_all(r"[ \t]+", "\t")
    return (lines.str.join("\n").item() + "\n").encode()


def _rows(piece: Piece, layout: Layout, name: str) -> tuple[pl.Series, np.ndarray, np.ndarray, np.ndarray]:
    """All cells, where each data row starts among them, those rows' lines, and the lines of empty rows."""
    skipped = max(0, layout.first_line - piece.line)
    content = b"".join(piece.content.split(b"\n", skipped)[skipped:])
    if not content.isascii():
        piece.text(name)
    if layout.delimiter == SPACES:
        content, layout = _with_tabs(content), Layout("\t", layout.names, 0, False)
    quoted, row_end = b'"' in content, layout.delimiter + _ROW_END + layout.delimiter
    content = _with_regular_quotes(content, layout) if quoted else content
    cells = _split(content.replace(b"\n", row_end.encode()), layout.delimiter, quoted).rechunk()
    ends = (cells == _ROW_END).arg_true().to_numpy().astype(np.int64)
    lines = piece.line + skipped + np.arange(len(ends))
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
    for row in np.flatnonzero(
        kept & ((ends - starts < width) | (filled[ends] > filled[np.minimum(ends, starts + width)]))
    )[:1]:
        unclosed = cells[starts[row] : ends[row]].str.starts_with('"').any()
        cause = f"this row has {ends[row] - starts[row]} cells and {'the header' if layout.has_header else 'the others'} {width}"
        refuse(name, lines[row], "a quote is never closed" if unclosed else cause)
    if layout.has_header and width > 1:  # files that were joined repeat their header
        for row in np.flatnonzero(kept & (cells.gather(starts) == layout.names[0]).fill_null(False).to_numpy()):
            kept[row] = cells[starts[row] : starts[row] + width].to_list() != layout.names
    return cells, starts[kept], lines[kept], lines[is_empty]


def _read_block(piece: Piece, layout: Layout, name: str, dtype: str, is_text: np.ndarray) -> _Block:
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
    codes = codes.astype(np.min_scalar_type(len(texts))).reshape(places.shape)
    return _Block(lines, empty_rows, is_text, narrowest(numbers, dtype), codes, texts)


def read_delimited(pieces: list[Piece], layout: Layout, name: str, dtype: str, as_text: Collection[str]) -> Table:
    """Empties `pieces`. The columns in `as_text` are never taken for plain numbers."""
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

    columns = dict(
        zip(names[is_text], threads.run(cells, range(is_text.sum()), len(lines) * is_text.sum() * (len(lines) > 5000)))
    )
    numbers = np.empty((len(lines), (~is_text).sum()), np.result_type(*{block.numbers.dtype for block in blocks}))
    row = 0
    while blocks:  # each block is freed as it is copied
        part = blocks.pop(0).numbers
        numbers[row : row + len(part)], row = part, row + len(part)
    plain = {column: at for at, column in enumerate(names[~is_text])}
    return Table(name, layout.names, numbers, plain, columns, lines, mark=layout.mark, empty_rows=empty_rows)
