import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from torch_hw.cli.main import main

# Made absolute now, since tests change directory.
REAL_DATA = Path(folder).absolute() if (folder := os.environ.get("TORCH_HW_DATA")) else None
HAS_CUDA = torch.cuda.is_available()
if not HAS_CUDA:
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("TORCH_HW_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs a CUDA device")
needs_interpreter = pytest.mark.skipif(HAS_CUDA or not find_spec("triton"), reason="needs Triton's interpreter")
PATHS = [
    pytest.param({"device": "cpu"}, id="numba"),
    pytest.param({"device": "cpu", "backend": "torch"}, id="torch"),
    pytest.param({"device": "cuda"}, id="cuda", marks=needs_cuda),
    pytest.param({"device": "cuda", "backend": "torch"}, id="cuda-torch", marks=needs_cuda),
]
REFERENCE = [
    pytest.param({"device": "cpu", "backend": "reference"}, id="reference"),
    pytest.param({"device": "cuda", "backend": "reference"}, id="cuda-reference", marks=needs_cuda),
]
INTERPRETED = pytest.param({"device": "cpu", "backend": "triton"}, id="triton", marks=needs_interpreter)


@pytest.fixture(params=PATHS)
def path(request):
    """Estimator parameters for each way of running that is fast enough for any test."""
    return request.param


@pytest.fixture(params=[*PATHS, *REFERENCE, INTERPRETED])
def any_path(request):
    return request.param


@pytest.fixture
def real_data():
    if REAL_DATA is None:
        pytest.skip("TORCH_HW_DATA does not name a folder of real data")
    return REAL_DATA


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run `torch-hw ...` in a scratch folder. Returns stdout, or with `fails` the one line of the error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert (status != 0) == fails, err
        if not fails:
            return out
        assert not out
        (line,) = err.splitlines()
        return line

    return run
