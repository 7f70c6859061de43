import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from masked_populations import EIA_NOISE, UNIFORM, errors_in_se, incomes

import rrbayes as rb

TEXT = ["=1+1", "007", "NA", "'quoted", "-x", "@a", 'é,"b"\nc', "\rd", " ", None]


@pytest.fixture
def table():
    pay = np.round(incomes(1000) * 1000)
    grade = pd.Categorical.from_codes(
        np.arange(1000) % 3 - (np.arange(1000) == 0), ["lo", "mid", "hi"]
    )
    columns = {"id": np.arange(1000), "pay": pay, "copy": pay, "grade": grade, "=note": TEXT * 100}
    return pd.DataFrame(columns, index=[f"person {k}" for k in range(1000)])


@pytest.fixture
def made(table):
    noise = {"pay": UNIFORM, "copy": UNIFORM, "grade": EIA_NOISE}
    return rb.masking.release(table, noise, unmasked=["id", "=note"], seed=987654321)


def test_a_release_is_all_an_analyst_needs(table, made, tmp_path):
    loaded = rb.masking.read_release(made.write(tmp_path / "out"))
    pd.testing.assert_frame_equal(loaded.data, made.data, check_dtype=False, check_exact=True)
    assert loaded.unmasked == ["id", "=note"]
    assert errors_in_se(loaded.unmask("pay").mean(), table["pay"].mean()) < 3
    shares = loaded.unmask("grade").shares()
    assert shares.index.tolist() == ["lo", "mid", "hi"]
    assert errors_in_se(shares, 1 / 3).max() < 3


def test_other_column_types_survive(tmp_path):
    data = pd.DataFrame(
        {
            "pay": [1.0, np.nan, 2.0],
            "big": pd.array([2**60 + 1, None, 1], "Int64"),
            "flag": [True, False, True],
            "day": pd.to_datetime(["2020-01-31", None, None]),
        }
    )
    made = rb.masking.release(data, {"pay": UNIFORM}, unmasked=["big", "flag", "day"])
    loaded = rb.masking.read_release(made.write(tmp_path / "out"))
    pd.testing.assert_frame_equal(loaded.data, made.data, check_dtype=False, check_exact=True)


def test_times_on_both_sides_of_a_clock_change_survive(tmp_path):
    times = pd.date_range("2020-01-01", periods=2, freq="180D", tz="Europe/Paris")
    made = rb.masking.release(
        pd.DataFrame({"pay": [1.0, 2.0], "at": times}), {"pay": UNIFORM}, unmasked="at"
    )
    assert set(rb.masking.read_release(made.write(tmp_path / "out")).data["at"]) == set(times)


def test_rows_are_shuffled_whole_and_columns_have_their_own_draws(table, made):
    assert abs(np.corrcoef(made.data["id"], np.arange(1000))[0, 1]) < 0.15
    draws = made.data[["pay", "copy"]].to_numpy() / table["pay"].to_numpy()[made.data["id"], None]
    assert np.all((draws >= 0.5) & (draws <= 1.5))
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.15


def test_the_files_hold_no_secrets(table, tmp_path):
    sample = EIA_NOISE.sample(5000, seed=1)
    made = rb.masking.release(table[["id", "pay"]], {"pay": sample}, unmasked="id", seed=987654321)
    folder = made.write(tmp_path / "out")
    text = (folder / "noise.json").read_text()
    assert len(text) < 30_000
    assert "person" not in text + (folder / "data.csv").read_text()
    published = np.array(re.findall(r"\d[\d.]*(?:e-?\d+)?", text), float)
    draws = made.data["pay"].to_numpy() / table["pay"].to_numpy()[made.data["id"]]
    secret = np.append(draws, [987654321, table["pay"].min(), table["pay"].max()])
    assert not np.isclose(published[:, None], secret, rtol=1e-12, atol=0).any()


def test_text_stays_text_in_a_spreadsheet(made, tmp_path):
    cells = pd.read_csv(made.write(tmp_path / "out") / "data.csv", header=None, dtype=str)[4]
    assert not cells.dropna().str.match(r"[=+\-@\t\r]").any()


