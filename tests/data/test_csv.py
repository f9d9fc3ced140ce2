import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mpigc.errors import InputError

ALL = slice(None)
CLEAN = "length,leaf width,kind\n1.5,-2,oak\n1200.25,0.5,elm\n3,4.75,oak\n8,1,elm\n"
FEATURES = [[1.5, -2], [1200.25, 0.5], [3, 4.75], [8, 1]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace("leaf width", "leaf_width").replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "blank rows": "\n" + CLEAN.replace("\n3", "\n\n , ,\n,,\n3") + "\n\n",
    "title": "Trees of 2024\n\n" + CLEAN,
    "padded title": "Trees,,\nExported,2024,\n,,\n" + CLEAN,
    "title with commas": "Trees, north, 2024\n" + EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "comments": "# one, two, three\n" + CLEAN,
    "savetxt header": "# " + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "case": CLEAN.replace("kind", " KIND "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "minus sign": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("target", ["kind", None])
@pytest.mark.parametrize("form", SAVED_AS)
def test_ordinary_files_read_as_the_clean_one(load, write, form, target):
    dataset = load(write("trees.csv", SAVED_AS[form]), target=target)
    features, targets = dataset.train.batch(ALL)
    assert features.tolist() == FEATURES
    assert targets.tolist() == [1, 0, 1, 0]
    assert dataset.description.classes == ["elm", "oak"]


def test_gzipped(load, write):
    dataset = load(write("trees.csv.gz", gzip.compress(CLEAN.encode())), target="kind")
    assert dataset.train.batch(ALL)[0].tolist() == FEATURES


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(
    table=arrays(float, (3, 3), elements=st.floats(-1e300, 1e300)),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
)
def test_numbers_survive_to_the_last_bit(load, table, style):
    frame = pd.DataFrame(table, columns=["a", "b", "y"])
    frame.to_csv("t.csv", sep=style[0], decimal=style[1], index=False)
    features, targets = load("t.csv", classification=False).train.batch(ALL)
    assert np.array_equal(np.hstack([features, targets]), table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.75", ""), "line 4, column 'leaf width': the value is missing"),
        (CLEAN.replace("4.75", "NaN"), "line 4, column 'leaf width': the value is missing"),
        (CLEAN.replace("4.75", "inf"), "line 4, column 'leaf width': 'inf' is not"),
        ("Title\n\n" + CLEAN.replace("\n3,", "\n\n3 cm,"), "line 7, column 'length': '3 cm'"),
        (CLEAN.replace("-2,oak", '-2,"o\nak"').replace("8,", "x,"), "line 6, column 'length'"),
        (CLEAN.replace("0.5,elm", "0.5"), "line 3, column 'kind': the value is missing"),
        (CLEAN.replace("0.5,elm", "0.5,NA"), "line 3, column 'kind': the value is missing"),
        (CLEAN.replace("0.5,elm", "0,5,elm"), "line 3: 4 cells"),
        (CLEAN.replace("-2,oak", "-2,oak,,,7"), "line 2: 6 cells"),
        (CLEAN.replace("1,elm", "1,elm,,,7"), "line 5: 6 cells"),
        (CLEAN.replace("0.5,elm", '0.5,"elm'), "line 3: .* open quote"),
        (CLEAN.replace("4.75,oak", "4.75,Oak"), "line 4, column 'kind': 'Oak' and 'oak'"),
        (CLEAN + "1212.75,4.25,all\n", "line 6 is the total"),
        (CLEAN + CLEAN, "line 6, column 'length': 'length' is not"),
        (CLEAN.replace("leaf width", "length"), "more than one column 'length'"),
        (CLEAN.replace("kind", "kinds"), "no column 'kind'. Did you mean 'kinds'"),
        (CLEAN.replace("elm", "oak"), "every label is 'oak'"),
        ("a\tkind\n1,500\toak\n2,250\telm\n", "line 2, column 'a': '1,500' .* data.decimal"),
        ("a;kind\n1.500;oak\n2.250;elm\n", "line 2, column 'a': '1.500' .* data.decimal"),
        ("a,kind\n8.2%,oak\n5%,elm\n", "line 2, column 'a': '8.2%' .* without a percent"),
        ('a,kind\n"$3,477",oak\n$5,elm\n', "line 2, column 'a': .* currency sign"),
        ("day,a,kind\n2024-01-02,1,oak\n2024-01-03,2,elm\n", "column 'day'.* data.ignore"),
        ("ID,a,kind\n1,1,oak\n2,2,elm\n", "'ID' looks like an identifier"),
        (",a,kind\n0,1,oak\n1,2,elm\n", "'unnamed 1' looks like an identifier"),
        ("a,kind\n" + "1,0\n2,1\n" * 20 + "3,l\n", "line 42, column 'kind'.* other labels"),
        ("a,kind\n1,0.5\n2,0.7\n3,1.9\n", "hardly classes"),
        ("1,2,oak\n3,4,elm\n", "line 1: this looks like data"),
        ("kind\noak\nelm\n", "no column for features"),
        ("length,kind\n", "no rows"),
        ("", "no rows"),
        (CLEAN.replace("elm", "é").encode("latin-1"), "line 3: this is not UTF-8"),
    ],
)
def test_refusals_name_the_place(load, write, text, message):
    with pytest.raises(InputError, match=message):
        load(write("trees.csv", text), target="kind")


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1500), (",", 1.5)])
def test_decimal_settles_a_doubtful_number(load, write, decimal, expected):
    dataset = load(write("t.tsv", "a\tlabel\n1,500\toak\n2,250\telm\n"), decimal=decimal)
    assert dataset.train.batch(ALL)[0][0, 0] == expected


