import json
from itertools import combinations, product

import numpy as np
import oracles
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, indicators, numpy, one_vs_rest, orders
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from torch_hw import GridSearch, LinearSVM, load_model, save_libsvm
from torch_hw.backends.cpu import tiling
from torch_hw.backends.lanes import Lanes, Problem, Rule, Schedule
from torch_hw.data.matrix import Matrix
from torch_hw.features.private_columns import merge_private
from torch_hw.features.scaler import Scaler
from torch_hw.learners import LEARNERS
from torch_hw.learners.model import backend_for
from torch_hw.learners.svm import SvmSettings
from torch_hw.runtime.devices import named_device

PLAIN = {"fit_intercept": False, "scale": "none", "dtype": "float64"}
PAIRS = [(0.7, 1.0), (3.0, 1.5), (10.0, 0.1), (200.0, 0.003), (5e4, 1e-6)]


def assert_lanes_match(
    X, y, sparse, rates, folds, epochs, path, intercept=False, average=False, pairs=False, staged=False
):
    owners, classes = np.arange(len(X), dtype=np.int32) % (folds + 1) - 1, y.max() + 1
    rule = Rule(intercept=float(intercept), averaged=average / 2)
    lanes = Lanes(y.astype(np.int32), owners, classes, folds, *np.array(rates).T, rule, pairs)
    limits = np.outer([-1.5, 1], np.ones(X.shape[1]))
    scalers = [Scaler(np.full(X.shape[1], fold / 7), np.full(X.shape[1], 0.9), limits) for fold in range(folds)]
    problem = Problem(Matrix.dense(X).to_sparse() if sparse else Matrix.dense(X), lanes, scalers if staged else ())
    backend = backend_for(LEARNERS["svm"], SvmSettings.checked(path | PLAIN), named_device(path["device"]))
    ((weights,),) = backend.train_linear([problem], Schedule(len(X), epochs))
    outputs = (
        list(combinations(range(classes), 2))
        if pairs
        else [(None, label) for label in range(int(classes == 2), classes)]
    )
    for lane, (fold, (C, rho0), (negative, positive)) in enumerate(product(range(folds), rates, outputs)):
        rows = (X.clip(-1.5, 1) - fold / 7) * 0.9 if staged else X
        rows = np.column_stack([rows, np.full(len(X), float(intercept))]).tolist()
        skipped = set(np.flatnonzero((owners == fold) | (pairs & (y != negative) & (y != positive))))
        signs = np.where(y == positive, 1, -1).tolist()
        expected = oracles.svm(rows, signs, C, rho0, orders(len(X), epochs), skipped, average=average)
        np.testing.assert_allclose(numpy(weights[:, lane]), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("epochs", [2, 3])
def test_averages_pairs_and_scaling_by_fold(any_path, staged, pairs, epochs):
    X, y = blobs(45, 5, 3, density=0.7)
    assert_lanes_match(X, y, epochs == 2, PAIRS, 2, epochs, any_path, True, True, pairs, staged)


@pytest.mark.parametrize("way", ["_ON_A_STAGE", "_IN_THE_LANES"])
@pytest.mark.parametrize(("features", "classes"), [(3, 2), (8, 3), (21, 2)])
def test_either_way_of_scaling_by_fold_is_the_four_lines(way, features, classes, monkeypatch):
    best, wanted = tiling._best_tiling, getattr(tiling, way)
    monkeypatch.setattr(tiling, "_best_tiling", lambda shapes, *size: (shapes is not wanted, best(shapes, *size)[1]))
    X, y = blobs(50, features, classes)
    assert_lanes_match(X, y, False, PAIRS[-3:], 5, 3, {"device": "cpu"}, True, True, classes > 2, staged=True)


@pytest.mark.parametrize("staged", [False, True])
def test_each_pair_of_many_classes_sees_its_own_rows(staged):
    X, y = blobs(130, 3, 21)
    assert_lanes_match(X, y, False, PAIRS[-1:], 2, 2, {"device": "cpu"}, True, True, True, staged)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("features", "classes"), [(5, 3), (131, 2)])
