import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import ESTIMATORS, blobs, indicators, plane, quick
from sklearn import metrics
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from torch_hw import GridSearch, LinearSVM, NaiveBayes
from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.search.metrics import OF_LABELS, OF_RANKS, Metric
from torch_hw.search.splits import make_folds

# Without shuffling, a fold's order is that of a separate fit on its rows, so the two must agree exactly.
IN_ORDER = {"shuffle": False, "epochs": 2}
SHARED = {"scale": "none", "class_weight": "balanced"}  # a kernel search would share one scaling among its folds
CASES = {
    "svm": (IN_ORDER | {"class_weight": "balanced"}, {"C": [1, 30], "rho0": [0.01, 0.1]}),
    "kernel-svm": (
        IN_ORDER | SHARED | {"C": 300, "rho0": 0.002, "multiclass": "ovo", "average": True},
        {"gamma": [1e-5, 1e-3]},
    ),
    "perceptron": (IN_ORDER | SHARED, {"gamma": [1e-5, 1e-3], "average": [True, False]}),
    "svm-pairs": (IN_ORDER | {"multiclass": "ovo", "average": True}, {"C": [1, 30], "rho0": [0.01, 0.1]}),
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
    estimator = ESTIMATORS[name.removesuffix("-pairs")](dtype="float64", **fixed, **settings)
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
            search = GridSearch(quick(name, dtype="float64", **settings), cv=3).fit(X, y)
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
@given(st.sampled_from(OF_LABELS + OF_RANKS), st.integers(2, 4), st.booleans(), st.integers(0, 999))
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
        elif name == "average_precision":
            truth, sign = (y == seed % 2, 2 * (seed % 2) - 1) if classes == 2 else (np.eye(classes)[y], 1)
            expected = metrics.average_precision_score(truth, sign * s.squeeze(), **how)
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
    assert len(params) == len({some["rho0"] for some in params}) > 1
    assert {some["C"] for some in params} == {7}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": 61}, "61 folds are more than the 60 rows"),
        ({"cv": 1}, "2 or more"),
        ({"cv": [([0, 99], [1])]}, "does not index"),
        ({"scoring": "hinge"}, "must be one of"),
        ({"threshold": 1.5}, "threshold must be"),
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


@pytest.mark.parametrize("name", ESTIMATORS)
def test_best_params_reproduce_the_winner(name):
    X, y = unscaled(150)
    search = GridSearch(ESTIMATORS[name](), cv=3).fit(X, y)
    np.testing.assert_array_equal(
        ESTIMATORS[name](**search.best_params_).fit(X, y).decision_function(X), search.decision_function(X)
    )


def test_a_setting_given_at_its_usual_value_pins_its_axis():
    X, y = blobs()
    for estimator, name in (
        (NaiveBayes(alpha=1.0), "alpha"),
        (quick("ensemble", max_depth=8), "max_depth"),
        (quick("perceptron", kernel="poly", degree=3), "degree"),
    ):
        params = GridSearch(estimator, cv=2).fit(X > 0, y).cv_results_["params"]
        assert {some[name] for some in params} == {getattr(estimator, name)}


def test_metrics_are_pooled_where_folds_lack_a_class():
    X, y, _ = plane(400)
    search = GridSearch(LinearSVM(), cv=LeaveOneGroupOut(), scoring="matthews_corrcoef")
    assert search.fit(X, y, groups=10 * y + np.arange(400) % 5).best_score_ > 0.8
    assert GridSearch(NaiveBayes(), scoring="balanced_accuracy").fit(X, np.arange(400) < 2).best_score_ < 0.7


@pytest.mark.parametrize("cv", [10, "loo"])
@pytest.mark.parametrize(
    "rows", [lambda X: X, lambda X: X > 0, lambda X: X[:, :1], lambda X: sp.csr_matrix(X * (X > 1))]
)
def test_copies_of_rows_do_not_make_noise_look_learnable(cv, rows):
    X, _, rng = plane(200, 14)
    X, y = rows(np.tile(X, (3, 1))), np.tile(rng.integers(0, 2, 200), 3)
    assert GridSearch(quick("perceptron", gamma=1e3), cv=cv).fit(X, y).best_score_ < 0.64
    assert GridSearch(quick("perceptron", gamma=1e3), cv=KFold(10)).fit(X, y).best_score_ > 0.7


@pytest.mark.parametrize("levels", [(2,) * 6, (5, 4, 3), (40,), (3,) * 5])
def test_rows_that_are_equal_by_nature_may_teach_each_other(levels):
    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=(2000, len(levels)))
    y = rng.integers(0, 2, levels)[tuple(codes.T)]
    for X in codes, pd.DataFrame(codes).astype("category"):
        assert GridSearch(quick("ensemble", n_trees=30)).fit(X, y).best_score_ > 0.95


def test_near_ties_go_to_the_better_ranking(caplog):
    X, _, rng = plane(8000, 15)
    y = rng.random(8000) < 1 / (1 + np.exp(4 - X[:, 0] - 0.5 * X[:, 1]))
    scores = GridSearch(LinearSVM()).fit(X[:4000], y[:4000]).decision_function(X[4000:])
    assert metrics.roc_auc_score(y[4000:], scores) > metrics.roc_auc_score(y[4000:], X[4000:, :2] @ [1, 0.5]) - 0.04
    assert "predicts only the majority class" in caplog.text


def test_scikit_learns_values_of_C_get_a_note_only_if_they_do_badly(caplog):
    X, _, rng = plane(1500, 2)
    GridSearch(LinearSVM(), {"C": [0.1, 1, 10]}).fit(X, X[:, 0] > 0)
    assert "scikit-learn's C" not in caplog.text
    GridSearch(LinearSVM(), {"C": [0.1, 1, 10]}).fit(X + 30 * rng.normal(size=(1500, 1)), X[:, 0] > X[:, 1])
    assert "multiplied by the 1,500 rows: {'C': [150.0, 1500.0, 15000.0]}" in caplog.text
