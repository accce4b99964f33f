import hashlib
import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import ESTIMATORS, blobs

from torch_hw import GridSearch, load_badges, load_libsvm, load_model, save_libsvm
from torch_hw.data import source
from torch_hw.data.formats.badges import generated_badges
from torch_hw.report.panels import panels

PNG = b"\x89PNG"


def two_classes(low="-1", high="1", low_entry="1:1", high_entry="2:1"):
    return f"{low} {low_entry}\n{high} {high_entry}\n" * 10


def write(**files):
    for name, text in files.items():
        Path(name).write_text(text, "utf-8")


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("command", ["train", "cv"])
def test_the_scripts_give_what_python_gives(cli, name, command):
    results = json.loads(cli(command, "--model", name, "--json"))
    model = (GridSearch(ESTIMATORS[name]()) if command == "cv" else ESTIMATORS[name]()).fit(*load_badges())
    X, y = load_badges(part="test")
    assert results["test_accuracy"] == model.score(X, y) == load_model(results["run"]).score(X, y)
    assert results.get("cv_score") == getattr(model, "best_score_", None)
    Path("names").write_bytes(generated_badges("test").replace(b"+ ", b"").replace(b"- ", b""))
    assert cli("predict", results["run"], "names").split() == ["+" if label > 0 else "-" for label in model.predict(X)]


def test_the_run_folder(cli):
    save_libsvm("data", *blobs())
    results = json.loads(
        cli("cv", "data", "-C", 1, 10, "--rho0", 0.1, 0.01, 0.001, "--folds", 4, "--seed", 7, "--json")
    )
    run = Path(results["run"])
    assert run.parent == Path("runs")
    assert {file.name for file in run.iterdir()} == {
        "settings.json",
        "scores.csv",
        "held_out.csv",
        "metrics.json",
        "model.safetensors",
    }
    settings, scores = json.loads((run / "settings.json").read_text()), pd.read_csv(run / "scores.csv")
    assert (settings["seed"], "torch" in settings["versions"]) == (7, True)
    assert settings["data"]["train"]["sha256"] == hashlib.sha256(Path("data").read_bytes()).hexdigest()
    assert scores.filter(like="fold_").shape == (6, 4)
    assert scores.filter(like="fold_").mean(axis=1).max() == pytest.approx(results["cv_score"])
    before = {file: file.read_bytes() for file in run.iterdir()}
    assert "never overwrites" in cli("train", "--out", run, fails=True)
    assert {file: file.read_bytes() for file in run.iterdir()} == before


@pytest.mark.parametrize("labels", [("0.2", "0.7"), ("+1", "+2"), ("ham", "Spam"), ("-1.0", "1.0")])
def test_labels_come_back_as_spelled(cli, labels):
    write(data=two_classes(*labels), bare="1:1\n2:1\n")
    cli("train", "data", "--out", "run")
    assert tuple(cli("predict", "run/model.safetensors", "bare").split()) == labels


@pytest.mark.parametrize(
    ("train", "test", "noted"),
    [
        (two_classes(low_entry="0:1 1:1"), two_classes(), False),
        (two_classes(), two_classes(low_entry="0:1 1:1"), True),
        (two_classes(high_entry="2:1 9:1"), two_classes(), False),
        (two_classes(), two_classes(low_entry="1:1 99:5"), True),
        (two_classes(high_entry="4000000000:1"), two_classes(high_entry="77:1 4000000000:1"), False),
    ],
)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_index_means_the_same_in_every_file(cli, caplog, name, train, test, noted):
    write(train=train, test=test)
    assert json.loads(cli("train", "train", "--test", "test", "--model", name, "--json"))["test_accuracy"] == 1
    assert ("are ignored" in caplog.text) == noted


