import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs

from torch_hw import LinearSVM, NaiveBayes, load_model


def in_parts(model, X, y, cuts, file=None, weights=None):
    for rows in np.split(np.arange(len(y)), cuts):
        model.partial_fit(X[rows], y[rows], np.unique(y), None if weights is None else weights[rows])
        if file:
            model.save(file)
            model = load_model(file, model.device)
    return model


@given(st.integers(2, 4), st.sampled_from([1, 0.2]), st.sets(st.integers(1, 59), max_size=4), st.integers(0, 99))
def test_the_svm_in_parts_is_one_unshuffled_epoch(path, tmp_path, classes, density, cuts, seed):
    X, y = blobs(60, 10, classes, density, seed=seed)
    settings = {"C": 7, "rho0": 0.3, "scale": "none", "dtype": "float64"} | path
    whole = LinearSVM(epochs=1, shuffle=False, **settings).fit(X, y)
    parts = in_parts(LinearSVM(**settings), X, y, sorted(cuts), tmp_path / "model" if seed % 2 else None)
    np.testing.assert_allclose(parts.decision_function(X), whole.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("kind", ["auto", "bernoulli", "multinomial", "gaussian"])
@pytest.mark.parametrize("wide", [False, True])
def test_naive_bayes_in_parts_is_fit(path, tmp_path, kind, wide):
    X, y = blobs(120, 6, 3)
    X, weights = np.c_[abs(X) + 1e3 * (kind == "auto"), X > 0], np.linspace(0.5, 2, 120)
    if wide:
        X = sp.random(120, 9000, 0.004, "csr", random_state=0, data_rvs=lambda size: 1 + np.arange(size) % 3)
    settings = {"kind": kind, "dtype": "float64", "class_weight": "balanced"} | path
    parts = in_parts(NaiveBayes(**settings), X, y, [40, 41, 90], tmp_path / "model", weights)
    np.testing.assert_allclose(
        parts.predict_log_proba(X), NaiveBayes(**settings).fit(X, y, weights).predict_log_proba(X), rtol=1e-6, atol=1e-7
    )


@pytest.mark.parametrize("first", [1, 100])
def test_the_first_call_settles_every_auto(first):
    X, y = blobs(4000, 5, 3, noise=0.1)
    X = X * [1, 20, 300, 0.1, 5] if first > 1 else X
    model = LinearSVM().partial_fit(X[:first], y[:first], classes=[0, 1, 2])
    settled = model.params_
    assert in_parts(model, X, y, [2000]).params_ == settled
    assert (settled["average"], settled["multiclass"], model.score(X, y) > 0.85) == (False, "ovr", True)


@pytest.mark.parametrize("kind", [LinearSVM, NaiveBayes])
def test_what_was_not_declared_leaves_the_model_as_it_was(kind):
    X, y = blobs()
    model = kind().partial_fit(X, y)
    before = model.decision_function(X)
    for arguments, message in (
        ((X, y + 1), "declared class"),
        ((X[:, 1:], y), "5 features"),
        ((X, y, [0, 1, 2]), "first call"),
    ):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    np.testing.assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize("kind", [LinearSVM, NaiveBayes])
def test_frames_with_gaps_and_new_categories(kind):
    frame, y = pd.DataFrame({"x": [0.5, 3.5] * 20, "plan": ["a", "b"] * 20}), [0, 1] * 20
    model = kind().partial_fit(frame, y).partial_fit(pd.DataFrame({"plan": ["c"], "x": [np.nan]}), [1])
    assert model.predict(frame).tolist() == y


def test_carrying_on_from_a_fit_with_pairs_and_unused_columns():
    X, y = blobs(400, 6, 3, noise=0.1)
    wide = sp.hstack([sp.csr_matrix(X), sp.csr_matrix((400, 9000))], "lil")
    model = LinearSVM().fit(wide[:200], y[:200])
    wide[200:, 8000] = (y[200:, None] == 1).astype(float)
    model.partial_fit(wide[200:], y[200:])
    assert model.score(wide, y) > 0.85
    assert model.coef_[1, 8000] > 0
