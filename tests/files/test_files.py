import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

import rrbayes as rb

WARNER = rb.designs.warner(p_statement=0.8)
QUALTRICS = "Did you?,Where?,How old?,How much?\n" + ",".join(['"{""ImportId"":""Q""}"'] * 4) + "\n"
SAVED_AS = {
    "semicolons": lambda d: d.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "byte-order mark": lambda d: d.to_csv(index=False).encode("utf-8-sig"),
    "unicode text": lambda d: d.to_csv(index=False, sep="\t").encode("utf-16"),
    "title": lambda d: f"Wave 1,,,\nExported,today\n\n{d.to_csv(index=False)},,,\n".encode(),
    "total": lambda d: f"{d.to_csv(index=False)}Total,,,{d.income.sum()}\n".encode(),
    "qualtrics": lambda d: d.to_csv(index=False).replace("\n", "\n" + QUALTRICS, 1).encode(),
    "money": lambda d: d.assign(income=d.income.map("${:,}".format)).to_csv(index=False).encode(),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_text_files_as_people_save_them(how, survey, tmp_path):
    (tmp_path / "a.csv").write_bytes(SAVED_AS[how](survey))
    assert_frame_equal(rb.read_table(tmp_path / "a.csv"), survey)


def test_workbooks_and_parquet(survey, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["Do not share"]}).to_excel(book, sheet_name="notes", index=False)
        survey.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    survey.to_parquet(tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        assert_frame_equal(rb.read_table(tmp_path / name), survey)


def test_value_labels_and_declared_missing_codes(tmp_path):
    codes = pd.DataFrame({"q": [2.0, 1, 9], "age": [30.0, 99, 41], "trust": [1.0, 2, 3]})
    labels = {"q": {1: "Yes", 2: "No"}, "age": {99: "Refused"}, "trust": {1: "low", 3: "high"}}
    sav, dta = tmp_path / "a.sav", tmp_path / "a.dta"
    pyreadstat.write_sav(codes, sav, variable_value_labels=labels, missing_ranges={"q": [9]})
    pyreadstat.write_dta(codes.replace(9, np.nan), dta, variable_value_labels=labels)
    for path in (sav, dta):
        table = rb.read_table(path)
        assert list(table.q.cat.categories) == ["Yes", "No"]
        assert list(table.q.cat.codes) == [1, 0, -1]
        assert list(table.age) == ["30", "Refused", "41"]
        assert list(table.trust) == [1, 2, 3]
        assert rb.read_table(path, missing=["refused"]).age.mean() == 35.5
        assert rb.read_table(path, labels=False).q[0] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b\n1;1.234\n0;2.500\n", "'1.234' in row 2.*decimal="),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "Row 3 .* has 3 cells"),
        ('a,b\n1,"x\n2,y\n', "Row 2 .* quotes"),
        ("a,b\n", "no rows"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_or_damaged_file_names_the_cause(text, cause, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(rb.InputError, match=cause):
        rb.read_table(tmp_path / "a.csv")


def test_negative_numbers_as_accountants_write_them(tmp_path):
    (tmp_path / "a.csv").write_text("id,pay\n1,(2.5)\n2,3.5-\n3,4\n")
    assert list(rb.read_table(tmp_path / "a.csv").pay) == [-2.5, -3.5, 4]


def test_one_column_with_decimal_commas(tmp_path):
    (tmp_path / "a.csv").write_text("pay\n1,5\n22,25\n3\n")
    assert list(rb.read_table(tmp_path / "a.csv").pay) == [1.5, 22.25, 3]


def test_levels_that_differ_in_case_are_merged_or_refused(survey):
    model = rb.Model("answer ~ city", WARNER)
    typed = survey.assign(city=survey.city.mask(survey.index < 9, survey.city.str.upper()))
    assert_frame_equal(model.fit(typed).coefficients, model.fit(survey).coefficients)
    with pytest.raises(rb.InputError, match="letter case"):
        model.fit(survey.assign(city=["Aa", "aa"] * 200))


def test_polars_dicts_and_arrays(survey):
    model, noise = rb.Model("answer ~ 1", WARNER), {"income": rb.noise.uniform(0.9, 1.1)}
    tables = [pl.from_pandas(survey), survey.to_dict("list"), survey.to_records(index=False)]
    for data in [*tables, survey.answer.to_numpy()]:
        assert_frame_equal(model.fit(data).prevalence(), model.fit(survey).prevalence())
    expected = rb.masking.regression("income ~ city", survey, noise).coefficients
    for data in tables:
        assert_frame_equal(
            rb.masking.regression("income ~ city", data, noise).coefficients, expected
        )


@pytest.mark.parametrize("decimal", [".", ","])
def test_every_digit_is_read_as_python_reads_it(decimal, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000)
    cells = [f"{v:{form}}" for v, form in zip(values, ["", "+.3e", ".4f"] * 1000, strict=True)]
    cells += [".5", "+7", "1E3", "1e999", "-0"]
    text = "".join(f"{k};{cell.replace('.', decimal)}\n" for k, cell in enumerate(cells))
    (tmp_path / "a.csv").write_text(f"id;value\n{text}")
    assert list(rb.read_table(tmp_path / "a.csv").value) == list(map(float, cells))


def test_missing_codes_among_numbers_with_and_without_units(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n1.5,$2,5%\n-9.0,-9,4\nNA,3,-9\nrefused,(1),3\n")
    table = rb.read_table(tmp_path / "a.csv", missing=[-9, "Refused"])
    np.testing.assert_equal(
        table[["a", "b"]].to_numpy().T, [[1.5, *[np.nan] * 3], [2, np.nan, 3, -1]]
    )
    assert list(table.c.dropna()) == ["5%", "4", "3"]


def test_numpy_missing_codes_and_full_width_digits(tmp_path):
    wide = "\N{FULLWIDTH DIGIT TWO}\N{FULLWIDTH DIGIT FIVE}"
    (tmp_path / "a.csv").write_text(f"age,y\n31,1\n99,0\n{wide},1\n", encoding="utf-8")
    table = rb.read_table(tmp_path / "a.csv", missing=np.array([99]))
    np.testing.assert_equal(table["age"].to_numpy(), [31, np.nan, 25])
