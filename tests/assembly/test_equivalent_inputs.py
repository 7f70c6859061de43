"""The same survey, given in two ways, has one answer."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import replicate_cases
from scipy.special import expit
from stories import forced

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
SEEDS = range(3)
NAMES = [
    "n", "a", "class", "rent ($)", "rent (%)", "a b", "a.b", "1st", "it's", "x|y", "p~q", "µ", "C",
    "np", "log", "_column0_", "factor0_", "a:b", "x)",
]  # fmt: skip


def heaped(seed, n=1500):
    rng = np.random.default_rng(seed)
    a = rng.choice([1, 2, 3, 5, 8, 13], n, p=rng.dirichlet(np.arange(12, 0, -2)))
    data = pd.DataFrame({"a": a, "b": rng.integers(4, size=n), "g": rng.choice(list("zmb"), n)})
    return data.assign(y=forced(rng, rng.random(n) < expit(0.1 * a + 0.2 * data["b"] - 1)))


def tables(fit):
    return np.vstack([fit.coefficients, fit.prevalence(), fit.effects()])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "terms", ["scale(a) + g", "center(a) * center(b)", "poly(a, 2) + b", "cr(a, df=3) + b - 1"]
)
def test_rows_or_counts(seed, terms):
    rows = heaped(seed)
    counts = rows.value_counts().rename("n").reset_index()
    model = rb.Model(f"y ~ {terms}", FORCED)
    for prior in (None, "weak"):
        a, b = model.fit(rows, prior=prior), model.fit(counts, counts="n", prior=prior)
        np.testing.assert_allclose(a.coefficients, b.coefficients, atol=1e-4, rtol=1e-4)
        np.testing.assert_allclose(a.prevalence(), b.prevalence(), atol=1e-6)
    scramble = rb.scrambles.Scramble()
    np.testing.assert_allclose(
        rb.unscramble(rows, f"y ~ {terms}", scramble).coefficients,
        rb.unscramble(counts, f"y ~ {terms}", scramble, counts="n").coefficients,
        atol=1e-8,
    )


@pytest.mark.parametrize("seed", range(12))
def test_plain_or_quoted_names(seed):
    data, text = heaped(0), "{y} ~ scale({a}) + I({a} * {b}) + center({b}) + C({g})"
    names = dict(zip(data, np.random.default_rng(seed).permutation(NAMES).tolist(), strict=False))
    plain = rb.Model(text.format(**{name: name for name in names}), FORCED).fit(data)
    model = rb.Model(text.format(**{old: f"`{new}`" for old, new in names.items()}), FORCED)
    renamed = data.rename(columns=names)
    quoted = model.fit(renamed)
    np.testing.assert_allclose(tables(quoted), tables(plain), rtol=1e-9)
    np.testing.assert_allclose(quoted.predict(renamed[:9]), plain.predict(data[:9]), rtol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["z", "m", "b"])])
def test_pandas_or_polars(seed, dtype):
    data, model = heaped(seed), rb.Model("y ~ scale(a) + g", FORCED)
    theirs = pl.from_pandas(data).with_columns(pl.col("g").cast(dtype))
    if isinstance(dtype, pl.Enum):
        data["g"] = pd.Categorical(data["g"], ["z", "m", "b"])
    for given in (theirs, theirs.to_dict()):
        pd.testing.assert_frame_equal(model.fit(given).coefficients, model.fit(data).coefficients)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("replicated", [False, True])
def test_a_group_or_a_domain(seed, replicated):
    data, stratum = replicate_cases.sample(replicate_cases.UNEVEN, seed)
    data = replicate_cases.weighted(data, replicate_cases.jackknife(stratum))
    data["own"] = data["psu"].isin([2, 3, 4, 6]) if seed else data.index % 3 == 0

    def survey(**domain):
        if replicated:
            return replicate_cases.survey(data, "jackknife", **domain)
        return rb.Survey(weights="w", strata="stratum", clusters="psu", **domain)

    design, domain = replicate_cases.DESIGN, survey(domain="own")
    group = rb.Model("y ~ own", design).fit(data, survey=survey()).prevalence(by="own").iloc[1:]
    for result in (
        rb.Model("y ~ 1", design).fit(data, survey=domain),
        rb.moments(data, "y", design, survey=domain),
    ):
        np.testing.assert_allclose(result.prevalence(), group, atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_weak_prior_with_an_intercept_or_without(seed):
    data = heaped(seed, 300)
    a, b = (rb.Model(f"y ~ {one} + g + a", FORCED).fit(data, prior="weak") for one in (1, 0))
    np.testing.assert_allclose(a.prevalence(by="g"), b.prevalence(by="g"), atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_labelled_matrix_in_any_order(seed):
    rng, labels = np.random.default_rng(seed), ["own", "rent", "other", "none"]
    matrix = pd.DataFrame(0.6 * np.eye(4) + 0.4 * rng.dirichlet(np.ones(4), 4), labels, labels)
    states, answers = (rng.permutation(labels).tolist() for _ in range(2))
    for rows, given in [("state", matrix), ("answer", matrix.T)]:
        design = rb.designs.from_matrix(given, rows=rows, states=states, answers=answers)
        np.testing.assert_allclose(design.matrix(), matrix.loc[states, answers])
    shares = pd.Series([0.1, 0.2, 0.3, 0.4], labels)
    np.testing.assert_allclose(design.reveals(shares), design.reveals(shares[states].to_numpy()))
    with pytest.raises(rb.InputError, match="'owns'.*but the matrix has"):
        rb.designs.from_matrix(matrix, rows="state", states=["owns", *labels[1:]])


SEEDED = """
import sys, numpy as np, rrbayes as rb
def survey(n):
    rng = np.random.default_rng(n)
    return {"y": rng.random(n) < 0.4, "x": rng.normal(size=n)}
model = rb.Model("y ~ x", rb.designs.warner(p_statement=0.8))
for n in sys.argv[1:]:
    model.fit(survey(int(n))).predict(survey(int(n) + 30))
posterior = model.sample(survey(310), seed=1, method="laplace")
resampled = model.fit(survey(310)).bootstrap(20, seed=1)
for table in (posterior.effects(), posterior.check(), resampled.coefficients):
    print(table.to_numpy().tobytes().hex())
"""


@pytest.mark.slow
def test_whatever_ran_before():
    first, later = (
        subprocess.check_output([sys.executable, "-c", SEEDED, *sizes])
        for sizes in ([], ["490", "150"])
    )
    assert first == later