def test_columns_must_be_named_to_go_out_unmasked(table):
    with pytest.raises(rb.InputError, match="'id', 'copy', 'grade', '=note' would go out"):
        rb.masking.release(table, {"pay": UNIFORM})
    with pytest.raises(rb.InputError, match="both masked and unmasked"):
        rb.masking.release(table, {"pay": UNIFORM}, unmasked=list(table))
    with pytest.raises(rb.InputError, match="hides nothing"):
        rb.masking.release(table[["pay"]], {"pay": rb.noise.discrete([2])})


def test_nothing_is_overwritten(made, tmp_path):
    (tmp_path / "data.csv").write_text("source")
    for target in (tmp_path, tmp_path / "data.csv"):
        with pytest.raises(rb.InputError, match="already exists"):
            made.write(target)
    assert (tmp_path / "data.csv").read_text() == "source"


def test_a_failed_write_leaves_nothing(made, tmp_path, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(OSError, match="No space"):
        made.write(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_version_1_still_opens():
    loaded = rb.masking.read_release(Path(__file__).parent / "release_v1")
    means = {name: law.mean for name, law in loaded.noise.items()}
    assert means == pytest.approx({"pay": 145, "debt": np.exp(0.125), "grade": 1})
    assert loaded.categories == {"grade": ["low", "high"]}
    assert loaded.data.iloc[0].tolist() == [
        *(2410.5, -3.25, 1.75, "=north", 7, True, pd.Timestamp("2020-01-31"))
    ]


def test_damaged_or_newer_releases_are_refused(made, tmp_path):
    folder = made.write(tmp_path / "out")
    description = json.loads((folder / "noise.json").read_text())
    for change, message in [({"version": 2}, "newer rrbayes"), ({"rows": 5}, "rows or columns")]:
        (folder / "noise.json").write_text(json.dumps(description | change))
        with pytest.raises(rb.InputError, match=message):
            rb.masking.read_release(folder)
    with pytest.raises(rb.InputError, match="noise.json"):
        rb.masking.read_release(tmp_path)


def test_labels_give_no_values_away(tmp_path):
    data = pd.DataFrame({"firm": pd.Categorical(["A", "Secret Ltd", "Z"] * 2)}).iloc[[0, 2, 3, 5]]
    made = rb.masking.release(data, {"firm": rb.noise.uniform(0.9, 1.1)})
    assert "Secret" not in (made.write(tmp_path / "out") / "noise.json").read_text()
    assert sorted(made.data["firm"].round()) == [1, 1, 2, 2]
    assert "'A', 'Z'" in repr(made)
    assert len(data["firm"].cat.categories) == 3
    with pytest.raises(rb.InputError, match="'band' has intervals.*labels="):
        rb.masking.release({"band": pd.qcut(incomes(100), 4)}, {"band": UNIFORM})


@pytest.mark.parametrize("values", [[0, 1, 1], [True, False], [-1, 0, 5, np.nan]])
def test_a_column_that_zeros_and_signs_give_away_is_refused(values):
    with pytest.raises(rb.InputError, match="'ill' holds only.*astype"):
        rb.masking.release({"ill": values}, {"ill": UNIFORM})
    with pytest.raises(rb.InputError, match="astype"):
        rb.mask(values, UNIFORM)


def test_the_summary_counts_what_stays_visible():
    made = rb.masking.release({"pay": [0, 0, -1, 2, 3]}, {"pay": UNIFORM})
    assert "2 zero, 1 negative" in repr(made)


def test_masked_categories_are_not_taken_for_amounts(made, tmp_path):
    loaded = rb.masking.read_release(made.write(tmp_path / "out"))
    data = loaded.data.dropna(subset="grade")
    assert rb.masking.correlation(data, loaded.noise).index.tolist() == [("pay", "copy")]
    with pytest.raises(rb.InputError, match="'grade' holds masked categories"):
        rb.masking.regression("pay ~ grade", data, loaded.noise)
    with pytest.raises(rb.InputError, match="'grade' holds masked categories"):
        rb.masking.synthesize(data, loaded.noise, ["pay", "grade"])
