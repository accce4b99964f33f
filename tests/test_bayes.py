import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, indicators
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from sklearn.utils.class_weight import compute_sample_weight

from torch_hw import GridSearch, NaiveBayes
from torch_hw.data.matrix import Matrix

PEERS = {"bernoulli": BernoulliNB, "multinomial": MultinomialNB, "gaussian": GaussianNB}


def sample(kind, rows=80, classes=3, density=0.3, seed=0):
    X, y = blobs(rows, 12, classes, density, seed=seed)
    return (np.ceil(abs(3 * X)) if kind == "multinomial" else X), y


def peer(kind, alpha=1.0):
    return GaussianNB() if kind == "gaussian" else PEERS[kind](alpha=alpha)


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("density", [0.3, 1])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_log_probabilities_are_scikit_learns(any_path, kind, classes, density, container):
    X, y = sample(kind, 150, classes, density)
    ours = NaiveBayes(kind, 0.3, dtype="float64", **any_path).fit(container(X), y)
    theirs = peer(kind, 0.3).fit(X, y)
    np.testing.assert_allclose(ours.predict_log_proba(container(X)), theirs.predict_log_proba(X), rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.predict_proba(container(X)), theirs.predict_proba(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("classes", [7, 8, 9, 26])
@pytest.mark.parametrize("distance", [1, 300])
def test_log_probabilities_of_many_classes_near_and_far(path, classes, distance):
    rng = np.random.default_rng(classes)
    X, y = rng.standard_normal((10 * classes, 3)), np.arange(10 * classes) % classes
    ours = NaiveBayes(kind="gaussian", dtype="float64", **path).fit(X, y).decision_function(distance * X)
    np.testing.assert_allclose(ours, GaussianNB().fit(X, y).predict_log_proba(distance * X), rtol=1e-9, atol=1e-9)


@given(st.sampled_from(list(PEERS)), st.floats(0.01, 50), st.integers(2, 4), st.integers(0, 999))
def test_weights_are_scikit_learns(kind, alpha, classes, seed):
    X, y = sample(kind, 200, classes, 1, seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    ours = NaiveBayes(kind, alpha, dtype="float64").fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(ours, peer(kind, alpha).fit(X, y, weights).predict_proba(X), atol=1e-7)


def test_balanced_classes(path):
    X, y = indicators(classes=3)
    ours = NaiveBayes(class_weight="balanced", dtype="float64", **path).fit(X, y)
    theirs = BernoulliNB().fit(X, y, compute_sample_weight("balanced", y))
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


def test_gaussian_columns_far_from_zero(path):
    X, y = blobs(classes=3)
    ours = NaiveBayes("gaussian", dtype="float64", **path).fit(X + 1e5, y).predict_log_proba(X + 1e5)
    np.testing.assert_allclose(ours, GaussianNB().fit(X + 1e5, y).predict_log_proba(X + 1e5), atol=1e-8)


def test_auto_adds_the_likelihoods_of_each_kind_of_column(path):
    (real, y), (bits, _) = blobs(classes=3), indicators(classes=3)
    X = np.column_stack([bits[:, :5], real, bits[:, 5:]])
    joint = GaussianNB().fit(real, y).predict_joint_log_proba(real) + BernoulliNB().fit(
        bits, y
    ).predict_joint_log_proba(bits)
    expected = log_softmax(joint - np.log(np.bincount(y)), axis=1)
    np.testing.assert_allclose(NaiveBayes(dtype="float64", **path).fit(X, y).predict_log_proba(X), expected, atol=1e-6)


def test_auto_is_multinomial_for_sparse_counts():
    X, y = sample("multinomial")
    np.testing.assert_allclose(
        NaiveBayes().fit(X, y).predict_proba(X), MultinomialNB().fit(X, y).predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize("budget", ["auto", 1])
def test_every_fold_and_alpha_is_scikit_learns(path, kind, budget):
    X, y = sample(kind, 120)
    grid = {"var_smoothing": [1e-9, 0.5]} if kind == "gaussian" else {"alpha": [0.01, 1, 20]}
    ours = GridSearch(NaiveBayes(kind, dtype="float64", memory_budget=budget, **path), grid, KFold(4)).fit(X, y)
    theirs = GridSearchCV(peer(kind), grid, cv=KFold(4)).fit(X, y)
    for key in ("split0_test_score", "split3_test_score", "mean_test_score", "std_test_score", "rank_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key])


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_leave_one_out_equals_refitting(path, kind, classes):
    X, y = sample(kind, 60, classes, 1 if kind == "gaussian" else 0.3)
    ours = GridSearch(NaiveBayes(kind, dtype="float64", **path), {"alpha": [0.5]}, "loo", "roc_auc").fit(X, y)
    theirs = cross_val_predict(peer(kind, 0.5), X, y, cv=LeaveOneOut(), method="predict_proba")
    expected = roc_auc_score(y, theirs[:, 1] if classes == 2 else theirs, multi_class="ovr")
    assert ours.best_score_ == pytest.approx(expected, abs=1e-3)  # identical rows tie, up to rounding


@pytest.mark.parametrize("kind", PEERS)
def test_alpha_zero_gives_no_nan(path, kind):
    X, y = [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0]], [0, 0, 1, 1]
    model = NaiveBayes(kind, alpha=0, **path).fit(X, y)
    unseen = [[1, 1, 1], [0, 0, 1], [0, 0, 0], [1, 0, 1]]
    assert np.isfinite(model.predict_log_proba(unseen)).all()
    np.testing.assert_allclose(model.predict_proba(unseen).sum(1), 1, rtol=1e-6)
    assert model.predict(X).tolist() == y
    assert GridSearch(model, {"alpha": [0]}, "loo").fit(X, y).best_score_ == 1


@pytest.mark.parametrize("kind", [*PEERS, "auto"])
def test_sparse_rows_stay_sparse(path, kind, monkeypatch):
    monkeypatch.setattr(Matrix, "to_dense", lambda self: pytest.fail("densified") if self.sparse else self)
    X, y = sample("multinomial", 200, density=0.2)
    assert (
        GridSearch(NaiveBayes(kind, **path), cv=3).fit(sp.csr_matrix(X), y).predict(sp.csr_matrix(X)).shape == y.shape
    )


@pytest.mark.parametrize("kind", ["bernoulli", "multinomial"])
@pytest.mark.parametrize("cv", [KFold(3), LeaveOneOut()])
def test_empty_columns_of_wide_rows_still_take_smoothing(path, kind, cv):
    X, y = sample("multinomial", 30, 2)
    X[:10], grid = 0, {"alpha": [0.001, 0.1]}
    X = sp.hstack([sp.csr_matrix((30, 5000)), sp.csr_matrix(X)], "csr")
    ours = GridSearch(NaiveBayes(kind, dtype="float64", **path), grid, cv).fit(X, y)
    theirs = GridSearchCV(peer(kind), grid, cv=cv).fit(X, y)
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("kind", ["bernoulli", "multinomial"])
@pytest.mark.parametrize("rows", [60, 1500])
def test_wide_folds_with_few_or_most_of_the_columns_are_scikit_learns(path, kind, rows):
    rng = np.random.default_rng(0)
    X = sp.csr_matrix(np.pad(rng.poisson(0.03, (rows, 500)), ((0, 0), (0, 4000))))
    y, grid = rng.integers(3, size=rows), {"alpha": [0.013, 0.71]}
    ours = GridSearch(NaiveBayes(kind, dtype="float64", **path), grid, KFold(3)).fit(X, y)
    theirs = GridSearchCV(peer(kind), grid, cv=KFold(3)).fit(X, y)
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_auto_tells_wide_counts_from_a_table_with_many_categories():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    counts = sp.random(400, 5000, 0.004, "csr", random_state=rng, data_rvs=lambda size: rng.integers(1, 4, size))
    seen = counts[:, np.unique(counts.indices)]
    np.testing.assert_allclose(
        NaiveBayes().fit(counts, y).predict_proba(counts), MultinomialNB().fit(seen, y).predict_proba(seen), atol=1e-5
    )
    table = sp.hstack([sp.eye(400, 5000), sp.csr_matrix(rng.uniform(1, 9, (400, 3)))], "csr")
    assert NaiveBayes().fit(table, y).feature_count_.shape == (2, 5000)


@pytest.mark.parametrize("kind", ["bernoulli", "multinomial"])
@pytest.mark.parametrize("width", [5000, 2**21 + 1])
def test_an_explicit_kind_is_scikit_learns_at_every_width(kind, width):
    rng, y = np.random.default_rng(0), np.arange(60) % 5 == 0
    words = (rng.zipf(1.3, (60, 20)) + 3 * y[:, None]) % 4000 * (width // 4000)
    X = sp.csr_matrix((np.ones(words.size), (np.repeat(np.arange(60), 20), words.ravel())), (60, width))
    ours, theirs = NaiveBayes(kind, dtype="float64").fit(X[:30], y[:30]), peer(kind).fit(X[:30], y[:30])
    np.testing.assert_allclose(ours.decision_function(X), np.diff(theirs.predict_joint_log_proba(X)).ravel(), rtol=1e-7)
    np.testing.assert_array_equal(ours.feature_count_, theirs.feature_count_)


@pytest.mark.parametrize("kind", ["bernoulli", "multinomial"])
def test_auto_smooths_over_the_columns_seen(kind):
    X, y = sample("multinomial")
    X = X if kind == "multinomial" else np.sign(X)
    model = NaiveBayes(dtype="float64").fit(np.c_[X, np.zeros((len(X), 50))], y)
    np.testing.assert_allclose(
        model.predict_proba(np.c_[X, np.ones((len(X), 50))]), peer(kind).fit(X, y).predict_proba(X)
    )


def test_whole_numbers_may_be_counts_or_measurements():
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    rates = rng.gamma(2, 0.5, 200) * np.exp(0.15 * rng.normal(size=(2, 200)))
    counts, sizes = rng.poisson(rates[y] * rng.lognormal(0, 0.8, (600, 1))), rng.poisson(1 + 2 * y[:, None], (600, 8))
    for X, kind in (counts, "counts"), (sizes, "mixed"):
        search = GridSearch(NaiveBayes()).fit(X, y)
        assert search.best_estimator_.params_["kind"] == NaiveBayes().fit(X, y).params_["kind"] == kind
    assert {params["kind"] for params in search.cv_results_["params"]} == {"counts", "mixed"}


@pytest.mark.parametrize("kind", ["bernoulli", "multinomial"])
def test_a_part_that_stores_no_value_still_counts_its_rows(path, kind):
    X, y = sp.csr_matrix(np.eye(12)[:, :9]), np.arange(12) % 2
    model = NaiveBayes(kind, dtype="float64", **path)
    for rows in slice(9, 12), slice(0, 9), slice(9, 12):
        model.partial_fit(X[rows], y[rows], sample_weight=2)
    theirs = peer(kind).fit(X, y, sample_weight=[2] * 9 + [4] * 3)
    np.testing.assert_allclose(model.predict_proba(X), theirs.predict_proba(X))
