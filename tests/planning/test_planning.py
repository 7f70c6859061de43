import itertools

import numpy as np
import pandas as pd
import pytest
from reference_cases import cases, design_of
from scipy import stats

import rrbayes as rb

planning, designs = rb.planning, rb.designs
FORCED = designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
KUK = designs.kuk(p_red_if_trait=0.7, p_red_if_not=0.3, draws=3)


@pytest.mark.parametrize("case", cases("power"))
def test_reference_case(case):
    design, expected = design_of(case["design"]), case["independent"]
    one = planning.prevalence(design, 0.1, alternative="greater")
    two = planning.difference(design, (0.3, 0.2), null=0.2)
    assert one.power(200).power == pytest.approx(expected["power_one_sample"], abs=1e-12)
    assert two.power(500).power == pytest.approx(expected["power_two_sample"], abs=1e-12)
    assert one.sample_size(0.8).n == expected["n_for_power_80"]


def binomial_power(n):
    """Of the one-sided test of 10% against 0, from the least number of yes answers that rejects."""
    limit = n / 6 + stats.norm.isf(0.05) * np.sqrt(n * 5 / 36)
    return stats.binom.sf(np.floor(limit), n, 1 / 6 + 0.1 * 2 / 3)


def test_exact_power_and_size_of_a_prevalence():
    plan = planning.prevalence(FORCED, 0.1, alternative="greater")
    found = plan.power(200, "exact")
    assert found.power == pytest.approx(binomial_power(200), abs=1e-10)
    assert round(found.power, 3) == 0.755
    assert "variance under the null" in repr(found)
    sizes = np.arange(2, 5000)
    assert plan.sample_size(0.8, "exact").n == sizes[binomial_power(sizes) < 0.8].max() + 1


def test_exact_difference_is_the_pooled_chi_squared_test():
    power = 0
    for a, b in itertools.product(range(1, 30), range(1, 45)):
        if stats.chi2_contingency([[a, 30 - a], [b, 45 - b]], correction=False).pvalue < 0.05:
            power += stats.binom.pmf(a, 30, 0.6) * stats.binom.pmf(b, 45, 0.4)
    plan = planning.difference(FORCED, (0.65, 0.35), ratio=1.5)
    assert plan.power(30, "exact").power == pytest.approx(power, abs=1e-5)


@pytest.mark.parametrize(
    ("plan", "small"),
    [
        (planning.prevalence(FORCED, 0.1, alternative="greater"), 200),
        (planning.prevalence(FORCED, 0.16, null=0.2), 200),
        (planning.prevalence(FORCED, 0.17, null=0.2, alternative="less", alpha=0.1), 50),
        (planning.difference(FORCED, (0.25, 0.2)), 300),
        (planning.difference([FORCED, designs.direct()], (0.15, 0.11), ratio=0.5), 300),
    ],
)
def test_the_three_methods_agree(plan, small):
    simulated = plan.power(small, "simulation", replicates=50_000)
    assert abs(simulated.power - plan.power(small, "exact").power) < 4 * simulated.mcse
    curves = [plan.curve([2000, 4000], "simulation", replicates=50_000), plan.curve([2000, 4000])]
    np.testing.assert_allclose(curves[0]["power"], curves[1]["power"], atol=0.02)


def test_a_design_with_more_answers_is_planned_without_enumeration():
    plan = planning.prevalence(KUK, 0.04)
    found = plan.sample_size(0.8, "simulation")
    assert found.power == pytest.approx(0.8, abs=2 * found.mcse)
    assert plan.power(found.n).power == pytest.approx(0.8, abs=0.02)
    with pytest.raises(rb.InputError, match="two answers"):
        plan.power(100, "exact")


def test_power_of_a_coefficient_matches_the_delta_method_and_simulation():
    model, groups = rb.Model("y ~ treated", FORCED), pd.DataFrame({"treated": [0, 1]})
    truth = {"trait: Intercept": np.log(1 / 3), "trait: treated": np.log(3 / 2)}
    plan = planning.coefficient(model, truth, "trait: treated", covariates=groups)
    shares = np.array([1 / 4, 1 / 3])
    rates = 1 / 6 + shares * 2 / 3
    se = np.sqrt((2.25 * rates * (1 - rates) / (shares * (1 - shares)) ** 2).sum() / 1000)
    expected = stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, (np.log(1.5) / se) ** 2)
    assert plan.power(2000).power == pytest.approx(expected, abs=1e-9)
    assert plan.power(2000, "simulation").power == pytest.approx(expected, abs=0.02)
    n = plan.sample_size(0.9).n
    assert plan.power(n - 1).power < 0.9 <= plan.power(n).power


