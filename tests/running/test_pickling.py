import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from scipy import stats
from stories import regression_survey

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
NOISE = rb.noise.uniform(0.5, 1.5)
DATA = regression_survey(0, 1500).assign(
    z=lambda d: rb.mask(np.exp(d["x"] / 2), NOISE, seed=1),
    v=lambda d: rb.mask(np.exp(d["x"] / 3), NOISE, seed=2),
    y2=lambda d: d["y"].to_numpy()[::-1],
    p=lambda d: np.where(d["g"] == "a", 0.5, 0.8),
    town=np.arange(1500) % 30,
)
MODEL = rb.Model("y ~ x + g", FORCED)
SCRAMBLE = rb.scrambles.eichhorn_hayre(multiplier=NOISE)
EXPONENTIAL = rb.Family(
    "exponential",
    "positive",
    lambda y, eta, _: -eta - y * jnp.exp(-eta),
    lambda eta, _: (jnp.exp(eta), jnp.exp(2 * eta)),
    lambda mean, _: (jnp.log(mean), 0 * mean),
    lambda key, eta, _: jnp.exp(eta) * jax.random.exponential(key, eta.shape),
)
UNKNOWN = rb.designs.unrelated_question(p_sensitive="p", p_unrelated_yes=rb.unknown())
ANSWERS = rb.Model("y ~ 1", FORCED)
OBJECTS = {
    "design": lambda: FORCED,
    "own design": lambda: rb.designs.Device("mine", lambda p: [[p, 1 - p], [0, 1]], {"p": 0.7}),
    "matrix": lambda: rb.designs.from_matrix([[0.8, 0.2], [0.1, 0.9]], rows="state"),
    "scramble": lambda: SCRAMBLE,
    "noise": lambda: rb.noise.from_sample(NOISE.sample(500, seed=1)),
    "model": lambda: MODEL,
    "fit": lambda: rb.Model("y ~ bs(x, df=3) + C(g, Sum)", FORCED, link="probit").fit(DATA),
    "unknown rate": lambda: rb.Model("y ~ 1", UNKNOWN).fit(DATA, prior="weak"),
    "outcome": lambda: rb.Model("y ~ 1", FORCED, outcome="z ~ y", family="gamma").fit(DATA),
    "own family": lambda: rb.Model("y ~ 1", FORCED, outcome="z ~ y", family=EXPONENTIAL).fit(DATA),
    "two questions": lambda: rb.Model("y + y2 ~ 1", [FORCED, FORCED]).fit(DATA),
    "random intercept": lambda: rb.Model("y ~ x + (1 | town)", FORCED).fit(DATA),
    "survey fit": lambda: MODEL.fit(DATA, survey=rb.Survey(weights="z", clusters="town")),
    "bootstrap": lambda: MODEL.fit(DATA).bootstrap(20, seed=1),
    "posterior": lambda: ANSWERS.sample(DATA, priors={"prevalence": distributions.Beta(2, 3)}),
    "moments": lambda: rb.moments(DATA, "y", FORCED, "g"),
    "amounts": lambda: rb.unscramble(DATA, "z ~ x", SCRAMBLE),
    "density": lambda: rb.unmask(DATA["z"], stats.uniform(0.5, 1)),
    "legendre": lambda: rb.unmask(DATA["z"], NOISE, method="legendre"),
    "parametric": lambda: rb.masking.fit_parametric(DATA["z"], NOISE, "lognormal"),
    "sampled density": lambda: rb.masking.sample_parametric(DATA["z"], NOISE, "lognormal"),
    "regression": lambda: rb.masking.regression("z ~ x", DATA, {"z": NOISE}),
    "release": lambda: rb.masking.release(DATA[["z"]], {"z": NOISE}),
    "risk": lambda: rb.disclosure_risk(DATA["z"], NOISE),
    "plan": lambda: rb.planning.prevalence(FORCED, 0.1),
    "study": lambda: rb.simulate(ANSWERS, {"prevalence": 0.2}, 200, 20, ["ml", "moments"], seed=1),
    "own estimator": lambda: rb.simulate(
        ANSWERS, {"prevalence": 0.2}, 200, 20, {"raw": lambda d: {"prevalence": d["y"].mean()}}
    ),
    "masking study": lambda: rb.simulate_masking(stats.lognorm(0.5), NOISE, 200, 2),
}


class RefusingJaxArrays(pickle.Pickler):
    """One of float64 would come back as float32, without a word."""

    def persistent_id(self, obj):
        assert not isinstance(obj, jax.Array)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", OBJECTS)
def test_it_comes_back_the_same(kind):
    original = OBJECTS[kind]()
    unused = pickle.dumps(original)
    shown = repr(original)
    RefusingJaxArrays(used := io.BytesIO()).dump(original)
    for copy in map(pickle.loads, (unused, used.getvalue())):
        assert repr(copy) == shown
        if "study" in kind:
            pd.testing.assert_frame_equal(copy.data(1), original.data(1))


def test_models_and_fits_travel_to_workers_and_back():
    models = [rb.Model(formula, FORCED) for formula in ("y ~ 1", "y ~ scale(x) + g")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fits = list(pool.map(rb.Model.fit, models, [DATA, DATA]))
    here = [model.fit(DATA) for model in models]
    pd.testing.assert_frame_equal(fits[1].predict(DATA[:9]), here[1].predict(DATA[:9]))
    pd.testing.assert_frame_equal(rb.compare(fits), rb.compare(here))