def test_the_test_file_influences_no_choice(cli):
    write(train=two_classes(), same=two_classes(), opposite=two_classes("1", "-1"))
    for test in "same", "opposite":
        cli("cv", "train", "--test", test, "--out", f"{test}-run")
    same, opposite = (load_model(f"{test}-run") for test in ("same", "opposite"))
    assert same.get_params() == opposite.get_params()
    np.testing.assert_array_equal(same.coef_, opposite.coef_)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent", "absent: No such file"),
        ("train one", "only one class"),
        ("train real", "regression target"),
        ("train data --test zero", "{-1, 1} are not among the training labels {0, 1}"),
        ("train data -C 0", "C must be a number above 0"),
        ("train data -C 1 2", "unrecognized arguments"),
        ("train data --gamma 1", "--gamma does not apply to --model svm"),
        ("train data --device cuda:99", "not available"),
        ("train data --label y", "are for tables"),
        ("train data --out data/run", "cannot write here"),
        ("train data -C 1e30 --rho0 1e9", "lower rho0"),
        ("cv data --folds 21", "more than the 20 rows"),
        ("cv data --class-weight 5=2", "not one of the classes"),
        ("cv three --threshold auto", "two classes"),
        ("cv data --time-budget -1", "above 0"),
        ("train data --model bayes --trace 3", "takes no steps"),
        ("repeat .", "settings.json: No such file"),
        ("predict absent data", "absent: No such file"),
        ("predict data data", "not a whole torch_hw model file"),
        ("study .", "expected badges-train-features.txt"),
        ("fly", "not a command"),
    ],
)
def test_errors_are_one_line_and_leave_no_run(cli, arguments, message):
    real = "".join(f"{row / 7} 1:{row}\n" for row in range(30))
    write(
        data=two_classes("0"),
        zero=two_classes(),
        one="1 1:1\n1 2:1\n",
        real=real,
        three=two_classes() + two_classes("5"),
    )
    assert message in cli(*arguments.split(), fails=True)
    assert not list(Path().glob("runs/*"))


def fruit_table(names=("fig", "plum")):
    X, y = blobs(120, 2, len(names), noise=0.1)
    frame = pd.DataFrame({"id": range(120), "mass": 500 + 90 * X[:, 0], "width": X[:, 1], "kind": np.array(names)[y]})
    frame["farm"], frame.loc[3, "mass"] = [f"farm {row % 6}" for row in range(120)], np.nan
    frame.to_csv("fruit.csv", index=False)
    return frame


def test_a_table_from_search_to_probabilities(cli):
    frame = fruit_table()
    flags = "--label kind --model all --metric f1 --positive fig --group farm --folds 3 --class-weight balanced"
    results = json.loads(cli("cv", "fruit.csv", *flags.split(), "--json"))
    assert [entry["model"] for entry in results["comparison"]] == list(ESTIMATORS)
    assert results["cv_score"] > max(0.87, *(entry["cv_score"] for entry in results["comparison"])) - 0.02
    frame[["width", "mass"]].to_csv("new.tsv", sep="\t", index=False)
    write(printed=cli("predict", results["run"], "new.tsv", "--scores", "--proba"))
    printed = pd.read_csv("printed")
    assert ((printed.label == "plum") == (printed.score > 0)).all()
    np.testing.assert_allclose(printed[["p_fig", "p_plum"]], load_model(results["run"]).predict_proba(frame), atol=1e-6)


@pytest.mark.parametrize("name", [*ESTIMATORS, "all"])
def test_the_summary_fits_one_screen(cli, name):
    lines = cli("cv", "--model", name).splitlines()
    assert len(lines) <= 36
    assert max(len(line) for line in lines if "--" not in line) <= 100
    assert all(word in "".join(lines) for word in ("best:", "over folds", "baseline", "precision", "predicted"))


def test_odd_class_names_stay_text(cli):
    names = ("=1+1", "a|<b>", "$x^$")
    fruit_table(names)
    summary = cli("cv", "fruit.csv", "--label", "kind", "--test", "fruit.csv", "--plot", "--out", "run")
    assert all(name in summary for name in names)
    assert cli("report", "run", "--out", "again").startswith(summary)
    for folder in "run", "again":
        assert {
            Path(folder, f"{plot}.png").read_bytes()[:4]
            for plot in ("grid", "curve", "confusion", "roc", "precision_recall")
        } == {PNG}
    assert set(cli("predict", "run", "fruit.csv").split()) == set(names)
    assert "\n=" not in cli("predict", "run", "fruit.csv", "--proba")


