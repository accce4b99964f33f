"""Run folders. A folder is claimed before training starts, and one that holds anything is never written to."""

import errno
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from torch_hw.runtime import files
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

MODEL, METRICS, SETTINGS, SCORES = "model.safetensors", "metrics.json", "settings.json", "scores.csv"
HELD_OUT = "held_out.csv"
_LOCK = ".lock"
_open_folders: set["RunFolder"] = set()


class RunFolder:
    """As a context manager: whatever it wrote is removed again unless the block ends normally."""

    def __init__(self, out: PathLike | None, name: str) -> None:
        self.path = Path(out) if out is not None else Path("runs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}"
        self.written: list[Path] = []
        try:
            self.created = self._make(numbered=out is None)
            self._refuse_if_used()
            tempfile.TemporaryFile(dir=self.path).close()
            # The system frees this lock if the process dies, so a killed run does not block its folder.
            self.lock = FileLock(self.path / _LOCK, timeout=0)
            self.lock.acquire()
        except Timeout:
            raise InputError(f"{self.path}: another run is writing here; choose another --out") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot write here ({error.strerror}); choose a folder with --out") from None

    def _make(self, numbered: bool) -> bool:
        """Whether the folder is new."""
        stem = self.path.name
        for number in count(2):
            try:
                self.path.mkdir(parents=True)
                return True
            except FileExistsError:
                if not self.path.is_dir():
                    raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR)) from None
                if not numbered:
                    break
                self.path = self.path.with_name(f"{stem}-{number}")
        return False

    def _refuse_if_used(self) -> None:
        if any(entry.name != _LOCK and not entry.match(files.UNFINISHED) for entry in self.path.iterdir()):
            raise InputError(
                f"{self.path}: this folder already holds files, and a run never overwrites; choose another --out"
            )

    def __enter__(self) -> Self:
        self._refuse_if_used()  # again, now that no other run can be finishing here
        for leftover in self.path.glob(files.UNFINISHED):
            leftover.unlink()
        _open_folders.add(self)
        return self

    def __exit__(self, failure: object, error: BaseException | None, _: object) -> None:
        is_whole = False
        try:
            for path in self.written if failure is None else []:
                _unfinished(path).replace(path)
            is_whole = failure is None
        finally:
            self.close(keep=is_whole)
        if isinstance(error, OSError) and error.filename:
            final_names = {str(_unfinished(path)): str(path) for path in self.written}
            error.filename = final_names.get(error.filename, error.filename)

    def file(self, name: str) -> Path:
        """Where to write a file. It is kept under a hidden name until all are whole, so a killed run blocks nothing."""
        self.written.append(self.path / name)
        return _unfinished(self.path / name)

    def write_json(self, name: str, content: Any) -> None:
        files.write(self.file(name), to_json(content, indent=1) + "\n")

    def close(self, keep: bool) -> None:
        _open_folders.discard(self)
        with suppress(OSError):
            for path in [] if keep else [*self.written, *self.path.glob(files.UNFINISHED)]:
                path.unlink(missing_ok=True)
        self.lock.release()
        with suppress(OSError):
            (self.path / _LOCK).unlink(missing_ok=True)
            if self.created and not keep:
                self.path.rmdir()


def _unfinished(path: Path) -> Path:
    return path.with_name(files.UNFINISHED.replace("*", path.name))


def abandon_open_folders() -> None:
    for folder in list(_open_folders):
        folder.close(keep=False)


def to_json(content: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(json.loads(json.dumps(content), parse_constant=lambda _: None), indent=indent)


def folder_of(run: PathLike) -> Path:
    """A run folder, given as itself or as its model file."""
    return Path(run).parent if Path(run).is_file() else Path(run)


@contextmanager
def stored(run: PathLike, name: str) -> Iterator[Any]:
    """The JSON in one of a run's files. A block that cannot make sense of it fails with a line that names the file."""
    path = folder_of(run) / name
    try:
        yield json.loads(path.read_bytes())
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: this is not the record of a run ({error!r})") from None


def model_path(run: PathLike) -> Path:
    """The model file of a run folder, or `run` itself if it is a file."""
    return Path(run) / MODEL if Path(run).is_dir() else Path(run)
