import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import ESTIMATORS, blobs, indicators
from sklearn import metrics
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from torch_hw import GridSearch, LinearSVM, NaiveBayes
from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.search.metrics import METRICS, Metric
from torch_hw.search.splits import make_folds

# Without shuffling, a fold's order is that of a separate fit on its rows, so the two must agree exactly.
IN_ORDER = {"shuffle": False, "epochs": 2}
CASES = {
    "svm": (IN_ORDER | {"class_weight": "balanced"}, {"C": [1, 30], "rho0": [0.01, 0.1]}),
    "perceptron": (IN_ORDER, {"gamma": [0.05, 0.5], "average": [True, False]}),
    "bayes": ({"class_weight": "balanced"}, {"var_smoothing": [1e-9, 1e-3]}),
    "ensemble": (IN_ORDER | {"n_trees": 5, "rho0": 0.013}, {"C": [1.1, 9.7], "max_depth": [5, 2]}),
}


def unscaled(rows=72, classes=3):
    X, y = blobs(rows, 5, classes)
    return X * [1, 20, 300, 0.01, 5] + [0, 5, 1000, 0, -3], y


def table(search):
    return np.array([search.cv_results_[f"split{fold}_test_score"] for fold in range(search.n_splits_)])


def assert_equals_separate_fits(name, X, y, cv, groups=None, **settings):
    fixed, grid = CASES[name]
    estimator = ESTIMATORS[name](dtype="float64", **fixed, **settings)
    ours = GridSearch(estimator, grid, cv).fit(X, y, groups)
    theirs = GridSearchCV(estimator, grid, cv=cv, refit=False).fit(X, y, groups=groups)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    np.testing.assert_allclose(table(ours), table(theirs))
    refitted = estimator.set_params(**ours.best_params_).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), refitted.decision_function(X))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("budget", ["auto", 3000])
def test_the_sweep_equals_separate_fits(path, name, budget):
    assert_equals_separate_fits(name, *unscaled(), KFold(3), memory_budget=budget, **path)


@pytest.mark.parametrize("name", CASES)
def test_folds_that_share_their_rows(path, name):
    X, y = indicators(60, 30)
    assert_equals_separate_fits(name, sp.csr_matrix(X * np.linspace(0.5, 1, 30)), y, KFold(4), **path)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        ShuffleSplit(2, random_state=0),
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        GroupKFold(3),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter(name, cv):
    X, y = unscaled(90, 2)
    splits = [
        tuple(map(np.sort, pair)) for pair in cv.split(X, y, np.arange(90) // 5 if isinstance(cv, GroupKFold) else None)
    ]
    assert_equals_separate_fits(name, X, y, splits)
    groups = np.arange(90) // 5 if isinstance(cv, GroupKFold) else None
    assert GridSearch(NaiveBayes(), cv=cv).fit(X, y, groups).n_splits_ == len(splits)


@pytest.mark.parametrize("name", CASES)
def test_missing_cells_are_filled_inside_each_fold(name):
    X, y = unscaled()
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    assert_equals_separate_fits(name, pd.DataFrame(X, columns=list("abcde")), y, KFold(3))


def test_leave_one_out_equals_separate_fits(path):
    assert_equals_separate_fits("svm", *unscaled(16, 2), LeaveOneOut(), **path)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("metric", ["f1", "roc_auc"])
def test_leave_one_out_pools_its_predictions(name, metric):
    y = np.arange(20) % 2
    X = blobs(20, 2)[0] + 20 * y[:, None]
    assert GridSearch(ESTIMATORS[name](), cv="loo", scoring=metric).fit(X, y).best_score_ == 1


@pytest.mark.parametrize("name", ESTIMATORS)
def test_only_rounding_depends_on_threads_budget_and_container(name):
    X, y = blobs(300, 40, 3, density=0.2)

    def run(X, threads=2, **settings):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            few = {"n_trees": 10} if name == "ensemble" else {}
            search = GridSearch(ESTIMATORS[name](dtype="float64", **few, **settings), cv=3).fit(X, y)
            return table(search), search.decision_function(X)
        finally:
            torch.set_num_threads(before)

    expected = run(X)
    np.testing.assert_equal(run(X), expected)
    for scores, decisions in run(sp.csr_matrix(X)), run(X, 1), run(X, 5), run(X, memory_budget="200kB"):
        np.testing.assert_allclose(scores, expected[0])
        np.testing.assert_allclose(decisions, expected[1], atol=1e-9)
    assert not np.array_equal(run(X, random_state=1)[0], expected[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(METRICS), st.integers(2, 4), st.booleans(), st.integers(0, 999))
def test_metrics_are_scikit_learns(name, classes, weighted, seed):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), rng.integers(0, classes, 12)] * 2).astype(np.int32)
    scores = rng.normal(size=(len(labels), 3, 1 if classes == 2 else classes)).round(seed % 3)
    weights, half = rng.uniform(0.1, 2, len(labels)) if weighted else None, len(labels) // 2
    ours = Metric(name, classes, seed % 2).of(scores, labels, np.array([0, half, 2 * half]), weights)
    for fold, candidate in np.ndindex(2, 3):
        rows = slice(fold * half, (fold + 1) * half)
        y, s, how = labels[rows], scores[rows, candidate], {"sample_weight": weights[rows] if weighted else None}
        predicted = (s[:, 0] > 0).astype(int) if classes == 2 else s.argmax(1)
        if name == "roc_auc":
            expected = metrics.roc_auc_score(y if classes == 2 else np.eye(classes)[y], s.squeeze(), **how)
        elif name.startswith("f1"):
            kind = {"pos_label": seed % 2} if (name, classes) == ("f1", 2) else {"average": "macro"}
            expected = metrics.f1_score(y, predicted, **kind, **how)
        else:
            expected = getattr(metrics, name if name.startswith("m") else f"{name}_score")(y, predicted, **how)
        assert ours[fold, candidate] == pytest.approx(expected, abs=1e-12)


