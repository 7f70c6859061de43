"""A replicate must give what `Model.fit` and `rb.moments` give on the same data."""

import warnings

import numpy as np
import pandas as pd
import pytest

import rrbayes as rb

designs = rb.designs
FORCED = designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
UNRELATED = designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)
WARNER = designs.warner(p_statement=0.7)
COLUMNS = ["estimate", "se", "lower", "upper"]
FAILURES = {
    "no finite maximum": "runaway",
    "do not identify": "unidentified",
    "collapses": "collapsed",
    "did not converge": "unconverged",
}


def people(rng, size):
    return {"x": rng.normal(size=size), "g": rng.choice(["a", "b"], size)}


def two_rates(low, high):
    return pd.DataFrame({"p": [low, high]})


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


CASES = [
    pytest.param(
        rb.Model("y ~ 1", UNRELATED, outcome="years ~ y", family="poisson"),
        {"prevalence": 0.03, "mean[0]": 3, "mean[1]": 2},
        None,
        300,
        {"converged", "boundary"},
        id="bourke",
    ),
    slow(
        rb.Model("y ~ x", WARNER),
        {"trait: Intercept": -1.5, "trait: x": 1},
        people,
        120,
        {"converged", "runaway"},
        id="weak regression",
    ),
    slow(
        rb.Model("y ~ g", designs.crosswise(p_unrelated_yes=0.25), answers={1: 0, 2: "same"}),
        {"prevalence": 0.06, "trait: g[T.b]": 1},
        people,
        200,
        {"converged", "boundary"},
        id="groups and own codes",
    ),
    slow(
        rb.Model("y ~ x", FORCED, outcome="z ~ y + g", family="normal", scale="~ y", link="probit"),
        {"prevalence": 0.3, "trait: x": 0.5, "mean[0]": 4e4, "mean[1]": 6e4}
        | {"outcome: g[T.b]": 5e3, "variance[0]": 1e8, "variance[1]": 4e8},
        people,
        400,
        {"converged"},
        id="incomes",
    ),
    slow(
        rb.Model("y ~ 1", designs.binary(p_yes_if_trait=rb.unknown(), p_yes_if_not="p")),
        {"prevalence": 0.3, "p_yes_if_trait": 0.9},
        two_rates(0.2, 0.8),
        400,
        {"converged", "boundary"},
        id="lie detector",
    ),
    slow(
        rb.Model(
            "y ~ 1",
            designs.noncompliance(
                designs.forced_response(p_forced_yes="p", p_forced_no=0), answer="no"
            ),
        ),
        {"prevalence": 0.2, "noncompliance": 0.15},
        two_rates(0.2, 0.7),
        600,
        {"converged"},
        id="noncompliance",
    ),
    slow(
        rb.Model("y ~ 1", designs.arms("g", {"a": FORCED, "b": WARNER})),
        {"prevalence": 0.1},
        people,
        200,
        {"converged"},
        id="arms",
    ),
    slow(
        rb.Model(["y ~ 1", "w ~ y"], [FORCED, UNRELATED]),
        {"prevalence[y]": 0.3, "prevalence[w]": 0.4, "w: y": 1},
        None,
        500,
        {"converged"},
        id="two items",
    ),
    slow(
        rb.Model("y ~ x", designs.k_ary(categories=3, epsilon=2), link="ordinal"),
        {"prevalence[0]": 0.5, "prevalence[1]": 0.3, "trait: x": 0.6},
        people,
        500,
        {"converged"},
        id="ordinal",
    ),
    slow(
        rb.Model("y ~ 1", FORCED, outcome="z ~ y", family="categorical"),
        {"prevalence": 0.3, "share[0, low]": 0.5, "share[0, mid]": 0.3, "share[0, high]": 0.2}
        | {"share[1, low]": 0.2, "share[1, mid]": 0.3},
        None,
        500,
        {"converged"},
        id="categories",
    ),
    slow(
        rb.Model("y ~ 1", FORCED, outcome="z ~ y", family="bernoulli"),
        {"prevalence": 0.3, "mean[0]": 0.2, "mean[1]": 0.6},
        None,
        500,
        {"converged"},
        id="bernoulli",
    ),
]


def tables_of(fit, model):
    coefficients = fit.coefficients.set_axis([": ".join(pair) for pair in fit.coefficients.index])
    unknowns = [fit.unknowns()] if model.design.unknowns else []
    by_state = [fit.by_state()] if model.spec.outcome else []
    return pd.concat([fit.prevalence(), *unknowns, *by_state, coefficients])


def fitted(model, data):
    try:
        with warnings.catch_warnings(category=rb.DesignWarning, action="ignore"):
            fit = model.fit(data)
    except rb.FitError as error:
        return next(status for words, status in FAILURES.items() if words in str(error)), None
    return fit.status, tables_of(fit, model)


@pytest.mark.parametrize(("model", "truth", "covariates", "n", "statuses"), CASES)
def test_each_replicate_equals_a_single_fit(model, truth, covariates, n, statuses):
    simple = len(model.spec.responses) == 1 and not model.design.unknowns
    options = {"model": model, "truth": truth, "n": n, "covariates": covariates}
    large = rb.simulate(**options | {"n": 5000}, replicates=2, estimators=lambda _: {"none": 0})
    names = list(tables_of(model.fit(large.data(0)), model).index)
    study = rb.simulate(
        **options, replicates=30, estimators=["ml"] + ["moments"] * simple, quantities=names
    )
    results = study.replicates().set_index(["estimator", "replicate", "quantity"]).sort_index()
    assert statuses <= set(results.loc["ml", "status"])
    for number in range(30):
        data, ours = study.data(number), results.loc["ml", number].loc[names]
        status, table = fitted(model, data)
        assert len(data) == n
        assert set(ours["status"]) == {status}
        if table is None:
            assert ours[COLUMNS].isna().all(axis=None)
            continue
        # A search stops within 1e-5 standard errors of a maximum, but anywhere on a plateau.
        close = {"converged": 1e-5, "boundary": 1e-3}[status]
        unit = np.where(np.isfinite(table["se"]) & (table["se"] > 0), table["se"], 1)[:, None]
        np.testing.assert_allclose(ours[COLUMNS] / unit, table / unit, rtol=1e-9, atol=close)
        if simple:
            with warnings.catch_warnings(category=rb.DesignWarning, action="ignore"):
                found = rb.moments(
                    data, "y", model.design, model.spec.outcome, answers=model.spec.answers
                )
            table = pd.concat([found.prevalence(), *([found.by_state()] if found.variable else [])])
            ours = results.loc["moments", number]
            np.testing.assert_allclose(ours[COLUMNS], table.loc[ours.index], rtol=1e-9, atol=1e-12)
