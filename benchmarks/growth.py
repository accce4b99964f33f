"""Time and peak memory at ten times the rows. Each job has its own process. Needs Linux."""

import logging
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

from benchmarks.datasets import Files, census, dense, words
from benchmarks.timing import Table, duration, peak_of, verdict
from torch_hw import AutoClassifier, GridSearch, KernelPerceptron, KernelSVM, LinearSVM, NaiveBayes, TreeEnsembleSVM

_BUDGET = 2 * 10**9
_SPARSE = partial(words, columns=100_000)
_JOBS = {
    "SVM search, sparse, 50 values a row": (GridSearch(LinearSVM()), _SPARSE, 1_000_000),
    "SVM search, dense, 20 columns": (GridSearch(LinearSVM()), partial(dense, columns=20), 1_000_000),
    "naive Bayes search, sparse, 50 values a row": (GridSearch(NaiveBayes()), _SPARSE, 1_000_000),
    "AutoClassifier, dense, 20 columns": (AutoClassifier(), partial(dense, columns=20), 1_000_000),
    "kernel SVM search, dense, 20 columns": (GridSearch(KernelSVM()), partial(dense, columns=20), 30_000),
    "ensemble fit, indicators": (TreeEnsembleSVM(), census, 1_000_000),
    "perceptron fit, indicators": (KernelPerceptron(), census, 100_000),
}


def _measure(model: Any, make: Any, rows: int) -> tuple[float, int, int]:
    """Seconds, the peak beyond the imports and the data, and the data's size."""
    logging.getLogger("torch_hw").setLevel(logging.ERROR)
    getattr(model, "estimator", model).set_params(device="cpu", memory_budget=_BUDGET)
    X, y, _, _ = make(rows)
    model.fit(X[:2000], y[:2000])
    size = sum(part.nbytes for part in ((X.data, X.indices, X.indptr) if hasattr(X, "indptr") else (X,)))
    return *peak_of(partial(model.fit, X, y)), size


def run(files: Files, table: Table) -> None:
    for job, (model, make, rows) in _JOBS.items():
        if not table.wants(job):
            continue
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            (short, low, _), (long, peak, size) = pool.map(partial(_measure, model, make), [rows // 10, rows])
        table.row(
            {
                "Job, with a 2 GB budget": job,
                "Rows": f"{rows // 10:,} → {rows:,}",
                "Time": f"{duration(short)} → {duration(long)} ({long / short:.0f}x)",
                "Peak beyond the data": f"{low / 1e6:,.0f} → {peak / 1e6:,.0f} MB",
                "Data": f"{size / 1e6:,.0f} MB",
                "Goal": verdict("budget + 2 x data", peak <= _BUDGET + 2 * size),
            }
        )
