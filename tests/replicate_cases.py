"""A stratified cluster sample with replicate weights of each kind, built by hand."""

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import rrbayes as rb

DESIGN = rb.designs.warner(p_statement=0.9)
UNEVEN, PAIRS = [2, 3, 5, 4, 2, 6], [2] * 7


def sample(clusters, seed=0):
    """`clusters` is each stratum's number of them. The domain has only the first three strata."""
    rng, stratum = np.random.default_rng(seed), np.repeat(np.arange(len(clusters)), clusters)
    psu = np.repeat(np.arange(len(stratum)), rng.integers(25, 35, len(stratum)))
    yes = rng.random(len(psu)) < 0.1 + 0.8 * rng.beta(6, 10, len(stratum))[psu]
    data = pd.DataFrame({"stratum": stratum[psu], "psu": psu, "y": yes.astype(int)})
    return data.assign(w=rng.uniform(10, 30, len(psu)), north=data["stratum"] < 3), stratum


def jackknife(stratum):
    sizes = np.bincount(stratum)[stratum]
    factors = np.where(stratum[:, None] == stratum, sizes / (sizes - 1), 1)
    return factors * (1 - np.eye(len(stratum)))


def half_samples(fay):
    return 1 + (1 - fay) * np.kron(hadamard(8)[1:], [[1], [-1]])


def bootstrap(stratum, count=60):
    rng = np.random.default_rng(1)
    return np.vstack(
        [rng.multinomial(n - 1, [1 / n] * n, count).T * n / (n - 1) for n in np.bincount(stratum)]
    )


def cases():
    """By name: the data with its replicate weights r0, r1, ..., and their kind."""
    uneven, stratum = sample(UNEVEN)
    pairs, paired = sample(PAIRS)
    factors = {
        "JK1": (uneven, jackknife(0 * stratum), "jackknife"),
        "JKn": (uneven, jackknife(stratum), "jackknife"),
        "JKn in pairs": (pairs, jackknife(paired), "jackknife"),
        "JK2": (pairs, jackknife(paired)[:, ::2], "jackknife"),
        "BRR": (pairs, half_samples(0), "brr"),
        "Fay 0.5": (pairs, half_samples(0.5), "brr"),
        "Fay 0.3": (pairs, half_samples(0.3), "brr"),
        "bootstrap": (uneven, bootstrap(stratum), "bootstrap"),
    }
    return {name: (weighted(data, own), kind) for name, (data, own, kind) in factors.items()}


def weighted(data, factors):
    weights = pd.DataFrame(factors[data["psu"]] * data[["w"]].to_numpy()).add_prefix("r")
    return pd.concat([data, weights], axis=1)


def survey(data, kind, **options):
    names = list(data.filter(regex=r"^r\d"))
    return rb.Survey(weights="w", replicates=names, replicate_scale=kind, **options)


def ours(data, design):
    """The prevalence, its standard error, the total's standard error and the degrees of freedom."""
    found = rb.moments(data, "y", DESIGN, survey=design)
    df = float(found.summary().facts["sample"].split("; ")[1].split()[0])
    return [*found.prevalence().iloc[0, :2], found.totals()["se"].item(), df]
