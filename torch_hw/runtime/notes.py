"""Remarks for the user that are not errors. They go to the `torch_hw` logger, and so to stderr."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("torch_hw")


def note(message: str) -> None:
    logger.warning("note: %s", printable(message))


def printable(text: str) -> str:
    """With escapes for the characters that could steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextmanager
def silenced(silent: bool) -> Iterator[None]:
    before, logger.disabled = logger.disabled, silent
    try:
        yield
    finally:
        logger.disabled = before


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items for a one-line message, cut short if there are many."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
