"""The jobs of `sweep.py`. Each builds its data for n rows, and returns our call and its floor.

A floor is what the job would cost with nothing hidden, or the arithmetic that it cannot avoid.
Where a floor estimates what our table does, it returns those estimates, and the sweep checks them.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
NOISE = rb.noise.uniform(0.5, 1.5)
TERMS = "a + b + c + sex"
FOLDER = tempfile.TemporaryDirectory()


class Job(NamedTuple):
    build: Callable
    large: int
    floor: str
    small: int = 2000


JOBS: dict[str, Job] = {}


def job(name, large, floor, small=2000, **options):
    def register(build):
        JOBS[name] = Job(partial(build, **options), large, floor, small)
        return build

    return register


def survey(n, levels=200):
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    data["sex"] = pd.Categorical.from_codes(rng.integers(2, size=n), ["f", "m"])
    levels = min(levels, n // 100)
    data["town"] = pd.Categorical.from_codes(
        rng.integers(levels, size=n), [f"town {k:03}" for k in range(levels)]
    )
    data["trait"] = (rng.logistic(size=n) < -0.5 + data["a"] / 2 - data["b"] / 4).astype(int)
    return data.assign(y=FORCED.randomize(data["trait"], seed=n + 1)), rng


def with_outcome(n, family):
    data, rng = survey(n)
    mean = np.exp(1 + data["trait"] / 2 + data["a"] / 4).to_numpy()
    draw = {
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(3, 3 / (3 + mean)),
        "normal": lambda: rng.normal(np.log(mean), 0.5),
        "lognormal": lambda: rng.lognormal(np.log(mean), 0.5),
        "gamma": lambda: rng.gamma(4, mean / 4),
        "bernoulli": lambda: (rng.random(n) < mean / (3 + mean)).astype(int),
        "categorical": lambda: rng.integers(min(30, n // 150), size=n),
    }
    return data.assign(z=draw[family]())


def seen(data, terms=TERMS, kind=smf.logit):
    return kind(f"trait ~ {terms}", data).fit(disp=0)


def coefficients(model, data, **options):
    return model.fit(data, **options).coefficients.loc["trait"]


@job("moments", 10**7, "pandas groupby")
def _(n):
    data = survey(n)[0]
    return (
        lambda: rb.moments(data, "y", FORCED, "a").by_state(),
        lambda: data.groupby("trait")["a"].agg(["mean", "var"]).T.to_numpy().ravel(),
    )


@job("moments, 200 categories", 10**7, "pandas groupby")
def _(n):
    data = survey(n)[0]
    return (
        lambda: rb.moments(data, "y", FORCED, "town").by_state(),
        lambda: data.groupby("trait")["town"].value_counts(True, sort=False).to_numpy(),
    )


@job("moments, 200 categories, survey", 200_000, "pandas groupby")
def _(n):
    data, rng = survey(n)
    data = data.assign(w=rng.uniform(1, 3, n), psu=rng.integers(n // 20, size=n))
    design = rb.Survey(weights="w", clusters="psu")
    return (
        lambda: rb.moments(data, "y", FORCED, "town", survey=design).by_state(),
        lambda: data.groupby(["trait", "town", "psu"])["w"].sum().to_frame(),
    )


@job("correlation", 10**6, "pandas")
def _(n):
    data = survey(n)[0]
    return (
        lambda: rb.correlation(data, {"y": FORCED}, variables=["a", "b"]),
        lambda: data[["trait", "a", "b"]].corr(),
    )


@job("randomize", 10**7, "NumPy draws")
def _(n):
    data, rng = survey(n)
    truth = data["trait"].to_numpy()
    return (
        lambda: FORCED.randomize(truth),
        lambda: np.where(rng.random(n) < 2 / 3, truth, rng.random(n) < 0.5),
    )


@job("fit, logit", 10**7, "statsmodels")
@job("fit, probit", 10**6, "statsmodels", link="probit")
@job("fit, 200 levels", 400_000, "statsmodels", terms="a + town")
@job(
    "fit, transformed terms", 10**6, "statsmodels", terms="a + I(a ** 2) + np.exp(c / 4) + b * sex"
)
def _(n, terms=TERMS, link="logit"):
    data = survey(n)[0]
    model = rb.Model(f"y ~ {terms}", FORCED, link=link)
    return lambda: coefficients(model, data), lambda: seen(data, terms, getattr(smf, link)).params


def outcome_job(n, family):
    data = with_outcome(n, family)
    model = rb.Model(f"y ~ {TERMS}", FORCED, outcome="z ~ y + a", family=family)
    gamma = sm.families.Gamma(sm.families.links.Log())
    outcome = {
        "normal": lambda: smf.ols("z ~ trait + a", data).fit(),
        "lognormal": lambda: smf.ols("np.log(z) ~ trait + a", data).fit(),
        "gamma": lambda: smf.glm("z ~ trait + a", data, family=gamma).fit(),
        "poisson": lambda: smf.poisson("z ~ trait + a", data).fit(disp=0),
        "negative_binomial": lambda: smf.negativebinomial("z ~ trait + a", data).fit(disp=0),
        "bernoulli": lambda: smf.logit("z ~ trait + a", data).fit(disp=0),
        "categorical": lambda: smf.mnlogit("z ~ trait + a", data).fit(disp=0),
    }[family]

    def ours():
        fit = model.fit(data)
        fit.by_state()
        return fit.prevalence()

    return ours, lambda: (outcome().bse, seen(data).bse, np.array([data["trait"].mean()]))[-1]


for name in ["poisson", "negative_binomial", "normal", "lognormal", "gamma", "bernoulli"]:
    job(f"fit, {name} outcome", 10**6, "statsmodels", family=name)(outcome_job)
job("fit, outcome of 30 categories", 50_000, "statsmodels", family="categorical")(outcome_job)


@job("fit, 12 states", 100_000, "statsmodels")
def _(n):
    data, rng = survey(n)
    design = rb.designs.from_matrix(0.7 * np.eye(12) + 0.3 / 12, rows="state")
    data["trait"] = rng.integers(12, size=n)
    data["y"] = design.randomize(data["trait"], seed=1)
    model = rb.Model(f"y ~ {TERMS}", design)
    return lambda: model.fit(data).summary(), lambda: seen(data, kind=smf.mnlogit).bse


@job("fit, 4 questions", 200_000, "statsmodels")
def _(n):
    data, rng = survey(n)
    for k in range(4):
        data[f"t{k}"] = (rng.logistic(size=n) < data["a"] / 2).astype(int)
        data[f"q{k}"] = FORCED.randomize(data[f"t{k}"], seed=k)
    model = rb.Model([f"q{k} ~ a + b" for k in range(4)], [FORCED] * 4)
    earlier = ["*".join(f"t{j}" for j in range(k)) or "1" for k in range(4)]
    return (
        lambda: model.fit(data).summary(),
        lambda: [smf.logit(f"t{k} ~ a + b + {earlier[k]}", data).fit(disp=0) for k in range(4)],
    )


@job("fit, non-compliance", 10**6, "statsmodels", small=5000)
def _(n):
    data, rng = survey(n)
    data["p"] = rng.choice([0.15, 0.85], n)
    data["y"] = (data["trait"] == (rng.random(n) < data["p"])) & (rng.random(n) > 0.15)
    design = rb.designs.noncompliance(rb.designs.warner(p_statement="p"), answer="no")
    model = rb.Model(f"y ~ {TERMS}", design)
    return lambda: coefficients(model, data), lambda: seen(data).params


@job("fit, survey", 10**6, "statsmodels")
def _(n):
    data, rng = survey(n)
    data = data.assign(w=rng.uniform(1, 3, n), psu=rng.integers(n // 20, size=n))
    model = rb.Model(f"y ~ {TERMS}", FORCED)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": data["psu"]}, "disp": 0}
    return (
        lambda: model.fit(data, survey=rb.Survey(weights="w", clusters="psu")).summary(),
        lambda: smf.logit(f"trait ~ {TERMS}", data).fit(**clustered),
    )


@job("fit, plain EM", 100_000, "statsmodels, a refit an iteration")
def _(n):
    data, model = survey(n)[0], rb.Model(f"y ~ {TERMS}", FORCED)
    plain = seen(data)
    refit, traces = partial(plain.model.fit, plain.params + plain.bse, disp=0), []
    return (
        lambda: traces.append(model.fit(data, method="em").trace),
        lambda: [refit() for _ in traces[-1].index],
    )


@job("sensitivity, compare, model_table", 10**6, "statsmodels")
def _(n):
    data, model = survey(n)[0], rb.Model(f"y ~ {TERMS}", FORCED)

    def ours():
        fits = {"all": model.fit(data), "one": rb.Model("y ~ a", FORCED).fit(data)}
        rb.compare(fits), rb.model_table(fits).to_latex()
        return model.sensitivity(data, answer="no", shares=[0.02, 0.05]).to_numpy()

    return ours, lambda: [seen(data, terms) for terms in ["a", *[TERMS] * 3]]


def grouped(n):
    data, rng = survey(n)
    data["school"] = rng.integers(n // 40, size=n)
    effect = rng.normal(size=n // 40)[data["school"]]
    data["trait"] = (rng.logistic(size=n) < effect + data["a"] / 2).astype(int)
    return data.assign(y=FORCED.randomize(data["trait"], seed=1))


@job("fit, random intercept", 200_000, "statsmodels at each of 15 nodes")
def _(n):
    data, model = grouped(n), rb.Model(f"y ~ {TERMS} + (1 | school)", FORCED)
    plain = smf.logit(f"trait ~ {TERMS}", data)
    return lambda: model.fit(data).summary(), lambda: [plain.fit(disp=0) for _ in range(15)]


def fitted(n, terms=TERMS, levels=200):
    data = survey(n, levels)[0]
    return data, rb.Model(f"y ~ {terms}", FORCED).fit(data), seen(data, terms)


@job("predict", 10**6, "statsmodels")
@job("predict, 200 levels", 400_000, "statsmodels", terms="a + town")
def _(n, **options):
    data, fit, plain = fitted(n, **options)
    return lambda: fit.predict(data), lambda: plain.get_prediction(data).summary_frame()


@job("prevalence by 200 groups", 400_000, "statsmodels")
def _(n):
    data, fit, plain = fitted(n, "a + town")

    def floor():
        slopes = plain.model.exog * plain.model.pdf(plain.fittedvalues.to_numpy())[:, None]
        pd.DataFrame(slopes).groupby(data["town"]).mean() @ plain.cov_params().to_numpy()
        return pd.Series(plain.predict()).groupby(data["town"]).mean().to_numpy()

    return lambda: fit.prevalence(by="town"), floor


@job("effects", 10**6, "statsmodels")
@job("effects, 50 levels", 100_000, "statsmodels", terms="a + town", levels=50)
def _(n, **options):
    _, fit, plain = fitted(n, **options)
    return fit.effects, lambda: plain.get_margeff(dummy=True).margeff_se.tolist()


@job("tests of fit", 10**6, "statsmodels")
def _(n):
    data, fit, plain = fitted(n)
    smaller = rb.Model("y ~ a + b", FORCED).fit(data)

    def ours():
        fit.goodness_of_fit(), fit.residuals(), fit.lr_tests(), fit.lr_test(smaller)
        return fit.information

    x, y = plain.model.exog, plain.model.endog
    return ours, lambda: [sm.Logit(y, np.delete(x, j, 1)).fit(disp=0) for j in range(1, 5)]


@job("profile", 200_000, "statsmodels, 4 refits a limit")
def _(n):
    _, fit, plain = fitted(n)
    refit = partial(plain.model.fit, plain.params + plain.bse, disp=0)
    return fit.profile, lambda: [refit() for _ in range(2 * 5 * 4)]


@job("bootstrap, 100 refits", 100_000, "statsmodels")
def _(n):
    _, fit, plain = fitted(n)
    x, y, rng = plain.model.exog, plain.model.endog, np.random.default_rng(0)
    resamples = lambda: (rng.integers(n, size=n) for _ in range(100))  # noqa: E731
    return (
        lambda: fit.bootstrap(100, seed=1).summary(),
        lambda: [sm.Logit(y[rows], x[rows]).fit(plain.params, disp=0) for rows in resamples()],
    )


def passes(plain, count):
    """`count` evaluations of the fitted probabilities in NumPy."""
    x, beta = np.asfortranarray(plain.model.exog), plain.params.to_numpy()
    return lambda: [special.expit(x @ beta).sum() for _ in range(count)]


@job("posterior, NUTS", 20_000, "NumPy, 8 passes a draw", count=8 * 8000)
@job("posterior, Laplace", 100_000, "NumPy, 2 passes a draw", method="laplace", count=2 * 4000)
@job("posterior, Optax", 100_000, "NumPy, 2 passes a draw", method="variational", count=2 * 4000)
@job("posterior, 20 levels", 20_000, "NumPy, 8 passes a draw", count=8 * 8000, terms="a + town")
def _(n, count, method="nuts", terms=TERMS):
    data, model = survey(n, 20)[0], rb.Model(f"y ~ {terms}", FORCED)
    return (
        lambda: model.sample(data, method=method, seed=1).summary(),
        passes(seen(data, terms), count),
    )


@job("posterior, random intercept", 6000, "NumPy, 32 passes a draw", small=400)
def _(n):
    data, model = grouped(n), rb.Model(f"y ~ {TERMS} + (1 | school)", FORCED)
    return lambda: model.sample(data, seed=1).summary(), passes(seen(data), 32 * 6000)


@job("posterior's predictions", 30_000, "NumPy, 2 passes a draw", table="predict", count=2)
@job("posterior's effects", 30_000, "NumPy, 8 passes a draw", table="effects", count=8)
@job("posterior's LOO", 30_000, "NumPy, 4 passes a draw", table="loo", count=4)
@job("posterior's check", 30_000, "NumPy, 1 pass a draw", table="check", count=1)
def _(n, table, count):
    data = survey(n)[0]
    posterior = rb.Model(f"y ~ {TERMS}", FORCED).sample(data, method="laplace", seed=1)
    fresh = lambda: replace(posterior)  # noqa: E731
    return lambda: getattr(fresh(), table)(), passes(seen(data), count * 4000)


@job("simulate, 200 regressions", 20_000, "statsmodels")
def _(n):
    data = with_outcome(n, "gamma")
    model = rb.Model("y ~ a + b", FORCED, outcome="z ~ y", family="gamma")
    truth = {": ".join(k): v for k, v in model.fit(data).coefficients["estimate"].items()}
    plain = seen(data, "a + b").model
    return (
        lambda: rb.simulate(model, truth, n, 200, "ml", covariates=data, progress=False),
        lambda: [plain.fit(disp=0) for _ in range(2 * 200)],
    )


@job("simulate masking, 10 samples", 10**6, "NumPy draws and quantiles")
def _(n):
    law, rng, levels = stats.lognorm(0.5), np.random.default_rng(0), np.linspace(0, 1, 101)
    return (
        lambda: rb.simulate_masking(
            law, NOISE, n=n, replicates=10, methods="spline", progress=False
        ),
        lambda: [
            np.quantile(law.rvs(n, random_state=rng) * rng.uniform(0.5, 1.5, n), levels)
            for _ in range(10)
        ],
    )


@job("exact power", 10**6, "SciPy's binomial")
def _(n):
    plan = rb.planning.prevalence(FORCED, 0.1, null=0.09)
    return lambda: plan.power(n, "exact"), lambda: stats.binom.pmf(np.arange(n + 1), n, 0.2).sum()


def masked_table(n):
    rng = np.random.default_rng(n)
    true = pd.DataFrame({"pay": rng.lognormal(10, 0.7, n), "age": rng.uniform(20, 65, n)})
    true["tax"] = 0.2 * true["pay"] + 30 * true["age"] + rng.normal(0, 300, n)
    return true, true.assign(
        **{name: rb.mask(true[name], NOISE, seed=1) for name in ("pay", "tax")}
    )


@job("unscramble", 10**6, "statsmodels")
def _(n):
    true, data = masked_table(n)
    design = rb.scrambles.eichhorn_hayre(multiplier=NOISE)
    return (
        lambda: rb.unscramble(data, "tax ~ age", design).summary(),
        lambda: smf.ols("tax ~ age", true).fit(cov_type="HC2").bse,
    )


@job("mask", 10**7, "the system's random bytes")
def _(n):
    pay = masked_table(n)[0]["pay"]
    return lambda: rb.mask(pay, NOISE), lambda: pay * np.frombuffer(os.urandom(8 * n), "u8")


@job("unmask", 10**7, "NumPy quantiles")
@job("unmask, Legendre", 10**7, "NumPy quantiles", method="legendre")
def _(n, **options):
    true, data = masked_table(n)
    return (
        lambda: rb.unmask(data["pay"], NOISE, **options).summary(),
        lambda: np.quantile(true["pay"], np.linspace(0, 1, 101)),
    )


@job("unmask, gamma", 10**7, "NumPy quantiles")
def _(n):
    true, data = masked_table(n)
    return (
        lambda: rb.masking.fit_parametric(data["pay"], NOISE, "gamma").summary(),
        lambda: np.quantile(true["pay"], np.linspace(0, 1, 101)),
    )


@job("unmask, posterior", 10**6, "NumPy quantiles")
def _(n):
    true, data = masked_table(n)
    return (
        lambda: rb.masking.sample_parametric(data["pay"], NOISE, "gamma", seed=1).summary(),
        lambda: np.quantile(true["pay"], np.linspace(0, 1, 101)),
    )


@job("unmask, 20 categories", 10**6, "NumPy quantiles")
def _(n):
    codes = np.random.default_rng(n).integers(20, size=n)
    noise, labels = rb.noise.uniform(0.9, 1.1), list(range(20))
    masked = rb.mask(pd.Series(pd.Categorical(codes)), noise, seed=1)
    return (
        lambda: rb.masking.unmask_categories(masked, noise, labels).summary(),
        lambda: np.quantile(masked, np.linspace(0, 1, 101)),
    )


@job("masked regression", 10**6, "statsmodels")
def _(n):
    true, data = masked_table(n)
    laws = {"pay": NOISE, "tax": NOISE}
    return (
        lambda: rb.masking.regression("tax ~ pay + age", data, laws).coefficients,
        lambda: smf.ols("tax ~ pay + age", true).fit(cov_type="HC3").params,
    )


@job("synthesize", 10**6, "NumPy quantiles")
def _(n):
    true, data = masked_table(n)
    laws, rng = {"pay": NOISE, "tax": NOISE}, np.random.default_rng(0)
    return (
        lambda: rb.masking.synthesize(data, laws, list(data), seed=1),
        lambda: [np.sort(true[k])[rng.integers(n, size=n)] * rng.normal(size=n) for k in true],
    )


@job("disclosure risk", 10**6, "7 sorts, one a guess")
def _(n):
    pay = masked_table(n)[0]["pay"]
    return (
        lambda: rb.disclosure_risk(pay, NOISE).summary(),
        lambda: [np.argsort(pay) for _ in range(7)],
    )


@job("release", 10**6, "pandas")
def _(n):
    true, names = masked_table(n)[0], (f"{FOLDER.name}/{n}-{k}" for k in itertools.count())
    return (
        lambda: rb.masking.release(true, dict.fromkeys(true, NOISE)).write(next(names)),
        lambda: true.to_csv(next(names), index=False),
    )


def saved(data, ending):
    path = Path(FOLDER.name) / f"{len(data)}.{ending}"
    writers = {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel", "dta": "to_stata"}
    getattr(data, writers[ending])(path, **{"write_index" if ending == "dta" else "index": False})
    return path


@job("read CSV", 10**6, "pandas", ending="csv", reader=pd.read_csv)
@job("read Parquet", 10**6, "pandas", ending="parquet", reader=pd.read_parquet)
@job("read Stata", 10**6, "pandas", ending="dta", reader=pd.read_stata)
@job(
    "read Excel", 50_000, "pandas", ending="xlsx", reader=partial(pd.read_excel, engine="calamine")
)
def _(n, ending, reader):
    path = saved(survey(n)[0], ending)
    return lambda: rb.read_table(path), lambda: reader(path)


@job("save and load", 10**6, "its tables")
def _(n):
    fit, path = fitted(n)[1], Path(FOLDER.name) / "fit.json"
    return lambda: (rb.save(fit, path), rb.load(path)), lambda: (fit.summary(), fit.covariance)


@job("plots", 10**6, "Matplotlib's histograms")
def _(n):
    from matplotlib.figure import Figure

    data = with_outcome(n, "poisson")
    fit = rb.Model(f"y ~ {TERMS}", FORCED, outcome="z ~ y", family="poisson").fit(data)

    def drawn(*plots):
        for plot in plots:
            plot(ax=(figure := Figure()).subplots())
            figure.savefig(Path(FOLDER.name) / "figure.png")

    ours = [
        partial(rb.plots.by_state, fit),
        partial(rb.plots.coefficients, fit),
        partial(rb.plots.prevalence, fit, "a"),
    ]
    return lambda: drawn(*ours), lambda: drawn(*[lambda ax: ax.hist(data["z"])] * 3)


def command(arguments, floor, n):
    """A fresh process each time. The first one compiles, and later ones load its programs."""
    data = survey(n)[0] if arguments[0] == "fit" else masked_table(n)[0].round(2)
    path, numbers = saved(data, "csv"), itertools.count()
    cache = {**os.environ, "RRBAYES_CACHE_DIR": f"{FOLDER.name}/cache"}
    run = partial(subprocess.run, check=True, capture_output=True, env=cache, cwd=FOLDER.name)

    def ours():
        own = [each.format(file=path, new=f"{n}-{next(numbers)}") for each in arguments]
        run([sys.executable, "-m", "rrbayes", *own])

    code = f"import jax, formulaic, pandas; data = pandas.read_csv({str(path)!r}); {floor}"
    return ours, lambda: run([sys.executable, "-c", code])


DESIGN = ["--design", "forced_response(p_forced_yes=1/6, p_forced_no=1/6)"]
COMMANDS = {
    "demo": ["demo"],
    "fit": ["fit", "{file}", f"y ~ {TERMS}", *DESIGN],
    "power": ["power", *DESIGN, "--prevalence", "0.05"],
    "mask": ["mask", "{file}", "{new}", "--noise", "pay=uniform(0.5, 1.5)", "--drop", "tax", "age"],
    "unmask": ["unmask", "{file}", "pay", "--noise", "uniform(0.9, 1.1)"],
    "risk": ["risk", "{file}", "pay", "--noise", "uniform(0.5, 1.5)"],
}
for name, arguments in COMMANDS.items():
    floor = "data[['pay']].to_csv('out.csv')" * (name == "mask")
    large = 10**6 if "{file}" in arguments else 2000
    JOBS[f"rrbayes {name}"] = Job(partial(command, arguments, floor), large, "imports and pandas")
