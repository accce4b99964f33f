"""Whole commands in new processes, beside the script that a scikit-learn user would write."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import SVC

from benchmarks import peers
from benchmarks.datasets import Files
from benchmarks.timing import THREADS, Entry, Table, best_time, duration, verdict
from torch_hw import save_libsvm

_ROOT = Path(__file__).parent.parent
_START = "import pickle, sys\nfrom sklearn.datasets import load_svmlight_file\n"
_START += "model, (X, y) = pickle.load(open(sys.argv[1], 'rb')), load_svmlight_file(sys.argv[2], n_features=122)\n"
_START += "X = X.toarray()\n"
_FIT = _START + "pickle.dump(model.fit(X, y), open('fitted', 'wb'))"
_PREDICT = _START + "print(*model.predict(X), sep='\\n')"


def run(files: Files, table: Table) -> None:
    def command(*arguments: Any, **environment: str) -> None:
        words = [sys.executable, *map(str, arguments)]
        subprocess.run(words, cwd=files.scratch, env=os.environ | environment, check=True, capture_output=True)

    def entry(*arguments: Any) -> Entry:
        return Entry(lambda: command(*arguments))

    def peer(model: Any, data: Path) -> dict[str, Entry]:
        (path := files.scratch / "unfitted").write_bytes(pickle.dumps(model))
        return {"scikit-learn": entry("-c", _FIT, path, data)}

    table.race("cv.py, built-in badges", entry(_ROOT / "cv.py"), {"import torch": entry("-c", "import torch")}, 0.5)
    if table.wants(job := "cv.py, first run with compiling"):
        seconds = best_time(lambda: command(_ROOT / "cv.py", NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=files.scratch)), 1)[0]
        cells = {"job": job, "ours": duration(seconds), "peer": "", "ratio": ""}
        table.row(cells | {"goal": verdict("15 s", seconds < 15), "accuracy": ""})

    whole, some, a9a = files.folder / "a9a", files.scratch / "some", files.a9a.first(8000)
    save_libsvm(some, a9a.X[:, :122], a9a.y)
    contests = {
        "svm": (whole, peers.sgd(), peers.sgd_grid(files.a9a.X, 5, 3), []),
        "kernel-svm": (some, SVC(), {"gamma": [0.03, 0.1]}, ["--gamma", 0.03, 0.1]),
        "perceptron": (some, SVC(), {"gamma": [0.03, 0.1]}, ["--gamma", 0.03, 0.1]),
        "bayes": (whole, BernoulliNB(), {"alpha": [0.1, 1, 10]}, ["--alpha", 0.1, 1, 10]),
        "ensemble": (whole, peers.forest(8), {"max_depth": [4, 8]}, ["--max-depth", 4, 8, "-C", 100, "--rho0", 1e-5]),
    }
    for name, (data, model, grid, flags) in contests.items():
        job = f"--model {name}, {'8,000 rows of ' * (data == some)}{files.a9a_name}"
        theirs = peer(GridSearchCV(model, grid, cv=10, n_jobs=THREADS), data)
        table.race(f"cv.py {job}", entry(_ROOT / "cv.py", data, "--model", name, *flags), theirs)
        table.race(f"train.py {job}", entry(_ROOT / "train.py", data, "--model", name), peer(model, data))
        if table.wants(f"predict {job}"):
            command(_ROOT / "train.py", data, "--model", name, "--out", name)
            peer(model, data)["scikit-learn"].call()
            theirs = {"scikit-learn": entry("-c", _PREDICT, "fitted", files.folder / "a9a.t")}
            table.race(f"predict {job}", entry("-m", "torch_hw", "predict", name, files.folder / "a9a.t"), theirs)
