"""The few models that most tests share, so that each compiles once."""

import numpyro.distributions as dist
import pandas as pd

import rrbayes as rb

COIN = rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)
FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)

PREVALENCE = rb.Model("answer ~ 1", FORCED)
REGRESSION = rb.Model("answer ~ x + group", COIN)
BOURKE = rb.Model("answer ~ 1", COIN, outcome="years ~ answer", family="poisson")

BOURKE_TRUTH = {"prevalence": 0.1, "mean[0]": 3, "mean[1]": 2}
BOURKE_PRIORS = {
    "prevalence": dist.Beta(2, 8),
    "mean[0]": dist.Gamma(6, 2),
    "mean[1]": dist.Gamma(4, 2),
}


def natural(result):
    """The prevalence and both means."""
    return pd.concat([result.prevalence(), result.by_state()]).iloc[:3]
