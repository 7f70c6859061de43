"""A fit is refused exactly when a step function of its covariates has a higher likelihood."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import rrbayes as rb

LOW, HIGH = 0.25, 0.75


def small_survey(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 2))
    trait = rng.logistic(size=40) < x[:, 0] / 2
    return x, rng.random(40) < np.where(trait, HIGH, LOW)


def loglik(chance, y):
    yes = LOW + (HIGH - LOW) * chance
    return np.log(np.where(y, yes, 1 - yes)).sum(-1)


def best_step(x, y):
    """Every cut of the plane can be turned until it touches two rows."""
    cuts = []
    for i, j in itertools.permutations(range(len(x)), 2):
        side = (x - x[i]) @ ((x[j] - x[i])[::-1] * [1, -1]) > 0
        side[[i, j]] = y[[i, j]]
        cuts.append(side)
    return loglik(np.array(cuts), y).max()


def test_no_fit_lies_below_a_step():
    model = rb.Model("y ~ a + b", rb.designs.binary(p_yes_if_not=LOW, p_yes_if_trait=HIGH))
    fitted = 0
    for seed in range(60):
        x, y = small_survey(seed)
        data = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y})
        local = optimize.minimize(
            lambda b, x=x, y=y: -loglik(special.expit(b[0] + x @ b[1:]), y), np.zeros(3)
        )
        if -local.fun > best_step(x, y) + 1e-3:
            assert model.fit(data).loglik > -local.fun - 1e-6
            fitted += 1
        else:
            with pytest.raises(rb.FitError, match="no finite maximum"):
                model.fit(data)
            assert model.fit(data, prior="weak").status == "converged"
    assert 0 < fitted < 60


def test_an_unrelated_outcome_changes_no_verdict():
    design = rb.designs.binary(p_yes_if_not=LOW, p_yes_if_trait=HIGH)
    alone = rb.Model("y ~ a", design)
    beside = rb.Model("y ~ a", design, outcome="count ~ 1", family="poisson")
    fitted = 0
    for seed in range(20):
        x, y = small_survey(seed)
        data = {"a": x[:, 0], "y": y, "count": [9999, *[3] * 39]}
        try:
            expected = alone.fit(data).coefficients
        except rb.FitError:
            continue
        np.testing.assert_allclose(beside.fit(data).coefficients[:2], expected, rtol=1e-4)
        fitted += 1
    assert fitted


def test_rows_that_no_slope_can_move_take_no_side():
    """At one half they fit badly, but no step through the origin can help them."""
    x = np.concatenate([np.zeros((200, 2)), np.tile([[1, 0], [2, 0], [0, 1], [0, 3]], (6, 1))])
    y = np.concatenate([np.arange(200) < 50, np.arange(24) < 12])
    design = rb.designs.binary(p_yes_if_not=LOW, p_yes_if_trait=HIGH)
    fit = rb.Model("y ~ 0 + a + b", design).fit({"a": x[:, 0], "b": x[:, 1], "y": y})
    assert fit.loglik == pytest.approx(224 * np.log(0.5))
