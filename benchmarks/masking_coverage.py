"""Coverage of the 95% intervals of rb.unmask: python benchmarks/masking_coverage.py --help."""

import cyclopts
import masking_scenarios as scenarios
import numpy as np
import pandas as pd
from harness import report

import rrbayes as rb

LEVELS = (0.25, 0.5, 0.75, 0.9)


def coverage(scenario, seeds, noise_draws):
    population = scenario.draw(np.random.default_rng(0), 8_000_000)
    quantiles = np.quantile(population, LEVELS)
    tail = np.quantile(population, 0.95)
    # The true density at the quartiles, from a narrow window.
    width = np.subtract(*np.quantile(population, [0.75, 0.25])) / 200
    places = quantiles[1:3]
    heights = [np.mean(np.abs(population - x) < width) / (2 * width) for x in places]
    truth = np.hstack([population.mean(), quantiles, 0.05, heights])
    names = ["mean", "q25", "q50", "q75", "q90", "top 5%", "pdf q50", "pdf q75", "check passed"]
    hits, errors, claimed = [], [], []
    for seed in seeds:
        masked = scenario.release(seed)[1]
        draws = scenario.size if noise_draws is None else noise_draws
        fit = rb.unmask(masked, scenario.noise.sample(draws, seed) if draws else scenario.noise)
        parts = fit.quantile_intervals(LEVELS), fit.tail_share(above=tail), fit.band(places)
        table = pd.concat([fit.mean(), *parts])
        hits.append([*((table.lower <= truth) & (truth <= table.upper)), fit.check.passed])
        errors.append(parts[0]["estimate"] - quantiles)
        claimed.append(parts[0]["se"])
    caution = np.median(claimed, axis=0) / np.sqrt(np.mean(np.square(errors), axis=0))
    return dict(zip(names, np.mean(hits, axis=0), strict=True)) | {"se / error": caution.mean()}


def main(
    *only: str,
    replicates: int = 200,
    first_seed: int = 5000,
    noise_draws: int | None = None,
):
    """Share of intervals that hold the population value.

    Parameters
    ----------
    only
        Scenario names; by default all that are simulated.
    noise_draws
        Size of the noise sample: N by default, and 0 for the law itself.
    """
    group = scenarios.baseline() | scenarios.held_out() | scenarios.untuned()
    seeds = range(first_seed, first_seed + replicates)
    rows = [
        {"scenario": name} | coverage(group[name], seeds, noise_draws)
        for name in only or group
        if group[name].simulated
    ]
    report(f"Coverage over {replicates} replicates", rows)


if __name__ == "__main__":
    cyclopts.run(main)
