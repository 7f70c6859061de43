"""A random table, saved in any format and dialect, comes back whole or is refused as ambiguous."""

import csv
import re
from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

import rrbayes as rb

TABLES = 60
NAMES = ["id", "age", "pay", "total", "q1", "Q 2", "sex", "grade", "région", "note", "mean", "n"]
WORDS = [
    ["yes", "no"],
    ["good", "average", "poor"],
    ["total", "partial", "none", "sum", "Mean"],
    ["Zürich", "São Paulo", "New York"],
    ["Smith, Ann", 'the "best"', "a;b", "x|y", "two\nlines", "Note: none", "# 1", "I said no"],
]


def random_column(rng, n):
    makers = [
        lambda: rng.integers(0, rng.choice([2, 5, 100, 10**6]), n),
        lambda: np.arange(1, n + 1),
        lambda: (rng.normal(size=n) * 10.0 ** rng.integers(0, 5)).round(rng.integers(1, 5)),
        lambda: rng.choice(WORDS[rng.integers(len(WORDS))], n),
        lambda: rng.choice(WORDS[rng.integers(len(WORDS))], n),
        lambda: [f"r{k}" for k in range(n)],
        lambda: [f"0{k}" for k in rng.integers(1000, 9999, n)],
        lambda: ["".join(rng.choice(list("bcdfg"), 6)) for _ in range(n)],
    ]
    values = pd.Series(makers[rng.integers(len(makers))]())
    return values.mask(rng.random(n) < rng.choice([0, 0, 0.1, 0.5]))


def random_table(rng):
    """A table, and the same with a word in place of some blanks. Everyone gave some answer."""
    n, width = rng.choice([1, 2, 3, 8, 30, 300]), rng.choice([1, 2, 3, 8])
    table = pd.DataFrame({name: random_column(rng, n) for name in rng.choice(NAMES, width, False)})
    table = table.dropna(how="all").reset_index(drop=True)
    refused = table.isna() & (rng.random(table.shape) < 0.5)
    return (
        (table, table.astype(object).mask(refused, "refused"))
        if n == len(table)
        else random_table(rng)
    )


def as_text(table, path, decimal=".", **options):
    def cell(value):
        return repr(value).replace(".", decimal) if isinstance(value, float) else value

    table.map(cell, na_action="ignore").to_csv(path, index=False, **options)


def without_nulls(table):
    """In Stata and SPSS, blank text is the empty string."""
    return table.fillna(dict.fromkeys(table.select_dtypes("str"), ""))


def as_r(table, path):
    text = {
        name: own.astype(object).where(own.notna(), None)
        for name, own in table.select_dtypes("str").items()
    }
    rdata.write_rds(path, table.assign(**text))


TYPED = {
    "dta": lambda table, path: without_nulls(table).to_stata(path, write_index=False, version=118),
    "sav": lambda table, path: pyreadstat.write_sav(without_nulls(table), path),
    "parquet": pd.DataFrame.to_parquet,
    "rds": as_r,
}
GRIDS = {
    "csv": as_text,
    "r.csv": partial(as_text, quoting=csv.QUOTE_NONNUMERIC, na_rep="NA"),
    "german.csv": partial(as_text, sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"),
    "sheets.csv": partial(as_text, decimal=",", encoding="utf-8-sig"),
    "txt": partial(as_text, sep="\t", encoding="utf-16"),
    "bars.txt": partial(as_text, sep="|", quoting=csv.QUOTE_ALL),
    "tsv.gz": partial(as_text, sep="\t"),
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
}


def cells(table):
    return {k: [None if pd.isna(cell) else cell for cell in own] for k, own in table.items()}


def settled(path, decimal, separator):
    """The table, once each question has the true answer, and whether there was any."""
    options = {"missing": ["refused"]}
    while True:
        try:
            return rb.read_table(path, **options), len(options) > 1
        except rb.InputError as error:
            rows = re.findall(r"keep_rows=\[(\d+)", str(error))
            known = {"header": 1, "decimal": decimal, "separator": separator}
            asked = {name: own for name, own in known.items() if f"{name}=" in str(error)}
            asked["keep_rows"] = [*options.get("keep_rows", []), *map(int, rows)]
            if options | asked == options:
                raise
            options |= asked


@pytest.mark.filterwarnings("error::rrbayes.FileWarning")
@pytest.mark.parametrize("ending", GRIDS)
def test_text_and_workbooks(ending, tmp_path):
    rng, path, questions = np.random.default_rng(1), tmp_path / f"a.{ending}", 0
    dialect = {"decimal": ".", "sep": ","} | getattr(GRIDS[ending], "keywords", {})
    for _ in range(TABLES):
        table, typed = random_table(rng)
        GRIDS[ending](typed, path)
        found, asked = settled(path, dialect["decimal"], dialect["sep"])
        assert cells(found) == cells(table), typed.head().to_csv()
        questions += asked
    assert questions < TABLES / 5


@pytest.mark.parametrize("ending", TYPED)
def test_typed_formats(ending, tmp_path):
    rng, path = np.random.default_rng(2), tmp_path / f"a.{ending}"
    for _ in range(TABLES):
        table = random_table(rng)[0].rename(columns={"Q 2": "q2"})
        TYPED[ending](table, path)
        assert cells(rb.read_table(path)) == cells(table)
