import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torch_hw.data import source
from torch_hw.data.formats import delimited
from torch_hw.data.options import TableOptions
from torch_hw.data.reading import read_labelled, read_like, read_training
from torch_hw.data.source import Source

CLEAN = "size,ripe,kind\n1.5,Yes,plum\n,no,fig\n1200.25,Yes,plum\n-4,,fig\n"
ROWS = [[1.5, 0, 1], [np.nan, 1, 0], [1200.25, 0, 1], [-4, 0, 0]]


def read(content, label="kind", name="data.csv", **options):
    return read_training(Source(name, content=content.encode()), "float64", options=TableOptions(label, **options))


def values(training):
    return training.data.X.to_dense().values


def rows_like(text, training):
    (rows,) = read_like(Source("new.csv", content=text.encode()), training.schema, training.data.X.width, "float64")
    return rows.X.to_dense().values


def column(cells, repeats=1, **options):
    """A table of one feature, x, with these cells."""
    return read("x;kind\n" + "".join(f"{cell};{at % 2}\n" for at, cell in enumerate(cells * repeats)), **options)


def labelled(labels):
    return read("x,kind\n" + "".join(f"{at % 7},{label}\n" for at, label in enumerate(labels)))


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
        CLEAN.replace("\n,", "\n-,").replace(",,", ",NA,").replace(",", "  "),
        CLEAN.replace("\n,", "\n.,") + "7,no,\n8,no,NA\n",
        CLEAN.replace("Yes", '"Yes"').replace("size", '"size"'),
        CLEAN.replace("fig\n", "fig\nsize,ripe,kind\n", 1),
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
        (CLEAN + '1,"no\n', "line 6: a quote is never closed"),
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


def test_small_pieces_give_the_same_table(monkeypatch):
    text = "a,b,c,kind\n" + "".join(f'{at % 9 / 4},"x\ny{at % 3}",{"1,0"[::2][at % 2]},{at % 2}\n' for at in range(900))
    text += "1,z,True,1\n"
    whole = read(text)
    monkeypatch.setattr(source, "PIECE_BYTES", 700)
    np.testing.assert_array_equal(values(read(text)), values(whole))
    assert values(whole).shape == (901, 6)


@pytest.mark.parametrize("gap", [",", "\t", " ", ";"])
def test_a_first_row_that_is_data_is_kept(gap):
    training = read("".join(f"{at % 5}.5{gap}{at % 3}{gap}{'ab'[at % 2]}\n" for at in range(20)), "3")
    assert (len(training.data), training.schema.feature_names(2)) == (20, ["1", "2"])
    assert rows_like(f"1.5{gap}2\n", training).tolist() == [[1.5, 2]]


def test_a_class_named_like_the_label_is_no_header():
    text = ",speed,label\n" + "".join(f"{at},{at % 7},{['decoy', 'target'][at % 2]}\n" for at in range(30))
    assert len(read(text, None).data) == 30


@pytest.mark.parametrize("gap", "\t ")
def test_row_names_from_r(gap):
    text = f'"x"{gap}"kind"\n' + "".join(f'"{at + 1}"{gap}{at % 7}{gap}"{"ab"[at % 2]}"\n' for at in range(30))
    assert values(read(text, name="data.txt")).ravel().tolist() == [at % 7 for at in range(30)]


def test_a_stray_quote_swallows_no_rows():
    sizes = {10: '"big', 30: '12"'}
    text = "x\tsize\tkind\n" + "".join(f"{at % 7}\t{sizes.get(at, 'small')}\t{at % 2}\n" for at in range(60))
    assert len(read(text, name="data.tsv").data) == 60


@pytest.mark.parametrize(
    ("cells", "options", "count"),
    [
        (["Cat", "cat", "CAT", "No", "no", "dog"], {}, 3),
        (["south", "South.", "north"], {}, 2),
        (["south", "south."], {"text": ["x"]}, 2),
        (["AA", "Aa", "aa"], {}, 3),
        (["AA"] * 20 + ["aa", "B"], {}, 2),
        (["011", "11", "Cat", "cat"], {"text": ["x"]}, 4),
        (["349909", "A/5 21171", "PC 17599", "113803", "C 7076", "3101", "2631"], {}, 7),
    ],
)
def test_which_spellings_are_one_category(cells, options, count):
    assert column(cells, 4, **options).data.X.width == count


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "+1", "1.0", "2"], ["1", "2"]),
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["plum", "plum", "plum.", "fig"], ["fig", "plum"]),
        (["a", "A", "b"], ["A", "a", "b"]),
        (["EU", "NA", "SA"], ["EU", "NA", "SA"]),
        (["male", "NA", "female", ""], ["female", "male"]),
    ],
)
def test_which_labels_are_classes(labels, classes):
    assert labelled(labels * 9).schema.label_names == classes


