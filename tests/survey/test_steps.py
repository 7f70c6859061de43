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
