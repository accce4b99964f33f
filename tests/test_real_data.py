import json

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from torch_hw import load_badges, load_libsvm


@pytest.mark.parametrize(
    ("model", "name", "least"),
    [
        ("svm", "a9a", 0.8498 - 0.004),
        ("svm", "sms", 0.982 - 0.004),
        ("svm", "svmguide1", 0.956 - 0.004),
        ("svm", "dna.scale", 0.952 - 0.01),
        ("kernel-svm", "svmguide1", 0.966),
        ("kernel-svm", "dna.scale", 0.95),
        ("perceptron", "svmguide1", 0.963),
        ("perceptron", "dna.scale", 0.945),
        ("bayes", "sms", 0.975),
        ("ensemble", "svmguide1", 0.96),
    ],
)
def test_the_default_search_matches_a_tuned_peer(cli, real_data, model, name, least):
    printed = cli("cv", real_data / name, "--test", real_data / f"{name}.t", "--model", model, "--json")
    assert json.loads(printed)["test_accuracy"] >= least


@pytest.mark.parametrize(("name", "label"), [("penguins.csv", "species"), ("cancer.csv", "diagnosis")])
def test_tables_just_work(cli, real_data, caplog, name, label):
    results = json.loads(cli("cv", real_data / name, "--label", label, "--model", "all", "--json"))
    assert min(entry["cv_score"] for entry in results["comparison"]) > 0.92
    assert "is not used as a feature: it is an id" in caplog.text
    assert set(cli("predict", results["run"], real_data / name).split()) == set(results["classes"])


@pytest.mark.parametrize(
    ("name", "label", "least"),
    [
        ("titanic.csv", "survived", 0.78),
        ("sms_text.csv", "type", 0.98),
        ("iris.data", "5", 0.95),
        ("vote.arff", "class", 0.94),
        ("penguins.csv", "sex", 0.88),
    ],
)
def test_ordinary_files_need_only_their_label(cli, real_data, name, label, least):
    assert json.loads(cli("cv", real_data / name, "--label", label, "--json"))["cv_score"] > least


@pytest.mark.parametrize("name", ["a9a", "sms", "svmguide1", "dna.scale", "heart_scale"])
def test_reading_is_scikit_learns(real_data, name):
    (X, y), (their_X, their_y) = load_libsvm(real_data / name), load_svmlight_file(real_data / name)
    assert (their_X != X).nnz == 0
    np.testing.assert_array_equal(y, their_y)


def test_raw_badges_give_the_published_features(real_data):
    X, y = load_badges(real_data / "badges" / "badges-train.txt")
    features, labels = load_libsvm(real_data / "badges" / "badges-train-features.txt", 270)
    np.testing.assert_equal((X.toarray(), y), (features.toarray(), labels))
