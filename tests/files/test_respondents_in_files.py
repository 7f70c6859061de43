"""No row that could be a respondent is dropped, and no column decides another's values."""

import bz2
import gzip
import lzma
import re
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

import rrbayes as rb

pytestmark = pytest.mark.filterwarnings("error")

BODY = "".join(f"r{k},{['yes', 'no'][k % 2]},{20 + k},{100 * k}\n" for k in range(1, 21))
HEAD = "id,cheated,age,pay\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="a.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return rb.read_table(tmp_path / name, **options)

    return from_text


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (f"{HEAD}r0,no,refused,unsure\n{BODY}", 21),
        (f"{HEAD}{BODY}r21,average,25,7\n", 21),
        (f"{HEAD}{BODY}r21,total,25,7\n", 21),
        (f"{HEAD}{BODY}Prefer not to say,,,\n", 21),
        (f"{HEAD}{BODY}Other: my cat,,,\n", 21),
        (f"id,cheated,,pay\n{BODY}", 20),
        ("answer,\nyes,\nno,\nunsure,call back\nyes,\nno,\n", 5),
        ("answer,\n1,\n0,\n1,check this\n0,\n", 4),
        ('"","a"\n"Ann","yes"\n"Bob","no"\n"Cy","no"\n', 3),
        ("Respondent ID,answer\n1,yes\n,no\n3,yes\n4,no\n", 4),
        ("id,grade,answer\n1,good,0\n2,poor,1\n3,average,1\n", 3),
        ("answer\nYes, I did\nNo, I did not\nNo, I did not\n", 3),
        ("name,Apple,Pear\nAnn,Apple,\nBob,,Pear\nCy,Apple,Pear\n", 3),
        ("a\r\r\n1\r\r\n0\r\r\n1\r\r\n", 3),
        ('"a" "b"\n1 "x y"\n0 "z"\n', 2),
        (",age\n0,31\n1,45\n", 2),
        ("grade,n\ngood,10\npoor,30\naverage,20\n", 3),
        ("cheated\nyes\n\nno\nNA\nyes\nno\n", 6),
        ('age\n31\n45\n""\n', 3),
        (HEAD + BODY.replace("r9,", ",,,\nr9,").replace("r5,", "\nr5,"), 21),
        ((HEAD + BODY).replace("\n", "\r\r\n"), 20),
        ("a,b\n1,\n,\n,2\n3,4\n", 4),
        ("name,age\nAnn,refused\nBob,30\nCy,41\n", 3),
    ],
)
def test_odd_respondents_stay(text, rows, read):
    assert len(read(text)) == rows


@pytest.mark.parametrize(
    ("text", "report"),
    [
        (f"Wave 1,,,\n\n{HEAD}{BODY}", "row 1 (a title)"),
        (f"# Exported: 2020\n# By: us\n{HEAD}{BODY}", "row 1, 2 (a title)"),
        (f"sep=,\n{HEAD}{BODY}", "row 1 (a title)"),
        (f"{HEAD}{BODY}Total,,,21000\n", "row 22 (a total)"),
        (f"{HEAD}{BODY}Total,,610,21000\n\nSource: our survey,,,\n", "row 24 (a note)"),
        (f"{HEAD}{BODY}\nExported by our office\n", "row 23 (a note)"),
        (f"{HEAD}{BODY},,,\n,,,\n", "row 22, 23 (empty)"),
        (HEAD + BODY.replace("r9,", f"{HEAD}r9,"), "row 10 (the names again)"),
    ],
)
def test_what_the_file_marks_is_left_out_and_reported(text, report, read):
    with pytest.warns(rb.FileWarning, match=re.escape(report)):
        table = read(text)
    assert_frame_equal(table, read(HEAD + BODY))


