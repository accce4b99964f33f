"""A bar with the time left, where stderr is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from torch_hw.runtime.context import Progress


@contextmanager
def progress_bar(label: str, shown: bool = True) -> Iterator[Progress | None]:
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    with tqdm(total=1, desc=label, bar_format=layout, leave=False, smoothing=0) as bar:

        def advance(share: float) -> None:
            with bar.get_lock():
                bar.update(max(0, min(share, 1 - bar.n)))

        yield advance
