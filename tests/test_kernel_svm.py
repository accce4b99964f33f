from itertools import combinations

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, numpy, one_vs_rest, orders
from sklearn.metrics.pairwise import rbf_kernel

from torch_hw import GridSearch, KernelSVM, LinearSVM

PLAIN = {"scale": "none", "dtype": "float64", "gamma": 0.3}
RATES = [(0.7, 1.0), (3.0, 1.5), (400.0, 0.9), (200.0, 0.003)]


def assert_matches_oracle(X, y, rate, epochs, average, pairs, weights=None, **settings):
    run = {"C": rate[0], "rho0": rate[1], "epochs": epochs, "average": average, "multiclass": "ovo" if pairs else "ovr"}
    model, classes = KernelSVM(**PLAIN, **run, **settings).fit(X, y, weights), y.max() + 1
    lanes = [(signs, ()) for signs in one_vs_rest(y)]
    if pairs and classes > 2:
        lanes = [
            (np.where(y == p[1], 1, -1), set(np.flatnonzero(~np.isin(y, p)))) for p in combinations(range(classes), 2)
        ]

    def kernel(u, v):
        return oracles.rbf(0.3)(u, v) + 1

    found = [
        oracles.kernel_svm(X.tolist(), signs, kernel, *rate, orders(len(X), epochs), skipped, weights, average)
        for signs, skipped in lanes
    ]
    margins = (rbf_kernel(X, X, 0.3) + 1) @ np.array(found).T
    expected = [oracles.vote(row, classes) for row in margins] if pairs and classes > 2 else margins
    np.testing.assert_allclose(model.decision_function(X).reshape(len(X), -1), expected, atol=1e-8, rtol=1e-8)


@pytest.mark.parametrize(("average", "pairs"), [(False, False), (True, True)])
@pytest.mark.parametrize("budget", ["auto", 20_000])
def test_it_is_the_four_lines_over_the_gram_matrix(any_path, average, pairs, budget):
    X, y = blobs(70, classes=3)
    assert_matches_oracle(X, y, RATES[3], 3, average, pairs, np.linspace(0.5, 2, 70), memory_budget=budget, **any_path)


@given(
    st.integers(5, 90),
    st.integers(2, 4),
    st.sampled_from(RATES),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_any_small_problem(rows, classes, rate, epochs, average, pairs, seed):
    X, y = blobs(rows, 1 + seed % 40, classes, seed=seed)
    assert_matches_oracle(X / 2, y, rate, epochs, average, pairs, memory_budget=[3000, "auto"][seed % 2])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("settings", [{"epochs": 4}, {"rho0": 0.01, "C": 30, "fit_intercept": False}])
def test_with_the_linear_kernel_it_is_the_linear_svm(path, classes, settings):
    X, y = blobs(90, 5, classes)
    X, settings = 20 * X + 7, settings | path | {"dtype": "float64", "class_weight": "balanced"}
    X[0, 0] = 1e5
    dual, primal = KernelSVM("linear", **settings).fit(X, y), LinearSVM(**settings).fit(X, y)
    np.testing.assert_allclose(dual.decision_function(X), primal.decision_function(X), atol=1e-7)


def test_a_precomputed_kernel_with_pairs_and_rows_of_no_weight():
    (X, y), weights = blobs(classes=3), np.arange(60) % 4
    run = {"rho0": 0.003, "multiclass": "ovo", "average": True}
    grid, K = {"C": [30, 300]}, rbf_kernel(X, X, 0.3)
    built_in = GridSearch(KernelSVM(**run, **PLAIN), grid, 3).fit(X, y, sample_weight=weights)
    given = GridSearch(KernelSVM("precomputed", **run, **PLAIN), grid, 3).fit(K, y, sample_weight=weights)
    np.testing.assert_allclose(given.decision_function(K), built_in.decision_function(X))
    np.testing.assert_array_equal(given.best_estimator_.support_, built_in.best_estimator_.support_)
    assert weights[given.best_estimator_.support_].all()


def test_steps_end_at_the_model():
    X, y = blobs(30)
    model = KernelSVM(C=9, rho0=0.1, **PLAIN)
    *_, last = model.steps(X, y)
    assert last.t == 299
    np.testing.assert_allclose(numpy(last.alpha)[model.fit(X, y).support_], abs(numpy(model.dual_coef_[:, 0])))
