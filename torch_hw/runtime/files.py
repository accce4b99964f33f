"""Whole-file reads and all-or-nothing writes."""

import bz2
import gzip
import lzma
import os
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from torch_hw.runtime import memory
from torch_hw.runtime.errors import InputError

PathLike = str | os.PathLike[str]
COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PIECE = 16 << 20
_BYTES_TO_PARSE_A_BYTE = 3


def read_bytes(path: PathLike) -> bytearray:
    """A data file's bytes, unpacked if its name says so, without a UTF-8 byte-order mark."""
    content = bytearray()
    try:
        _check_size(path, os.stat(path).st_size)
        with COMPRESSED.get(Path(path).suffix.lower(), open)(path, "rb") as file:
            while piece := file.read(_PIECE):
                if b"\0" in piece:
                    raise InputError(f"{path}: this is binary or UTF-16 data; save it as UTF-8 text")
                content += piece
                _check_size(path, len(content))
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if content.startswith(b"\xef\xbb\xbf"):
        del content[:3]
    return content


def _check_size(path: PathLike, size: int) -> None:
    memory.require(size * _BYTES_TO_PARSE_A_BYTE, f"{path}: reading it", "use a sample of its rows")


def line_at(content: bytes | bytearray, offset: int) -> int:
    """The number of the line that holds a byte, whichever line ends the file uses."""
    feeds, returns, pairs = (content.count(end, 0, offset) for end in (b"\n", b"\r", b"\r\n"))
    return 1 + feeds + returns - pairs


def decode(content: bytes | bytearray, path: PathLike, start: int = 0, stop: int | None = None) -> str:
    try:
        return content[start:stop].decode()
    except UnicodeDecodeError as error:
        line = line_at(content, start + error.start)
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


@contextmanager
def atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that appears under its name only once it is whole and on disk."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write(path: PathLike, content: bytes | str) -> None:
    with atomic(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
