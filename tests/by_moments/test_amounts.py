import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference_cases import cases, read
from scipy import stats
from stories import regression_survey

import rrbayes as rb
from rrbayes import scrambles
from rrbayes.noise.affine import MeanAndSd

N = 100_000
W, U = stats.gamma(6, scale=0.25), stats.norm(-2, 3)
STORIES = [
    (scrambles.eichhorn_hayre(multiplier=W), lambda y, w, u, truth: y * w),
    (
        scrambles.bar_lev(p_truth=0.6, multiplier=W),
        lambda y, w, u, truth: np.where(truth, y, y * w),
    ),
    (scrambles.eriksson(p_truth=0.6, replacement=U), lambda y, w, u, truth: np.where(truth, y, u)),
    (scrambles.chaudhuri_christofides(multiplier=W, addend=U), lambda y, w, u, truth: y * w + u),
    (scrambles.saha(multiplier=W, shift=U), lambda y, w, u, truth: w * (y + u)),
    (
        scrambles.diana_perri(p_truth=0.6, multiplier=W, shift=U),
        lambda y, w, u, truth: np.where(truth, y, w * (y + u)),
    ),
    (
        scrambles.diana_perri_2(multiplier=W, shift=U, beta=0.3),
        lambda y, w, u, truth: w * (0.3 * u + 0.7 * y),
    ),
]


def scrambled(story, p_truth=0.6):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=N)
    y = 2 + 3 * x + rng.gamma(4, size=N)
    z = story(y, W.rvs(N, rng), U.rvs(N, rng), rng.random(N) < p_truth)
    return pd.DataFrame({"x": x, "y": y, "z": z, "p": p_truth})


@pytest.mark.parametrize(("design", "story"), STORIES)
def test_each_design_recovers_the_truth(design, story):
    data = scrambled(story)
    found = rb.unscramble(data, "z ~ x", design)
    table = pd.concat([found.moments(), found.coefficients])
    assert (np.abs(table["estimate"] - [7.5, 4.75, 6, 3]) < 3.5 * table["se"]).all()
    census = rb.unscramble(data, "z", design, survey=rb.Survey(fraction=1))
    errors = design.moments(design.p_truth).unbiased(data["z"]) - data["y"]
    assert census.moments().loc["mean", "se"] == pytest.approx(errors.std() / np.sqrt(N), rel=0.02)
    assert census.totals().loc["total", "se"] == pytest.approx(errors.std() * np.sqrt(N), rel=0.02)


def test_unknown_replacement():
    data = scrambled(STORIES[2][1], np.resize([0.8, 0.3], N))
    design = scrambles.eriksson(p_truth="p", replacement=rb.unknown())
    found = rb.unscramble(data, "z ~ x", design)
    table = pd.concat([found.moments(), found.coefficients])
    assert (np.abs(table["estimate"] - [7.5, 4.75, -2, 6, 3]) < 3.5 * table["se"]).all()
    with pytest.raises(rb.FitError, match="different values of 'p'"):
        rb.unscramble(data.assign(p=0.5), "z", design)


def test_without_scrambling_it_is_least_squares():
    data = scrambled(lambda y, *_: y).head(200)
    found = rb.unscramble(data, "z ~ x", scrambles.Scramble())
    theirs = smf.ols("z ~ x", data).fit(cov_type="HC3", use_t=True)
    np.testing.assert_allclose(found.coefficients[["lower", "upper"]], theirs.conf_int())
    assert found.moments().loc["variance", "estimate"] == pytest.approx(data["z"].var())


@pytest.mark.parametrize(("design", "story"), STORIES[:2])
def test_a_multiplicative_design_gives_the_distribution(design, story):
    data = scrambled(story).head(20_000)
    quartiles = rb.unmask(data["z"], design.noise).quantile([0.25, 0.5, 0.75])
    np.testing.assert_allclose(quartiles, data["y"].quantile([0.25, 0.5, 0.75]), rtol=0.03)


@pytest.mark.parametrize("case", cases("quantitative_mean"))
def test_reference(case):
    data, given, target = read(case["data"]), case["design"], case["independent"]
    data = data.assign(w=lambda d: 1 / d.get("Pi", 1), p=lambda d: 1.3 - d.get("group", 1) / 2)
    mask = MeanAndSd(given.get("S_mean", 1), given.get("S_sd", 0))
    design, survey, key = {
        "quant_eriksson": (
            scrambles.eriksson(p_truth=0.5, replacement=[0, 1, 3, 5, 8]),
            rb.Survey(fraction="Pi"),
            "se_unbiased",
        ),
        "quant_multiplicative_stratified": (
            scrambles.eichhorn_hayre(multiplier=mask),
            rb.Survey(weights="w", strata="ST"),
            "se_with_replacement",
        ),
        "quant_diana_perri1": (
            scrambles.diana_perri(p_truth=0.6, multiplier=MeanAndSd(5 / 3), shift=MeanAndSd(5 / 3)),
            rb.Survey(weights="w"),
            "se_with_replacement",
        ),
        "quant_mix_known": (scrambles.eriksson(p_truth=0.7, replacement=mask), None, "se"),
        "quant_mix_unknown": (
            scrambles.eriksson(p_truth="p", replacement=rb.unknown()),
            None,
            "se",
        ),
    }[case["id"]]
    found = rb.unscramble(data, case["formula"], design, survey=survey)
    table = found.moments().filter(like="mean", axis=0)
    if case["id"] == "quant_eriksson":  # the target divides the total by the known population
        table = found.totals() / case["survey"]["population"]
    np.testing.assert_allclose(
        table[["estimate", "se"]].T, [target["estimate"], target[key]], rtol=1e-7
    )


def test_model_table_keeps_labels_as_text():
    data = regression_survey(0, 1500).replace({"g": {"b": "b_<i>|50%"}})
    design = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
    fits = {
        "A & B": rb.Model("y ~ x + g", design).fit(data),
        "plain": rb.Model("y ~ x", design).fit(data),
    }
    table = rb.model_table(fits, digits=2)
    estimate, se = fits["plain"].coefficients.iloc[1, :2]
    assert table.frame.loc["trait: x", "plain"] == f"{estimate:.2f} ({se:.2f})"
    assert r"b\_\textless{}i\textgreater{}\textbar{}50\%" in table.to_latex()
    assert r"A \& B" in table.to_latex()
    assert r"b\_&lt;i&gt;\|50%" in table.to_markdown()
    assert "b_&lt;i&gt;|50%" in table.to_html()