def test_every_lane_is_the_four_lines(any_path, sparse, features, classes):
    X, y = blobs(70, features, classes, density=0.6)
    assert_lanes_match(X, y, sparse, PAIRS, folds=3, epochs=3, path=any_path, intercept=classes == 3)


@given(st.integers(4, 40), st.integers(1, 150), st.integers(1, 5), st.integers(1, 7), st.booleans(), st.integers(0, 99))
def test_any_shape_of_tile_is_the_four_lines(rows, features, pairs, folds, sparse, seed):
    X, y = blobs(rows, features, density=0.7, seed=seed)
    assert_lanes_match(
        X,
        y,
        sparse,
        PAIRS[-pairs:],
        folds,
        2,
        {"device": "cpu"},
        *(bool(seed >> bit & 1) for bit in (0, 1)),
        staged=seed % 3 == 0,
    )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("average", [False, True])
def test_a_long_run_with_heavy_shrinking_stays_exact(path, sparse, average):
    X, y = blobs(300, 60, density=0.3)
    assert_lanes_match(X / 100, y, sparse, [(400.0, 0.9), (1000.0, 1.5)], 7, 4, path, average=average)


def test_a_margin_of_exactly_one_updates(any_path):
    # After the first step w = 1, so the second margin is 1: w - (w - 1) / 2 = 1, where `<` would give 1/2.
    model = LinearSVM(C=1, rho0=1, epochs=1, shuffle=False, **PLAIN, **any_path).fit([[1.0], [-1.0]], [1, 0])
    assert model.coef_.tolist() == [[1.0]]


def test_weights_scale_the_hinge(any_path):
    X, y = blobs(40)
    sample_weight = np.linspace(0.1, 2, 40)
    model = LinearSVM(C=5, rho0=0.1, epochs=2, class_weight={1: 3}, **PLAIN, **any_path).fit(X, y, sample_weight)
    weights = (sample_weight * np.where(y == 1, 3, 1)).tolist()
    expected = oracles.svm(X.tolist(), one_vs_rest(y)[0], 5, 0.1, orders(40, 2), weights=weights)
    np.testing.assert_allclose(model.coef_[0], expected, atol=1e-9)


def test_balanced_weights_are_the_inverse_class_shares():
    X, y = blobs(90, classes=3)
    explicit = dict(enumerate(90 / (3 * np.bincount(y))))
    balanced, spelled_out = (
        LinearSVM(class_weight=w, dtype="float64").fit(X, y).pair_coef_ for w in ("balanced", explicit)
    )
    np.testing.assert_allclose(balanced, spelled_out)


def test_float32_keeps_rates_below_its_epsilon():
    # One push and then only shrinking, by rates that 1 - r would round to nothing.
    rows, C, rho0 = 1_000_000, 1e8, 2e-8
    X = sp.csr_matrix(([1.0], ([0], [0])), (rows, 8))
    model = LinearSVM(C=C, rho0=rho0, epochs=20, shuffle=False, fit_intercept=False, scale="none")
    model.fit(X, np.arange(rows) == 0)
    assert model.coef_[0, 0] == pytest.approx(C * rho0 * np.exp(-rho0 * rows * 20), rel=1e-5)


def test_float32_follows_float64(path):
    X, y = blobs(200, 70)
    single, double = (LinearSVM(dtype=dtype, epochs=2, **path).fit(X, y).coef_ for dtype in ("float32", "float64"))
    np.testing.assert_allclose(single, double, atol=1e-5)


def test_divergence(path):
    X, y = blobs(200)
    with pytest.raises(ValueError, match="diverged with rho0=50"):
        LinearSVM(C=1e9, rho0=50, **path).fit(X, y)
    search = GridSearch(LinearSVM(C=1e9, epochs=10, **path), {"rho0": [50, 1e-10]}, cv=3).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"][0])
    assert search.best_params_ == {"rho0": 1e-10}
    with pytest.raises(ValueError, match="every candidate diverged; lower rho0"):
        GridSearch(LinearSVM(C=1e9, epochs=10, **path), {"rho0": [50]}, cv=3).fit(X, y)


