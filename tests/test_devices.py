"""The GPU path, as far as it can be shown with no GPU, and then on one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from conftest import needs_cuda
from samples import ESTIMATORS, blobs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_hw import GridSearch, KernelPerceptron, LinearSVM
from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.learners import LEARNERS, model
from torch_hw.loops import blocks

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from torch_hw.loops.scan_triton import scan_kernel

for kind, shrinks in ("*fp32", True), ("*fp64", True), ("*fp32", False):
    constants = {"THRESHOLD": float(shrinks), "SHRINKS": shrinks, "ROWS": 64, "LANES": 8}
    types = {"rows": "i32", "lanes": "i32"} | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, kind) for name in scan_kernel.arg_names}
    source = triton.compiler.ASTSource(scan_kernel, signature, constants)
    print(triton.compile(source, GPUTarget("cuda", %d, 32), {"num_warps": 1}).asm["cubin"][:4])
"""


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_triton_kernel_compiles(architecture, tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE % architecture], env=environment, capture_output=True)
    assert done.stdout.count(b"ELF") == 3, done.stderr.decode()


class Tape(TorchDispatchMode):
    """Records operations and replays them with no Python between, as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output} & set(operation.tags), f"{operation} waits for the device"
        assert "nonzero" not in str(operation)
        assert "lift_fresh" not in str(operation), "a tensor is made on the host"
        result = operation(*args, **kwargs or {})
        self.steps.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        fresh = {}

        def latest(tensor):
            return fresh.get(id(tensor), tensor)

        for operation, args, kwargs, recorded in self.steps:
            args, kwargs = tree_map_only(torch.Tensor, latest, (args, kwargs))
            fresh |= dict(zip(map(id, tree_leaves(recorded)), tree_leaves(operation(*args, **kwargs))))


@pytest.mark.parametrize("kind", [LinearSVM, KernelPerceptron])
@pytest.mark.parametrize("density", [1, 0.02])
@pytest.mark.parametrize("budget", ["auto", 100_000])
def test_a_step_can_be_recorded_once_and_replayed(kind, density, budget, monkeypatch):
    X, y = blobs(150, 200, 3, density)
    estimator = kind(epochs=2, dtype="float64", device="cpu", backend="torch", memory_budget=budget)
    expected, tapes = estimator.fit(X, y).decision_function(X), []

    def record(stepper):
        with Tape() as tape:
            stepper.step(stepper.piece)
        tapes.append(tape)
        return tape

    monkeypatch.setattr(blocks, "_gains_from_a_graph", lambda *_: True)
    monkeypatch.setattr(blocks.Stepper, "_record", record)
    np.testing.assert_allclose(estimator.fit(X, y).decision_function(X), expected, atol=1e-9)
    assert tapes


@pytest.mark.parametrize("name", ["svm", "bayes", "ensemble", "perceptron"])
def test_wide_sparse_rows_are_never_dense_at_once(name):
    X = sp.random(400, 20_000, 0.01, "csr", np.float32, np.random.default_rng(0))
    largest = 0

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            nonlocal largest
            result = operation(*args, **kwargs or {})
            largest = max(largest, result.nbytes if isinstance(result, torch.Tensor) else 0)
            return result

    few = {} if name == "bayes" else {"epochs": 1}
    with Watch():
        ESTIMATORS[name](backend="torch", memory_budget="8MB", **few).fit(X, np.arange(400) % 2).predict(X)
    assert 0 < largest <= 8e6


@pytest.mark.parametrize(("shape", "fits", "device"), [((200, 20), 360, "cpu"), ((60_000, 784), 3600, "cuda")])
def test_auto_takes_a_gpu_only_for_a_large_job(shape, fits, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(model, "named_device", torch.device)
    monkeypatch.setattr(model, "choose_backend", lambda *_: "triton")
    monkeypatch.setattr(model.memory, "default_budget", lambda _: 1 << 35)
    monkeypatch.setattr(model.threads, "count", lambda: 8)
    data = Dataset(Matrix.dense(np.zeros(shape, np.float32)), np.arange(shape[0]) % 2, np.arange(2))
    assert model.choose_device(LEARNERS["svm"], LEARNERS["svm"].settings(), data, fits).type == device


@needs_cuda
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_gpu_gives_the_cpus_table(name):
    X, y = blobs(3000, 20, 3)
    cpu, gpu = (GridSearch(ESTIMATORS[name](dtype="float64", device=d), cv=3).fit(9 * X, y) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.cv_results_["mean_test_score"], cpu.cv_results_["mean_test_score"], atol=2e-3)
    assert gpu.predict(torch.tensor(X).cuda()).is_cuda
