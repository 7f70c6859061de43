"""What must hold for every kind of model."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest

import rrbayes as rb
from rrbayes import designs
from rrbayes.assembly.prepare import prepare
from rrbayes.likelihood import joint as likelihood

FORCED = designs.forced_response(p_forced_yes=0.15, p_forced_no=0.1)
THREE = designs.k_ary(categories=3, epsilon=2)
CROSSWISE = designs.crosswise(p_unrelated_yes="p")
RATE = rb.unknown()
TWICE = [designs.unrelated_question(p_sensitive=p, p_unrelated_yes=RATE) for p in (0.8, 0.3)]


def with_outcome(family, scale=None):
    return rb.Model("y ~ 1", FORCED, outcome="z ~ y + x", family=family, scale=scale)


# Each model, with true coefficients in the order of its table.
KINDS = {
    "poisson": (with_outcome("poisson"), [-0.5, 0.5, 0.6, 0.2]),
    "negative_binomial": (
        with_outcome("negative_binomial", "~ y"),
        [-0.5, 1, 0.6, 0.2, -0.5, -0.3],
    ),
    "normal": (with_outcome("normal", "~ y"), [-0.5, 1, 1.5, 0.2, 0.2, -0.3]),
    "lognormal": (with_outcome("lognormal", "~ y"), [-0.5, 1, 0.6, 0.2, -0.5, -0.3]),
    "gamma": (with_outcome("gamma", "~ y"), [-0.5, 1, 0.6, 0.2, -0.5, -0.3]),
    "bernoulli": (with_outcome("bernoulli"), [-0.5, -0.5, 1, 0.3]),
    "categorical": (with_outcome("categorical"), [-0.5, 0.2, 0.6, 0.2, -0.3, -0.4, 0.1]),
    "probit": (rb.Model("y ~ x", CROSSWISE, link="probit"), [-0.4, 0.3]),
    "multinomial": (rb.Model("y ~ x", THREE), [-0.3, 0.3, -0.5, -0.2]),
    "ordinal": (rb.Model("y ~ x", THREE, link="ordinal"), [0.5, 0.4, 0.3]),
    "unknown rate": (
        rb.Model(
            "y ~ x", designs.unrelated_question(p_sensitive="p", p_unrelated_yes=rb.unknown())
        ),
        [-0.5, 0.4, 0.3],
    ),
    "lie detector": (
        rb.Model("y ~ 1", designs.binary(p_yes_if_trait=rb.unknown(), p_yes_if_not="p")),
        [-0.2, 1],
    ),
    "one-saying": (
        rb.Model("y ~ x", designs.noncompliance(CROSSWISE, answer=0, share=rb.unknown("~ x"))),
        [-0.7, 0.3, -1.2, 0.2],
    ),
    "arms": (
        rb.Model(
            "y ~ 1", designs.arms("p", {0.15: designs.direct(p_denies=rb.unknown()), 0.85: FORCED})
        ),
        [-0.5, -0.5],
    ),
    "two answers": (
        rb.Model("y + v ~ x", designs.joint(TWICE, states={0: (0, 0), 1: (1, 1)})),
        [-0.5, 0.4, 0.3],
    ),
    "two traits": (
        rb.Model(["y ~ x", "v ~ 1"], [FORCED, FORCED], outcome="z ~ y + v", family="poisson"),
        [-0.5, 0.4, -0.6, 0.8, 0.3, 0.4, 0.5],
    ),
}
COVARIATES = pd.DataFrame(
    {"x": [-1.5, -0.5, 0.5, 1.5] * 2, "p": [0.15] * 4 + [0.85] * 4, "z": np.arange(8) % 3}
)
every_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def drawn(kind, n=6000):
    model, truth = KINDS[kind]
    data = COVARIATES.iloc[np.arange(n) % 8].reset_index(drop=True).assign(y=0, v=0)
    family = model.spec.support
    data["z"] = data["z"] % 2 if family == "binary" else data["z"] + (family == "positive")
    prepared = prepare(model.spec, data)
    theta = np.linalg.solve(prepared.to_coefficients, truth)
    with jax.enable_x64(True):
        problem = jax.jit(likelihood.draw_survey)(jax.random.key(0), theta, prepared.by_respondent)
    sizes = [len(coding.values) for coding in model.design.codings]
    answers = np.unravel_index(np.array(problem.rows.answer)[:n], sizes)
    data[model.spec.responses] = np.transpose(answers)
    if family is not None:
        data["z"] = np.array(problem.rows.outcome)[:n].round(1) + 0.05 * (family == "positive")
    return data.astype({"z": int}) if family == "categories" else data


@every_kind
def test_answer_probabilities_sum_to_one(kind):
    chances = KINDS[kind][0].design.tabulate(COVARIATES).chances
    assert (chances >= 0).all()
    np.testing.assert_allclose(chances.sum(-1), 1, atol=1e-14)


@every_kind
def test_louis_is_the_negative_hessian(kind):
    fit = KINDS[kind][0].fit(drawn(kind))
    back = np.linalg.inv(fit.prepared.to_coefficients)
    with jax.enable_x64(True):
        hessian = jax.jit(
            jax.hessian(lambda b, back, problem: likelihood.loglik(back @ b, problem))
        )
        expected = -np.array(
            hessian(fit.coefficients["estimate"].to_numpy(), back, fit.prepared.problem)
        )
    information = fit.information
    print("largest gap", np.abs(information.observed.to_numpy() - expected).max())
    np.testing.assert_allclose(information.observed, expected, rtol=0, atol=1e-8)
    assert np.linalg.eigvalsh(information.missing).min() > -1e-8


@every_kind
def test_counts_equal_repeated_rows(kind):
    model, data = KINDS[kind][0], drawn(kind)
    rows, counted = model.fit(data), model.fit(data.value_counts().reset_index(), counts="count")
    assert (counted.n, counted.loglik) == (rows.n, pytest.approx(rows.loglik))
    pd.testing.assert_frame_equal(counted.coefficients, rows.coefficients, rtol=1e-5)
    pd.testing.assert_frame_equal(counted.prevalence(), rows.prevalence(), rtol=1e-5)


@pytest.mark.slow
@every_kind
def test_em_never_descends(kind):
    model, data = KINDS[kind][0], drawn(kind)
    logliks = model.fit(data, method="em").trace["loglik"]
    assert (np.diff(logliks) > -1e-9).all()
    assert logliks.iloc[-1] == pytest.approx(model.fit(data).loglik, rel=0, abs=1e-7)


@pytest.mark.slow
@every_kind
def test_simulated_data_recover_the_truth(kind):
    model, values = KINDS[kind]
    truth = dict(
        zip(map(": ".join, model.fit(drawn(kind)).coefficients.index), values, strict=True)
    )
    table = rb.simulate(
        model, truth, n=6000, replicates=1000, covariates=COVARIATES, seed=1
    ).summary()
    print(table["coverage"].min(), table["coverage"].max())
    assert not table["failed"].any()
    assert (table["bias"].abs() < 0.25 * table["sd"]).all()
    np.testing.assert_allclose(table["coverage"], 0.95, atol=0.028)  # four Monte Carlo errors


@pytest.mark.slow
@every_kind
def test_the_posterior_agrees_with_the_fit(kind):
    model, data = KINDS[kind][0], drawn(kind, 60_000)
    fit, posterior = model.fit(data), model.sample(data, seed=1)
    ours, theirs = (pd.concat([each.prevalence(), each.coefficients]) for each in (fit, posterior))
    assert (np.abs(theirs["estimate"] - ours["estimate"]) < 0.2 * ours["se"]).all()
    np.testing.assert_allclose(theirs["se"], ours["se"], rtol=0.1)
