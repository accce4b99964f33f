"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching, config, event

# Loops allocate nothing, so reference counting (_nrt) is off: it would cost two calls per array per helper.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_PACKAGES_WITH_HELPERS = ("runtime", "data", "features", "trees", "backends/cpu")


class _Compiler(event.Listener):
    """Lifts NUMBA_DISABLE_JIT while Numba works for us: the loops use vectors that Python cannot run."""

    depth, disabled = 0, False

    def on_start(self, _: object = None) -> None:
        if not self.depth:
            self.disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
        self.depth += 1

    def on_end(self, _: object = None) -> None:
        self.depth -= 1
        if not self.depth:
            config.DISABLE_JIT = self.disabled


_compiler = _Compiler()
if config.DISABLE_JIT:
    event.register("numba:compiler_lock", _compiler)


@cache
def _helpers_stamp() -> float:
    root = Path(__file__).parent.parent
    return sum(sorted(file.stat().st_mtime for name in _PACKAGES_WITH_HELPERS for file in (root / name).glob("*.py")))


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches only the loop's own file, and would keep stale copies of helpers from other files.
        self._cache_file._source_stamp = self._cache_file._source_stamp, _helpers_stamp()

    def load_overload(self, *arguments: object) -> object:
        try:
            return super().load_overload(*arguments)
        except Exception:  # a damaged file can fail in any way, and compiling again replaces it
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: object) -> None:
        with suppress(Exception):  # a full disk, or a damaged file that cannot be replaced
            super().save_overload(*arguments)


def _dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    _compiler.on_start()
    try:
        return numba.njit(**_OPTIONS, **options)(function)
    finally:
        _compiler.on_end()


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, without the GIL and without bounds checks: callers validate."""
    loop = _dispatcher(function)
    with suppress(RuntimeError):  # no folder to cache in, as in a read-only install with no home
        loop._cache = _Cache(function)
    return cast(Function, loop)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that only other compiled loops call, and merge it into them."""
    return cast(Function, _dispatcher(function, forceinline=True, no_cpython_wrapper=True))


def on_first_compile(callback: Callable[[], None]) -> None:
    """Call `callback` once, if and when a loop turns out not to be cached."""

    class Listener(event.Listener):
        heard = False

        def on_start(self, _: object) -> None:
            if not self.heard:
                self.heard = True
                callback()

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Listener())
