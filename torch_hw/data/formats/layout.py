"""A text table's delimiter and header, from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch_hw.data.numerals import NO_NUMBER, Mark, is_number, read_number, shown_mark
from torch_hw.data.source import Piece, refuse
from torch_hw.data.table import name_key

SPACES, UNDELIMITED = " ", "\x1f"
_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # a tie goes to the earlier, which is the rarer within cells
_HEAD_LINES, _HEAD_BYTES, _JUDGED_COLUMNS, _MARK_CELLS = 200, 1 << 15, 200, 4000
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    first_line: int  # of the data
    has_header: bool
    mark: Mark = None  # the decimal mark that the first rows show


def split_line(line: str, delimiter: str) -> list[str]:
    """A quote that does not enclose a whole cell is part of the text."""
    if '"' not in line:
        return line.split() if delimiter == SPACES else [cell.strip() for cell in line.split(delimiter)]
    gap = re.escape(delimiter)
    pattern = (
        r'("(?:[^"]|"")*")(?!\S)|(\S+)'
        if delimiter == SPACES
        else rf'(?:^|{gap})(?: *("(?:[^"]|"")*") *(?={gap}|\Z)|([^{gap}]*))'
    )
    # The space keeps an empty first cell apart from the delimiter after it.
    return [(quoted[1:-1].replace('""', '"') or bare).strip() for quoted, bare in re.findall(pattern, " " + line)]


def _head(piece: Piece, name: str) -> list[tuple[int, str]]:
    """The first lines that are not blank, with their numbers. A quoted cell's lines are joined."""
    lines: list[tuple[int, str]] = []
    start = 0
    for number in range(piece.line, piece.line + _HEAD_LINES):
        stop = piece.content.find(b"\n", start)
        if stop < 0 or (start > _HEAD_BYTES and len(lines) >= 4):
            break
        line, start = piece.text(name, start, stop), stop + 1
        if lines and lines[-1][1].count('"') % 2 and re.search(r'(^|[,;\t|])"[^"]*(""[^"]*)*\Z', lines[-1][1]):
            lines[-1] = lines[-1][0], f"{lines[-1][1]}\n{line}"
        elif line.strip():
            lines.append((number, line))
    # A quote that nothing closed was stray, and its lines are rows of their own.
    if lines and lines[-1][1].count('"') % 2:
        number, text = lines.pop()
        lines += [(number + at, line) for at, line in enumerate(text.split("\n")) if line.strip()]
    return lines


def _delimiter(lines: Sequence[str], wanted: Collection[str], suffixes: Collection[str]) -> str:
    """The one that reveals the most wanted names, and then cuts the most lines into equally many cells."""
    bare = [_QUOTED.sub("q", line) for line in lines]

    def merit(delimiter: str) -> tuple[int, float]:
        widths = [len(line.split()) if delimiter == SPACES else line.count(delimiter) + 1 for line in bare]
        if max(widths) == 1:
            return 0, 0
        width, count = Counter(width for width in widths if width > 1).most_common(1)[0]
        header = next(at for at, cells in enumerate(widths) if cells > 1 and cells >= width - 1)
        named = max(len(_keys(split_line(line, delimiter)).intersection(wanted)) for line in lines[header : header + 2])
        # Text is full of spaces, so they need to do plainly better than any other delimiter.
        return named, count / len(lines) * (0.6 if delimiter == SPACES else 1)

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS if any(delimiter in line for line in bare)}
    best = max(merits, key=merits.__getitem__, default="\t" if ".tsv" in suffixes else ",")
    alone = any(name_key(line.strip('"')) in wanted for line in lines[:3])
    return UNDELIMITED if alone and merits and not merits[best][0] else best


def _keys(cells: Sequence[str]) -> set[str]:
    return {name_key(cell) for cell in (*cells[:_JUDGED_COLUMNS], *cells[-_JUDGED_COLUMNS:])}


