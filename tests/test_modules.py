"""`module_` defines the scores. The fast paths and the ONNX export must agree with it."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from samples import ESTIMATORS, blobs, plane, quick

from torch_hw import GridSearch, LinearSVM, load_model
from torch_hw.learners import svm


def sample(layout, classes):
    X, y = blobs(90, 12, classes, density=0.3 if layout in ("sparse", "wide") else 1)
    if layout == "wide":
        return sp.hstack([sp.csr_matrix((90, 5000)), sp.csr_matrix(np.ceil(abs(X)))], "csr"), y
    if layout == "table":
        X[::7, 0], X[:, 1], X[3, 2] = np.nan, 1.7e9 + X[:, 1], 1e5
        return pd.DataFrame(X[:, :4]).assign(plan=np.where(X[:, 4] > 0, "premium", "basic")), y
    return 40 * X + 9 * (layout == "dense"), y


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("layout", ["dense", "sparse", "wide", "table"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_module_gives_the_scores(path, name, layout, classes):
    X, y = sample(layout, classes)
    search = GridSearch(quick(name, dtype="float64", **path), cv=2, scoring="f1").fit(X[:60], y[:60])
    rows = torch.tensor(search.encode(X), device=path["device"])
    np.testing.assert_allclose(search.module_(rows).cpu(), search.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_it_is_an_ordinary_module(name):
    X, y = sample("dense", 3)
    model, other = (quick(name).fit(X, labels) for labels in (y, y))
    rows, expected = torch.tensor(X, dtype=torch.float32), model.decision_function(X)
    network = torch.nn.Sequential(torch.nn.Identity(), model.module_, torch.nn.Softmax(1))
    np.testing.assert_allclose(network(rows), torch.tensor(expected).softmax(1), atol=1e-4)
    exported = torch.export.export(model.module_, (rows,), dynamic_shapes=({0: torch.export.Dim("rows")},))
    np.testing.assert_allclose(exported.module()(rows[:7]), expected[:7], atol=1e-3)
    for tensor in other.module_.buffers():
        tensor.zero_()
    other.module_.load_state_dict(model.module_.state_dict())
    np.testing.assert_allclose(other.module_.to(torch.float64)(rows.double()), expected, atol=1e-3)
    np.testing.assert_array_equal(other.decision_function(X), expected)


@pytest.mark.skipif(not (find_spec("onnxscript") and find_spec("onnxruntime")), reason="needs the onnx extra")
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("layout", "classes"), [("table", 2), ("sparse", 3)])
def test_onnxruntime_gives_the_scores(cli, name, layout, classes):
    import onnxruntime

    X, y = sample(layout, classes)
    GridSearch(quick(name), cv=2, scoring="f1").fit(X, np.array(["=a", "b", "é"])[y]).save("model")
    cli("export", "model", "model.onnx")
    model, session = load_model("model"), onnxruntime.InferenceSession("model.onnx")
    rows = model.encode(X).astype(np.float64 if layout == "table" else np.float32)
    for count in 1, len(rows):
        (scores,) = session.run(["scores"], {"X": rows[:count]})
        np.testing.assert_allclose(scores, model.decision_function(X[:count]), atol=1e-3, rtol=1e-3)
    names = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert names == {"classes": model.classes_.tolist(), "feature_names": model.feature_names_.tolist()}


def test_a_missing_extra_is_one_line(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("torch_hw.store.onnx_file.find_spec", lambda _: None)
    quick("svm").fit(*blobs()).save("model")
    assert "onnx extra" in cli("export", "model", "model.onnx", fails=True)
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_a_changed_update_rule_runs_in_place_of_the_reference():
    def doubled(X, y, weights, *rest):
        return svm.steps(X, y, 2 * weights, *rest)

    X, y, _ = plane(40)
    changed = LinearSVM(C=3, rho0=0.1, backend=doubled).fit(X, y)
    np.testing.assert_allclose(changed.coef_, LinearSVM(C=3, rho0=0.1).fit(X, y, np.full(40, 2)).coef_, atol=1e-5)