@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [
        (["+1", "-1", "1.0"], ["-1", "1"], [1, 0, 1]),
        (["10", "9", "11"], ["9", "10", "11"], [1, 0, 2]),
        (["TRUE", "FALSE", "TRUE"], ["FALSE", "TRUE"], [1, 0, 1]),
        (["a", "A", "None"], ["A", "None", "a"], [2, 0, 1]),
        (["=1+1", "<b>", "=1+1"], ["<b>", "=1+1"], [1, 0, 1]),
    ],
)
def test_labels(load, write, labels, classes, numbers):
    dataset = load(write("t.csv", "label,a\n" + "".join(f"{label},1\n" for label in labels)))
    assert dataset.description.classes == classes
    assert dataset.train.batch(ALL)[1].tolist() == numbers


@pytest.mark.parametrize("header", ["a,b,c", "x,y,z", "label,b,target"])
def test_the_target_is_not_guessed(load, write, header):
    with pytest.raises(InputError, match="say which column to predict"):
        load(write("t.csv", f"{header}\n1,2,0\n3,4,1\n"))


def test_columns_can_be_chosen(load, write):
    path = write("t.csv", "id,Note,a,b,flag,p,q\n1,x y,2,3,True,4,5\n2,,6,7,false,8,9\n")
    listed = load(path, False, features=["B", "a"], target=["q", "p"])
    assert [part.tolist() for part in listed.train.batch(ALL)] == [
        [[3, 2], [7, 6]],
        [[5, 4], [9, 8]],
    ]
    rest = load(path, False, ignore=["id", "note", "p"], target="q")
    assert rest.description.feature_names == ["a", "b", "flag"]
    assert rest.train.batch(ALL)[0].tolist() == [[2, 3, 1], [6, 7, 0]]


def test_a_named_column_may_be_left_empty(load, write):
    path = write("t.csv", CLEAN.replace("kind", "class,note"))
    assert load(path, ignore="note").train.batch(ALL)[0].tolist() == FEATURES


def test_no_header(load, write):
    path = write("t.data", CLEAN.split("\n", 1)[1])
    dataset = load(path, header=False, target=3)
    assert dataset.train.batch(ALL)[0].tolist() == FEATURES
    assert dataset.description.prepare(path).tolist() == FEATURES


def test_a_test_file_is_matched_by_name(load, write):
    train = write("train.csv", CLEAN)
    test = write("test.csv", "Kind;Leaf_Width;note;Length\noak;0,5;tall;7\n")
    features, targets = load(train, test=test).test.batch(ALL)
    assert (features.tolist(), targets.tolist()) == ([[7, 0.5]], [1])
    with pytest.raises(InputError, match=r"line 3: the label 'oaks' .* Did you mean 'oak'"):
        load(train, test=write("test.csv", "kind,length,leaf width\noak,1,2\noaks,1,2\n"))
    with pytest.raises(InputError, match=r"test\.csv has no column 'leaf width'"):
        load(train, test=write("test.csv", "kind,length\noak,1\n"))