def _is_data(first: list[str], below: Sequence[list[str]]) -> bool:
    """Whether a row is plainly like the rows below it."""
    like = unlike = 0
    numbers = []
    for at in [at for at in range(len(first)) if not _JUDGED_COLUMNS <= at < len(first) - _JUDGED_COLUMNS]:
        column = [row[at] for row in below[:50] if at < len(row) and row[at].lower() not in NO_NUMBER]
        cell = first[at]
        if not column or cell.lower() in NO_NUMBER:
            continue
        if all(map(is_number, column[:5])):
            if not is_number(cell):
                return False
            numbers.append(read_number(cell, ".") or 0)
        elif cell in column:
            like += 1
        elif 2 * len(set(column)) <= len(column):
            unlike += 1
    # Numbers that name columns rise in even steps, as positions, years and wavelengths do.
    steps = {round(b - a, 6) for a, b in pairwise(numbers[:_JUDGED_COLUMNS])}
    named = len(numbers) > 2 and len(steps) == 1 and 0 not in steps and not like
    return not named and like + len(numbers) > unlike


def _header_row(rows: Sequence[Row], width: int, wanted: set[str]) -> int | None:
    """The first row that has the wanted names or, failing that, the first that is no title."""
    named = [len(wanted & _keys(cells)) * (len(cells) >= width - 1) for _, cells in rows[:50]]
    best = named.index(max(named))
    is_alone = len({tuple(cells) for (_, cells), count in zip(rows, named) if count == 1}) == 1
    titles = [len(cells) < width - 1 or sum(map(bool, cells)) <= min(width - 1, 1 + width // 4) for _, cells in rows]
    # A label such as "target" among the data must not pass for the header.
    if named[best] > 1 or (named[best] == 1 and is_alone and not any(map(is_number, rows[best][1]))):
        return best
    first = titles.index(False) if False in titles else 0
    below = [cells for _, cells in rows[first + 1 :]]
    is_short = len(rows[first][1]) < width and len(below) > 1 and not named[first]
    if is_short and not _is_data(below[0], below[1:]) and not all(map(is_number, below[0][:1])):
        first += 1  # a title of several cells, and not a header that leaves the row names unnamed
        below = below[1:]
    return first if not _is_data(rows[first][1], below) or (named[first] and is_alone) else None


def find_layout(piece: Piece, name: str, suffixes: Collection[str], wanted: Collection[str], header: bool) -> Layout:
    """`wanted` are column names to look for. With `header`, the first row is one unless it is plainly data."""
    lines, keys = _head(piece, name), {name_key(column) for column in wanted if not column.isdigit()}
    if not lines:
        refuse(name, None, "the file has no rows")
    delimiter = _delimiter([line for _, line in lines], keys, suffixes)
    # NumPy writes a header as a comment.
    rows = [(number, split_line(line.removeprefix("# "), delimiter)) for number, line in lines]
    rows = [(number, cells) for number, cells in rows if any(cells)] or rows
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    at = _header_row(rows, width, keys) if header else None
    data = [cells for _, cells in rows[0 if at is None else at + 1 :]]
    mark = shown_mark([cell for cells in data for cell in cells[:_JUDGED_COLUMNS]][:_MARK_CELLS])
    if at is None:
        first = next(number for number, line in lines if not line.startswith("#") or line is lines[-1][1])
        width -= all(len(cells) == width and not cells[-1] for cells in data) and width > 1
        return Layout(delimiter, [str(column + 1) for column in range(width)], first, False, mark)
    number, names = rows[at]
    row_names = [cells[0] for cells in data if len(cells) == len(names) + 1]
    if data and len(set(row_names)) >= 0.9 * len(data) and any(cells[-1] for cells in data):
        names = ["", *names]
    while len(names) > 1 and not names[-1] and not any(any(cells[len(names) - 1 :]) for cells in data):
        names = names[:-1]
    names = [" ".join(column.splitlines()) or f"Unnamed: {at}" for at, column in enumerate(names)]
    for twice in [column for column, count in Counter(names).items() if count > 1][:1]:
        refuse(name, number, f"the column name {twice!r} appears twice")
    return Layout(delimiter, names, number + dict(lines)[number].count("\n") + 1, True, mark)