@pytest.mark.parametrize("count", [1, 2, 3, 20])
def test_qualtrics_headers_go_however_few_answered(count, read):
    body = "".join(BODY.splitlines(True)[:count])
    further = "Who?,Did you?,How old?,How much?\n" + ",".join(['"{""ImportId"":""Q""}"'] * 4)
    with pytest.warns(rb.FileWarning, match="row 2, 3"):
        assert_frame_equal(read(f"{HEAD}{further}\n{body}"), read(HEAD + body))


def test_surveymonkeys_second_header_names_the_options(read):
    head = "Respondent ID,Collector ID,Which?,,Sex\n,,Food,Staff,Response\n"
    text = head + "1,9,Food,,f\n2,9,Food,Staff,m\n"
    with pytest.warns(rb.FileWarning, match="row 2"):
        table = read(text)
    assert table.fillna("").to_dict("list") == {
        "Respondent ID": [1, 2],
        "Collector ID": [9, 9],
        "Which?": ["Food", "Food"],
        "Staff": ["", "Staff"],
        "Sex": ["f", "m"],
    }


@pytest.mark.parametrize(
    ("text", "rows_by_option"),
    [
        (f"{HEAD},,years,euros\n{BODY}", {"skip_rows=[2]": 20, "keep_rows=[2]": 21}),
        (f"{HEAD}{BODY}Total,,,20000\n", {"skip_rows=[22]": 20, "keep_rows=[22]": 21}),
        (f"{HEAD}{BODY}Mean,,30.5,1050\n", {"skip_rows=[22]": 20, "keep_rows=[22]": 21}),
        (f"{HEAD}{BODY},,,21000\n", {"skip_rows=[22]": 20, "keep_rows=[22]": 21}),
        (f"{HEAD}{BODY}\nThank you all,,,\n", {"skip_rows=[23]": 20}),
        ("grade,y\ngood,0\npoor,1\ntotal,1\n", {"skip_rows=[4]": 2, "keep_rows=[4]": 3}),
        ("loss,n\nsome,1\nnone,0\nsome,1\ntotal,2\n", {"keep_rows=[5]": 4}),
        ("id,y\np1,yes\np2,no\nTotal,2\n", {"skip_rows=[4]": 2}),
        ("id,y\np1,1\np2,0\nMean,0.5\nSD,0.7\nN,2\n", {"keep_rows=[4]": 5}),
        ("y,age\nyes,20\nno,30\nPrefer not to say\n", {"skip_rows=[4]": 2}),
        ("id;age\n1;20;late\n2;30;\n3;25;\n", {"skip_rows=[2]": 2}),
        ("Wave 1\nage\n31\n45\n", {"header=2": 2, "keep_rows=[2]": 3}),
        (BODY, {"header=0": 20, "header=1": 19}),
        ("yes,male\nno,female\nyes,female\nno,male\n", {"header=0": 4}),
        ("land,2019,2020\nA,1,2\nB,3,4\n", {"header=1": 2}),
        ("id,pay\n1,2,5\n2,3,25\n", {"separator='\\t'": 2}),
    ],
)
def test_a_doubtful_row_is_asked_about_and_the_answer_settles_it(text, rows_by_option, read):
    for option, rows in rows_by_option.items():
        with pytest.raises(rb.InputError, match=re.escape(option)):
            read(text)
        assert len(read(text, **eval(f"dict({option})"))) == rows


def test_a_total_below_categories_is_left_out(read):
    with pytest.warns(rb.FileWarning, match="row 22 .a total"):
        assert len(read("region,pay\n" + "north,10\nsouth,20\n" * 10 + "Total,300\n")) == 20


def test_a_marked_row_can_be_kept(read):
    assert len(read(f"{HEAD}{BODY}Total,,,21000\n", keep_rows=[22])) == 21


