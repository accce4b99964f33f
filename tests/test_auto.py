import itertools
import re
import time

import numpy as np
import pandas as pd
import pytest
from samples import ESTIMATORS, blobs, plane

from torch_hw import AutoClassifier, GridSearch
from torch_hw.search import race


def rings(rows):
    X, _, _ = plane(rows, 3)
    return X, np.square(X).sum(1) > 2.4


def test_every_learner_runs_on_the_same_folds_and_the_winner_is_refitted():
    X, y = rings(400)
    auto = AutoClassifier(cv=4).fit(X, y)
    searches = {name: GridSearch(kind(), cv=4).fit(X, y) for name, kind in ESTIMATORS.items()}
    assert {line["model"]: line["cv_score"] for line in auto.leaderboard_} == {
        name: s.best_score_ for name, s in searches.items()
    }
    winner = searches[auto.leaderboard_[0]["model"]]
    assert (auto.best_score_, type(auto.best_estimator_)) == (winner.best_score_, type(winner.best_estimator_))
    np.testing.assert_array_equal(auto.predict_proba(X), winner.predict_proba(X))
    assert auto.leaderboard_[-1]["model"] == "svm"


@pytest.fixture
def hurried(monkeypatch):
    for name, seconds in {"_OUTRIGHT": 0.1, "_TRIAL": 0.3, "_SEARCH": 0.1}.items():
        monkeypatch.setattr(race, name, seconds)


def test_without_a_budget_the_clock_plays_no_part(hurried, monkeypatch, caplog):
    X, y = rings(20_000)
    first = AutoClassifier(cv=3).fit(X, y)
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=100.0).__next__)
    assert AutoClassifier(cv=3).fit(X, y).leaderboard_ == first.leaderboard_
    assert "svm: dropped, as it was far behind" in caplog.text
    assert "kernel-svm: searched on" in caplog.text
    assert first.score(X, y) > 0.97


def test_missing_cells_are_allowed_for_as_each_fold_then_has_its_own_gram_matrix(hurried, caplog):
    X, y = rings(8000)

    def rows_searched():
        caplog.clear()
        AutoClassifier(cv=5).fit(pd.DataFrame(X), y)
        return int(re.search(r"perceptron: searched on ([\d,]+)", caplog.text)[1].replace(",", ""))

    whole = rows_searched()
    X[0, 0] = np.nan
    assert rows_searched() < whole


def test_a_budget_that_has_run_out_still_gives_a_model(caplog):
    X, y = blobs(2000)
    auto = AutoClassifier(time_budget=1e-6).fit(X, y)
    assert auto.score(X, y) > 0.8
    assert [np.isnan(line["cv_score"]) for line in auto.leaderboard_] == [False, True, True, True, True]
    assert "svm is left out: even a sample would take too long" in caplog.text


def test_a_learner_that_starts_past_the_deadline_is_left_out(monkeypatch, caplog):
    monkeypatch.setattr(race._Racer, "drop_slow", lambda _: None)
    AutoClassifier(time_budget=1e-6).fit(*blobs(2000))
    assert "is left out: the time budget ran out" in caplog.text


def test_a_given_grid_runs_in_full(cli, caplog):
    printed = cli("cv", "--model", "all", "--alpha", 0.1, 1, 10, "--time-budget", 1e-6)
    assert "the grid given for bayes was run in full" in caplog.text
    assert "best:" in printed


def test_a_winner_that_is_refitted_on_a_sample_numbers_its_support_by_all_rows(hurried, monkeypatch, caplog):
    monkeypatch.setattr(race, "_REFIT", 0.01)
    X, y = rings(20_000)
    best = AutoClassifier(cv=3).fit(X, y).best_estimator_
    assert "refitted on" in caplog.text
    np.testing.assert_array_equal(best.dual_coef_.flatten() > 0, y[best.support_])


def test_a_learner_that_no_sample_would_make_quick_is_left_out(hurried, caplog):
    y = np.arange(1500) % 300
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8))[y] + 0.1 * rng.normal(size=(1500, 8))
    assert AutoClassifier(cv=3).fit(X, y).score(X, y) > 0.95
    assert "ensemble is left out: even a sample would take" in caplog.text