def test_new_rows_are_prepared_as_the_training_rows(load, write):
    dataset = load(write("train.csv", CLEAN), standardize=True)
    expected = dataset.train.batch(ALL)[0]
    frame = pd.DataFrame(FEATURES, columns=["Length", "leaf width"]).iloc[:, ::-1]
    frame.to_csv("new.csv", index=False)
    for rows in (FEATURES, frame, "new.csv", "train.csv"):
        assert np.array_equal(dataset.description.prepare(rows), expected)
    assert np.array_equal(dataset.description.prepare(FEATURES[0]), expected[:1])
    with pytest.raises(InputError, match=r"shape \(3,\), but the model takes \(2,\)"):
        dataset.description.prepare([[1, 2, 3]])
    with pytest.raises(InputError, match="New row 1"):
        dataset.description.prepare([[1, 2], [np.nan, 2]])


@pytest.mark.parametrize(
    "mark", ["# ", "#", "% ", "%", "## ", "", "# y from a\n# ", "# fit y to a b\n"]
)
@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("ending", ["", "separator"])
def test_a_commented_header_names_the_right_columns(load, write, mark, separator, ending):
    rows = ["a b y err", "1.5 2 3 4", "5 6.5 7 8"]
    text = "".join(row.replace(" ", separator) + separator * bool(ending) + "\n" for row in rows)
    dataset = load(write("s.txt", mark + text), False, target="y", features=["b", "a"])
    features, targets = dataset.train.batch(ALL)
    assert features.tolist() == [[2, 1.5], [6.5, 5]] and targets.tolist() == [[3], [7]]


def test_savetxt_needs_no_settings(load):
    np.savetxt("s.txt", [[1, 2, 3], [4, 5, 6]], header="a b y")
    dataset = load("s.txt", False)
    assert dataset.description.feature_names == ["a", "b"]
    assert dataset.train.batch(ALL)[1].tolist() == [[3], [6]]


@pytest.mark.parametrize("keys", [{}, {"header": True}, {"target": "y", "features": ["a"]}])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"a" "b" "y"\n"1" 0.5 2 3\n"2" 1.5 5 6\n', "3 names, but line 2 has 4 .* row.names"),
        ("# a y err\n0.5 1 2 3\n1.5 4 5 6\n", "3 names, but line 2 has 4"),
        ("a (m) y err\n0.5 2 3\n1.5 5 6\n", "4 names, but line 2 has 3"),
        ("#\ta\ty\terr\n0.5\t2\t3\n1.5\t5\t6\n", "4 names, but line 2 has 3"),
    ],
)
def test_names_that_do_not_line_up_are_refused(load, write, text, message, keys):
    with pytest.raises(InputError, match=message):
        load(write("s.txt", text), False, **keys)


def test_named_values_are_matched_by_name(load, write):
    prepare = load(write("t.csv", "x,z,y\n1,2,3\n4,5,7\n"), False).description.prepare
    row = {"z": 9, "note": "new", "x": 1}
    frame = pd.DataFrame([row])
    records, tuples = frame.to_records(), list(frame.itertuples())
    single = [row, pd.Series(row), tuples[0], records[0], pd.Series([1, 9])]
    for rows in (*single, [row], [pd.Series(row)], frame.to_dict("list"), tuples, records):
        assert prepare(rows).tolist() == [[1, 9]]
    for rows in ({"z": 9, "w": 1}, pd.Series({"z": 9, "w": 1})):
        with pytest.raises(InputError, match="no column 'x'"):
            prepare(rows)
    with pytest.raises(InputError, match="do not form a table"):
        prepare({"x": [1, 2], "z": [3]})
    prepare = load("t.csv", False, features=["x"]).description.prepare
    assert prepare(pd.Series({"p": 1, "q": 2}, name="x")).tolist() == [[1], [2]]


@pytest.mark.parametrize("target", ["y", ["y", "z"]])
def test_a_classifier_of_quantities_is_told_how_to_regress(load, write, target):
    path = write("t.csv", "a,b,y,z\n1,2,-0.5,3\n2,1,-0.7,4\n4,4,-1.9,6\n")
    with pytest.raises(InputError, match=r'loss = "mse".*task = "regression"') as refusal:
        load(path, target=target)
    assert "tokens" not in str(refusal.value)
