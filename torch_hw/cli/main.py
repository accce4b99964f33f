"""The process around a command: its signals, its errors and its exit status. Slow imports wait until these are set."""

import gc
import io
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from torch_hw import __version__
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import printable

process_start: float | None = None  # by `time.perf_counter`, where a command is the whole process
_COMMANDS = {
    "train": ("fit", "train one model"),
    "cv": ("fit", "search settings by cross-validation, and refit the best"),
    "predict": ("apply", "print a label for each row of a file"),
    "explain": ("explain", "rank the input columns by importance, or show what decided one row"),
    "transform": ("apply", "write an ensemble's tree votes as a libSVM file"),
    "export": ("stored", "write a model as ONNX, or a linear SVM in LIBLINEAR's format"),
    "report": ("stored", "print a run's summary and draw its plots"),
    "runs": ("stored", "list and compare runs"),
    "repeat": ("fit", "run again what a run folder records"),
    "study": ("study", "run the whole badges study and write its report"),
}
_USAGE = "\n".join(
    [
        "usage: torch-hw COMMAND ...\n",
        *(f"  {name:<10} {purpose}" for name, (_, purpose) in _COMMANDS.items()),
        "\n`torch-hw COMMAND --help` lists a command's options.",
    ]
)


def main(arguments: Sequence[str], program: str | None = None) -> int:
    """Run `COMMAND ...` and return the exit status."""
    command, *rest = arguments or ["--help"]
    try:
        if command in ("-h", "--help", "--version"):
            print(__version__ if command == "--version" else _USAGE)
        elif command not in _COMMANDS:
            raise InputError(f"{command!r} is not a command; choose from {', '.join(_COMMANDS)}")
        else:
            module = import_module(f"torch_hw.cli.{_COMMANDS[command][0]}")
            getattr(module, command)(rest, program or f"torch-hw {command}")
        sys.stdout.flush()
    except BrokenPipeError:
        _drop_output()
        return 141
    except OSError as error:
        _drop_output()
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except InputError as error:
        return _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in ("memory", "new thread")):
            raise
        return _fail("out of memory; lower --memory-budget, or use fewer rows, features or candidates")
    return 0


def _fail(message: str) -> int:
    print("error:", printable(" ".join(message.splitlines())), file=sys.stderr)
    return 1


def _drop_output() -> None:
    """Python would otherwise complain, as it exits, of output that it cannot write."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _stop(number: int, _: object) -> NoReturn:
    """Leave at once: an exception could be swallowed by the compiler, or wait for other threads."""
    if abandon := getattr(sys.modules.get("torch_hw.store.runs"), "abandon_open_folders", None):
        abandon()
    os.write(2, b"\ninterrupted\n")
    os._exit(128 + number)


def run(command: str | None = None) -> NoReturn:
    """The entry point of `torch-hw` and, with a command, of train.py and cv.py."""
    global process_start
    process_start = time.perf_counter()
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # labels come out as the UTF-8 training file spelled them
    gc.set_threshold(200_000)  # the imports make a million lasting objects, which need no collecting
    status = main([command, *sys.argv[1:]], f"{command}.py") if command else main(sys.argv[1:])
    if "triton" not in sys.modules:  # whose bindings would report all that is left as leaks
        gc.freeze()
    sys.exit(status)
