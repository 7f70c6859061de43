import json
from pathlib import Path

import pandas as pd
import pytest

import rrbayes as rb
from rrbayes.cli import run

WARNER = ["--design", "warner(p_statement=4/5)"]
NOISE = "uniform(0.7, 1.3)"


@pytest.fixture(autouse=True)
def folder(survey, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey.to_csv("survey.csv", index=False)


@pytest.fixture
def printed(capsys):
    def as_json(*arguments):
        assert run([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return as_json


def test_demo_estimates_are_near_the_truth(capsys):
    assert run(["demo"]) == 0
    rows = [
        line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("median")
    ]
    truth, estimate = (float(cell.replace(",", "")) for cell in rows[0][1:3])
    assert estimate == pytest.approx(truth, rel=0.03)


def test_fit_gives_the_librarys_numbers(survey, printed, tmp_path):
    outputs = ["--save", "fit.json", "--plot", "fit.png", "--missing", "-9"]
    found = printed("fit", "survey.csv", "Answer ~ city", *WARNER, *outputs)
    fit = rb.Model("answer ~ city", rb.designs.warner(p_statement=0.8)).fit(survey)
    assert [row["se"] for row in found["tables"]["coefficients"]] == list(fit.coefficients.se)
    assert printed("show", "fit.json")["tables"] == found["tables"]
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_power(printed):
    plan = rb.planning.prevalence(rb.designs.warner(p_statement=0.8), 0.1)
    found = printed("power", *WARNER, "--prevalence", "0.1", "--plot", "power.svg")
    assert found["n"] == plan.sample_size().n


def test_mask_keeps_other_columns_and_unmask_reads_the_release(survey, printed):
    kept = {"zip": "00501", "day": "01/02/2026", "change": "-5", "note": "=1+1", "land": "NA"}
    survey[["income", "age"]].assign(**kept).to_csv("staff.csv", index=False)
    columns = ["--unmasked", *kept, "--drop", "age", "--seed", "1"]
    printed("mask", "staff.csv", "out", "--noise", f"income={NOISE}", *columns)
    written = pd.read_csv("out/data.csv", dtype=str, keep_default_na=False)
    assert written.drop(columns="income").iloc[0].to_dict() == kept | {"note": "'=1+1"}
    found = printed("unmask", "out", "income", "--plot", "pay.png")["tables"]
    assert found["estimates"][0]["estimate"] == pytest.approx(survey.income.mean(), rel=0.04)
    for noise in (NOISE, "out/noise.json"):
        assert printed("unmask", "out/data.csv", "income", "--noise", noise)["tables"] == found


def test_risk(survey, printed):
    found = printed("risk", "survey.csv", "income", "--noise", NOISE, "--plot", "risk.png")
    expected = rb.disclosure_risk(survey.income, rb.noise.uniform(0.7, 1.3)).shares.round(3)
    assert [row["share"] for row in found["tables"]["share_of_records_guessed"]] == list(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "nothing.csv", "answer", *WARNER], "no file"),
        (["fit", "survey.csv", "answr", *WARNER], "Did you mean 'answer'"),
        (["fit", "survey.csv", "answer", "--design", "warner(0.7)"], "warner(p_statement=...)"),
        (["fit", "survey.csv", "answer", *WARNER, "--level", "95"], "--level 95"),
        (["fit", "survey.csv", "answer", *WARNER, "--seed", "1"], "needs --bayes"),
        (["fit", "survey.csv", "answer", *WARNER, "--save", "survey.csv"], "so it stays"),
        (["mask", "survey.csv", "out", "--noise", f"income={NOISE}"], "would go out unmasked"),
        (["mask", "survey.csv", "out", "--noise", f"city={NOISE}"], "in row 2"),
    ],
)
def test_a_mistake_is_one_message(arguments, message, capsys):
    assert run(arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_unmasked_columns_go_out_as_typed_and_come_back_as_numbers(separator, mark, printed):
    typed = {
        "hours": ["2", f"-2{mark}40", "NA", f"31{mark}5"],
        "why": ["2,4", "2", "1,2,3", ""],
        "code": ["007", " a ", "+41", "1e3"],
    }
    table = pd.DataFrame(typed).assign(pay=[10, 20, 30, 40])
    table.to_csv("staff.csv", sep=separator, index=False)
    printed("mask", "staff.csv", "out", "--noise", f"pay={NOISE}", "--unmasked", *typed)
    written = pd.read_csv("out/data.csv", dtype=str, keep_default_na=False)
    assert sorted(written[list(typed)].itertuples(False)) == sorted(
        zip(*typed.values(), strict=True)
    )
    assert sorted(rb.masking.read_release("out").data.hours.dropna()) == [-2.4, 2, 31.5]


def test_a_question_about_a_row_names_flags_that_settle_it(survey, printed, capsys):
    Path("b.csv").write_text(survey.to_csv(index=False) + "Total,,,1\n", encoding="utf-8")
    assert run(["fit", "b.csv", "answer", *WARNER]) == 1
    assert "--skip-rows 402" in capsys.readouterr().err
    found = printed(
        "fit", "b.csv", "answer", *WARNER, "--skip-rows", "402", "--decimal", "income=."
    )
    assert found["tables"] == printed("fit", "survey.csv", "answer", *WARNER)["tables"]
