"""Small problems share their programs, and the padding that lets them changes no result."""

import pandas as pd
import pytest
from feature_mixes import FORCED
from stories import forced, population

import rrbayes as rb
from rrbayes.likelihood.padding import Padding


def survey(seed, n):
    rng, data, trait = population(seed, n)
    extra = pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("u")
    return pd.concat([data, extra], axis=1).assign(y=forced(rng, trait), z=rng.poisson(3 - trait))


WIDEST = "x + g + " + " + ".join(f"u{j}" for j in range(12))


def test_a_new_formula_or_a_subset_compiles_nothing(fetched):
    data = survey(0, 5000)

    def analyse(terms, rows):
        fit = rb.Model(f"y ~ {terms}", FORCED).fit(rows)
        return str(fit), fit.predict(), terms == "1" or fit.effects()

    analyse("x", data)
    fetched.clear()
    for terms, rows in [
        ("1", data),
        ("g", data),
        (WIDEST, data),
        ("x * g", data[:1500]),
        ("x", data[:500]),
    ]:
        analyse(terms, rows)
    assert not fetched


def test_nor_does_a_posterior(fetched):
    data = survey(1, 600)

    def analyse(terms, rows):
        posterior = rb.Model(f"y ~ {terms}", FORCED).sample(rows, draws=200, seed=1)
        return str(posterior), terms == "1" or posterior.effects()

    analyse("x", data)
    fetched.clear()
    for terms, rows in [("1", data), ("x + g", data[:300])]:
        analyse(terms, rows)
    assert not fetched


@pytest.mark.parametrize(
    ("formula", "options", "prior", "n"),
    [
        ("y ~ x + g", {}, None, 800),
        ("y ~ x + g", {}, "weak", 60),
        ("y ~ g", {}, None, 30),
        ("y ~ x", {"outcome": "z ~ y + g", "family": "poisson"}, None, 800),
    ],
)
def test_padding_changes_no_result(formula, options, prior, n, monkeypatch):
    def tables():
        fit = rb.Model(formula, FORCED, **options).fit(survey(2, n), prior=prior)
        return fit, pd.concat([fit.coefficients, fit.prevalence(), fit.effects()])

    fit, padded = tables()
    assert fit.prepared.padding != Padding()
    monkeypatch.setattr(Padding, "of", lambda _: Padding())
    pd.testing.assert_frame_equal(tables()[1], padded, rtol=1e-4, atol=1e-6)
