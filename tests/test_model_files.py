import io
import json
import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from samples import ESTIMATORS, ROOT, blobs, quick

from torch_hw import GridSearch, KernelPerceptron, LinearSVM, load_model, save_libsvm
from torch_hw.store.model_file import FORMAT_VERSION, _checksum

RELEASED = sorted((ROOT / "tests" / "released").glob("*/*.safetensors"))
X, Y = blobs(40, 12, 3, density=0.3)


@cache
def fitted(name):
    few = {"n_trees": 3} if name == "ensemble" else {}
    return GridSearch(ESTIMATORS[name](**few), cv=2).fit(sp.csr_matrix(50 * X), np.array(["a", "=b", "é"])[Y])


def parts(file):
    with safetensors.safe_open(file, "np") as stored:
        return json.loads(stored.metadata()["torch_hw"]), safetensors.numpy.load_file(file)


def forge(file, description, arrays, version=FORMAT_VERSION):
    """Write a file whose checksum is right, so that only the checks of its content stand in the way."""
    text = json.dumps(description)
    metadata = {"format_version": str(version), "torch_hw": text, "crc32": _checksum(text, arrays)}
    safetensors.numpy.save_file(arrays, file, metadata)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_from_any_device_comes_back_whole_on_the_cpu(name, path, tmp_path):
    search = GridSearch(quick(name, **path), cv=2).fit(50 * X, Y)
    search.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert type(loaded) is ESTIMATORS[name]
    assert loaded.get_params().items() >= search.best_params_.items()
    assert all(tensor.is_cpu for tensor in loaded.module_.buffers())
    np.testing.assert_allclose(loaded.predict_proba(50 * X), search.predict_proba(50 * X), atol=1e-5)


def test_every_learner_has_a_released_file():
    assert {file.stem for file in RELEASED} == {*ESTIMATORS, "log-scale"}


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_released_models_predict_as_they_did(cli, file):
    printed = cli("predict", file, file.with_suffix(".rows"), "--scores", "--proba")
    expected = pd.read_csv(file.with_suffix(".csv"))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("run", sorted((ROOT / "tests" / "released").glob("*/run")), ids=lambda run: run.parent.name)
def test_a_released_run_still_reports(cli, run):
    shutil.copytree(run, "run")
    assert "svm" in cli("runs", ".")
    assert "test accuracy: " in cli("repeat", "run")
    assert "test accuracy: " in cli("report", "run")
    assert load_model("run").n_features_in_ == 270


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_released_models_are_whole(file, tmp_path):
    load_model(file).save(tmp_path / "again")
    model, again = load_model(file), load_model(tmp_path / "again")
    assert model.get_params() == again.get_params()
    assert parts(file)[1].keys() - {"calibration"} == again.model_.module.state_dict().keys()
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_same_seed_gives_the_same_bytes(name, tmp_path):
    for at in range(4):
        GridSearch(quick(name), cv=2).fit(X, Y).save(tmp_path / str(at))
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1


def test_files_that_are_not_whole_models(tmp_path):
    fitted("svm").save(file := tmp_path / "model")
    content, (description, arrays) = file.read_bytes(), parts(file)
    for broken in b"", content[:-1], content[:100], content[:-1] + bytes([content[-1] ^ 1]), b"\x80\x04K\x01.":
        file.write_bytes(broken)
        with pytest.raises(ValueError, match="not a whole torch_hw model file"):
            load_model(file)
    forge(file, description, arrays, version=FORMAT_VERSION + 1)
    with pytest.raises(ValueError, match=r"format version \d .* upgrade"):
        load_model(file)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("ensemble", "tree_children"),
        ("ensemble", "tree_features"),
        ("ensemble", "tree_roots"),
        ("ensemble", "tree_votes"),
        ("perceptron", "support_indices"),
        ("perceptron", "support_indptr"),
        ("kernel-svm", "class_starts"),
        ("bayes", "gaussian_columns"),
    ],
)
@pytest.mark.parametrize("value", [-1, 30_000])
def test_an_index_that_points_outside_is_an_error(name, tensor, value, tmp_path):
    fitted(name).save(file := tmp_path / "model")
    description, arrays = parts(file)
    arrays[tensor][1] = value
    forge(file, description, arrays)
    with pytest.raises(ValueError, match="not a whole torch_hw model file"):
        load_model(file)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.sampled_from(list(ESTIMATORS)), st.data())
def test_a_tampered_model_is_refused_or_predicts(tmp_path, name, data):
    def pick(options):
        return data.draw(st.sampled_from(list(options)))

    fitted(name).save(file := tmp_path / "model")
    description, arrays = parts(file)
    key = pick(sorted(arrays))
    array, change = arrays[key], pick(["value", "cut", "type", "drop", "description"])
    if change == "value":
        array.flat[pick(range(array.size))] = pick([-1, 0, 1, 7, 30_000])
    elif change == "description":
        section = pick([description, description["settings"], description["schema"]])
        section[pick(sorted(section))] = pick(
            [None, -1, 0, 3, 2**70, 0.5, "auto", "svm", "precomputed", [], [1, 2], {}]
        )
    else:
        arrays[key] = array[1:].copy() if change == "cut" else array.astype(pick(["int8", "int64", "float64"]))
        arrays.pop(key if change == "drop" else "", None)
    forge(file, description, arrays)
    try:
        model = load_model(file)
        predicted = model.predict(X)
    except ValueError as error:
        assert "model" in str(error) or "features" in str(error)
    else:
        assert len(predicted) == len(model.predict_proba(X) if model.model_.calibration else X) == len(X)


def test_a_callable_kernel_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="holds no code"):
        KernelPerceptron(lambda A, B: A @ B.T).fit(X, Y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("classes", [2, 4])
def test_liblinear_predicts_the_same_from_the_raw_file(cli, classes):
    liblinear = pytest.importorskip("liblinear.liblinearutil")
    rows, labels = blobs(300, 5, classes)
    save_libsvm("data", rows * [1, 20, 300, 0.01, 5] + [0, 5, 1000, 0, -3], 3 * labels - 2)
    cli("cv", "data", "--multiclass", "ovr", "--metric", "f1", "--out", "run")
    cli("export", "run", "exported")
    theirs = liblinear.predict(*liblinear.svm_read_problem("data"), liblinear.load_model("exported"), "-q")[0]
    assert list(map(float, cli("predict", "run", "data").split())) == theirs
    assert "already exists" in cli("export", "run", "exported", fails=True)


def test_what_liblinear_cannot_hold(tmp_path):
    with pytest.raises(ValueError, match="multiclass ovr"):
        LinearSVM().fit(X, Y).export_liblinear(tmp_path / "exported")
    with pytest.raises(ValueError, match="integer labels"):
        LinearSVM(multiclass="ovr").fit(X, Y.astype(str)).export_liblinear(tmp_path / "exported")
