"""Populations and noise laws for the masking benchmarks, and the peer's run on them."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SHARED, run_r
from scipy import stats

import rrbayes as rb


@dataclass(frozen=True)
class Scenario:
    draw: Callable  # (generator, size) -> true values
    noise: object
    size: int
    simulated: bool = True

    def release(self, seed):
        """True values, masked values, and an independent noise sample of the same size."""
        y = self.draw(np.random.default_rng(seed), self.size)
        return y, rb.mask(y, self.noise, seed=seed), self.noise.sample(len(y), seed=seed)


def _mixed(rng, n, weights, *parts):
    return np.choose(rng.choice(len(weights), n, p=weights), parts)


def _two_modes(rng, n):
    return _mixed(rng, n, [0.3, 0.7], rng.normal(30, 4, n), rng.normal(50, 2, n))


def _income(rng, n):
    return rng.lognormal(10.5, 0.8, n)


def _signed(rng, n):
    return _mixed(rng, n, [0.15, 0.25, 0.6], 0.0, -rng.gamma(2, 10, n), rng.gamma(3, 15, n))


def _three_modes(rng, n):
    modes = rng.normal(10, 1, n), rng.normal(20, 3, n), rng.normal(45, 5, n)
    return _mixed(rng, n, [0.3, 0.4, 0.3], *modes)


def _real(file, column, noise, most=np.inf):
    """A scenario on fixed real values, or None where the file is absent."""
    path = SHARED / "masking" / "data" / file
    if not path.exists():
        print(f"{path} is absent, so {column} is left out.")
        return None
    values = pd.read_csv(path)[column].to_numpy(float)
    values = values[values <= most]
    return Scenario(lambda rng, n: values, noise, len(values), simulated=False)


C = rb.noise.normal_mixture(weights=[0.6, 0.4], means=[80, 100], sds=[5, 3])
R1 = rb.noise.normal_mixture(weights=[0.3, 0.7], means=[100, 150], sds=[5, 3])
R2 = rb.noise.normal_mixture(weights=[0.7, 0.3], means=[100, 150], sds=[25, 18])
CE = rb.noise.normal_mixture(weights=[0.5, 0.5], means=[120, 170], sds=[1, 1])
U = rb.noise.uniform(low=0.5, high=1.5)


def baseline():
    """The twelve scenarios on which the peer was measured."""
    scenarios = {
        f"ex2_{name}_{size // 1000}k": Scenario(_two_modes, noise, size)
        for size in (10_000, 1_000)
        for name, noise in {"C": C, "R1": R1, "R2": R2}.items()
    } | {
        "inc_unif": Scenario(_income, rb.noise.uniform(low=0.2, high=1.8), 5000),
        "inc_logn": Scenario(_income, rb.noise.lognormal(sigma=0.5), 5000),
        "beta": Scenario(lambda rng, n: rng.beta(2, 5, n), U, 2000),
        "signed": Scenario(_signed, U, 5000),
        "eia_full": _real("EIA.csv", "OTHREVENUE", CE),
        "eia_sub": _real("EIA.csv", "OTHREVENUE", CE, most=10_000),
    }
    return {name: scenario for name, scenario in scenarios.items() if scenario}


def held_out():
    """Shapes and noises that played no part in tuning the estimate, only its intervals."""
    triangle = rb.noise.from_distribution(stats.triang(0.5, 0.4, 1.2))
    gamma = rb.noise.from_distribution(stats.gamma(8, scale=1 / 8))
    two_point = rb.noise.discrete(values=[0.7, 1.3], weights=[0.5, 0.5])
    scenarios = {
        "pareto_gamma": Scenario(lambda rng, n: 1 + rng.pareto(2.5, n), gamma, 3000),
        "flat_triangle": Scenario(lambda rng, n: rng.uniform(10, 20, n), triangle, 3000),
        "three_modes_two_point": Scenario(_three_modes, two_point, 3000),
        "weibull_gamma": Scenario(lambda rng, n: rng.weibull(0.7, n), gamma, 3000),
        "student_triangle": Scenario(lambda rng, n: 1 + rng.standard_t(4, n), triangle, 3000),
        "left_skew_two_point": Scenario(lambda rng, n: rng.beta(6, 1.5, n), two_point, 500),
        "casc_agi_gamma": _real("CASCrefmicrodata.csv", "AGI", gamma),
        "casc_interest_triangle": _real("CASCrefmicrodata.csv", "INTVAL", triangle),
    }
    return {name: scenario for name, scenario in scenarios.items() if scenario}


def untuned():
    """Hard shapes and noises that played no part in tuning the intervals either."""
    mild, wide = rb.noise.lognormal(sigma=0.2), rb.noise.lognormal(sigma=0.4)
    wages = stats.truncnorm(-0.8, np.inf, 3, 0.5)

    def two_bands(rng, n):
        return _mixed(rng, n, [0.6, 0.4], rng.gamma(60, 1 / 3, n), rng.gamma(100, 0.4, n))

    return {
        "minimum_wage": Scenario(lambda rng, n: np.exp(wages.rvs(n, random_state=rng)), mild, 5000),
        "ages": Scenario(lambda rng, n: rng.triangular(18, 18, 90, n), U, 2000),
        "two_bands": Scenario(two_bands, wide, 2000),
        "u_shape": Scenario(lambda rng, n: rng.beta(0.7, 0.7, n), mild, 1000),
    }


def run_peer(y, masked):
    """CPU seconds and KS distance of MaskDensity14's `unmask`, with its defaults."""
    drawn = np.divide(masked, y, out=np.full(len(y), np.nan), where=y != 0)
    drawn[y == 0] = np.random.default_rng(0).choice(drawn[y != 0], np.sum(y == 0))
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder) / "data.txt", np.column_stack([y, drawn]))
        found = run_r(f"""
            library(MaskDensity14); set.seed(1); setwd("{folder}"); d <- read.table("data.txt")
            masked <- mask(d[[1]], "noise.bin", noise = d[[2]])
            time <- system.time(fit <- unmask(masked$ystar, "noise.bin"))
            emit("seconds", time[[1]] + time[[2]]); emit("sample", fit$unmaskedVariable)
        """)
    return found["seconds"][0], stats.ks_2samp(found["sample"], y).statistic
