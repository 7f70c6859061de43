"""Replicate weights and degrees of freedom. R's figures come from benchmarks/survey_designs.py."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import replicate_cases
from replicate_cases import DESIGN, ours, survey
from scipy import stats

import rrbayes as rb

CASES = replicate_cases.cases()
IN_R = json.loads((Path(__file__).parent / "replicates_in_r.json").read_text())


@pytest.mark.parametrize("domain", [None, "north"])
@pytest.mark.parametrize("name", IN_R)
def test_errors_and_degrees_of_freedom_are_those_of_r(name, domain):
    data, kind = CASES.get(name, CASES["JKn"])
    design = rb.Survey(weights="w", strata="stratum", clusters="psu", domain=domain)
    design = survey(data, kind, domain=domain) if name in CASES else design
    theirs = IN_R[name][domain or "all"]
    np.testing.assert_allclose(ours(data, design), theirs, rtol=1e-9)
    fit = rb.Model("y ~ 1", DESIGN).fit(data, survey=design)
    np.testing.assert_allclose(fit.prevalence().iloc[0, :2], theirs[:2], rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_a_table_cut_to_its_domain_keeps_the_multipliers(name):
    data, kind = CASES[name]
    cut = data[data["north"]]
    np.testing.assert_allclose(ours(cut, survey(cut, kind)), IN_R[name]["north"], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("Fay 0.3", 1 / (8 * 0.7**2)),
        ("BRR", 1 / 8),
        ("JK1", 21 / 22),
        ("JK2", 1),
        ("JKn", 1 - 1 / np.repeat(replicate_cases.UNEVEN, replicate_cases.UNEVEN)),
    ],
)
def test_calibrated_and_rounded_weights_keep_their_multipliers(name, scale):
    data, kind = CASES[name]
    names, cell = list(data.filter(regex=r"^r\d")), np.arange(len(data)) % 4
    totals = data.groupby(cell)[["w", *names]].transform("sum")
    data = data.assign(**(data[names] / totals[names]).mul(totals["w"], axis=0).round(2))
    assert ours(data, survey(data, kind)) == pytest.approx(ours(data, survey(data, scale)))


def test_the_summary_names_the_method_that_was_found():
    data, kind = CASES["Fay 0.3"]
    assert "Fay's coefficient 0.3" in repr(rb.moments(data, "y", DESIGN, survey=survey(data, kind)))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("Fay 0.5", "bootstrap"), ("Fay 0.5", "jackknife"), ("JK1", "brr"), ("BRR", "jackknife")],
)
def test_weights_of_another_kind_are_refused(name, kind):
    data = CASES[name][0]
    with pytest.raises(rb.InputError, match=f"not those of replicate_scale='{kind}'"):
        ours(data, survey(data, kind))


def test_replicate_weights_may_be_negative():
    data = CASES["Fay 0.5"][0].copy()
    data.loc[3, "r2"] = -5.0
    weights, z = data.filter(regex=r"^r\d").to_numpy(), (data["y"].to_numpy() - 0.1) / 0.8
    shifts = z @ weights / weights.sum(0) - np.average(z, weights=data["w"])
    assert ours(data, survey(data, "brr"))[1] == pytest.approx(np.sqrt(shifts @ shifts / 2))


@pytest.mark.parametrize("name", ["JKn", "Fay 0.5", "bootstrap"])
def test_one_cluster_shows_no_variance(name):
    data, kind = CASES[name]
    data = data.assign(one=data["psu"] == 3)
    with pytest.raises(rb.InputError, match="one cluster"):
        ours(data, survey(data, kind, domain="one"))
    with pytest.raises(rb.InputError, match="one cluster"):
        rb.Model("y ~ one", DESIGN).fit(data, survey=survey(data, kind))


def test_a_coefficient_has_the_degrees_of_freedom_of_the_clusters_that_decide_it():
    rng, psu = np.random.default_rng(0), np.repeat(np.arange(40), 50)
    data = pd.DataFrame({"psu": psu, "few": psu < 3, "x": rng.normal(size=2000)})
    data["y"] = rng.random(2000) < 0.45
    fit = rb.Model("y ~ few + x", DESIGN).fit(data, survey=rb.Survey(clusters="psu"))
    for table in (fit.coefficients[1:], fit.effects()):
        few, x = table.eval("(upper - estimate) / se")
        assert x == pytest.approx(stats.t.ppf(0.975, 39))
        # Welch's 2.3 degrees of freedom, on a variance that is 0.71 of the true one, give 4.5.
        assert 3.7 < few < 4.6
    t = abs(fit.coefficients.eval("estimate / se").iloc[1])
    assert fit.wald_tests()["p_value"].iloc[0] > 2 * stats.t.sf(t, 39)
    assert fit.groups == {"clusters": 40}
    assert (
        fit.summary().facts["clusters"] == rb.model_table({"a": fit}).frame["a"]["clusters"] == "40"
    )


def blurred(data, sd):
    """Each replicate's weights times factors for four post-strata."""
    names, cell = list(data.filter(regex=r"^r\d")), np.arange(len(data)) % 4
    factors = np.random.default_rng(0).lognormal(0, sd, (4, len(names)))
    return data.assign(**(data[names] * factors[cell]))


def test_calibration_hides_neither_small_strata_nor_a_single_cluster():
    data, stratum = replicate_cases.sample([2, 2, 3, 25])
    data = blurred(replicate_cases.weighted(data, replicate_cases.jackknife(stratum)), 0.02)
    scale = np.repeat([1 / 2, 2 / 3, 31 / 32], [4, 3, 25])
    found = ours(data, survey(data, "jackknife", domain="north"))
    assert found == pytest.approx(ours(data, survey(data, scale, domain="north")))
    assert found[-1] <= 6
    data["one"] = data["psu"] == 20
    with pytest.raises(rb.InputError, match="one cluster"):
        ours(data, survey(data, "jackknife", domain="one"))


@pytest.mark.parametrize("clusters", [None, "psu"])
def test_one_heavy_unit_does_not_open_the_interval(clusters):
    data = replicate_cases.sample([20])[0]
    heavy = data["psu"] == 0 if clusters else data.index == 0
    data["w"] = np.where(heavy, 8 if clusters else 50, 1)
    found = rb.moments(data, "y", DESIGN, survey=rb.Survey(weights="w", clusters=clusters))
    assert found.prevalence().eval("(upper - lower) / (2 * se)").item() < (5 if clusters else 2.1)
