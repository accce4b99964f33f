"""A data file's bytes: unpacked, in UTF-8, and in pieces that end with a line."""

import bz2
import codecs
import gzip
import hashlib
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from torch_hw.runtime import memory
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

PIECE_BYTES = 1 << 20
LONGEST_CELL_LINES = 200
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BYTES_TO_PARSE_A_BYTE = 3


def refuse(name: PathLike, line: int | None, cause: str) -> NoReturn:
    raise InputError(f"{name}{'' if line is None else f', line {line}'}: {cause}") from None


def count_byte(content: bytes, byte: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(byte)))


class Piece(NamedTuple):
    """Whole lines, each of which ends in a line feed."""

    content: bytes
    line: int  # the number of the first

    def line_at(self, offset: int) -> int:
        return self.line + self.content.count(b"\n", 0, offset)

    def text(self, name: PathLike, start: int = 0, stop: int | None = None) -> str:
        try:
            return self.content[start:stop].decode()
        except UnicodeDecodeError as error:
            cause = "this is not UTF-8 text; name its encoding, as in --encoding cp1252, or save it as UTF-8"
            refuse(name, self.line_at(start + error.start), cause)


class Source:
    """A file, `-` for stdin, or given `content`. It is read once, so a pipe serves as well."""

    def __init__(
        self, path: PathLike, encoding: str | None = None, content: bytes | None = None, hashed: bool = False
    ) -> None:
        self.path, self.name, self.encoding = path, "stdin" if path == "-" else str(path), encoding
        self.suffixes = Path(self.name.lower()).suffixes
        self._hash, self._blocks = hashlib.sha256() if hashed else None, self._read(content)
        self._first = next(self._blocks, b"")

    @property
    def digest(self) -> str:
        """SHA-256 of the unpacked content, once that has been read."""
        assert self._hash
        return self._hash.hexdigest()

    @property
    def head(self) -> bytes:
        """The first bytes, by which to tell the format."""
        return self._first.decode(self._codec(), "replace").lstrip("\ufeff").encode() if self.encoding else self._first

    def _codec(self) -> str:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is not an encoding; try cp1252, latin-1 or utf-16") from None
        return self.encoding or "utf-8"

    def _read(self, content: bytes | None) -> Iterator[bytes]:
        try:
            if content is not None or self.path == "-":
                opened: Any = nullcontext(sys.stdin.buffer if content is None else io.BytesIO(content))
            else:
                opened = _UNPACKERS.get(Path(self.path).suffix.lower(), open)(self.path, "rb")
            with opened as file:
                yield file.read(PIECE_BYTES).removeprefix(codecs.BOM_UTF8)
                yield from iter(lambda: file.read(PIECE_BYTES), b"")
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            refuse(self.name, None, str(getattr(error, "strerror", None) or error))

    def _all_blocks(self, held: bool) -> Iterator[bytes]:
        size, on_disk = 0, os.path.getsize(self.path) if os.path.isfile(self.path) else 0
        for block in chain([self._first], self._blocks):
            size += len(block)
            if held:
                needed = max(size, on_disk) * _BYTES_TO_PARSE_A_BYTE
                memory.require(needed, f"{self.name}: reading it", "use a sample of its rows")
            if self._hash:
                self._hash.update(block)
            yield block

    def binary(self) -> io.BytesIO:
        return io.BytesIO(b"".join(self._all_blocks(held=True)))

    def pieces(self, held: bool = True) -> Iterator[Piece]:
        """The text. `held` says that the caller keeps all of it, so a file too large for that is refused."""
        decoder, rest, line = codecs.getincrementaldecoder(self._codec())(), b"", 1
        for block in chain(self._all_blocks(held), [None]):
            try:
                text = decoder.decode(block or b"", block is None).encode() if self.encoding else block or b""
            except UnicodeError as error:
                before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
                refuse(self.name, line + (rest + before).count(b"\n"), f"this is not {self.encoding} text")
            if b"\0" in text:
                refuse(self.name, None, "this is binary or UTF-16 data; save it as UTF-8, or give --encoding utf-16")
            text = (rest + text).removeprefix(codecs.BOM_UTF8)
            end = len(text) if block is None else _last_row_end(text)
            content, rest = text[:end], text[end:]
            if b"\r" in content:
                content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if content:
                yield Piece(content if content.endswith(b"\n") else content + b"\n", line)
                line += count_byte(content, b"\n")


def _last_row_end(text: bytes) -> int:
    """After the last line that does not end inside quotes. Failing that, a quote is stray, and any line will do."""
    last = end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
    quotes = count_byte(text[:end], b'"') if b'"' in text else 0
    for _ in range(LONGEST_CELL_LINES):
        if not quotes % 2:
            return end
        start = text.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - text.count(b'"', start, end), start
    return last