def test_the_trees_votes_and_their_report(cli):
    X, y = blobs(200)
    save_libsvm("data", X, y)
    results = json.loads(cli("train", "data", "--test", "data", "--model", "ensemble", "--n-trees", 9, "--json"))
    cli("transform", results["run"], "data", "votes")
    votes, labels = load_libsvm("votes")
    right = (votes.toarray() > 0) == labels[:, None]
    assert results["tree_accuracy_mean"] == pytest.approx(right.mean())
    assert results["tree_accuracy_variance"] == pytest.approx(right.mean(0).var())
    assert results["vote_accuracy"] == np.mean(right.sum(1) > 4)


def test_the_study(cli):
    results = json.loads(cli("study", "--out", "study", "--json"))
    plain = ESTIMATORS["svm"](**results["svm"]["params"]).fit(*load_badges())
    assert (plain.epochs, plain.fit_intercept, plain.scale) == (30, False, "none")
    assert results["svm"]["test_accuracy"] == plain.score(*load_badges(part="test"))
    report = Path("study/report.md").read_text("utf-8")
    assert all(f"{100 * r['test_accuracy']:.2f}%" in report for r in results["ensembles"].values())
    assert "learns TH(2,7)" in report
    assert [file.name in report for file in Path("study").glob("*.png")] == [True] * 5

    searched = json.loads(cli("cv", *shlex.split(results["ensembles"]["8"]["search_command"])[2:], "--json"))
    assert searched["grid"] == results["ensembles"]["8"]["grid"]
    assert results["svm"]["search_command"] in report
    assert len(results["svm"]["test_accuracy_by_seed"]) == 5

    for part in "train", "test":
        save_libsvm(f"badges-{part}-features.txt", *load_badges(part=part))
    from_features = json.loads(cli("study", ".", "--no-plot", "--seeds", 1, "--json"))
    assert from_features["svm"]["grid"] == results["svm"]["grid"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_printed_commands_reproduce_and_refine_the_winner(cli, name):
    fruit_table(("fig", "pear", "plum"))
    flags = [
        "fruit.csv",
        "--label",
        "kind",
        "--group",
        "farm",
        "--folds",
        3,
        "--model",
        name,
        "--class-weight",
        "fig=2",
        "--seed",
        3,
    ]
    found = json.loads(cli("cv", *flags, "--json"))
    again = json.loads(cli("train", *shlex.split(found["command"])[2:], "--json"))
    assert cli("predict", found["run"], "fruit.csv", "--scores") == cli(
        "predict", again["run"], "fruit.csv", "--scores"
    )
    finer = json.loads(cli("cv", *flags, *shlex.split(found["finer"]), "--json"))
    assert found["cv_score"] in [cell["mean"] for cell in finer["grid"]]


def test_the_trace_can_be_checked_by_hand(cli):
    write(data="1 1:1\n-1 1:-2\n")
    flags = "-C 2 --rho0 0.5 --no-intercept --no-shuffle --scale none --trace 2"
    lines = [line.split() for line in cli("train", "data", *flags.split()).splitlines()[:3]]
    assert lines == [
        ["t", "row", "margin", "updated", "rate", "w"],
        ["0", "1", "0", "yes", "0.5", "1"],
        ["1", "2", "2", "no", "0.4", "0.6"],
    ]


def test_held_out_rows_give_the_reported_score(cli):
    frame = fruit_table()
    results = json.loads(cli("cv", "fruit.csv", "--label", "kind", "--metric", "f1", "--json"))
    held = pd.read_csv(Path(results["run"], "held_out.csv"))
    assert held.columns.tolist() == ["row", "id", "truth", "prediction", "score"]
    assert (held.row.tolist(), held.id.tolist(), held.truth.tolist()) == (
        list(range(1, 121)),
        list(range(120)),
        frame.kind.tolist(),
    )
    assert ((held.score > 0) == (held.prediction == "plum")).all()
    assert results["held_out"]["recall"][0] == (held.prediction[held.truth == "fig"] == "fig").mean()


def test_prediction_streams_and_stays_aligned_with_the_sheet(cli, monkeypatch):
    fruit_table()
    cli("train", "fruit.csv", "--label", "kind", "--out", "run")
    rows = [
        ",,," if at % 7 > 4 else "=A1,NA,NA,NA" if at % 7 == 1 else f'"0,{at}",{400 + at},0.5,farm 1'
        for at in range(705)
    ]
    text = "id,mass,width,farm\n" + "\n".join(rows) + "\n\n,,,\n"
    write(new=text)
    whole = cli("predict", "run", "new", "--keep", "id")
    expected = ["id", *("" if row == ",,," else "'=A1" if "NA" in row else row.rsplit(",", 3)[0] for row in rows)]
    assert [line.rpartition(",")[0] for line in whole.splitlines()] == expected
    monkeypatch.setattr(source, "PIECE_BYTES", 100)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert cli("predict", "run", "-", "--keep", "id") == whole
    assert "--keep names 'who'" in cli("predict", "run", "new", "--keep", "who", fails=True)


def test_a_column_of_weights(cli):
    frame = fruit_table().assign(weight=np.arange(120) % 3)
    frame.to_csv("fruit.csv", index=False)
    cli("train", "fruit.csv", "--label", "kind", "--sample-weight", "weight", "--out", "run")
    X = frame[["mass", "width", "farm"]]
    np.testing.assert_allclose(
        load_model("run").coef_, ESTIMATORS["svm"]().fit(X, frame.kind, frame.weight).coef_, atol=1e-4
    )


def test_runs_are_compared_and_repeated(cli, caplog, monkeypatch):
    fruit_table()
    first = [
        json.loads(cli("cv", "fruit.csv", "--label", "kind", "--model", name, "--json")) for name in ("bayes", "svm")
    ]
    assert [line["cv_score"] for line in json.loads(cli("runs", "--json"))] == sorted(
        (run["cv_score"] for run in first), reverse=True
    )
    monkeypatch.chdir("runs")
    again = json.loads(cli("repeat", Path(first[1]["run"]).name, "--json"))
    assert (again["grid"], again["data_changed"]) == (first[1]["grid"], False)
    Path("../fruit.csv").write_text(Path("../fruit.csv").read_text().replace("fig", "plum", 1))
    assert json.loads(cli("repeat", Path(first[1]["run"]).name, "--json"))["data_changed"]
    assert "fruit.csv has changed" in caplog.text


def test_labels_cannot_steer_the_terminal_and_any_script_is_drawn(cli, caplog):
    fruit_table(("\x1b[2Jfig", "\u674e\u5b50", "_\x9bpear"))
    printed = cli(
        "cv", "fruit.csv", "--label", "kind", "--folds", 60, "--plot"
    )  # a missing glyph would warn, and so fail
    printed += cli("cv", "fruit.csv", "--label", "kind", "--class-weight", "x=1", fails=True) + caplog.text
    assert "\\x1b[2Jfig" in printed
    assert not {"\x1b", "\x9b"} & set(printed)


def test_a_bug_shows_its_traceback(cli, monkeypatch):
    monkeypatch.setattr("torch_hw.cli.fit.write_run", lambda *_: int("bug"))
    with pytest.raises(ValueError, match="bug"):
        cli("train")


@pytest.mark.parametrize(
    "flags",
    [
        "--model kernel-svm --kernel poly rbf linear --epochs 2",
        "--rho0 auto 0.1 1e-4",
        "--rho0 1e-9 auto -C 1 auto",
        "--model ensemble --n-trees 5 --max-features sqrt 1 0.9",
        "--model ensemble --n-trees 5 --max-features 0.8 0.9",
    ],
)
def test_a_grid_of_unlike_candidates_is_shown_and_its_finer_grid_runs(cli, flags):
    results = json.loads(cli("cv", *flags.split(), "--folds", 3, "--json", "--out", "first"))
    shown = [index for panel in panels(results["grid"]) for row in panel.cells for index in row]
    assert sorted(shown) == list(range(len(results["grid"])))
    assert not [
        cell for cell in results["grid"] if "step" in cell["point"] and cell["point"].get("rho0", "auto") != "auto"
    ]
    assert "*" in cli("report", "first")
    assert "best:" in cli("cv", "--model", results["model"], *results["finer"].split(), "--folds", 3)