def test_labels_of_a_test_file(caplog):
    def codes(labels):
        text = "x,kind\n" + "".join(f"1,{label}\n" for label in labels)
        return read_labelled(Source("new.csv", content=text.encode()), schema, 1, "float64")[1].tolist()

    schema = labelled(["<=50K", ">50K"] * 5).schema
    assert codes([">50K.", "<=50K."]) == [1, 0]
    assert codes([">50K", "<=50K"] * 20 + ["other"])[-1] == -1
    assert "count as errors" in caplog.text
    with pytest.raises(ValueError, match="not among the training labels"):
        codes(["low", "high"])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["True", "false", "", "TRUE"], [1, 0, np.nan, 1]),
        (["3", "-", "--", "."], [3, np.nan, np.nan, np.nan]),
        (["$1,200.50", "12%", "-3"], [1200.5, 0.12, -3]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    np.testing.assert_array_equal(values(column(cells)).ravel(), numbers)


def test_what_was_learned_of_a_column_holds_for_later_files():
    assert rows_like("x\n1.260\n", column(["1.260,50", "3,25"])).tolist() == [[1260]]
    assert rows_like("x\n2\n1\n", column(["1", "2", "3+"], 9)).tolist() == [[0, 1, 0], [1, 0, 0]]
    days = column(["25/12/2023", "01/01/2024"], 3)
    assert rows_like("x\n02/01/1970\n", days)[0, 0] == 1


def test_dates_give_the_instant_and_what_varies():
    training = column(["2024-01-01 08:00", "2024-02-05T08:00:00", "5 Feb 2024 8:00 am"], 3)
    assert training.schema.feature_names(3) == ["x", "x:month=Jan", "x:month=Feb"]
    np.testing.assert_allclose(values(training)[:3], [[19723 + 1 / 3, 1, 0], *[[19758 + 1 / 3, 0, 1]] * 2])


def test_an_order_of_day_and_month_that_nothing_settles():
    with pytest.raises(ValueError, match=r"line 2: .*--dates dmy"):
        column(["01/02/1970", "03/04/1970"], 3)
    assert values(column(["01/02/1970", "03/04/1970"], 3, dates="mdy"))[0, 0] == 1


def test_free_text_is_words():
    training = column([f"Call me at {at}, now" for at in range(60)])
    names = np.array(training.schema.feature_names(0))
    assert names[rows_like("x\nNOW call unseen\n", training)[0] > 0].tolist() == ["x:call", "x:now"]
    assert column(["red fig", "red plum"], 3, words=["x"]).data.X.width == 3


def test_names_alone_make_no_id_and_case_tells_columns_apart():
    text = "NO,Index,t,T,kind\n" + "".join(
        f"{at * 7 % 31 + 40},{at * at},{at % 3},{at % 4},{at % 2}\n" for at in range(30)
    )
    assert read(text).schema.feature_names(4) == ["NO", "Index", "t", "T"]


def test_fifty_thousand_columns():
    row = ",".join(["0.5"] * 50_000)
    text = ",".join(f"g{at}" for at in range(50_000)) + f",kind\n{row},a\n{row},b\n"
    assert read(text).data.X.shape == (2, 50_000)


CELLS = ["1", "2.5", "-3e2", "+4", " 5", "6 ", "", " ", "NA", "nan", "?", "-", "inf", "7x", "0x10", "1_0", "a", "a b"]
CELLS += ['"8"', '"a,b"', '"a\nb"', 'a"b', '""', "x", "true", "1,", "1,2", "\n"]


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 2), st.sampled_from(CELLS)), max_size=4), st.booleans())
def test_reading_by_columns_and_by_cells_agree(edits, numeric):
    rows = [[str(at / 4) if numeric else "pq"[at % 2], "uvw"[at % 3], "yn"[at % 2]] for at in range(30)]
    for row, place, cell in edits:
        rows[row][place] = cell
    text = "x,c,kind\n" + "".join(",".join(row) + "\n" for row in rows)

    def outcome(fewest_rows):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(delimited, "_ROWS_WORTH_COLUMNS", fewest_rows)
            try:
                training = read(text, text=["c"] if numeric else ["x", "c"])
            except ValueError as error:
                return str(error)
        return repr((values(training), training.schema, training.data.labels))

    assert outcome(1) == outcome(1000)


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("size", [64, 1 << 20])
def test_where_pieces_end_changes_no_precision(ending, size, monkeypatch):
    lines = ["x,kind", *(f"{row / 7 + 1:.3f},{'ab'[row % 2]}" for row in range(300))]
    expected = np.array([line.split(",")[0] for line in lines[1:]], np.float32)
    monkeypatch.setattr(source, "PIECE_BYTES", size)
    found = read_training(Source("t.csv", content=ending.join(lines).encode()), "float32", None, TableOptions("kind"))
    np.testing.assert_array_equal(values(found)[:, 0], expected, strict=True)
