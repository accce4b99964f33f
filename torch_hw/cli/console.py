"""Argument parsing, notes and progress, as every command does them."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NoReturn

from torch_hw.runtime.context import Progress
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import on_first_compile
from torch_hw.runtime.notes import note


class Parser(argparse.ArgumentParser):
    def __init__(self, program: str, description: str) -> None:
        super().__init__(program, description=description, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-[\d.=]")  # values such as -1e-3 and -1=2 are not flags

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        """`--max_depth` is taken for `--max-depth`."""
        _announce_compiling()
        return self.parse_args([re.sub(r"^--\w+", lambda flag: flag[0].replace("_", "-"), text) for text in arguments])


@cache
def _announce_compiling() -> None:
    on_first_compile(
        lambda: note("compiling the inner loops for this kind of job; it takes a few seconds, and only once")
    )


@contextmanager
def progress_bar(label: str, shown: bool = True) -> Iterator[Progress | None]:
    if not (shown and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1, desc=label, bar_format=layout, leave=False) as bar:

        def advance(share: float) -> None:
            with bar.get_lock():
                bar.update(max(0, min(share, 1 - bar.n)))

        yield advance
