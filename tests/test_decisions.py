"""Thresholds, probability metrics and explanations."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from samples import ESTIMATORS, blobs, plane, quick
from sklearn import metrics

from torch_hw import GridSearch, LinearSVM, NaiveBayes, load_model, save_libsvm
from torch_hw.runtime.shuffle import visit_order

every_learner = pytest.mark.parametrize("name", ESTIMATORS)


def rare(rows):
    X, _, rng = plane(rows)
    return X, (rng.random(rows) < 1 / (1 + np.exp(3.5 - X[:, 0] - 0.5 * X[:, 1]))).astype(int)


@every_learner
def test_f1_gets_a_threshold_by_default(name):
    X, y = rare(12_000)
    search = GridSearch(ESTIMATORS[name](), cv=5, scoring="f1").fit(X[:3000], y[:3000])
    assert search.score(X[3000:], y[3000:]) > 0.17
    assert search.best_score_ < search.score(X[3000:], y[3000:]) + 0.08
    np.testing.assert_array_equal(search.predict(X), search.decision_function(X) > 0)
    assert np.mean(search.predict(X) == (search.predict_proba(X)[:, 1] > search.threshold_)) > 0.999


@pytest.mark.parametrize("positive", [0, 1])
def test_a_given_threshold_moves_the_boundary_and_not_the_probabilities(positive, tmp_path):
    X, y = blobs(400)
    plain, moved = (
        GridSearch(LinearSVM(C=100, rho0=1e-3), positive=positive, threshold=t).fit(X, y) for t in (None, 0.2)
    )
    moved.save(tmp_path / "model")
    for model in moved, load_model(tmp_path / "model"):
        assert model.threshold_ == pytest.approx(0.2, abs=1e-5)
        np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-5)
        np.testing.assert_array_equal(model.predict(X) == positive, plain.predict_proba(X)[:, positive] > 0.2)
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, moved.decision_function(X), atol=1e-5)


def test_choosing_a_threshold_does_not_flatter_noise():
    rng, search = np.random.default_rng(0), GridSearch(NaiveBayes(var_smoothing=1e-9), scoring="balanced_accuracy")
    assert np.mean([search.fit(rng.normal(size=(150, 3)), np.arange(150) < 30).best_score_ for _ in range(30)]) < 0.52


@pytest.mark.parametrize("classes", [2, 3])
def test_log_loss_is_least_for_the_winner(classes):
    X, y = blobs(3000, 4, classes)
    loss, negated = (
        GridSearch(LinearSVM(), {"C": [0.001, 100]}, 3, name).fit(X[::2], y[::2])
        for name in ("log_loss", "neg_log_loss")
    )
    assert loss.best_score_ == min(loss.cv_results_["mean_test_score"]) == -negated.best_score_
    assert loss.score(X[1::2], y[1::2]) == pytest.approx(metrics.log_loss(y[1::2], loss.predict_proba(X[1::2])))
    assert loss.best_score_ == pytest.approx(loss.score(X[1::2], y[1::2]), abs=0.06)


def churn(classes=2):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": rng.normal(size=500), "spend": 300 + 90 * rng.normal(size=500)})
    frame["plan"], frame["region"] = rng.choice(["basic", "premium"], 500), rng.choice(list("abcdefghijkl"), 500)
    frame.loc[::50, "noise"] = np.nan
    return frame, np.digitize((frame.spend - 300) / 90 + (frame.plan == "premium"), [0, 1][: classes - 1])


@every_learner
@pytest.mark.parametrize("classes", [2, 3])
def test_explanations(cli, name, classes):
    frame, y = churn(classes)
    frame.assign(label=y).to_csv("data.csv", index=False)
    cli("train", "data.csv", "--model", name, "--out", "run")
    model, found = load_model("run"), json.loads(cli("explain", "run", "data.csv", "--repeats", 2, "--json"))
    assert (
        list(found["importance"])[:2]
        == frame.columns[np.argsort(-model.feature_importances_)[:2]].tolist()
        == ["spend", "plan"]
    )
    assert Path("run/importance.png").stat().st_size
    for column, fall in found["importance"].items():
        shuffles = [
            frame.assign(**{column: frame[column].to_numpy()[order]})
            for order in visit_order(500, range(2), 0).reshape(2, -1)
        ]
        assert fall == pytest.approx(
            model.score(frame, y) - np.mean([model.score(rows, y) for rows in shuffles]), abs=0.003
        )

    row = json.loads(cli("explain", "run", "data.csv", "--row", 4, "--json"))
    assert (row["prediction"], row["exact"]) == (str(model.predict(frame)[3]), name in ("svm", "bayes"))
    if row["exact"]:
        assert row["baseline"] + sum(row["contributions"].values()) == pytest.approx(row["score"], abs=1e-3)
    if classes == 2:
        scores = model.decision_function(pd.concat([frame[3:4], frame[3:4].assign(spend=frame.spend.mean())]))
        assert (row["score"], row["contributions"]["spend"]) == pytest.approx(
            (scores[0], scores[0] - scores[1]), abs=1e-3
        )
    assert "from 1 to 500" in cli("explain", "run", "data.csv", "--row", 501, fails=True)
    assert "spend" in cli("explain", "run", "data.csv", "--row", 4)


def test_features_have_names():
    model = quick("svm").fit(*churn())
    assert model.feature_names_[:4].tolist() == ["noise", "spend", "plan=basic", "plan=premium"]
    assert len(model.feature_names_) == model.coef_.shape[1]


@every_learner
def test_explaining_hashed_columns(cli, name):
    X, y = blobs(200, 10, density=0.3)
    X, y, row = sp.csr_matrix(X), (X[:, 3] > 0).astype(int), X[:, 3].argmax() + 1
    save_libsvm("data", sp.csr_matrix((X.data, X.indices.astype(np.int64) * 10**9, X.indptr), (200, 10**10)), y)
    cli("train", "data", "--model", name, "--out", "run")
    for flags in ["--no-plot"], ["--row", row]:
        assert next(iter(json.loads(cli("explain", "run", "data", *flags, "--json"))["importance"])) == "3000000001"
