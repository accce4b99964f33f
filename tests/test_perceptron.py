import numpy as np
import oracles
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, numpy, one_vs_rest, orders
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold

from torch_hw import GridSearch, KernelPerceptron

PLAIN = {"scale": "none", "dtype": "float64"}
KERNELS = [
    ({"kernel": "rbf", "gamma": 0.3}, oracles.rbf(0.3)),
    ({"kernel": "poly", "gamma": 0.5, "degree": 3, "coef0": 2}, lambda u, v: (0.5 * oracles.dot(u, v) + 2) ** 3),
    ({"kernel": "linear"}, oracles.dot),
]


def assert_matches_oracle(X, y, settings, kernel, epochs=3):
    model = KernelPerceptron(epochs=epochs, **PLAIN, **settings).fit(X, y)
    runs = [oracles.kernel_perceptron(X.tolist(), signs, kernel, orders(len(X), epochs)) for signs in one_vs_rest(y)]
    alpha, mean, mistakes = (np.array(part).T for part in zip(*runs))
    support = np.flatnonzero(alpha.any(1))
    np.testing.assert_array_equal(numpy(model.support_), support)
    np.testing.assert_array_equal(numpy(model.alpha_), alpha[support])
    np.testing.assert_array_equal(numpy(model.mistakes_), mistakes.sum(1))
    gram = np.array([[kernel(u, v) for v in X] for u in X])
    expected = gram @ (mean * np.array(one_vs_rest(y)).T)
    np.testing.assert_allclose(model.decision_function(X).reshape(len(X), -1), expected, atol=1e-9)


@pytest.mark.parametrize(("settings", "kernel"), KERNELS)
@pytest.mark.parametrize("budget", ["auto", 40_000])
def test_counts_are_the_literal_perceptrons(any_path, settings, kernel, budget):
    X, y = blobs(70, classes=3)
    assert_matches_oracle(X, y, settings | any_path | {"memory_budget": budget}, kernel)


@pytest.mark.parametrize("budget", ["auto", 30_000])
def test_wide_sparse_rows(path, budget):
    X, y = blobs(60, 300, density=0.02)
    assert_matches_oracle(X, y, KERNELS[0][0] | path | {"memory_budget": budget}, KERNELS[0][1], epochs=2)


@given(
    st.integers(3, 30), st.integers(1, 12), st.sampled_from(KERNELS), st.sampled_from([500, "auto"]), st.integers(0, 99)
)
def test_any_small_problem(rows, features, kernel, budget, seed):
    assert_matches_oracle(*blobs(rows, features, seed=seed), kernel[0] | {"memory_budget": budget}, kernel[1])


@pytest.mark.parametrize("budget", ["auto", 20_000])
def test_held_out_rows_neither_update_nor_count_as_steps(any_path, budget):
    X, y = blobs(48)
    grid = {"gamma": [0.1, 1.0], "average": [False, True]}
    estimator = KernelPerceptron(epochs=2, memory_budget=budget, **PLAIN, **any_path)
    results = GridSearch(estimator, grid, KFold(3), "roc_auc", refit=False).fit(X, y).cv_results_
    (signs,) = one_vs_rest(y)
    for at, params in enumerate(results["params"]):
        for fold, (_, test) in enumerate(KFold(3).split(X)):
            run = oracles.kernel_perceptron(X.tolist(), signs, oracles.rbf(params["gamma"]), orders(48, 2), set(test))
            scores = rbf_kernel(X[test], X, params["gamma"]) @ (np.array(run[params["average"]]) * signs)
            pairs = scores[y[test] == 1, None] > scores[y[test] == 0]
            assert results[f"split{fold}_test_score"][at] == pytest.approx(pairs.mean())


def test_linear_kernel_is_the_primal_perceptron(path):
    X, y = blobs()
    model = KernelPerceptron("linear", average=False, **PLAIN, **path).fit(X, y)
    w = oracles.primal_perceptron(X.tolist(), one_vs_rest(y)[0], orders(len(X), 10))
    np.testing.assert_allclose(model.decision_function(np.eye(6)), w, atol=1e-9)


def test_degree_two_is_the_primal_perceptron_on_explicit_features(path):
    X, y = blobs(features=3)
    with_one = np.column_stack([X, np.ones(len(X))])
    explicit = np.einsum("ni,nj->nij", with_one, with_one).reshape(len(X), -1)
    model = KernelPerceptron("poly", gamma=1, degree=2, average=False, **PLAIN, **path).fit(X, y)
    w = oracles.primal_perceptron(explicit.tolist(), one_vs_rest(y)[0], orders(len(X), 10))
    np.testing.assert_allclose(model.decision_function(X), explicit @ w, atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_xor(path, kernel):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert KernelPerceptron(kernel, **path).fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("budget", ["auto", 9000])
def test_precomputed_and_callable_kernels(path, budget):
    (X, y), (new, _) = blobs(classes=3), blobs(9, seed=1)
    settings = PLAIN | path | {"memory_budget": budget}
    built_in = GridSearch(KernelPerceptron(gamma=0.2, **settings), cv=3).fit(X, y)
    given = GridSearch(KernelPerceptron("precomputed", **settings), cv=3).fit(rbf_kernel(X, X, 0.2), y)
    function = KernelPerceptron(lambda A, B: torch.exp(-0.2 * torch.cdist(A, B) ** 2), **settings)
    called = GridSearch(function, cv=3).fit(X, y)
    assert built_in.best_score_ == given.best_score_ == called.best_score_
    np.testing.assert_allclose(given.decision_function(rbf_kernel(new, X, 0.2)), built_in.decision_function(new))
    np.testing.assert_allclose(called.decision_function(new), built_in.decision_function(new))


def test_a_callable_must_return_a_matrix():
    with pytest.raises(ValueError, match="a kernel must return"):
        KernelPerceptron(lambda A, B: A.sum()).fit(*blobs())


@pytest.mark.parametrize("width", [1, 400])
def test_near_points_far_from_the_origin(path, width):
    X = sp.csr_matrix(([4096.0, 4097.0], ([0, 1], [0, 0])), (3, width))
    model = KernelPerceptron(gamma=1, scale="none", average=False, epochs=1, shuffle=False, **path).fit(X, [1, 0, 0])
    assert 1 - model.decision_function(X)[0] == pytest.approx(0.3679, abs=1e-4)


@pytest.mark.parametrize("scale", ["auto", "none", "standard", "maxabs"])
@pytest.mark.parametrize("offset", [1e7, -1e12])
def test_rbf_sees_past_an_offset_under_every_scaling(scale, offset):
    X = np.random.default_rng(0).normal(size=(300, 1))
    y = abs(X[:, 0]) > 0.7
    assert KernelPerceptron(scale=scale).fit(X + offset, y).score(X + offset, y) > 0.95


def test_overflow_is_an_error(path):
    with pytest.raises(ValueError, match="lower gamma or degree"):
        KernelPerceptron("poly", gamma=1e6, degree=20, **path).fit(*blobs())


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="limit of 250,000"):
        KernelPerceptron().fit(*blobs(250_001, 1))
