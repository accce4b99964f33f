"""What only a real process shows: signals, pipes, limits, start-up and ranks."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from samples import ESTIMATORS, ROOT, TORCH_HW, blobs

from torch_hw import load_model, save_libsvm
from torch_hw.runtime import threads
from torch_hw.runtime.memory import cgroup_limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")
ENDLESS = ["--epochs", "1000000", "--device", "cpu"]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command, **environment):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process):
    out, err = process.communicate(timeout=300)
    assert "Traceback" not in err, err
    return process.returncode, out, err


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def test_the_scripts_load_only_what_their_job_uses(start):
    status, out, err = finish(start(sys.executable, "-X", "importtime", ROOT / "cv.py", "--json"))
    loaded = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert (status, json.loads(out)["model"]) == (0, "svm")
    assert "numba" in loaded
    assert not loaded & {"sklearn", "pandas", "polars", "matplotlib"}


def test_runs_started_together_do_not_collide(start, tmp_path):
    processes = [start(sys.executable, ROOT / "train.py", "--json", "--seed", str(seed)) for seed in range(3)]
    runs = [json.loads(finish(process)[1])["run"] for process in processes]
    assert [load_model(tmp_path / run).random_state for run in runs] == [0, 1, 2]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_model_and_frees_its_folder(start, cli, tmp_path, sent):
    process = start(*TORCH_HW, "cv", *ENDLESS, "--out", "run")
    wait_for(tmp_path / "run" / ".lock", process)
    time.sleep(0.5)
    assert "another run is writing here" in cli("train", "--out", "run", fails=True)
    process.send_signal(sent)
    assert finish(process)[0] == (130 if sent == signal.SIGINT else -sent)
    assert "No such file" in cli("predict", "run", "rows", fails=True)
    cli("train", "--out", "run")


def test_a_full_disk_leaves_nothing_half_written(start, cli, tmp_path):
    cli("train", "--model", "ensemble", "--out", "earlier")
    capped = ["bash", "-c", 'ulimit -f 16; exec "$@"', "-", *TORCH_HW]
    status, _, err = finish(start(*capped, "train", "--model", "ensemble", "--out", "run"))
    assert (status, err) == (1, "error: run/model.safetensors: File too large\n")
    assert not (tmp_path / "run").exists()
    assert load_model(tmp_path / "earlier").n_trees == 100


def test_a_closed_pipe_is_quiet(start):
    process = start(*TORCH_HW, "train")
    process.stdout.close()
    assert process.wait(300) == 141
    assert "rror" not in process.stderr.read()


def test_a_job_past_a_memory_cap_is_refused_with_a_remedy(start, tmp_path):
    save_libsvm(tmp_path / "data", *blobs(200_000, 1))
    capped = ["bash", "-c", 'ulimit -v 64000000; exec "$@"', "-", *TORCH_HW]
    status, _, err = finish(start(*capped, "train", "data", "--model", "ensemble", "--n-trees", "100000"))
    assert status == 1
    assert "lower n_trees" in err


def test_an_install_with_nowhere_to_cache_runs(start, tmp_path):
    # Files stand where the cache folders would go, which stops even root.
    shutil.copytree(ROOT / "torch_hw", tmp_path / "torch_hw", ignore=shutil.ignore_patterns("__pycache__"))
    for marker in list((tmp_path / "torch_hw").rglob("__init__.py")):
        marker.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], "/dev/null")
    status, out, err = finish(start(*TORCH_HW, "train", **nowhere))
    assert (status, "test accuracy" in out, "compiling" in err) == (0, True, True)


def test_loops_are_compiled_once_and_again_when_a_helper_changes_or_the_cache_is_damaged(start, tmp_path):
    shutil.copytree(ROOT / "torch_hw", tmp_path / "torch_hw", ignore=shutil.ignore_patterns("__pycache__"))

    def compiles(**environment):
        return "compiling" in finish(start(*TORCH_HW, "train", "--model", "bayes", **environment))[2]

    assert (compiles(), compiles()) == (True, False)
    (tmp_path / "torch_hw" / "data" / "rows.py").touch()
    assert compiles(NUMBA_DISABLE_JIT="1")
    for suffix in "nbc", "nbi":
        for file in tmp_path.rglob(f"*.{suffix}"):
            file.write_bytes(file.read_bytes()[:50])
        assert (compiles(), compiles()) == (True, False)


def test_a_child_forked_after_a_fit_can_fit(start):
    script = """
