"""Heavy tails under an RBF kernel."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch_hw import GridSearch, KernelPerceptron, KernelSVM, load_model
from torch_hw.data.matrix import Matrix
from torch_hw.features.tails import LogScale


def measurements(rows=1500, seed=0):
    Z = np.random.default_rng(seed).normal(size=(rows, 4))
    return Z, Z[:, 0] - Z[:, 1] + Z[:, 2] * Z[:, 3] > 0


SHAPES = {
    "amounts": lambda Z: 1000 * np.exp(2 * Z),
    "debts": lambda Z: -np.exp(2 * Z),
    "far from zero": lambda Z: 1.7e9 + np.exp(2 * Z),
    "-999 for unknown": lambda Z: np.where(np.random.default_rng(1).random(Z.shape) < 0.06, -999, Z),
}


@pytest.mark.parametrize("learner", [KernelSVM, KernelPerceptron])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_tail_does_not_hide_the_other_rows(learner, shape):
    Z, y = measurements()
    X = SHAPES[shape](Z)
    auto, standard = (learner(scale=scale).fit(X[:1000], y[:1000]) for scale in ("auto", "standard"))
    assert auto.score(X[1000:], y[1000:]) > max(0.83, standard.score(X[1000:], y[1000:]) + 0.05)


@pytest.mark.parametrize("settings", [{"scale": "standard"}, {"scale": "none"}, {"kernel": "linear"}])
def test_only_the_default_scaling_of_rbf_takes_logs(settings):
    Z, y = measurements(300)
    assert "log_scale" in KernelSVM(epochs=1).fit(np.exp(2 * Z), y).module_.state_dict()
    assert "log_scale" not in KernelSVM(epochs=1, **settings).fit(np.exp(2 * Z), y).module_.state_dict()


def test_a_lone_typo_is_no_tail():
    Z, y = measurements(600)
    Z[0, 0] = 99_999
    assert "log_scale" not in KernelSVM(epochs=1).fit(Z, y).module_.state_dict()


@given(st.sampled_from([0, -2000, 1.7e9]), st.sampled_from([1e-2, 1, 1e6]), st.integers(0, 99))
def test_the_unit_and_origin_change_nothing(shift, factor, seed):
    Z, y = measurements(200, seed)
    X = np.exp(2 * Z)
    before, after = (KernelSVM(epochs=5).fit(rows, y).predict(rows) for rows in (X, X * factor + shift))
    assert np.mean(before == after) > 0.97


@given(st.booleans(), st.integers(0, 99))
def test_it_is_the_formula_and_can_be_undone(sparse, seed):
    rng = np.random.default_rng(seed)
    X, table = rng.normal(0, 50, (6, 5)) * (rng.random((6, 5)) < 0.6), rng.normal(size=(2, 5))

    def log(x, origin, unit):
        return math.copysign(math.log(1 + abs(x - origin) / unit), x - origin)

    expected = [[log(x, a, s) - log(0, a, s) if s > 0 else x for x, a, s in zip(row, *table)] for row in X]
    found = LogScale(table).apply(Matrix.dense(X).to_sparse() if sparse else Matrix.dense(X))
    np.testing.assert_allclose(found.to_dense().values, expected, atol=1e-12)
    np.testing.assert_allclose(LogScale(table).undo(found).to_dense().values, X, atol=1e-9)


@pytest.mark.parametrize("shape", ["amounts", "far from zero", "sparse"])
def test_the_module_the_file_and_onnx_agree(path, shape, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    Z, y = measurements(300)
    X = np.pad(np.exp(2 * Z) * (Z > -0.5), ((0, 0), (2, 9))) if shape == "sparse" else SHAPES[shape](Z)
    search = GridSearch(KernelSVM(epochs=3, **path), cv=2).fit(sp.csr_array(X), y)
    search.save(tmp_path / "model")
    search.export_onnx(tmp_path / "model.onnx")
    model, session = load_model(tmp_path / "model"), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = X if shape == "far from zero" else X.astype(np.float32)
    assert "log_scale" in model.module_.state_dict()
    for scores in model.decision_function(X), model.module_(torch.tensor(X)), session.run(None, {"X": rows})[0]:
        np.testing.assert_allclose(scores, search.decision_function(X), atol=2e-3)
    assert np.count_nonzero(model.feature_importances_ > 0.1) == 4