def test_standard_scaling_is_scikit_learns(path):
    X, y = blobs()
    X = X * [1, 10, 100, 0.01, 5, 1] + 7
    settings = {"C": 10, "rho0": 0.01, "dtype": "float64"} | path
    ours = LinearSVM(scale="standard", **settings).fit(X, y)
    theirs = LinearSVM(scale="none", **settings).fit(StandardScaler().fit_transform(X), y)
    np.testing.assert_allclose(numpy(ours.weights_), numpy(theirs.weights_), atol=1e-9)


@pytest.mark.parametrize("density", [1, 0.2])
def test_coefficients_are_in_the_users_units(density):
    X, y = blobs(100, 20, 3, density)
    X *= np.geomspace(0.001, 1000, 20)
    X[:, 0] += 2000
    model = LinearSVM(dtype="float64", multiclass="ovr").fit(X, y)
    np.testing.assert_allclose(X @ model.coef_.T + model.intercept_, model.decision_function(X), atol=1e-7)
    assert not LinearSVM(fit_intercept=False).fit(X, y).pair_intercept_.any()


def test_auto_scaling_leaves_indicators_alone():
    X, y = indicators(200)
    X = X[:, :5]
    assert torch.equal(LinearSVM().fit(X, y).weights_, LinearSVM(scale="none").fit(X, y).weights_)


def test_hashed_columns_cost_only_those_in_use():
    X, y = indicators()
    narrow = sp.csr_matrix(X)
    wide = sp.csr_matrix((narrow.data, narrow.indices.astype(np.int64) * 10**9, narrow.indptr), (len(X), 12 * 10**9))
    model, reference = LinearSVM().fit(wide, y), LinearSVM().fit(narrow, y)
    assert torch.equal(model.weights_, reference.weights_)
    assert model.coef_[0, 3 * 10**9] == reference.coef_[0, 3]
    np.testing.assert_array_equal(model.decision_function(wide), reference.decision_function(narrow))


@pytest.mark.parametrize("shared", [0, 3])
@pytest.mark.parametrize("ones", [False, True])
def test_merging_private_columns_changes_no_product_or_score(path, shared, ones):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    private = sp.coo_array((rng.normal(size=5000), (rng.integers(1, 60, 5000), np.arange(5000))), (60, 5000)) / 20
    X = sp.hstack([sp.csr_array(rng.normal(y[:, None], 1, (60, shared))), private], "csr")
    X = (X > 0).astype(float) if ones else X
    merged = merge_private(Matrix.from_scipy(X)).to_dense().values
    assert merged.shape == (60, shared + 60)
    np.testing.assert_allclose(merged @ merged.T, (X @ X.T).toarray(), atol=1e-12)
    model, folds = LinearSVM(C=50, rho0=0.01, epochs=2, shuffle=False, scale="none", dtype="float64", **path), KFold(3)
    search = GridSearch(model, {"C": [50]}, folds, "roc_auc").fit(X, y)
    assert search.best_score_ == pytest.approx(cross_val_score(model, X, y, cv=folds, scoring="roc_auc").mean())


@given(st.integers(1, 40), st.booleans(), *[st.sampled_from(["float32", "float64"])] * 3)
def test_a_scaler_takes_any_width_and_precision(width, sparse, given, held, wanted):
    X = blobs(9, width, density=0.6)[0].astype(given)
    shift, factor, limits = np.linspace(0.1, 1, width), np.linspace(2, 3, width), np.outer([-1, 0.5], np.ones(width))
    scaler = Scaler(*(array.astype(held) for array in (shift, factor, limits)))
    found = scaler.apply(Matrix.dense(X).to_sparse() if sparse else Matrix.dense(X), wanted).values
    assert found.dtype == wanted
    np.testing.assert_allclose(found, (X.clip(-1, 0.5) - shift) * factor, atol=1e-6)


