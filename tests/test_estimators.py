import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from conftest import HAS_CUDA
from hypothesis import given
from hypothesis import strategies as st
from samples import ESTIMATORS, blobs, quick
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from torch_hw import AutoClassifier, GridSearch, KernelPerceptron, LinearSVM, NaiveBayes, TreeEnsembleSVM

every_estimator = pytest.mark.parametrize("kind", ESTIMATORS.values())


def expected_failures(estimator):
    reason = "under SGD a weight is not the same as repeating a row"
    checks = [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")]
    is_sequential = "shuffle" in estimator.get_params() or isinstance(estimator, AutoClassifier)
    failures = dict.fromkeys(checks, reason) if is_sequential else {}
    if getattr(estimator, "kernel", None) == "precomputed":
        failures["check_class_weight_classifiers"] = "the nearest row alone decides, unless the kernel has a constant"
    return failures


@pytest.mark.filterwarnings("default")
@parametrize_with_checks(
    [
        *(kind() for kind in ESTIMATORS.values()),
        KernelPerceptron("precomputed"),
        GridSearch(LinearSVM()),
        GridSearch(NaiveBayes(), cv=3),
        AutoClassifier(cv=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@every_estimator
@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant checks")
def test_containers(kind, path):
    X, y = blobs(50, 10, 3, density=0.3)
    expected = quick(kind, **path).fit(X, y).decision_function(X)
    tensor = torch.tensor(X, requires_grad=True)
    for rows in (tensor, tensor.detach().to_sparse(), tensor.detach().to_sparse_csr()):
        model = quick(kind, **path).fit(rows, torch.tensor(y))
        assert model.predict(rows).dtype == torch.int64
        np.testing.assert_allclose(model.decision_function(rows).numpy(), expected, atol=1e-4, rtol=1e-4)
        assert model.score(rows, torch.tensor(y)) == np.mean(expected.argmax(1) == y)
    for rows in (X.tolist(), np.asfortranarray(X), sp.coo_array(X), sp.csc_matrix(X), pd.DataFrame(X)):
        scores = quick(kind, **path).fit(rows, y).decision_function(rows)
        assert isinstance(scores, np.ndarray)
        np.testing.assert_allclose(scores, expected, atol=1e-4, rtol=1e-4)
    assert {tensor.device.type for tensor in model.module_.buffers()} == {path["device"]}


@every_estimator
def test_pipelines_nested_cv_and_workers(kind):
    X, y = blobs(90, noise=0.1)
    pipeline = make_pipeline(StandardScaler(), GridSearch(kind(), cv=3))
    serial = cross_val_score(pipeline, X, y, cv=2)
    assert serial.mean() > 0.7
    np.testing.assert_allclose(cross_val_score(pipeline, X, y, cv=2, n_jobs=2), serial, atol=0.05)
    fitted = clone(pipeline).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X))


def test_frames_with_text_and_missing_cells():
    frame = pd.DataFrame({"size": [1.0, np.nan, 3, 4] * 5, "colour": ["Red", "blue", "red ", None] * 5})
    y = ["a", "b", "a", "b"] * 5
    model = LinearSVM().fit(frame, y)
    assert model.coef_.shape == (1, 3)
    assert model.feature_names_in_.tolist() == ["size", "colour"]
    assert model.predict(frame[["colour", "size"]]).tolist() == y
    unseen, empty = (model.decision_function(frame.assign(colour=value)) for value in ("green", None))
    np.testing.assert_array_equal(unseen, empty)
    with pytest.raises(ValueError, match="missing: 'size'"):
        model.predict(frame[["colour"]])


@every_estimator
def test_reduced_precision_elsewhere_changes_nothing(kind, path):
    X, y = blobs(100, 64)
    expected = quick(kind, **path).fit(X, y).decision_function(X)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(path["device"]):
            np.testing.assert_array_equal(quick(kind, **path).fit(X, y).decision_function(X), expected)
            assert torch.is_autocast_enabled(path["device"])
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@every_estimator
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_the_wrong_width_is_an_error(kind, container):
    X, y = blobs()
    with pytest.raises(ValueError, match=r"X has 5 features, but .* is expecting 6"):
        kind().fit(X, y).predict(container(X[:, :5]))


@given(
    st.sampled_from([sp.csr_matrix, sp.csc_matrix]),
    st.sampled_from(["indices", "indptr"]),
    st.integers(0, 999),
    st.sampled_from([-1, -(2**31), 10**4, 2**31 - 1]),
)
def test_malformed_sparse_arrays_are_an_error(container, array, position, value):
    X, y = blobs(30, 10, density=0.3)
    model, broken = TreeEnsembleSVM(3).fit(X, y), container(X)
    getattr(broken, array)[position % len(getattr(broken, array))] = value
    for call in model.predict, lambda X: LinearSVM().fit(X, y):
        with pytest.raises(ValueError, match="malformed"):
            call(broken)


def test_untidy_sparse_input_is_read_as_scipy_would_and_left_alone():
    parts = np.array([1.0, 2, 0, 3, 4]), np.array([8, 1, 2, 5, 5]), np.array([0, 3, 5])
    untidy = sp.csr_matrix(tuple(part.copy() for part in parts), (2, 10))
    ours = NaiveBayes("multinomial").fit(untidy, [0, 1]).feature_count_
    np.testing.assert_equal((untidy.data, untidy.indices, untidy.indptr), parts)
    np.testing.assert_array_equal(ours, untidy.toarray())


@every_estimator
@pytest.mark.parametrize("width", [2, 9000])
def test_rows_with_nothing_in_them(kind, path, width):
    X = sp.csr_matrix((12, width))
    scores = GridSearch(quick(kind, **path), cv=2).fit(X, np.arange(12) % 2).decision_function(X)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"C": 0}, "C must be a number above 0 or auto, not 0"),
        ({"rho0": float("nan")}, "rho0 must be"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"device": "gpu"}, "device must be"),
        ({"memory_budget": "lots"}, "memory_budget must be"),
        ({"class_weight": {5: 1}}, "not one of the classes"),
        pytest.param({"device": "cuda"}, "not available", marks=pytest.mark.skipif(HAS_CUDA, reason="has a GPU")),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        LinearSVM(**settings).fit(*blobs())


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_values_that_are_not_finite(container):
    model = LinearSVM().fit(container([[3e38, 3e38], [3e38, -3e38]]), [0, 1])
    for value, message in (np.nan, "NaN"), (np.inf, "infinity"), (1e99, "too large for float32"):
        with pytest.raises(ValueError, match=message):
            model.predict(container([[1, value]]))
