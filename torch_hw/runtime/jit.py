"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Loops allocate nothing, so reference counting (_nrt) is off: it would cost two calls per array per helper.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


@cache
def _helpers_stamp() -> float:
    here = Path(__file__).parent
    return sum(
        sorted(file.stat().st_mtime for folder in (here, here.with_name("loops")) for file in folder.glob("*.py"))
    )


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, without the GIL and without bounds checks: callers validate."""
    try:
        loop = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder to cache in, as in a read-only install with no home
        return numba.njit(**_OPTIONS)(function)
    # Numba watches only the loop's own file, and would keep stale copies of helpers from other files.
    with suppress(AttributeError):
        loop._cache._cache_file._source_stamp = loop._cache._cache_file._source_stamp, _helpers_stamp()
    return loop


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that only other compiled loops call, and merge it into them."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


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