@pytest.mark.parametrize("separator", ["\t", " ", ",", ";"])
@pytest.mark.parametrize("names", [["y"], ["y", "age"]])
def test_row_names_from_r(separator, names, read):
    rows = [[f'"{k + 1}"', str(k % 2), str(30 + k)][: len(names) + 1] for k in range(5)]
    table = read("\n".join(map(separator.join, [[f'"{name}"' for name in names], *rows])))
    assert list(table) == ["column_1", *names]
    assert list(table.y) == [0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"keep_rows": [1]},
        {"keep_rows": [5], "skip_rows": [5]},
        {"header": [3, 4]},
        {"skip_rows": [99]},
    ],
)
def test_an_option_that_cannot_hold_is_refused(options, read):
    with pytest.raises(rb.InputError):
        read(f"Wave 1\n\n{HEAD}{BODY}", **options)


def test_a_header_far_down_and_aligned_columns(read):
    assert len(read("note,,,\n" * 300 + HEAD + BODY * 20, header=301)) == 400
    assert read("y   age\n1   31\n0   45\n", separator=" ").age.tolist() == [31, 45]


def test_a_stray_quote_cannot_swallow_respondents(read):
    with pytest.raises(rb.InputError, match="Row 4 .* quotes"):
        read(HEAD + BODY.replace("r3,", '"r3,').replace("r9,", '"r9,'))
    assert read('id,note\n1,"two\nlines"\n2,one\n').note.tolist() == ["two\nlines", "one"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("cells", [["21,500", "3,250"], ["1.125", "21.500"], ["1,2", "2,10"]])
def test_no_column_has_two_readings(separator, cells, read):
    """Whatever stands beside it, a column gives one set of numbers, its text, or a question."""
    readings = set()
    for others in (["a", "b"], ["2,5", "1,3"], ["12,5", "0,25"], ["2.5", "1.25"]):
        text = pd.DataFrame({"x": cells, "other": others}).to_csv(index=False, sep=separator)
        try:
            readings.add(tuple(read(text).x))
        except rb.InputError as error:
            assert "decimal=" in str(error)  # noqa: PT017
            assert read(text, decimal=",").x[0] != read(text, decimal=".").x[0]
    assert len(readings - {tuple(cells)}) <= 1


def test_ticked_options_stay_text_unless_called_decimals(read):
    text = 'why,hours\n"1,2",2.5\n2,3\n"1,10",4\n'
    assert read(text).to_dict("list") == {"why": ["1,2", "2", "1,10"], "hours": [2.5, 3, 4]}
    assert list(read(text, decimal={"why": ","}).why) == [1.2, 2, 1.1]


@pytest.mark.parametrize("word", ["✅", "€", "±µ", "Nan", "Null"])
def test_utf8_and_names_stay_as_they_are(word, read):
    assert list(read(f"x,y\n{word},1\n").x) == [word]


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(ending, read, tmp_path):
    path, content = tmp_path / f"b.csv.{ending}", (HEAD + BODY).encode()
    if ending == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("b.csv", content)
    else:
        path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[ending].compress(content))
    assert_frame_equal(rb.read_table(path), read(content))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(rb.InputError, match="Export it again"):
        rb.read_table(path)


def test_files_that_r_wrote():
    """`from_r/write.R` made them."""
    folder = Path(__file__).parent / "from_r"
    table = rb.read_table(folder / "survey.rds")
    assert table.astype("str").fillna("-").to_dict("list") == {
        "age": ["31.0", "-", "45.0"],
        "city": ["Genève", "-", "-"],
        "answer": ["yes", "-", "no"],
        "voted": ["True", "-", "False"],
        "day": ["2020-01-02", "-", "1900-01-01"],
        "trust": ["Low", "2", "Refused"],
    }
    assert list(table.answer.cat.categories) == ["yes", "no"]
    assert rb.read_table(folder / "survey.rds", missing=["refused"]).trust.sum() == 3
    with pytest.raises(rb.InputError, match="'survey', 'shops'.*sheet="):
        rb.read_table(folder / "both.rda")
    assert_frame_equal(rb.read_table(folder / "both.rda", sheet="survey"), table)
    shops = rb.read_table(folder / "both.rda", sheet="shops")
    assert shops.fillna(0).to_numpy().tolist() == [["north", 1.5, -1, 2, 1], ["south", 2, 1, 3, 0]]


