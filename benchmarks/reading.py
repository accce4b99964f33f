"""A CSV file into features, beside bare `pandas.read_csv`. The peak is that of a new process. Needs Linux."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import Files
from benchmarks.timing import Table, best_time, duration, figure, peak_of, verdict
from torch_hw.data.reading import read_training
from torch_hw.data.source import Source


def _numbers(rows: int, columns: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.standard_normal((rows, columns)).round(5)).add_prefix("x")


def _pixels(rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.integers(0, 256, (20_000, 784))).add_prefix("pixel")


def _categories(rng: np.random.Generator) -> pd.DataFrame:
    names = np.array([f"category_{number}" for number in range(300)])
    return pd.DataFrame({f"c{at}": names[rng.integers(0, 3 + 15 * at, 200_000)] for at in range(20)})


def _sentences(rng: np.random.Generator) -> pd.DataFrame:
    words = np.array(["".join(rng.choice(list("etaoinshrdlucm"), rng.integers(2, 9))) for _ in range(30_000)], object)
    return pd.DataFrame({"text": map(" ".join, words[(30_000 ** rng.random((250_000, 30))).astype(int)])})


TABLES = {
    "100,000 x 50 numbers": partial(_numbers, 100_000, 50),
    "1,500,000 x 4 numbers": partial(_numbers, 1_500_000, 4),
    "20,000 x 784 pixels": _pixels,
    "200 x 20,000 numbers": partial(_numbers, 200, 20_000),
    "200,000 x 20 categories": _categories,
    "250,000 texts of 30 words": _sentences,
}


def read(path: Path) -> None:
    read_training(Source(path), "float32")


def _peak(path: Path, start: Path) -> int:
    read(start)
    return peak_of(partial(read, path))[1]


def run(files: Files, table: Table) -> None:
    path, start, rng = files.scratch / "table.csv", files.scratch / "start.csv", np.random.default_rng(0)
    for job in filter(table.wants, TABLES):
        frame = TABLES[job](rng)
        frame = frame.assign(label=rng.choice(["no", "yes"], len(frame)))
        frame.to_csv(path, index=False)
        frame.head(len(frame) // 50).to_csv(start, index=False)
        ours, theirs = (best_time(partial(call, path))[0] for call in (read, pd.read_csv))
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            peak = pool.submit(_peak, path, start).result() / path.stat().st_size
        table.row(
            {
                "Table": job,
                "File": f"{path.stat().st_size / 1e6:.0f} MB",
                "torch_hw": duration(ours),
                "pandas": duration(theirs),
                "Ratio": f"{figure(theirs / ours)}x",
                "Peak over the file's size": figure(peak),
                "Goals": f"{verdict('1x', ours <= theirs)}, {verdict('4', peak < 4)}",
            }
        )
