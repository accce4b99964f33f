"""The GPU path, as far as it can be shown with no GPU, and then on one."""

import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from conftest import needs_cuda
from samples import ESTIMATORS, blobs, quick
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_hw import GridSearch, KernelPerceptron, KernelSVM, LinearSVM, backends
from torch_hw.backends.tensors import replay
from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.learners import LEARNERS, training
from torch_hw.learners.base import Size
from torch_hw.runtime.memory import Budget

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from torch_hw.backends.triton.kernel_rows import add_kernel
from torch_hw.backends.triton.scan import scan_kernel

scan, add = {"MARGIN": 1.0, "AVERAGES": True, "BLOCK": 64, "LANES": 1}, {"RBF": True, "LANES": 8, "COLUMNS": 512}
for kernel, constants, pointers, kind in (scan_kernel, scan, 10, "*fp32"), (add_kernel, add, 4, "*fp64"):
    names = enumerate(kernel.arg_names)
    signature = {name: "constexpr" if name in constants else kind if at < pointers else "i32" for at, name in names}
    signature |= {"chosen": "*i64"} if "chosen" in signature else {}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    print(triton.compile(source, GPUTarget("cuda", %d, 32), {"num_warps": 1}).asm["cubin"][:4])
"""


@pytest.mark.parametrize("architecture", [80])
def test_the_triton_kernels_compile(architecture, tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE % architecture], env=environment, capture_output=True)
    assert done.stdout.count(b"ELF") == 2, done.stderr.decode()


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


@pytest.mark.parametrize("kind", [LinearSVM, KernelSVM, KernelPerceptron])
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

    monkeypatch.setattr(replay, "gains_from_a_graph", lambda *_: True)
    monkeypatch.setattr(replay.Stepper, "_record", record)
    np.testing.assert_allclose(estimator.fit(X, y).decision_function(X), expected, atol=1e-9)
    assert tapes


@pytest.mark.parametrize("name", ESTIMATORS)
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


@pytest.mark.parametrize(
    ("shape", "fault", "device"),
    [((200, 20), None, "cpu"), ((60_000, 784), None, "cuda"), ((60_000, 784), "no cc", "cpu")],
)
def test_auto_takes_a_sound_gpu_only_for_a_large_job(shape, fault, device, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(training, "named_device", torch.device)
    monkeypatch.setattr(training, "triton_fault", lambda _: fault)
    monkeypatch.setattr(Budget, "of", lambda _: Budget(1 << 35))
    monkeypatch.setattr(training.threads, "count", lambda: 8)
    data = Dataset(Matrix.dense(np.zeros(shape, np.float32)), np.arange(shape[0]) % 10, np.arange(10))
    svm = LEARNERS["svm"]
    candidates = [svm.resolve(svm.settings(C=1, rho0=0.1), data, {})] * 36
    assert training.choose_device(svm, candidates, data, Size.of(data, 10)).type == device
    assert ("failed a self-test: no cc" in caplog.text) == bool(fault)


def test_the_self_test_notices_a_wrong_kernel(monkeypatch):
    triton = pytest.importorskip("torch_hw.backends.triton")
    device, scan = torch.device("cuda" if torch.cuda.is_available() else "cpu"), triton.TritonBackend.scan
    assert backends.triton_fault.__wrapped__(device) is None
    monkeypatch.setattr(
        triton.TritonBackend, "scan", staticmethod(lambda margins, gram, *rest: scan(margins, 0 * gram, *rest))
    )
    assert "wrong weights" in backends.triton_fault.__wrapped__(device)
    monkeypatch.setattr(triton.TritonBackend, "scan", staticmethod(lambda *_: open("/no/compiler")))  # noqa: SIM115
    assert "FileNotFoundError" in backends.triton_fault.__wrapped__(device)


def test_the_callers_precision_goes_on_following_the_general_setting(path):
    matmul = (torch.backends.cuda if path["device"] == "cuda" else torch.backends.mkldnn).matmul
    matmul.fp32_precision, torch.backends.fp32_precision = "none", "tf32"
    try:
        quick("svm", **path).fit(*blobs())
    finally:
        torch.backends.fp32_precision = "none"
    assert matmul.fp32_precision == "none"


@needs_cuda
@pytest.mark.parametrize("name", ESTIMATORS)
def test_device_memory_is_freed_without_the_cycle_collector(name):
    def held():
        GridSearch(quick(name, device="cuda"), cv=3).fit(*blobs(20_000, 200))
        return torch.cuda.memory_allocated()

    gc.disable()
    try:
        assert held() + 1e6 > max(held(), held())
    finally:
        gc.enable()


@needs_cuda
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_model_opens_without_a_gpu(name):
    X, y = blobs()
    model = quick(name, device="cuda").fit(X, y)
    script = "import pickle, sys; model, X = pickle.load(sys.stdin.buffer); print(model.predict(X).tolist())"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((model, X)), env=environment, capture_output=True
    )
    assert done.stdout.decode().strip() == str(model.predict(X).tolist()), done.stderr.decode()
    assert pickle.loads(pickle.dumps(model)).model_.device.type == "cuda"


@needs_cuda
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_gpu_gives_the_cpus_table(name):
    X, y = blobs(3000, 20, 3)
    cpu, gpu = (GridSearch(quick(name, dtype="float64", device=d), cv=3).fit(9 * X, y) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.cv_results_["mean_test_score"], cpu.cv_results_["mean_test_score"], atol=2e-3)
    assert gpu.predict(torch.tensor(X).cuda()).is_cuda