import multiprocessing, numpy as np, torch_hw
X = np.random.default_rng(0).normal(size=(2000, 100))
def fit(kind):
    return torch_hw.GridSearch(kind(), cv=2).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0)
kinds = torch_hw.KernelPerceptron, torch_hw.NaiveBayes
scores = list(map(fit, kinds))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(np.allclose(pool.map_async(fit, kinds).get(120), scores, atol=0.01))
"""
    assert finish(start(sys.executable, "-c", script))[1] == "True\n"


def test_a_run_killed_while_it_writes_does_not_block_its_folder(start, cli):
    script = "import os, sys, torch_hw.cli.record as r, torch_hw.cli.main as m\n"
    script += "r.save_model = lambda *_: os._exit(9); m.run()"
    assert finish(start(sys.executable, "-c", script, "cv", "--out", "run"))[0] == 9
    cli("train", "--out", "run")
    assert sorted(os.listdir("run")) == ["metrics.json", "model.safetensors", "settings.json"]


def test_the_memory_limit_is_that_of_the_processs_own_group(tmp_path):
    for name, text in {
        "a/b/memory.max": "max",
        "a/memory.max": "500",
        "memory/c/memory.limit_in_bytes": "70",
        "d/memory.max": "1",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "own").write_text("0::/a/b\n4:memory:/c\n3:cpu:/d\n")
    assert list(cgroup_limits(tmp_path / "own", tmp_path)) == [500, 70]


@pytest.fixture
def ranks(start):
    def ranks(*arguments_by_rank):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        team = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": str(len(arguments_by_rank))}
        return [
            start(*TORCH_HW, "cv", *arguments, RANK=str(rank), GLOO_SOCKET_IFNAME="lo", **team)
            for rank, arguments in enumerate(arguments_by_rank)
        ]

    return ranks


def test_torchrun_gives_the_single_process_table_for_every_model(start, cli, tmp_path):
    X, y = blobs(150, 5, 3)
    save_libsvm("data", 30 * X, y)
    flags = ["data", "--model", "all", "--folds", "5", "--dtype", "float64", "--n-trees", "10", "--json"]
    alone = json.loads(cli("cv", *flags, "--out", "alone"))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    status, out, err = finish(start(*torchrun, ROOT / "cv.py", *flags, GLOO_SOCKET_IFNAME="lo"))
    assert status == 0, err
    (run,) = (tmp_path / "runs").iterdir()
    assert json.loads(out)["params"] == alone["params"]
    table = pd.read_csv(run / "scores.csv")
    assert set(table.model) == set(ESTIMATORS)
    pd.testing.assert_frame_equal(table, pd.read_csv("alone/scores.csv"))


def test_more_ranks_than_folds(ranks, cli):
    flags = ["--folds", "2", "--dtype", "float64", "--json"]
    outputs = [finish(process)[1] for process in ranks(flags, flags, flags)]
    shared, alone = ([cell["mean"] for cell in json.loads(text)["grid"]] for text in (outputs[0], cli("cv", *flags)))
    np.testing.assert_allclose(shared, alone)
    assert outputs[1:] == ["", ""]


def test_a_rank_that_dies_ends_the_job(ranks, tmp_path):
    leader, other = ranks(*[["--epochs", "10000", "--out", "run"]] * 2)
    wait_for(tmp_path / "run", leader)
    other.kill()
    status, _, err = finish(leader)
    assert (status, "lost contact with another rank" in err) == (1, True), err
    assert not (tmp_path / "run").exists()


def test_ranks_with_different_flags_are_refused(ranks):
    for process in ranks(["--seed", "1"], ["--seed", "2"]):
        assert "different data or settings" in finish(process)[2]


def test_tasks_get_one_torch_thread_and_the_callers_setting_comes_back():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert threads.run(lambda _: torch.get_num_threads(), range(20), 1e9) == [1] * 20
        with ThreadPoolExecutor() as pool:
            assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(before)
