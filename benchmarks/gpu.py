"""CUDA beside the product's own CPU path."""

from functools import partial
from typing import Any

import torch

from benchmarks.datasets import Files, Split, dense
from benchmarks.timing import Table, best_time, duration, figure, verdict
from torch_hw import GridSearch, KernelPerceptron, LinearSVM, NaiveBayes, TreeEnsembleSVM

_IMAGES, _POINTS = partial(dense, 60_000, 784, 10), partial(dense, 50_000, 100)
_GAMMAS = {"gamma": [0.001, 0.003, 0.01, 0.03]}
# The search, its data, and on an H100 the most seconds and the least ratio wanted.
_JOBS = {
    "SVM, 36 x 10 folds, 60,000 x 784, 10 classes": (GridSearch(LinearSVM()), _IMAGES, (2, 20)),
    "perceptron, 4 gammas x 5 folds, 50,000 x 100": (GridSearch(KernelPerceptron(), _GAMMAS, 5), _POINTS, (2, 1)),
    "naive Bayes, default search, 60,000 x 784": (GridSearch(NaiveBayes()), _IMAGES, None),
    "ensemble, default search, 50,000 x 100": (GridSearch(TreeEnsembleSVM()), _POINTS, None),
}


def _search(search: Any, data: Split, device: str) -> float:
    search.set_params(estimator__device=device).fit(data.X, data.y)
    torch.cuda.synchronize()
    return search.best_score_


def run(files: Files, table: Table) -> None:
    if not torch.cuda.is_available():
        print("No CUDA device.")
        return
    for job, (search, make, goal) in _JOBS.items():
        if table.wants(job):
            data = make()
            (gpu, gpu_score), (cpu, cpu_score) = (
                best_time(partial(_search, search, data, d), 2) for d in ("cuda", "cpu")
            )
            table.row(
                {
                    "Job": job,
                    torch.cuda.get_device_name(): duration(gpu),
                    "CPU": duration(cpu),
                    "Ratio": f"{figure(cpu / gpu)}x",
                    "Goal": verdict("{} s, {}x".format(*goal), gpu < goal[0] and cpu > goal[1] * gpu) if goal else "",
                    "CV accuracy, GPU / CPU": f"{100 * gpu_score:.2f} / {100 * cpu_score:.2f}",
                }
            )