@pytest.mark.parametrize("kind", ["dta", "sav"])
@pytest.mark.parametrize(
    ("labels", "codes", "is_numeric"),
    [
        ({1: "poor", 7: "good"}, range(1, 8), True),
        ({0: "left", 5: "centre", 10: "right", 99: "Refused"}, range(11), True),
        ({1: "poor", 7: "good", 8: "Don't know", 9: "Refused"}, range(1, 8), True),
        ({1: "poor", 7: "good", 8: "Don't know", 9: "Refused"}, range(1, 10), False),
        ({1: "huono", 7: "hyvä", 8: "En osaa sanoa", 9: "Kieltäytyi"}, range(1, 10), False),
        ({1: "huono", 5: "hyvä", 9: "Kieltäytyi"}, [1, 2, 3, 4, 5, 9], False),
        ({1: "Not sure at all", 5: "Very sure"}, range(1, 6), True),
        ({1: "poor", 9: "good"}, range(1, 10), True),
        ({1: "huono", 9: "En osaa sanoa"}, [*range(1, 8), 9], False),
        ({0: "None", 9: "Refused"}, range(10), False),
    ],
)
def test_only_a_scale_of_answers_stays_numeric(kind, labels, codes, is_numeric, tmp_path):
    write = getattr(pyreadstat, f"write_{kind}")
    table, path = pd.DataFrame({"q": np.array(codes, float)}), tmp_path / f"a.{kind}"
    write(table, path, variable_value_labels={"q": labels})
    assert pd.api.types.is_numeric_dtype(rb.read_table(path).q) == is_numeric


@pytest.mark.parametrize(
    ("kind", "form", "code"),
    [("dta", "%td", 21915), ("dta", "%tc", 21915 * 864e5), ("sav", "DATE11", 159_690 * 86400)],
)
def test_a_date_out_of_range_names_its_cell(kind, form, code, tmp_path):
    table, path = pd.DataFrame({"day": [code, 9e15]}), tmp_path / f"a.{kind}"
    getattr(pyreadstat, f"write_{kind}")(table, path, variable_format={"day": form})
    with pytest.raises(rb.InputError, match="'day' holds 9000000000000000.0 in row 2.*missing="):
        rb.read_table(path)
    assert list(rb.read_table(path, missing=[9e15]).day) == [pd.Timestamp("2020-01-01"), pd.NaT]


def test_whole_numbers_and_decimals_keep_their_digits(tmp_path):
    ids, pay = [2**60, 2**60 + 1, None], [Decimal("1.25"), None, Decimal("3.50")]
    pq.write_table(pa.table({"id": ids, "pay": pay, "n": [1, None, 3]}), tmp_path / "a.parquet")
    table = rb.read_table(tmp_path / "a.parquet")
    assert list(table.id[:2]) == ids[:2]
    np.testing.assert_equal(table[["pay", "n"]].to_numpy().T, [[1.25, np.nan, 3.5], [1, np.nan, 3]])
    table[["n"]].astype("Int8").to_stata(tmp_path / "a.dta", write_index=False)
    assert_frame_equal(rb.read_table(tmp_path / "a.dta"), table[["n"]])


def test_real_files_give_what_pandas_does(shared):
    for path in sorted(shared.glob("*/data/*.csv")):
        expected = pd.read_csv(path, low_memory=False)
        table = rb.read_table(path)
        assert table.shape == expected.shape, path.name
        numeric = table.select_dtypes("number").columns
        np.testing.assert_allclose(
            table[numeric].astype(float), expected[numeric].astype(float), 1e-15
        )


def test_signed_identifiers_stay_apart(read):
    ids = [str(-(2**60)), str(2**60), str(2**60 + 1)]
    assert list(read("id\n" + "\n".join(ids)).id) == ids
