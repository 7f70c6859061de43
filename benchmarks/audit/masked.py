"""Values that were multiplied by noise."""

import numpy as np
import pandas as pd
from scipy import stats

import rrbayes as rb
from audit import populations as people
from audit.findings import covers, noted, study, warned

NOISE = rb.noise.uniform(0.5, 1.5)
LEVELS = [0.1, 0.5, 0.9]


def mask(rng, values, low=0.5, high=1.5):
    return np.asarray(values) * rng.uniform(low, high, np.shape(values))


@study(
    200,
    """Density.mean Density.quantile_intervals Density.tail_share Density.band Density.point_masses
    ParametricDensity.parameters masking.raw_moments FAILED_CHECK HEAP HEAVY_NOISE ROUNDED_VALUES
    VALUES_OUT_OF_BOUNDS""",
)
def smooth_incomes(rng):
    """2,000 lognormal values with a log sd of 0.6, a tenth of them replaced by 0."""
    law = stats.lognorm(0.6)
    values = law.rvs(2000, random_state=rng) * people.has(rng, 0.9, 2000)
    masked = mask(rng, values)
    density, x = rb.unmask(masked, NOISE, bounds=(0, None)), np.array([0.5, 1, 2])
    levels = 0.1 + 0.9 * np.array(LEVELS)
    yield covers("Density.mean", density.mean(), 0.9 * law.mean())
    yield covers("Density.quantile_intervals", density.quantile_intervals(levels), law.ppf(LEVELS))
    yield covers("Density.tail_share", density.tail_share(above=x), 0.9 * law.sf(x))
    yield covers("Density.band", density.band(x), 0.9 * law.pdf(x))
    yield covers("Density.point_masses", density.point_masses(), 0.1)
    moments = [0.9 * law.moment(order) for order in (1, 2)]
    yield covers("masking.raw_moments", rb.masking.raw_moments(masked, NOISE), moments)
    family = rb.masking.fit_parametric(masked, NOISE, "lognormal")
    yield covers("ParametricDensity.parameters", family.parameters(), [0, 0.6])
    for concern in (
        "FAILED_CHECK",
        "HEAP",
        "HEAVY_NOISE",
        "ROUNDED_VALUES",
        "VALUES_OUT_OF_BOUNDS",
    ):
        yield noted(concern, density.summary().notes, "honest", 0.01)
    heaped = np.where(people.has(rng, 0.15, 2000), 2, values)
    deserving = {
        "HEAP": ("15% at one value", mask(rng, heaped), {}),
        "HEAVY_NOISE": ("a log sd of 0.1", mask(rng, rng.lognormal(0, 0.1, 2000)), {}),
        "ROUNDED_VALUES": ("rounded to 0.5", (2 * masked).round() / 2, {}),
        "VALUES_OUT_OF_BOUNDS": ("too low a bound", masked, {"bounds": (0, 3)}),
    }
    for concern, (case, data, options) in deserving.items():
        yield noted(concern, rb.unmask(data, NOISE, **options).summary().notes, case)
    wrong = rb.masking.fit_parametric(masked, NOISE, "gamma")
    yield noted("FAILED_CHECK", wrong.summary().notes, "the wrong family")


@study(100, "Density.mean Density.quantile_intervals FAILED_CHECK", needs=people.WAGES)
def real_wages(rng):
    """5,000 weekly wages from the 1988 Current Population Survey, heaped and top-coded."""
    everyone = people.wages()["wage"].to_numpy()
    density = rb.unmask(mask(rng, rng.choice(everyone, 5000)), NOISE)
    yield covers("Density.mean", density.mean(), everyone.mean())
    for case, levels in [("to the median", [0.1, 0.25, 0.5]), ("upper tail", [0.9, 0.95, 0.99])]:
        truth = np.quantile(everyone, levels, method="inverted_cdf")
        yield covers("Density.quantile_intervals", density.quantile_intervals(levels), truth, case)
    yield noted("FAILED_CHECK", density.summary().notes, "")


@study(100, "PosteriorDensity.parameters PosteriorDensity.mean Categories.shares FAILED_CHECK")
def named_family_and_categories(rng):
    """The posterior of 300 lognormal values, and the shares of four masked categories of 1,000."""
    masked, seed = mask(rng, rng.lognormal(0, 0.6, 300)), int(rng.integers(2**31))
    posterior = rb.masking.sample_parametric(masked, NOISE, "lognormal", draws=500, seed=seed)
    yield covers("PosteriorDensity.parameters", posterior.parameters(), [0, 0.6])
    yield covers("PosteriorDensity.mean", posterior.mean(), np.exp(0.18))
    shares = [0.5, 0.3, 0.17, 0.03]
    codes = mask(rng, rng.choice([1, 2, 3, 4], 1000, p=shares))
    categories = rb.masking.unmask_categories(codes, NOISE, list("abcd"))
    yield covers("Categories.shares", categories.shares(), shares)
    yield noted("FAILED_CHECK", categories.summary().notes, "categories", 0.01)


@study(1000, "Regression.coefficients masking.covariance masking.correlation OUT_OF_RANGE")
def masked_columns(rng):
    """A gamma predictor and its outcome, both masked, in 200 and in 2,000 records."""
    laws, covariances = {"x": NOISE, "y": NOISE}, [8, 16, 36]
    for n in (200, 2000):
        x, case = rng.gamma(2, 2, n), f"n = {n:,}"
        data = pd.DataFrame({"x": mask(rng, x), "y": mask(rng, rng.normal(10 + 2 * x, 2))})
        yield covers("masking.covariance", rb.masking.covariance(data, laws), covariances, case)
        table, notes = warned(lambda data=data: rb.masking.correlation(data, laws))
        yield covers("masking.correlation", table, 16 / np.sqrt(8 * 36), case)
        yield noted("OUT_OF_RANGE", notes, f"a correlation of 0.94, {case}")
        line = rb.masking.regression("y ~ x", data, laws)
        yield covers("Regression.coefficients", line.coefficients, [10, 2], case)