@given(st.integers(20, 200), st.integers(2, 10), st.integers(2, 4), st.integers(0, 999))
def test_folds_are_stratified_and_keep_groups_together(rows, count, classes, seed):
    X, y = blobs(rows, 3, classes, seed=seed)
    data = Dataset(Matrix.dense(X), np.sort(y).astype(np.int32), np.arange(classes))
    folds = make_folds(count, data, seed)
    assert sorted(folds.rows) == list(range(rows))
    cells = pd.crosstab(folds.owners, data.labels).to_numpy()
    assert len(cells) == count
    assert np.ptp(cells, axis=0).max() <= 1
    assert np.ptp(cells.sum(1)) <= 1
    groups = np.random.default_rng(seed).permutation(rows) % 13
    grouped = pd.crosstab(make_folds(count, data, seed, groups).owners, groups).to_numpy()
    assert len(grouped) == count
    assert ((grouped > 0).sum(0) == 1).all()


def test_ties_go_to_the_simpler_model():
    y = np.arange(40) % 2
    X = 2.0 * y[:, None] - 1
    assert GridSearch(LinearSVM(), {"C": [9, 3, 5], "rho0": [0.1, 0.01]}).fit(X, y).best_params_ == {
        "C": 3,
        "rho0": 0.01,
    }
    assert GridSearch(NaiveBayes(), {"alpha": [1, 3, 2]}).fit(X, y).best_params_ == {"alpha": 3}


def test_notes(caplog):
    X, y = blobs(200)
    GridSearch(LinearSVM(rho0=0.01), {"C": [1e-3, 30]}).fit(
        X + np.sign(X) * (y[:, None] == 0), np.maximum(y, X[:, 0] > 0)
    )
    assert "the best C is on the edge" in caplog.text
    y[:3] = 7
    assert GridSearch(LinearSVM()).fit(X, y).best_score_ > 0.6
    assert "class 7, which has fewer rows than the 10 folds" in caplog.text


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_class_of_one_row(name):
    X, y = blobs(40)
    y[5] = 2
    assert np.isfinite(GridSearch(ESTIMATORS[name](), cv=3).fit(X, y).predict_proba(X)).all()


def test_the_default_grid_keeps_what_the_estimator_sets():
    params = GridSearch(LinearSVM(C=7), cv=2).fit(*blobs()).cv_results_["params"]
    assert len(params) == len({some["rho0"] for some in params}) == 6
    assert {some["C"] for some in params} == {7}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": 61}, "61 folds are more than the 60 rows"),
        ({"cv": 1}, "2 or more"),
        ({"cv": [([0, 99], [1])]}, "does not index"),
        ({"scoring": "log_loss"}, "must be one of"),
        ({"positive": 5}, "not one of the classes"),
        ({"param_grid": {"C": [0]}}, "C must be a number above 0"),
        ({"param_grid": {"C": 1}}, "list of values"),
        ({"param_grid": {"gamma": [1]}}, "Invalid parameter 'gamma'"),
        ({"param_grid": {"C": range(1, 999), "rho0": range(1, 999)}}, "limit of 100,000"),
    ],
)
def test_bad_searches(settings, message):
    with pytest.raises(ValueError, match=message):
        GridSearch(LinearSVM(), **settings).fit(*blobs())


@pytest.mark.parametrize("name", ["svm", "bayes"])
def test_probabilities_stay_calibrated_on_rare_positives_with_balanced_weights(name):
    rng = np.random.default_rng(0)
    y = (rng.random(60_000) < 0.03).astype(int)
    X = rng.normal(size=(60_000, 4)) + 0.9 * y[:, None]
    search = GridSearch(ESTIMATORS[name](class_weight="balanced"), scoring="balanced_accuracy").fit(
        X[:20_000], y[:20_000]
    )
    X, y = X[20_000:], y[20_000:]
    p = search.predict_proba(X)[:, 1]
    for low, high in (0, 0.01), (0.01, 0.05), (0.05, 0.2), (0.2, 1):
        inside = (p >= low) & (p < high)
        assert p[inside].mean() == pytest.approx(y[inside].mean(), rel=0.2, abs=0.002)
    np.testing.assert_array_equal(search.predict(X), search.decision_function(X) > 0)
    assert search.predict(X).mean() > 4 * (p > 0.5).mean()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_probabilities_of_several_classes(name):
    X, y = blobs(4000, 5, 4)
    few = {"n_trees": 20} if name == "ensemble" else {}
    p = GridSearch(ESTIMATORS[name](**few), cv=5).fit(X[:1000], y[:1000]).predict_proba(X[1000:])
    assert p.max(1).mean() == pytest.approx((p.argmax(1) == y[1000:]).mean(), abs=0.05)
