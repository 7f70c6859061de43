"""Changes to a survey's presentation that must change no result."""

import numpy as np
import pandas as pd
import pytest

import rrbayes as rb

SEEDS = range(4)


def survey(seed, n=900):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["a", "b", "c"], n)})
    trait = rng.logistic(size=n) < rng.normal(0, 0.3) + rng.normal(0, 0.5) * data["x"]
    rates = rng.uniform(0.05, 0.2), rng.uniform(0.8, 0.95)
    answer = rng.random(n) < np.where(trait, rates[1], rates[0])
    return data.assign(y=1 * answer, z=rng.normal(trait + data["x"] / 2)), rates, rng


def fit(data, rates, **options):
    design = rb.designs.binary(p_yes_if_not=rates[0], p_yes_if_trait=rates[1])
    model = rb.Model("y ~ x + g", design, outcome="z ~ y + x", family="normal", **options)
    return model.fit(data)


def tables(fit):
    return np.vstack([fit.prevalence(), fit.prevalence(by="g"), fit.by_state()])


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_row_order(seed):
    data, rates, rng = survey(seed)
    plain, shuffled = fit(data, rates), fit(data.sample(frac=1, random_state=rng), rates)
    assert_same(tables(shuffled), tables(plain))
    assert_same(shuffled.coefficients, plain.coefficients)
    assert_same(shuffled.predict().sort_index(), plain.predict())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_covariates_origin_and_unit(seed):
    data, rates, rng = survey(seed)
    unit = 10.0 ** rng.uniform(-9, 9)
    plain, moved = fit(data, rates), fit(data.assign(x=(data["x"] + 2000) * unit), rates)
    assert_same(tables(moved), tables(plain))
    assert_same(moved.coefficients.xs("x", level=1) * unit, plain.coefficients.xs("x", level=1))
    assert_same(moved.effects("x") * unit, plain.effects("x"))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_outcomes_origin_and_unit(seed):
    data, rates, rng = survey(seed)
    unit = 10.0 ** rng.uniform(-6, 6)
    plain, moved = fit(data, rates), fit(data.assign(z=(data["z"] + 50) * unit), rates)
    assert_same(moved.prevalence(), plain.prevalence())
    back = moved.by_state() / np.array([unit, unit, unit**2, unit**2])[:, None]
    assert_same(back - 50 * np.outer([1, 1, 0, 0], [1, 0, 1, 1]), plain.by_state())


@pytest.mark.parametrize("seed", SEEDS)
def test_relabelled_answers(seed):
    data, (low, high), _ = survey(seed)
    expected = tables(fit(data, (low, high)))
    coded = data.assign(y=data["y"].map({0: "B", 1: "A"}))
    assert_same(tables(fit(coded, (low, high), answers={"A": "yes", "B": "no"})), expected)
    assert_same(tables(fit(data.assign(y=1 - data["y"]), (1 - low, 1 - high))), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_relabelled_states_and_levels(seed):
    data, rates, _ = survey(seed)
    plain, opposite = fit(data, rates), fit(data, rates[::-1])
    estimate, se, lower, upper = opposite.prevalence().iloc[0]
    assert_same([1 - estimate, se, 1 - upper, 1 - lower], plain.prevalence().iloc[0])
    assert_same(opposite.by_state().iloc[[1, 0, 3, 2]], plain.by_state())
    renamed = fit(data.assign(g=data["g"].map({"a": "z", "b": "y", "c": "x"})), rates)
    assert_same(renamed.prevalence(by="g")[::-1], plain.prevalence(by="g"))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_unit_of_sampling_weights(seed):
    data, (low, high), rng = survey(seed)
    design = rb.designs.binary(p_yes_if_not=low, p_yes_if_trait=high)
    data, sample = data.assign(w=rng.uniform(1, 4, len(data))), rb.Survey(weights="w")
    pair = data, data.assign(w=data["w"] * 10.0 ** rng.uniform(-6, 6))
    assert_same(*(rb.Model("y ~ x", design).fit(d, survey=sample).coefficients for d in pair))
    assert_same(*(rb.moments(d, "y", design, "g", survey=sample).by_state() for d in pair))
