"""Data on which careless defaults would give a wrong model."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from samples import ESTIMATORS, accuracy, blobs, plane, quick

from torch_hw import GridSearch, KernelPerceptron, LinearSVM
from torch_hw.data.matrix import Matrix
from torch_hw.features import statistics
from torch_hw.features.filling import learn_fill

every_learner = pytest.mark.parametrize("name", ESTIMATORS)


@every_learner
@given(
    st.sampled_from([0, 7, -2000, 1.7e9]),
    st.sampled_from([1e-3, 1, 37, 1e6]),
    st.sampled_from([0, 1, -3.3, 1.7e12]),
    st.integers(0, 999),
)
def test_the_unit_and_origin_of_a_column_and_a_constant_one_change_nothing(name, shift, factor, constant, seed):
    X, y = blobs(300, 5, 2 + seed % 2, seed=seed)
    changed = X.copy()
    changed[:, seed % 5] = X[:, seed % 5] * factor + shift
    changed = np.insert(changed, seed % 6, constant, 1)
    before, after = (
        quick(name, **{"n_trees": 50} if name == "ensemble" else {}).fit(rows[:200], y[:200]).predict(rows)
        for rows in (X, changed)
    )
    assert np.mean(before == after) > 0.97


def spoil(X, rng, how):
    if how == "timestamp":
        return np.c_[X, 1.7e9 + 3e7 * rng.random(len(X))]
    if how == "rounding noise":
        return np.c_[X, rng.choice([3.3, 1.1 + 2.2], len(X))]
    X[:, 0] = {"offset": 1.7e9 + 10 * X[:, 0], "rates": 0.02 + 0.002 * X[:, 0], "typo": 50 + 10 * X[:, 0]}[how]
    X[0, 0] = {"rates": 0.6, "typo": 999_999}.get(how, X[0, 0])
    return X


@every_learner
@pytest.mark.parametrize("how", ["timestamp", "rounding noise", "offset", "rates", "typo"])
@pytest.mark.parametrize("gaps", [False, True])
def test_awkward_columns(name, how, gaps):
    X, y, rng = plane()
    X = spoil(X, rng, how)
    X[5::100, 0] = np.nan if gaps else X[5::100, 0]
    assert accuracy(GridSearch(ESTIMATORS[name](), cv=3), pd.DataFrame(X) if gaps else X, y) > 0.9


@given(st.integers(2, 300), st.integers(1, 70), st.sampled_from([0.002, 0.3, 1]), st.booleans(), st.integers(0, 99))
def test_column_statistics_are_numpys(rows, width, density, sparse, seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(3, 2, (rows, width)) * (rng.random((rows, width)) < density)).astype(["f4", "f8"][seed % 2])
    some = rng.permutation(rows)[: 1 + rows * 2 // 3]
    with patch.object(statistics, "_VALUES_A_CALL", 1):  # so that the rows are measured in several parts
        stats = statistics.column_stats(Matrix.dense(X).to_sparse() if sparse else Matrix.dense(X), some)
    X = X[some].astype(float)
    found, expected = (stats.mean, stats.variance, stats.low, stats.high), (X.mean(0), X.var(0), X.min(0), X.max(0))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    distances = np.ma.masked_equal(abs(X - stats.pivot), 0)
    np.testing.assert_allclose(stats.typical, np.ma.exp(np.ma.log(distances).mean(0)).filled(0), rtol=0.42)


@given(st.integers(200, 2000), st.sampled_from([0.02, 0.5, 0.9]), st.booleans(), st.integers(0, 99))
def test_the_fill_is_the_mean_of_the_training_rows_present_cells(rows, share, sparse, seed):
    rng = np.random.default_rng(seed)
    noise, coins = rng.normal(size=rows), rng.random((2, rows))
    X = np.c_[noise, 1.7e9 + noise, noise + 1000 * (np.arange(rows) % 2), noise * (coins[0] < 0.3), coins[1] < 0.95]
    X[rng.random(X.shape) < share] = np.nan
    X[0], train = np.nan, np.flatnonzero(rng.random(rows) < 0.8)
    expected = np.nanmean(X[train], 0)
    matrix = Matrix.dense(X).to_sparse() if sparse else Matrix.dense(X)
    np.testing.assert_allclose(learn_fill(matrix, train), [*expected[:4], 1], rtol=0, atol=1e-5)


@pytest.mark.parametrize("present", [10, 500])
def test_a_typo_does_not_become_the_fill(present):
    X = np.full((1000, 1), np.nan)
    X[:present, 0] = [1e9, *np.linspace(40, 60, present - 1)]
    assert 50 < learn_fill(Matrix.dense(X))[0] < 60 + 3000 / present


def test_a_constant_column_with_no_scaling():
    X, y, _ = plane(6000)
    assert accuracy(KernelPerceptron(scale="none"), np.c_[X, np.full(6000, 1712345678901.0)], y) > 0.93


def test_outliers_are_limited_only_in_training():
    X, y, rng = plane()
    X = spoil(X, rng, "typo")
    model = LinearSVM(dtype="float64").fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_)


@every_learner
def test_a_row_of_weight_zero_has_no_effect(name):
    X, y = blobs(90, 3, 3)
    frame, weights = pd.DataFrame(X).assign(kind=np.array(list("ab"))[np.arange(90) % 2]), np.linspace(1, 2, 90)
    intruder = pd.DataFrame({0: [1e6], 1: [np.nan], 2: [0.0], "kind": ["c"]})
    plain = GridSearch(quick(name), cv=3).fit(frame, y, sample_weight=weights)
    spoiled = GridSearch(quick(name), cv=3).fit(
        pd.concat([intruder, frame]), np.r_[9, y], sample_weight=np.r_[0, weights]
    )
    assert plain.best_score_ == spoiled.best_score_
    np.testing.assert_array_equal(plain.predict_proba(frame), spoiled.predict_proba(frame))


@every_learner
def test_weights_move_every_learner_toward_the_heavy_class(name):
    X, _, rng = plane(3000)
    y = X[:, 0] + rng.normal(size=3000) > 2
    plain, balanced = (ESTIMATORS[name](class_weight=weight).fit(X[::2], y[::2]) for weight in (None, "balanced"))
    assert balanced.predict(X[1::2])[y[1::2]].mean() > plain.predict(X[1::2])[y[1::2]].mean() + 0.1
    by_row = ESTIMATORS[name]().fit(X[::2], y[::2], (750 / np.bincount(y[::2]))[y[::2].astype(int)])
    assert np.mean(by_row.predict(X) == balanced.predict(X)) > 0.97


def test_standard_scaling_of_wide_sparse_rows_makes_no_dense_copy(monkeypatch):
    X, y = sp.random(200, 3000, 0.01, "csr", random_state=0), np.arange(200) % 2
    settings = {"scale": "standard", "epochs": 2, "dtype": "float64"}
    expected = LinearSVM(**settings).fit(X, y).coef_
    monkeypatch.setattr("torch_hw.features.scaler.Scaler.apply", lambda *_: pytest.fail("copied"))
    np.testing.assert_allclose(LinearSVM(memory_budget="10MB", **settings).fit(X, y).coef_, expected, atol=1e-9)
    GridSearch(LinearSVM(memory_budget="10MB", **settings), cv=2).fit(X, y)


@every_learner
def test_the_cv_score_on_noise_is_near_chance(name):
    X, _, rng = plane(600, 10)
    assert GridSearch(ESTIMATORS[name](), cv=5).fit(np.exp(X), rng.integers(0, 2, 600)).best_score_ < 0.58


def test_columns_of_signs_are_left_as_they_are():
    X = np.random.default_rng(0).choice([-1.0, 1.0], (60, 4), p=[0.3, 0.7])
    scores = [ESTIMATORS["perceptron"]("poly", 1, scale=scale).fit(X, X[:, 0] * X[:, 1]) for scale in ("auto", "none")]
    np.testing.assert_array_equal(*(model.decision_function(X) for model in scores))
