"""Warnings and tests of fit keep their level, and do not vanish from a richer model."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from stories import forced

import rrbayes as rb
from rrbayes.notes import Concern

FORCED = rb.designs.forced_response(p_forced_yes=0.2, p_forced_no=0.1)
VERSIONS = rb.designs.crosswise(p_unrelated_yes="p")


def has_note(result, concern):
    return any(note.concern is concern for note in result.notes)


def towns(yes, size=80):
    names = [f"town {k:02}" for k in range(len(yes))]
    return {"town": names * 2, "y": np.repeat([1, 0], len(yes)), "n": np.r_[yes, size - yes]}


def warns(table, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        rb.Model("y ~ town", FORCED).fit(table, counts="n", **options)
    return [str(each.message) for each in seen if each.category is rb.DesignWarning]


def test_many_honest_groups_at_zero_keep_the_level():
    rng = np.random.default_rng(0)
    alarms = sum(bool(warns(towns(rng.binomial(80, 0.2, 24)))) for _ in range(150))
    assert alarms <= stats.binom.ppf(0.995, 150, 0.015)


@pytest.mark.parametrize("prior", [None, "weak"])
def test_a_contradicting_group_is_named_among_many(prior):
    yes = np.r_[np.full(23, 30), 1]
    (message,) = warns(towns(yes), prior=prior)
    assert "where town = 'town 23'" in message
    (message,) = warns(towns(np.r_[np.full(12, 45), np.full(12, 8)]), prior=prior)
    assert "'town 12', 'town 13'" in message


def two_versions(evading, seed=0, n=4000):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"p": np.resize([0.2, 0.8], n), "x": rng.normal(size=n)})
    trait = rng.logistic(size=n) < data["x"] - 1
    same = (rng.random(n) < np.where(trait, data["p"], 1 - data["p"])) & (rng.random(n) > evading)
    return data.assign(y=same * 1, z=rng.normal(trait), school=np.arange(n) // 100)


RICHER = {
    "covariate": lambda data: rb.Model("y ~ x", VERSIONS).fit(data),
    "outcome": lambda data: rb.Model("y ~ x", VERSIONS, outcome="z ~ y", family="normal").fit(data),
    "weak prior": lambda data: rb.Model("y ~ x", VERSIONS).fit(data, prior="weak"),
    "clusters": lambda data: rb.Model("y ~ x", VERSIONS).fit(
        data, survey=rb.Survey(clusters="school")
    ),
    "posterior": lambda data: rb.Model("y ~ x", VERSIONS).sample(data, seed=0, method="laplace"),
    "random intercept": lambda data: rb.Model("y ~ x + (1 | school)", VERSIONS).fit(data),
}


@pytest.mark.parametrize("analyse", RICHER.values(), ids=RICHER)
def test_a_misfit_stays_in_every_summary(analyse):
    evaded, honest = analyse(two_versions(0.2)), two_versions(0)
    assert has_note(evaded, Concern.MISFITTING_ANSWERS)
    assert "on 1 df" in evaded.summary().facts["fit of the design"]
    plain = rb.Model("y ~ 1", VERSIONS).fit(honest).design_test
    assert analyse(honest).design_test.p_value == pytest.approx(plain.p_value, abs=0.2)


def test_a_misfit_that_the_wrong_habit_cannot_absorb_stays():
    data = two_versions(0.2).assign(half=lambda d: d["school"] < 20)
    design = rb.designs.noncompliance(VERSIONS, answer="same", share=rb.unknown("~ half"))
    fit = rb.Model("y ~ half", design).fit(data)
    assert fit.status == "boundary"
    assert has_note(fit, Concern.MISFITTING_ANSWERS)


@pytest.mark.parametrize("terms", ["C(p)", "C(p) + x"])
def test_a_prevalence_for_each_setting_leaves_no_test_of_the_design(terms):
    fit = rb.Model(f"y ~ {terms}", VERSIONS).fit(two_versions(0.1))
    assert "fit of the design" not in fit.summary().facts


def test_the_deviance_of_small_cells_keeps_its_level():
    rng, model = np.random.default_rng(0), rb.Model("y ~ a + b", FORCED)
    cells = pd.DataFrame({"a": np.arange(1650) % 30, "b": np.arange(1650) // 330})
    tests = (
        model.fit(cells.assign(y=forced(rng, rng.random(1650) < 0.2, 0.2, 0.1))) for _ in range(80)
    )
    rejected = sum(fit.goodness_of_fit()["p_value"]["deviance"] < 0.05 for fit in tests)
    assert rejected <= stats.binom.ppf(0.995, 80, 0.05)


def test_a_weak_fit_recommends_only_what_it_can_do():
    table = pd.DataFrame({"g": list("aabb"), "y": [1, 0, 1, 0], "n": [50, 50, 22, 78]})
    rows = table.loc[table.index.repeat(table["n"])]
    for survey in (None, rb.Survey()):
        (note,) = rb.Model("y ~ g", FORCED).fit(rows, survey=survey).notes
        assert note.concern is Concern.WEAK_FIT
        assert ("profile()" in note) == (survey is None)


@pytest.mark.filterwarnings("ignore::rrbayes.DesignWarning")
def test_groups_at_the_boundary_neither_hide_a_misfit_nor_make_one():
    rng, p_values = np.random.default_rng(0), []
    data = pd.DataFrame({"p": np.resize([0.2, 0.8], 1200), "g": np.arange(1200) // 60})
    for evading in [0, 0.1] * 15:
        trait = rng.random(1200) < 0.03
        same = rng.random(1200) < np.where(trait, data["p"], 1 - data["p"]) * (1 - evading)
        fits = [rb.Model(f, VERSIONS).fit(data.assign(y=same)) for f in ("y ~ 1", "y ~ C(g)")]
        assert fits[1].design_test.df == 1
        if fits[0].status == "converged":
            p_values.append([fit.design_test.p_value for fit in fits])
    plain, grouped = stats.norm.isf(np.transpose(p_values) / 2)
    assert np.abs(plain - grouped).mean() < 0.2


def test_a_setting_in_one_cluster_has_no_test():
    data = two_versions(0, n=400)
    fit = rb.Model("y ~ 1", VERSIONS).fit(data, survey=rb.Survey(clusters="p"))
    assert fit.design_test is None