def test_auto_scaling_keeps_the_weights_of_normalised_text():
    X, y = blobs(200, 30, density=0.3)
    X[:, 0] = 0.1  # a word in every row, which on its own would be standardised
    X[:, 1] = 0.5
    X = normalize(abs(X))
    assert torch.equal(LinearSVM().fit(X, y).weights_, LinearSVM(scale="none").fit(X, y).weights_)


def test_giving_rho0_selects_the_textbook_run():
    X, y = blobs(300, 4, 3)
    textbook, default = (LinearSVM(**settings).fit(X, y).params_ for settings in ({"rho0": 0.01}, {}))
    names = ("average", "epochs", "multiclass")
    assert [[params[name] for name in names] for params in (textbook, default)] == [
        [False, 10, "ovr"],
        [True, 334, "ovo"],
    ]
    assert LinearSVM().fit(*indicators(90, 300, 3)).params_["multiclass"] == "ovr"
    assert set(GridSearch(LinearSVM(), {"rho0": [0.01]}, cv=2).fit(X, y).best_params_) == {"rho0"}


@pytest.mark.parametrize("width", [40, 600])
@pytest.mark.parametrize("candidates", [1, 9])
def test_indicators_are_standardised_in_each_fold(path, width, candidates):
    X, y = indicators(90, width)
    values, settings = list(np.geomspace(1, 100, candidates)), {"rho0": 1e-3, "shuffle": False, "dtype": "float64"}
    ours = GridSearch(LinearSVM(scale="standard", **settings, **path), {"C": values}, KFold(3), "roc_auc").fit(X, y)
    for C, score in zip(values, ours.cv_results_["mean_test_score"]):
        pipeline = make_pipeline(StandardScaler(), LinearSVM(C, scale="none", **settings))
        assert score == pytest.approx(cross_val_score(pipeline, X, y, cv=KFold(3), scoring="roc_auc").mean())


def test_pairs_vote_as_in_svc():
    X, y = blobs(120, 4, 4)
    model = LinearSVM(dtype="float64").fit(30 * X + 9, y)
    margins = (30 * X + 9) @ model.pair_coef_.T + model.pair_intercept_
    np.testing.assert_allclose(
        model.decision_function(30 * X + 9), [oracles.vote(row, 4) for row in margins], atol=1e-9
    )
    with pytest.raises(AttributeError, match='multiclass="ovr"'):
        _ = model.coef_


def test_steps_are_the_run():
    X, y = blobs(20, 3)
    model = LinearSVM(C=4, rho0=0.2, epochs=2, **PLAIN)
    steps, (signs,), w = list(model.steps(X, y)), one_vs_rest(y), np.zeros(3)
    assert [(step.t, step.row) for step in steps] == list(enumerate(np.ravel(orders(20, 2))))
    for step in steps:
        assert (step.margin, step.rate) == pytest.approx((signs[step.row] * w @ X[step.row], 0.2 / (1 + step.t / 20)))
        assert step.updated == (step.margin <= 1)
        w = numpy(step.w)
    np.testing.assert_allclose(w, model.fit(X, y).coef_[0])


def test_the_curve_is_the_objective(cli):
    X, y = blobs(60, 3, 3)
    save_libsvm("data", X, y)
    run = json.loads(cli("train", "data", "-C", 5, "--scale", "none", "--dtype", "float64", "--json"))
    model = load_model(run["run"])
    margins, total = X @ model.pair_coef_.T + model.pair_intercept_, 0
    for at, pair in enumerate(combinations(range(3), 2)):
        hinges = np.maximum(0, 1 - np.where(y == pair[1], 1, -1) * margins[:, at])[np.isin(y, pair)]
        total += np.square(numpy(model.weights_[:, at])).sum() / 2 + 5 * hinges.mean()
    assert run["curve"]["values"][-1] == pytest.approx(total)
