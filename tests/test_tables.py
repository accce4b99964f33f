import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torch_hw.data.schema import TableOptions
from torch_hw.data.sources import Source, read_like, read_training

CLEAN = "size,ripe,kind\n1.5,Yes,plum\n,no,fig\n1200.25,Yes,plum\n-4,,fig\n"
ROWS = [[1.5, 0, 1], [np.nan, 1, 0], [1200.25, 0, 1], [-4, 0, 0]]


def read(content, label="kind", **options):
    source = Source.of("data.csv", bytearray(content.encode()))
    return read_training(source, "float64", table=TableOptions(label, **options))


def rows_like(text, training):
    source = Source.of("new.csv", bytearray(text.encode()))
    return read_like(source, training.schema, training.data.X.width, "float64", False)[0].to_dense().values


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace("\n", "\r\n")[:-2],
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("fig\n", "fig\n,,\n\n"),
        "Fruit, as picked\n\n" + CLEAN,
        CLEAN.replace("\n,", "\nNA,").replace(",,", ",?,"),
        CLEAN.replace("\n,", "\nN/A,").replace("Yes", "yes ", 1),
        CLEAN.replace("kind", " Kind"),
    ],
)
def test_tables_as_people_save_them(text):
    training = read(text)
    np.testing.assert_array_equal(training.data.X.to_dense().values, ROWS)
    assert (training.schema.label_names, training.data.labels.tolist()) == (["fig", "plum"], [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,no\n", "line 6: this row has 2 cells"),
        (CLEAN + "1,5,no,fig\n", "line 6: this row has 4 cells"),
        (CLEAN + "1,no,\n", "line 6: this row has no label"),
        (CLEAN + '1,"no,fig\n', "line 6: a quote is never closed"),
        (CLEAN + "1.5x,no,fig\n", "line 6: '1.5x' in column 'size' is not a number"),
        (CLEAN + "inf,no,fig\n", "line 6: inf in column 'size' is infinite"),
        ('size,kind\n"1,200",fig\n7,plum\n', "line 2: '1,200' in column 'size' is ambiguous"),
        (CLEAN.replace("ripe", "size"), "'size' appears twice"),
        (CLEAN.replace("kind", "sort"), "--label names 'kind', but the columns are size, ripe, sort"),
        ("size,kind\n", "no rows"),
    ],
)
def test_faults(text, message):
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(("name", "cell"), [("id", "{}7"), ("", "{}"), ("n", "{}"), ("note", "text {}")])
def test_an_id_is_no_feature(name, cell, caplog):
    text = f"{name},size,kind\n" + "".join(f"{cell.format(row)},{row % 7},{row % 2}\n" for row in range(30))
    assert [column.name for column in read(text).schema.columns] == ["size"]
    assert "is not used as a feature" in caplog.text


def test_an_accent_is_the_same_however_it_is_encoded():
    training = read("caf\u00e9,kind\n\u00fc,n\u00e9\nu\u0308,ne\u0301\nx,fig\n")
    assert (training.data.labels.tolist(), training.data.X.width) == ([1, 1, 0], 2)
    assert rows_like("cafe\u0301,more\nu\u0308,1\n", training).tolist() == [[0, 1]]


def test_ignored_text_and_group_columns():
    training = read("a,b,c,kind\n1,5,x,0\n2,5,y,1\n2,6,x,1\n", ignore=["a"], text=["b"], group="c")
    assert training.data.X.to_dense().values.tolist() == [[1, 0], [1, 0], [0, 1]]
    assert training.groups.tolist() == [0, 1, 0]


def test_prediction_matches_columns_by_name():
    training = read(CLEAN)
    assert rows_like("extra;RIPE;size\n9;YES;2,5\n9;soon;3\n", training).tolist() == [[2.5, 0, 1], [3, 0, 0]]
    with pytest.raises(ValueError, match="columns that the model needs are missing: 'ripe'"):
        rows_like("size,kind\n1,fig\n", training)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.sampled_from([*',,;\t\n\n\r" .-1%$?', "1.5", "fig", "NA", "1e999", "True", "1,x,y\n"]), max_size=30))
def test_any_text_is_read_or_refused(pieces):
    try:
        data = read(CLEAN + "".join(pieces)).data
    except ValueError as error:
        assert str(error).startswith("data.csv")
    else:
        assert data.labels.max() < len(data.classes) <= len(data)
        assert not np.isinf(data.X.values).any()
