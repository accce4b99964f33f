import numpy as np
import oracles
import pytest
import scipy.sparse as sp
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from samples import blobs, indicators, numpy
from sklearn.ensemble import BaggingClassifier
from sklearn.tree import DecisionTreeClassifier

from torch_hw import GridSearch, LinearSVM, TreeEnsembleSVM, load_libsvm, save_libsvm
from torch_hw.trees import binning, growing

CLASSIC = {"max_features": "all", "splitter": "best"}
MASK = 2**64 - 1


def splitmix(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
    return z ^ z >> 31


def first_sample(rows):
    """The half on which the first tree of seed 0 grows: selection sampling, without replacement."""
    key, chosen = splitmix(splitmix(0, 0), -2), []
    for row in range(rows):
        if int((splitmix(key, row) >> 11) / 2**53 * (rows - row)) < (rows + 1) // 2 - len(chosen):
            chosen.append(row)
    assert len(chosen) == (rows + 1) // 2
    return chosen


def nested(trees, node=0):
    child = int(trees.children[node])
    if child == node:
        return int(trees.votes[node])
    return int(trees.features[node]), nested(trees, child), nested(trees, child + 1)


def single_votes(model, X):
    features = model.transform(X)
    return features.argmax(1) if features.shape[1] > 1 else (features[:, 0] > 0).astype(int)


@given(st.integers(2, 4), st.integers(1, 4), st.sampled_from([0.25, 0.6]), st.integers(0, 999))
def test_a_tree_is_id3_and_scikit_learns(classes, depth, density, seed):
    X, y = indicators(600, 9, classes, density, seed)
    half = first_sample(600)
    try:
        expected = oracles.id3(X[half].tolist(), y[half].tolist(), depth)
    except oracles.Tie:
        assume(False)
    model = TreeEnsembleSVM(1, depth, epochs=1, **CLASSIC).fit(X, y)
    assert nested(model.trees_) == expected
    theirs = DecisionTreeClassifier(criterion="entropy", max_depth=depth).fit(X[half], y[half])
    np.testing.assert_array_equal(single_votes(model, X), theirs.predict(X))


@pytest.mark.parametrize("density", [1, 0.3])
@pytest.mark.parametrize("table", [True, False])
def test_real_valued_splits_are_scikit_learns(path, density, table, monkeypatch):
    monkeypatch.setattr(binning, "_LARGEST_TABLE", 1000 * table)
    X, y = blobs(1000, 10, 3, density)
    X, half = X.round(1), first_sample(1000)
    model = TreeEnsembleSVM(1, 3, epochs=1, **CLASSIC, **path).fit(X, y)
    # scikit-learn breaks tied gains by its seed.
    peers = (DecisionTreeClassifier(criterion="entropy", max_depth=3, random_state=seed) for seed in range(20))
    assert single_votes(model, X[half]).tolist() in [p.fit(X[half], y[half]).predict(X[half]).tolist() for p in peers]


@given(st.integers(10, 120), st.integers(1, 9), st.integers(2, 4), st.integers(0, 999))
def test_a_full_tree_fits_its_sample(rows, features, classes, seed):
    X, y = blobs(rows, features, classes, noise=3, seed=seed)
    X, half = X * 10.0 ** (seed % 40 - 20), first_sample(rows)
    np.testing.assert_array_equal(
        single_votes(TreeEnsembleSVM(1, 200, epochs=1, splitter=["best", "random"][seed % 2]).fit(X, y), X[half]),
        y[half],
    )


def test_a_shallow_tree_is_the_top_of_a_deep_one(path):
    X, y = indicators(300, 20, 3)
    shallow, deep = (TreeEnsembleSVM(10, depth, epochs=1, **path).fit(X, y) for depth in (4, 20))
    assert len(deep.trees_.votes) > len(shallow.trees_.votes)
    deep.model_.module.depth = 4
    np.testing.assert_array_equal(deep.transform(X), shallow.transform(X))


def test_the_vote_is_as_good_as_scikit_learns():
    X, y = blobs(6000, 8, noise=0.3)
    votes = TreeEnsembleSVM(**CLASSIC).fit(X[:2000], y[:2000]).transform(X[2000:]).sum(1) > 0
    tree = DecisionTreeClassifier(criterion="entropy", max_depth=8)
    forest = BaggingClassifier(tree, 100, max_samples=0.5, bootstrap=False, random_state=0)
    assert (votes == y[2000:]).mean() > forest.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) - 0.005


