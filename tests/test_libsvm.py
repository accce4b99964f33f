import bz2
import gzip
import lzma
import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs
from sklearn.datasets import load_svmlight_file

from torch_hw import load_badges, load_libsvm, save_libsvm
from torch_hw.data import source
from torch_hw.data.formats.badges import generated_badges, name_features
from torch_hw.data.formats.libsvm import parse_libsvm

CLEAN = b"1 1:0.5 2:0.7 3:2\n-1\n1 3:1\n"
ROWS, LABELS = [[0.5, 0.7, 2], [0, 0, 0], [0, 0, 1]], [1, -1, 1]


def pieces_of(text):
    return list(source.Source("data", content=text.encode()).pieces())


@pytest.fixture
def read(tmp_path):
    def read(content, name="data", **options):
        (tmp_path / name).write_bytes(content)
        return load_libsvm(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b" ", b"\t"),
        CLEAN.replace(b"\n", b"  \n "),
        b"\xef\xbb\xbf" + CLEAN[:-1],
        b"# rows: 3\n\n1 qid:3 1:0.5 2:0.7 3:2 # 4:1\n\n-1#none\n1 3:1\n\n",
        b"+1 3:2 1:0.5 2:0.7\n-1.0\n1.0 3:1\n",
        b"1 1: .5 2:7e-1 3:+2\n-1\n1 1:0 2:0 3:1\n",
    ],
)
def test_files_as_people_save_them(read, content):
    X, y = read(content)
    assert (X.toarray().tolist(), y.tolist(), X.nnz) == (ROWS, LABELS, 4)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(read, suffix, module):
    packed = module.compress(CLEAN)
    assert read(packed, f"data.{suffix}")[0].toarray().tolist() == ROWS
    with pytest.raises(ValueError, match=f"data.{suffix}: "):
        read(packed[:-9], f"data.{suffix}")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1 2:5 2:7", "index 2 appears twice"),
        (b"1 2:abc", "'2:abc' has no finite number"),
        (b"1 1:5e-012:7", "has no finite number"),
        (b"1 1:nan", "has no finite number"),
        (b"1 1:1e999", "has no finite number"),
        (b"1 1:0,5", "has no finite number"),
        (b"1 1:1e99", "too large for float32"),
        (b"1 1:1 3:", "'3:' has no finite number"),
        (b"1 1:1 3", "expected index:value"),
        (b"1 -2:1", "expected index:value"),
        (b"1 " + b"9" * 19 + b":1", "limit of 18 digits"),
        (b"1:1", "has no label"),
        (b"1,2 1:1", "is not a label"),
        (b"nan 1:1", "is not a label"),
        (b"1 0:1", "pass zero_based=True"),
    ],
)
def test_faults_name_the_file_the_line_and_the_cause(read, row, cause):
    with pytest.raises(ValueError, match=f"data, line 4: .*{re.escape(cause)}"):
        read(CLEAN.replace(b"\n", b"\r\n") + row, dtype="float32")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "no rows"), (b"# nothing\n", "no rows"), (CLEAN.decode().encode("utf-16"), "binary")]
)
def test_files_with_no_rows_of_text(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_width_and_base(read):
    assert read(CLEAN, n_features=5)[0].shape == (3, 5)
    assert read(CLEAN, zero_based=True)[0].toarray()[:, 1:].tolist() == ROWS
    assert read(b"1 4000000000:2\n")[0][0, 3999999999] == 2
    assert read(b"1:1\n2:1\n")[1] is None
    with pytest.raises(ValueError, match="more than n_features=2"):
        read(CLEAN, n_features=2)


def test_a_file_in_many_pieces_is_scikit_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "PIECE_BYTES", 5000)
    X, y = blobs(2000, 30, 4, density=0.3)
    save_libsvm(tmp_path / "data", sp.csr_matrix(X), y)
    for rows, labels in load_libsvm(tmp_path / "data"), load_svmlight_file(tmp_path / "data"):
        np.testing.assert_equal((rows.toarray(), labels), (X, y))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False), min_size=1), st.integers(0, 16)
)
def test_numbers_are_read_as_python_reads_them(numbers, digits):
    texts = [text for number in numbers for text in (repr(number), f"{number / 2:.{digits}e}")]
    content = " ".join(["1", *(f"{at}:{text}" for at, text in enumerate(texts))])
    row = parse_libsvm(pieces_of(content), "data", "float64").X.to_dense().values[0]
    np.testing.assert_allclose(row, [float(text) for text in texts], rtol=0, atol=1e-323)


@given(st.lists(st.sampled_from([*"0123456789:: \t\n\r#+-.e,", "qid", "1:1 ", "é", "9" * 20]), max_size=40))
def test_any_text_is_read_or_refused(pieces):
    try:
        X = parse_libsvm(pieces_of("".join(pieces)), "data", "float32").X
    except ValueError as error:
        assert str(error).startswith("data")
    else:
        X.to_scipy().check_format()
        assert np.isfinite(X.values).all()


@pytest.mark.parametrize("y", [np.array([True, False]), np.array([[1], [0]]), [1.0, 0.0]])
def test_saved_labels_read_back(tmp_path, y):
    save_libsvm(tmp_path / "data", np.eye(2), y)
    assert load_libsvm(tmp_path / "data")[1].tolist() == [1, 0]


@pytest.mark.parametrize("y", [["two words", "a"], ["Cat", "cat"], ["a", float("nan")]])
def test_labels_that_would_not_read_back_are_refused(tmp_path, y):
    with pytest.raises(ValueError, match=r"label|NaN"):
        save_libsvm(tmp_path / "data", np.eye(2), y)
    assert not list(tmp_path.iterdir())


def letters(name):
    return "".join("abcdefghijklmnopqrstuvwxyz_"[(index - 1) % 27] for index in name_features(name))


def test_badge_features():
    assert name_features("Ada B. Quill") == [1, 31, 55, 108, 135, 152, 183, 198, 228, 255]
    assert letters("ÉMILE O'Dare") == "emileo_dar"
    assert letters("Zo") == "zo________"


def test_badges_files(tmp_path):
    (tmp_path / "badges").write_text("\ufeff+ Ada B. Quill \r\n\r\n-\tÉMILE O'Dare", "utf-8")
    X, y = load_badges(tmp_path / "badges")
    assert (X.shape, y.tolist(), (X[0].indices + 1).tolist()) == ((2, 270), [1, -1], name_features("ada quill"))
    (tmp_path / "badges").write_text("+ Ada Quill\nZo\n")
    with pytest.raises(ValueError, match=r"line 2: expected \+ or -"):
        load_badges(tmp_path / "badges")


def test_the_built_in_badges_follow_their_rule():
    for line in (generated_badges("train") + generated_badges("test")).decode().lower().splitlines():
        mark, first, last = line.split()
        held = [first[1] in "aeiou", last[0] <= "m", (first[2] in "aeiou") == (last[2] in "aeiou")]
        assert (mark == "+") == (sum(held) >= 2)
    assert [load_badges(part=part)[0].shape for part in ("train", "test")] == [(220, 270), (74, 270)]
