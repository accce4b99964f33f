"""Reading and writing libSVM files: `label index:value index:value ...`."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from torch_hw.data import libsvm_scan as scanner
from torch_hw.data.labels import Labels, encode, label_value
from torch_hw.data.matrix import Matrix, as_matrix
from torch_hw.runtime import files, threads
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

_PIECE = 1 << 20
_LINE_END = re.compile(rb"[\r\n]")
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
class _Piece:
    label_spans: np.ndarray  # [rows, 2] offsets into the file
    label_hashes: np.ndarray
    sizes: np.ndarray  # entries in each row
    indices: np.ndarray
    values: np.ndarray
    width: int
    zero_offset: int | None


class _Parser:
    def __init__(self, content: bytearray, path: PathLike, dtype: str) -> None:
        self.content, self.path, self.dtype = content, path, dtype

    def fail(self, offset: int, cause: str) -> NoReturn:
        raise InputError(f"{self.path}, line {files.line_at(self.content, offset)}: {cause}")

    def read_piece(self, span: tuple[int, int]) -> _Piece | ValueError:
        """Faults are returned, so that the file's first is reported whichever thread finds one first."""
        try:
            return self._read_piece(*span)
        except ValueError as error:
            return error

    def _read_piece(self, start: int, stop: int) -> _Piece:
        text = np.frombuffer(self.content, np.uint8)[start:stop]
        rows = np.empty((np.count_nonzero(text <= ord("\r")), 4), np.int64)
        indices = np.empty(np.count_nonzero(text == ord(":")), np.int64)
        values = np.empty(len(indices))
        fault, offset, count, rising = scanner.scan(text, scanner.powers_of_ten(), rows, indices, values)
        if fault:
            token = self.content[start + offset : start + offset + 40].split(b" ")[0].split(b"\t")[0]
            self.fail(start + offset, _FAULTS[fault].format(token.splitlines()[0].decode(errors="replace")))
        spans, ends = rows[:count, :2] + start, rows[:count, 3]
        sizes = np.diff(ends, prepend=0)
        indices, values = indices[: sizes.sum()], values[: sizes.sum()]

        def row_start(entry: Any) -> int:
            return int(spans[np.searchsorted(ends, entry, "right"), 0])

        if not rising:
            row_of = np.repeat(np.arange(count), sizes)
            order = np.lexsort((indices, row_of))
            indices, values = indices[order], values[order]
            for entry in np.flatnonzero((np.diff(indices) == 0) & (np.diff(row_of) == 0))[:1]:
                self.fail(row_start(entry), f"index {indices[entry]} appears twice")
        with np.errstate(over="ignore"):
            narrowed = values.astype(self.dtype, copy=False)
        for entry in np.flatnonzero(np.isinf(narrowed))[:1]:
            self.fail(row_start(entry), f"{values[entry]:g} is too large for {self.dtype}; use dtype float64")
        width = int(indices.max(initial=-1)) + 1
        zero_offset = row_start(indices.argmin()) if indices.min(initial=1) == 0 else None
        if not (stored := narrowed != 0).all():
            sizes = np.diff(np.searchsorted(np.flatnonzero(stored), ends), prepend=0)
            indices, narrowed = indices[stored], narrowed[stored]
        indices = indices.astype(np.int32) if width < 2**31 else indices
        return _Piece(spans, rows[:count, 2].copy(), sizes, indices, narrowed, width, zero_offset)

    def read_labels(self, spans: np.ndarray, hashes: np.ndarray, sizes: np.ndarray) -> Labels | None:
        bare = spans[:, 0] == spans[:, 1]
        if bare.all():
            return None
        if bare.any():
            row = np.argmax(bare != bare[0])
            self.fail(spans[row, 0], f"this row has {'no' if bare[row] else 'a'} label, unlike the first row")
        codes, distinct = encode(hashes)
        first = np.empty(len(distinct), np.intp)
        first[codes[::-1]] = np.arange(len(codes))[::-1]
        spellings = [files.decode(self.content, self.path, *spans[row]) for row in first]
        words = [at for at, text in enumerate(spellings) if isinstance(label_value(text), str)]
        counts = np.bincount(codes)
        for at in words:
            text = spellings[at]
            stray = len(words) < len(spellings) and counts[at] == 1 and (len(words) == 1 or not sizes[first[at]])
            if stray or "," in text or text.lower().lstrip("+-") in ("nan", "inf") or not text.isprintable():
                self.fail(spans[first[at], 0], f"{text[:40]!r} is not a label: a row has one number or word")
        return Labels.from_text(spellings, codes)