def test_no_leak_on_random_labels(path):
    X, _ = indicators(400, 60)
    y = np.random.default_rng(5).integers(0, 2, 400)
    search = GridSearch(TreeEnsembleSVM(30, epochs=2, **path), {"max_depth": [20]}, cv=5).fit(X, y)
    assert search.score(X, y) > 0.9
    assert abs(search.best_score_ - 0.5) < 0.08


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("average", [False, True])
def test_it_is_the_svm_on_the_transformed_rows(path, classes, average, tmp_path):
    X, y = blobs(80, 10, classes, 0.3)
    settings = {"C": 2, "rho0": 0.013, "average": average, "dtype": "float64"} | path
    model = TreeEnsembleSVM(7, 3, **settings).fit(sp.csr_matrix(X), y)
    save_libsvm(tmp_path / "votes", model.transform(X), y)
    votes, labels = load_libsvm(tmp_path / "votes")
    assert votes.shape == (80, 7 if classes == 2 else 7 * classes)
    assert set(votes.data) == {-1, 1}
    svm = LinearSVM(scale="none", **settings).fit(votes, labels)
    np.testing.assert_allclose(numpy(svm.weights_), numpy(model.weights_), atol=1e-12)
    np.testing.assert_allclose(svm.decision_function(votes), model.decision_function(X), atol=1e-12)


@given(
    st.sampled_from(["random", "best"]),
    st.sampled_from([0.5, "all", 1, "sqrt"]),
    st.booleans(),
    st.sampled_from([0.3, 1]),
    st.integers(2, 4),
    st.integers(0, 999),
)
def test_both_growers_give_the_literal_trees(monkeypatch, splitter, max_features, from_rows, density, classes, seed):
    monkeypatch.setattr(growing, "_SPARSEST_DENSE", 0 if from_rows else 2)
    X, y = blobs(50, 3 + seed % 35 * (splitter == "random"), classes, density, seed=seed)
    settings = {"epochs": 1, "splitter": splitter, "max_features": max_features, "random_state": seed}
    settings["class_weight"] = {0: 3} if seed % 3 == 0 else None
    fast, literal = (
        TreeEnsembleSVM(2, 6, backend=name, **settings).fit(X.round(1), y) for name in ("auto", "reference")
    )
    np.testing.assert_array_equal(fast.transform(X), literal.transform(X))


@pytest.mark.parametrize("settings", [{}, CLASSIC])
@pytest.mark.parametrize("sign", [1, -1])
def test_trees_split_in_a_far_tail(settings, sign):
    X = np.exp(np.random.default_rng(0).normal(size=(30_000, 3)))
    y = sign * X[:, 0] > np.quantile(sign * X[:, 0], 0.997)
    assert TreeEnsembleSVM(30, **settings).fit(X[::2], y[::2]).predict(X[1::2])[y[1::2]].mean() > (
        0.85 if sign > 0 or settings else 0.7
    )


def test_the_votes_have_names():
    X, y = blobs(classes=3)
    votes = TreeEnsembleSVM(2).set_output(transform="pandas").fit_transform(X, np.array(list("abc"))[y])
    assert votes.columns.tolist() == [f"tree{tree}={label}" for tree in range(2) for label in "abc"]


@pytest.mark.parametrize("classes", [2, 5])
def test_passing_over_rare_words_changes_no_tree(classes):
    rng = np.random.default_rng(classes)
    X = rng.random((300, 150)) < 1 / (6 + np.arange(150))
    y = np.minimum(classes - 1, X[:, :12].sum(1))
    fast, literal = (TreeEnsembleSVM(2, 10, epochs=1, backend=name).fit(X, y) for name in ("auto", "reference"))
    np.testing.assert_array_equal(fast.transform(X), literal.transform(X))


def test_many_rows_walk_deep_trees_as_the_module_does():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(9000, 30)).astype(np.float32), rng.integers(2, size=9000)
    model = TreeEnsembleSVM(3, epochs=1).fit(X[:2000], y[:2000])
    assert model.trees_.levels(40) > 16
    np.testing.assert_array_equal(model.transform(X), 2 * model.trees_.vote(torch.from_numpy(X), 40).numpy() - 1)
