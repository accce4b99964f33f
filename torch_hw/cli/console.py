"""Argument parsing and notes, as every command does them."""

import argparse
import os
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import on_first_compile
from torch_hw.runtime.notes import note

COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}


class Parser(argparse.ArgumentParser):
    def __init__(self, program: str, description: str) -> None:
        super().__init__(program, description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        """`--max_depth` is taken for `--max-depth`, and a value such as -1e-3 or -1=2 is no flag."""
        _announce_compiling()
        texts = [re.sub(r"^--\w+", lambda flag: flag[0].replace("_", "-"), text) for text in arguments]
        padded = {f" {text}": text for text in texts if re.match(r"-[\d.=]", text)}  # which argparse takes for a value

        def restored(value: Any) -> Any:
            return list(map(restored, value)) if isinstance(value, list) else padded.get(value, value)

        args = self.parse_args([f" {text}" if f" {text}" in padded else text for text in texts])
        return argparse.Namespace(**{name: restored(value) for name, value in vars(args).items()})


def new_file(path: str) -> str:
    if os.path.lexists(path):
        raise InputError(f"{path}: this file already exists; remove it or choose another name")
    return path


@cache
def _announce_compiling() -> None:
    on_first_compile(
        lambda: note("compiling the inner loops for this kind of job; it takes a few seconds, and only once")
    )