def parse_libsvm(content: bytearray, path: PathLike, dtype: str) -> IndexedRows:
    content += b"\n"
    cuts = [0]
    while cuts[-1] < len(content):
        line_end = _LINE_END.search(content, cuts[-1] + _PIECE)
        cuts.append(line_end.end() if line_end else len(content))
    parser = _Parser(content, path, dtype)
    pieces = []
    for piece in threads.run(parser.read_piece, list(pairwise(cuts)), len(content)):
        if isinstance(piece, ValueError):
            raise piece
        pieces.append(piece)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(piece, name) for piece in pieces])

    sizes = joined("sizes")
    if not len(sizes):
        raise InputError(f"{path}: the file has no rows")
    labels = parser.read_labels(joined("label_spans"), joined("label_hashes"), sizes)
    shape = (len(sizes), max(piece.width for piece in pieces))
    X = Matrix.csr(shape, joined("values"), joined("indices"), np.append(0, np.cumsum(sizes)))
    zero = next((piece.zero_offset for piece in pieces if piece.zero_offset is not None), None)
    return IndexedRows(X, labels, None if zero is None else files.line_at(content, zero))


def load_libsvm(
    path: PathLike, n_features: int | None = None, zero_based: bool = False, dtype: str = "float64"
) -> tuple[Any, np.ndarray | None]:
    """Read a libSVM file as a SciPy CSR matrix and a NumPy array of labels (None if it has none).

    `n_features` widens the matrix, as a test file may need. Column 0 is index 1 unless `zero_based`.
    """
    rows = parse_libsvm(files.read_bytes(path), path, np.dtype(dtype).name)
    base = 0 if zero_based else 1
    if base and rows.zero_line:
        raise InputError(f"{path}, line {rows.zero_line}: index 0 is used; pass zero_based=True")
    width = max(0, rows.X.width - base)
    if n_features is not None and n_features < width:
        raise InputError(f"{path}: the file has {width} features, more than n_features={n_features}")
    X = rows.X
    np.subtract(X.indices, base, out=X.indices)
    X = Matrix.csr((len(X), n_features or width), X.values, X.indices, X.indptr)
    return X.to_scipy(), rows.y


def save_libsvm(path: PathLike, X: Any, y: Any = None) -> None:
    """Write rows as a libSVM file with indices from 1. `y` may be left out."""
    matrix = X if isinstance(X, Matrix) else as_matrix(X, "float64")
    labels = [""] * len(matrix) if y is None else [str(label) for label in np.asarray(y).tolist()]
    if len(labels) != len(matrix):
        raise InputError(f"X has {len(matrix)} rows and y {len(labels)}")
    for label in set(labels):
        if re.search(r"[\s:#,]", label):
            raise InputError(f"the label {label!r} cannot be written in libSVM format, which allows one word")
    with files.atomic(path) as file:
        for span in threads.spans(len(matrix), int(_PIECE / (1 + matrix.row_size))):
            rows = matrix.take(span).to_sparse()
            if y is None and not np.diff(rows.indptr).all():
                raise InputError("a row of zeros cannot be written without a label; pass y")
            entries = zip(rows.indices.tolist(), rows.values.tolist())
            pairs = [f"{index + 1}:{value!r}".removesuffix(".0") for index, value in entries]
            bounds = pairwise(rows.indptr.tolist())
            lines = (" ".join([label, *pairs[a:b]]).lstrip() + "\n" for label, (a, b) in zip(labels[span], bounds))
            file.write("".join(lines).encode())
