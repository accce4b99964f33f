"""Reading and writing libSVM files: `label index:value index:value ...`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from torch_hw.data.checks import as_matrix
from torch_hw.data.formats import libsvm_scan as scanner
from torch_hw.data.labels import Labels, encode, label_array
from torch_hw.data.matrix import Matrix
from torch_hw.data.source import Piece, Source, count_byte, refuse
from torch_hw.data.spelling import meaning
from torch_hw.runtime import files, threads
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

_VALUES_A_WRITE = 1 << 20
_LARGEST_NARROWED = 1000  # past this a value may be an offset, which float32 would blur
_FAULTS = {
    scanner.BAD_PAIR: "expected index:value but found {!r}",
    scanner.BAD_VALUE: "{!r} has no finite number after its colon",
    scanner.BAD_INDEX: "the index in {!r} is past the limit of 18 digits",
}


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """Sparse rows under the indices that the file uses."""

    X: Matrix  # as wide as the largest index written, plus one
    labels: Labels | None
    zero_line: int | None = None  # the first line that uses index 0

    @property
    def y(self) -> np.ndarray | None:
        return None if self.labels is None else self.labels.values

    def aligned(self, base: int, width: int) -> tuple[Matrix, np.ndarray]:
        """The rows with index `base` as column 0 of `width`, and the indices that fell outside."""
        columns = self.X.indices - base
        inside = (columns >= 0) & (columns <= min(width - 1, np.iinfo(columns.dtype).max))
        return self.X.keep_entries(inside, columns, width), np.unique(self.X.indices[~inside])


@dataclass(frozen=True, eq=False)
class _Block:
    """The rows of one piece."""

    piece: Piece
    label_spans: np.ndarray  # [rows, 2] offsets into the piece
    label_hashes: np.ndarray
    sizes: np.ndarray  # entries in each row
    indices: np.ndarray
    values: np.ndarray
    width: int
    zero_line: int | None


def _read_block(piece: Piece, name: str, dtype: str) -> _Block:
    text = np.frombuffer(piece.content, np.uint8)
    rows = np.empty((count_byte(piece.content, b"\n"), 4), np.int64)
    indices = np.empty(count_byte(piece.content, b":"), np.int64)
    values = np.empty(len(indices))
    fault, offset, count, rising = scanner.scan(text, scanner.powers_of_ten(), rows, indices, values)
    if fault:
        token = piece.content[offset : offset + 40].split()[0]
        refuse(name, piece.line_at(offset), _FAULTS[fault].format(token.decode(errors="replace")))
    spans, ends = rows[:count, :2], rows[:count, 3]
    sizes = np.diff(ends, prepend=0)
    indices, values = indices[: sizes.sum()], values[: sizes.sum()]

    def line_of(entry: np.intp) -> int:
        return piece.line_at(int(spans[np.searchsorted(ends, entry, "right"), 0]))

    if not rising:
        row_of = np.repeat(np.arange(count), sizes)
        order = np.lexsort((indices, row_of))
        indices, values = indices[order], values[order]
        for entry in np.flatnonzero((np.diff(indices) == 0) & (np.diff(row_of) == 0))[:1]:
            refuse(name, line_of(entry), f"index {indices[entry]} appears twice")
    largest = max(values.max(initial=0), -values.min(initial=0))
    if largest > float(np.finfo(dtype).max):
        entry = abs(values).argmax()
        refuse(name, line_of(entry), f"{values[entry]:g} is too large for {dtype}; use dtype float64")
    values = values.astype(dtype if largest < _LARGEST_NARROWED else np.float64, copy=False)
    width = int(indices.max(initial=-1)) + 1
    zero_line = line_of(indices.argmin()) if indices.min(initial=1) == 0 else None
    if not (stored := values != 0).all():
        sizes = np.diff(np.searchsorted(np.flatnonzero(stored), ends), prepend=0)
        indices, values = indices[stored], values[stored]
    indices = indices.astype(np.int32) if width < 2**31 else indices
    return _Block(piece, spans, rows[:count, 2], sizes, indices, values, width, zero_line)


def _read_labels(blocks: Sequence[_Block], name: str) -> Labels | None:
    spans = np.concatenate([block.label_spans for block in blocks])
    ends = np.cumsum([len(block.sizes) for block in blocks])

    def piece_of(row: np.intp) -> Piece:
        return blocks[int(np.searchsorted(ends, row, "right"))].piece

    bare = spans[:, 0] == spans[:, 1]
    if bare.all():
        return None
    if bare.any():
        row = np.argmax(bare != bare[0])
        refuse(
            name,
            piece_of(row).line_at(spans[row, 0]),
            f"this row has {'no' if bare[row] else 'a'} label, unlike the first row",
        )
    codes, distinct = encode(np.concatenate([block.label_hashes for block in blocks]))
    first = np.empty(len(distinct), np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    spellings = [piece_of(row).text(name, *spans[row]) for row in first]
    words = [at for at, text in enumerate(spellings) if isinstance(meaning(text), str)]
    counts, sizes = np.bincount(codes), np.concatenate([block.sizes for block in blocks])
    for at in words:
        text, row = spellings[at], first[at]
        stray = len(words) < len(spellings) and counts[at] == 1 and (len(words) == 1 or not sizes[row])
        if stray or "," in text or text.lower().lstrip("+-") in ("nan", "inf") or not text.isprintable():
            refuse(
                name,
                piece_of(row).line_at(spans[row, 0]),
                f"{text[:40]!r} is not a label: a row has one number or word",
            )
    return Labels.from_text(spellings, codes)


def parse_libsvm(pieces: Sequence[Piece], name: str, dtype: str) -> IndexedRows:
    blocks = threads.run(
        partial(_read_block, name=name, dtype=dtype), pieces, sum(len(piece.content) for piece in pieces)
    )
    if not any(len(block.sizes) for block in blocks):
        refuse(name, None, "the file has no rows")
    sizes, indices, values = (
        np.concatenate([getattr(block, part) for block in blocks]) for part in ("sizes", "indices", "values")
    )
    shape = (len(sizes), max(block.width for block in blocks))
    X = Matrix.csr(shape, values, indices, np.append(0, np.cumsum(sizes)))
    return IndexedRows(X, _read_labels(blocks, name), next(filter(None, (block.zero_line for block in blocks)), None))


def load_libsvm(
    path: PathLike, n_features: int | None = None, zero_based: bool = False, dtype: str = "float64"
) -> tuple[Any, np.ndarray | None]:
    """Read a libSVM file as a SciPy CSR matrix and a NumPy array of labels (None if it has none).

    `n_features` widens the matrix, as a test file may need. Column 0 is index 1 unless `zero_based`.
    """
    rows = parse_libsvm(list(Source(path).pieces()), str(path), np.dtype(dtype).name)
    base = 0 if zero_based else 1
    if base and rows.zero_line:
        raise InputError(f"{path}, line {rows.zero_line}: index 0 is used; pass zero_based=True")
    width = max(0, rows.X.width - base)
    if n_features is not None and n_features < width:
        raise InputError(f"{path}: the file has {width} features, more than n_features={n_features}")
    X = rows.X.astype(dtype)
    np.subtract(X.indices, base, out=X.indices)
    X = Matrix.csr((len(X), n_features or width), X.values, X.indices, X.indptr)
    return X.to_scipy(), rows.y


def _label_texts(y: np.ndarray) -> list[str]:
    texts = [str(int(label) if isinstance(label, bool) else label) for label in y.tolist()]
    codes, distinct = encode(np.array(texts))
    for label in distinct.tolist():
        if re.search(r"[\s:#,]|^$|^[+-]?(nan|inf)$", label.lower()) or not label.isprintable():
            raise InputError(f"the label {label!r} cannot be written in libSVM format, which allows one word")
    if merged := Labels.from_text(distinct.tolist(), codes).merged:
        raise InputError(f"a libSVM file would read the label {merged[0]}; rename one of them")
    return texts


def save_libsvm(path: PathLike, X: Any, y: Any = None) -> None:
    """Write rows as a libSVM file with indices from 1. `y` may be left out."""
    matrix = X if isinstance(X, Matrix) else as_matrix(X, "float64")
    labels = [""] * len(matrix) if y is None else _label_texts(label_array(y, len(matrix)))
    with files.atomic(path) as file:
        for span in threads.spans(len(matrix), int(_VALUES_A_WRITE / (1 + matrix.row_size))):
            rows = matrix.take(span).to_sparse()
            if y is None and not np.diff(rows.indptr).all():
                raise InputError("a row of zeros cannot be written without a label; pass y")
            entries = zip(rows.indices.tolist(), rows.values.tolist())
            pairs = [f"{index + 1}:{value!r}".removesuffix(".0") for index, value in entries]
            bounds = pairwise(rows.indptr.tolist())
            lines = (" ".join([label, *pairs[a:b]]).lstrip() + "\n" for label, (a, b) in zip(labels[span], bounds))
            file.write("".join(lines).encode())
