"""Reading the third-party reference cases."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rrbayes as rb

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "survey"


def cases(*tasks):
    if not FOLDER.is_dir():
        reason = "third-party reference data are not in ../shared"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    every = json.loads((FOLDER / "reference" / "cases.json").read_text())
    return [pytest.param(case, id=case["id"]) for case in every if case["task"] in tasks]


def read(path):
    if not FOLDER.is_dir():
        pytest.skip("third-party reference data are not in ../shared")
    return pd.read_csv(FOLDER / path, keep_default_na=False, na_values=[""])


def data_and_design(case):
    data, described = read(case["data"]), case["design"]
    data = data.query(case["subset"]) if "subset" in case else data
    for key, by_group in described.items():
        if isinstance(by_group, dict) and "group" in described:
            data = data.assign(**{key: data[described["group"]].astype(str).map(by_group)})
    if "p_no_if_0" in data:
        data = data.assign(p_yes_if_0=1 - data["p_no_if_0"])
    return data, design_of(described)


def design_of(described):
    designs = rb.designs
    match described["type"]:
        case "matrix":
            return designs.from_matrix(described["matrix"], rows="answer")
        case "per_row":
            return designs.binary(p_yes_if_trait="p_yes_if_1", p_yes_if_not="p_yes_if_0")
        case "sld":
            return designs.binary(p_yes_if_trait=rb.unknown(), p_yes_if_not="p_yes_if_0")
        case "unrelated_unknown":
            return designs.unrelated_question(
                p_sensitive="p_sensitive", p_unrelated_yes=rb.unknown()
            )
        case "cdm":
            forced = designs.forced_response(p_forced_yes="p_forced_yes", p_forced_no="p_forced_no")
            return designs.noncompliance(forced, answer="no")


def assert_matches(table, loglik, n, target):
    """The tolerances of the cases' README. `table` holds the target's rows in its order."""
    assert n == target["n"]
    assert loglik == pytest.approx(target["loglik"], abs=1e-6, rel=0)
    se = np.array(target["se_observed"])
    assert (np.abs(table["estimate"].to_numpy() - target["estimate"]) < 1e-4 * se).all()
    np.testing.assert_allclose(table["se"], se, rtol=1e-4)
