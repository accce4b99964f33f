"""ARFF, Parquet, arrays, encodings and data frames."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from torch_hw import LinearSVM, NaiveBayes
from torch_hw.data.options import TableOptions
from torch_hw.data.reading import read_training
from torch_hw.data.source import Source

HEAD = "% fruit\n@RELATION fruit\n@attribute 'net mass' numeric\n"
HEAD += "@attribute farm {1, 'old mill'}\n@attribute kind {fig,plum}\n"
X, Y = [[1.5, 1, 0], [0, 0, 1], [np.nan, 1, 0]], [0, 1, 1]
FRAME = {"net mass": [1.5, 0, None], "farm": ["north", "old mill", "north"], "kind": ["fig", "plum", "plum"]}


def assert_reads(path, **options):
    data = read_training(Source(path, **options), "float64").data
    np.testing.assert_equal((data.X.to_dense().values, data.labels), (X, Y))


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,1,fig\n0,'old mill',plum\n?,1,plum\n",
        '1.5, 1, fig % ripe\r\n\r\n0,\t"old mill", plum\r\n?, 1, plum',
        "{0 1.5}\n{1 'old mill', 2 plum}\n{0 ?, 2 plum}\n",
    ],
)
def test_arff(rows):
    assert_reads("data.arff", content=f"{HEAD}@data\n{rows}".encode())


@pytest.mark.parametrize(("rows", "cause"), [("1,1\n", "2 cells"), ("{9 1}\n", "past the last"), ("{0 x}\n", "number")])
def test_faults_in_arff(rows, cause):
    with pytest.raises(ValueError, match=f"data.arff, line 7: .*{cause}"):
        assert_reads("data.arff", content=f"{HEAD}@data\n{rows}".encode())


def test_binary_formats(tmp_path):
    pd.DataFrame(FRAME).rename(columns={"kind": "label"}).to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", X=X, y=Y)
    torch.save({"X": torch.tensor(X), "y": torch.tensor(Y)}, tmp_path / "a.pt")
    for file in tmp_path.iterdir():
        assert_reads(file)
        with pytest.raises(ValueError, match=file.name):
            assert_reads(file, content=file.read_bytes()[:-30])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(tmp_path / "a.npz", X=np.array([trap], object))
    torch.save({"X": trap}, tmp_path / "a.pt")
    for name in "a.npz", "a.pt":
        with pytest.raises(ValueError, match="never loaded"):
            assert_reads(tmp_path / name)
    assert not trap.path.exists()
    pickle.loads(pickle.dumps(trap))
    assert trap.path.exists()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_never_guessed(encoding):
    def classes(**options):
        content = "x,y\n1,Köln\n2,Zürich\n".encode(encoding)
        return read_training(
            Source("a.csv", content=content, **options), "float32", None, TableOptions("y")
        ).data.classes

    assert classes(encoding=encoding).tolist() == ["Köln", "Zürich"]
    with pytest.raises(ValueError, match="--encoding"):
        classes()


LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table, dict]


@pytest.mark.parametrize("first", LIBRARIES)
@pytest.mark.parametrize("later", LIBRARIES)
def test_frames_of_any_library_match_by_name(first, later):
    columns = {"a": [0.5, 2.5, None, 3.0], "b": ["x", "y", "x", None], "c": [True, None, False, True]}
    expected = LinearSVM().fit(pd.DataFrame(columns), [0, 1, 0, 1]).decision_function(pd.DataFrame(columns))
    model = LinearSVM().fit(first(columns), [0, 1, 0, 1])
    np.testing.assert_array_equal(model.decision_function(later(dict(reversed(columns.items())))), expected)
    rows = [{"c": 1, "b": "x", "a": 0.5}, {"a": 2.5, "b": "y"}]
    np.testing.assert_array_equal(model.decision_function(rows), expected[:2])
    np.testing.assert_array_equal(model.decision_function(rows[0]), expected[:1])


@pytest.mark.parametrize("missing", [float("nan"), None, pd.NA])
def test_nan_is_no_class(missing):
    with pytest.raises(ValueError, match="NaN"):
        NaiveBayes().fit([[0], [1], [1]], ["a", "b", missing])