@pytest.mark.slow
def test_simulated_power_of_a_slope_agrees_with_analytic_power():
    plan = planning.coefficient(
        rb.Model("y ~ x", FORCED),
        {"prevalence": 0.25, "trait: x": 0.2},
        "trait: x",
        covariates=lambda rng, size: {"x": rng.normal(size=size)},
    )
    assert plan.power(2000, "simulation").power == pytest.approx(plan.power(2000).power, abs=0.02)


@pytest.mark.parametrize("protect", ["both", "trait"])
@pytest.mark.parametrize("prevalence", [0.02, 0.4, 0.9])
def test_no_random_design_beats_the_best_one(protect, prevalence):
    def information(without, having):
        return ((having - without) ** 2 / (without + prevalence * (having - without))).sum(-1)

    rng, best = np.random.default_rng(0), planning.best_design(epsilon=1, protect=protect)
    own = best.matrix().to_numpy()
    assert (own[1] / own[0]).max() == pytest.approx(np.e)
    for answers in (2, 3, 4):
        without, having = rng.dirichlet([1] * answers, (2, 200_000))
        shifts = np.log(having / without)
        allowed = (np.abs(shifts) if protect == "both" else shifts).max(1) <= 1
        assert 0.5 < information(without, having)[allowed].max() / information(*own) <= 1


def test_suspicion_is_the_most_that_an_answer_reveals():
    design = planning.best_design(suspicion=0.4, prevalence=0.1)
    assert design.reveals(0.1)[1].max() == pytest.approx(0.4)


def test_frontier():
    candidates = {
        "forced": FORCED,
        "warner": designs.warner(p_statement=0.7),
        "crosswise": designs.crosswise(p_unrelated_yes=0.3),
        "kuk": KUK,
        "direct": designs.direct(),
    }
    table = planning.frontier(candidates, 0.1, 1000)
    warner = [np.log(7 / 3), 0.07 / 0.34, np.sqrt((0.09 + 0.21 / 0.16) / 1000)]
    np.testing.assert_allclose(table.loc["warner"].iloc[:3].astype(float), warner)
    assert table.loc["direct", "cost"] == pytest.approx(1)
    assert list(table.index[~table["efficient"]]) == ["kuk"]
    assert list(table.index[table["se"] > table["best_se"] * (1 + 1e-9)]) == ["kuk"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: planning.prevalence(FORCED, 10), "prevalence=10"),
        (lambda: planning.prevalence(FORCED, 0.1, alpha=5), "alpha=5"),
        (lambda: planning.prevalence(designs.warner(p_statement="p"), 0.1), "depends on 'p'"),
        (lambda: planning.prevalence(FORCED, 0.1).power(100, seed=1), "need method="),
        (lambda: planning.prevalence(FORCED, 0.1, null=0.1).sample_size(), "must differ"),
        (lambda: planning.prevalence(FORCED, 0.1, alternative="less").sample_size(), "direction"),
        (lambda: planning.difference(FORCED, 0.1), "two prevalences"),
        (lambda: planning.difference(FORCED, (0.21, 0.2)).sample_size(0.8, "exact"), "too many"),
        (lambda: planning.best_design(epsilon=1, prevalence=0.1), "Give either"),
        (lambda: planning.best_design(suspicion=0.1, prevalence=0.2), "must exceed"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(rb.InputError, match=message):
        call()


def test_a_null_that_allows_no_yes_is_rejected_by_the_first():
    plan = rb.planning.prevalence(rb.designs.direct(), 0.01)
    assert plan.sample_size(0.8).n == np.ceil(np.log(0.2) / np.log(0.99))
    lopsided = rb.planning.prevalence(
        rb.designs.forced_response(p_forced_yes=0, p_forced_no=0.2), 0.05
    )
    assert lopsided.power(20).power == pytest.approx(lopsided.power(20, "exact").power)
