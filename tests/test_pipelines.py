import numpy as np
import pytest
import sklearn
from samples import blobs, plane
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from torch_hw import GridSearch, LinearSVM, NaiveBayes


def test_a_pipeline_gives_grid_search_cvs_table():
    X, y = blobs(90, 8, 3)
    pipeline = Pipeline([("pick", SelectKBest()), ("svm", LinearSVM(shuffle=False, dtype="float64"))])
    grid = {"pick__k": [2, 6], "svm__C": [1, 30], "svm__rho0": [0.01, 0.1]}
    ours, theirs = GridSearch(pipeline, grid, KFold(3)).fit(X, y), GridSearchCV(pipeline, grid, cv=KFold(3)).fit(X, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    expected = pipeline.set_params(**ours.best_params_).fit(X, y).decision_function(X)
    np.testing.assert_allclose([ours.decision_function(X), ours.best_estimator_.decision_function(X)], [expected] * 2)
    assert ours.n_features_in_ == 8


def test_earlier_steps_are_fitted_once_in_each_fold_and_leak_nothing():
    (X, _, rng), sizes = plane(100, 3000), []

    def relevance(X, y):
        sizes.append(len(y))
        return abs(X.T @ (y - y.mean()))

    search = GridSearch(make_pipeline(SelectKBest(relevance, k=20), LinearSVM()), cv=5).fit(X, rng.permutation(100) % 2)
    assert search.best_score_ < 0.68
    assert sorted(sizes) == [80] * 5 + [100]


def test_a_pipeline_over_raw_text(tmp_path):
    texts, y = [f"{['good', 'poor'][at % 2]} film number{at}" for at in range(40)], [0, 1] * 20
    search = GridSearch(make_pipeline(TfidfVectorizer(), NaiveBayes()), cv=4).fit(texts, y)
    assert (search.best_score_, search.predict(["a poor one"]).tolist()) == (1, [1])
    with pytest.raises(ValueError, match="pickle it"):
        search.save(tmp_path / "model")


def test_metadata_routing():
    (X, y), weights, groups = blobs(120), np.linspace(0.1, 3, 120), np.arange(120) // 5
    plain = GridSearch(make_pipeline(StandardScaler(), NaiveBayes()), cv=GroupKFold(3))
    plain.fit(X, y, groups, naivebayes__sample_weight=weights, standardscaler__sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            GridSearch(NaiveBayes()).fit(X, y, sample_weight=weights)
        steps = [step.set_fit_request(sample_weight=True) for step in (StandardScaler(), NaiveBayes())]
        routed = GridSearch(make_pipeline(*steps), cv=GroupKFold(3)).fit(X, y, groups=groups, sample_weight=weights)
        np.testing.assert_array_equal(routed.predict_proba(X), plain.predict_proba(X))
        for search in (
            GridSearch(steps[1].set_score_request(sample_weight=False), cv=3),
            GridSearch(NaiveBayes(), cv=3).set_fit_request(sample_weight=True).set_score_request(sample_weight=False),
        ):
            found = cross_validate(
                search,
                X,
                y,
                cv=GroupKFold(2),
                params={"groups": groups, "sample_weight": weights},
                return_estimator=True,
            )
            assert sum(inner.best_estimator_.class_count_.sum() for inner in found["estimator"]) == pytest.approx(
                weights.sum()
            )
