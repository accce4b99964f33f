"""Text tables as a strict parser needs them: one kind of delimiter, and quotes only around whole cells."""

import re
from collections.abc import Iterable

from torch_hw.data.formats.layout import Layout, split_line
from torch_hw.data.source import LONGEST_CELL_LINES
from torch_hw.data.strings import split


def join_cells(cells: Iterable[str], delimiter: str) -> str:
    return delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)


def with_regular_quotes(content: bytes, layout: Layout) -> bytes:
    """Rewrite the lines that a strict parser would misread, and keep every line's number.

    A quote runs on to later lines only where that makes one row of the right width, and those lines are not
    rows already. So a stray quote stays in its cell.
    """
    gap, width = re.escape(layout.delimiter), len(layout.names)
    cell = rf'(?:"(?:[^"]|"")*"|[^"{gap}]*)'
    series = split(content, "\n", quoted=False).fill_null("")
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


def with_tabs(content: bytes) -> bytes:
    """Cells that white space parts, parted by single tabs."""
    lines = split(content, "\n", quoted=False).fill_null("")
    if b'"' in content:
        lines = lines.str.extract_all(r'"(?:[^"]|"")*"|\S+').list.join("\t")
    else:
        lines = lines.str.strip_chars().str.replace_all(r"[ \t]+", "\t")
    return (lines.str.join("\n").item() + "\n").encode()
