"""Real files where a folder has them, and seeded generated data."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from torch_hw import load_libsvm, save_libsvm
from torch_hw.data.formats.badges import generated_badges

_CENSUS_FIELDS = (5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 40)  # a9a's layout: 14 fields as 122 indicators


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray

    @classmethod
    def of(cls, X: Any, y: np.ndarray, rows: int) -> "Split":
        return cls(X[:rows], y[:rows], X[rows:], y[rows:])

    def first(self, rows: int) -> "Split":
        return self._replace(X=self.X[:rows], y=self.y[:rows])

    def accuracy(self, model: Any) -> float:
        return float(np.mean(model.predict(self.X_test) == self.y_test))


def _labels(X: Any, classes: int, rng: np.random.Generator) -> np.ndarray:
    """A noisy linear rule."""
    scores = X @ rng.standard_normal((X.shape[1], classes), np.float32)
    scores = (scores - scores.mean(0)) / scores.std(0)
    return (scores + 0.4 * rng.standard_normal(scores.shape, np.float32)).argmax(1)


def dense(rows: int, columns: int, classes: int = 2, test_rows: int = 2000) -> Split:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + test_rows, columns), np.float32)
    return Split.of(X, _labels(X, classes, rng), rows)


def words(rows: int, columns: int, per_row: int = 50, test_rows: int = 2000) -> Split:
    """Sparse rows of about unit length, whose columns are as unevenly used as words."""
    rng, total = np.random.default_rng(0), rows + test_rows
    ranks = np.sort(((columns - per_row) ** rng.random((total, per_row), np.float32)).astype(np.int32), 1)
    indices = rng.permutation(columns).astype(np.int32)[ranks + np.arange(-1, per_row - 1, dtype=np.int32)]
    indices.sort(1)
    values = (0.5 + rng.random(indices.size, np.float32)) / np.float32(per_row**0.5)
    X = sp.csr_matrix((values, indices.ravel(), np.arange(total + 1) * per_row), (total, columns))
    return Split.of(X, _labels(X, 2, rng), rows)


def census(rows: int = 32_560, test_rows: int = 16_281) -> Split:
    """Indicators in a9a's shape."""
    rng, total = np.random.default_rng(0), rows + test_rows
    fields = [rng.choice(size, total, p=rng.dirichlet(np.full(size, 0.5))) for size in _CENSUS_FIELDS]
    indices = (np.column_stack(fields) + np.cumsum([0, *_CENSUS_FIELDS[:-1]])).ravel()
    indptr = np.arange(total + 1) * len(fields)
    X = sp.csr_matrix((np.ones(len(indices), np.float32), indices, indptr), (total, sum(_CENSUS_FIELDS)))
    return Split.of(X, _labels(X, 2, rng), rows)


class Files:
    def __init__(self, folder: Path | None, scratch: Path) -> None:
        self.folder, self.scratch = (folder or scratch).absolute(), scratch
        self.a9a_name = "a9a" if folder else "a9a-like"
        if folder is None:
            generated = census()
            save_libsvm(scratch / "a9a", generated.X, generated.y)
            save_libsvm(scratch / "a9a.t", generated.X_test, generated.y_test)
            (scratch / "badges").mkdir()
            for part in ("train", "test"):
                (scratch / "badges" / f"badges-{part}.txt").write_bytes(generated_badges(part))

    @cached_property
    def a9a(self) -> Split:
        X, y = load_libsvm(self.folder / "a9a", dtype="float32")
        return Split(X, y, *load_libsvm(self.folder / "a9a.t", X.shape[1], dtype="float32"))
