"""Distance from the estimate to the true sample: python benchmarks/masking_accuracy.py --help."""

import cyclopts
import masking_scenarios as scenarios
import numpy as np
import pandas as pd
from harness import report
from scipy import stats

import rrbayes as rb
from rrbayes.disclosure.risk import ks_distance

# Mean KS distance of MaskDensity14 1.0 over 10 seeds, given the exact minimum and maximum.
# masking_speed.py --peer runs the package itself.
PEER_KS = {
    "ex2_C_10k": 0.052, "ex2_R1_10k": 0.060, "ex2_R2_10k": 0.115,
    "ex2_C_1k": 0.081, "ex2_R1_1k": 0.092, "ex2_R2_1k": 0.158,
    "inc_unif": 0.302, "inc_logn": 0.224, "beta": 0.039, "signed": 0.092,
    "eia_full": 0.587, "eia_sub": 0.380,
}  # fmt: skip


def distances(scenario, seed):
    y, masked, sample = scenario.release(seed)
    fits = {
        "spline": rb.unmask(masked, sample),
        "spline, law known": rb.unmask(masked, scenario.noise),
        "legendre": rb.unmask(masked, sample, method="legendre", bounds=(y.min(), y.max())),
        "legendre, no bounds": rb.unmask(masked, sample, method="legendre"),
    }
    naive = stats.ks_2samp(masked / scenario.noise.mean, y, method="asymp").statistic
    return {"naive": naive} | {k: ks_distance(fit, y) for k, fit in fits.items()}


def measure(group, seeds):
    rows = {
        name: pd.DataFrame([distances(scenario, seed) for seed in seeds]).mean()
        for name, scenario in group.items()
    }
    return pd.DataFrame(rows).T.rename_axis("scenario")


def main(replicates: int = 10, first_seed: int = 5000, held_out: bool = False):
    """Mean Kolmogorov-Smirnov distances. The noise is given as an independent sample of size N."""
    seeds = range(first_seed, first_seed + replicates)
    table = measure(scenarios.held_out() if held_out else scenarios.baseline(), seeds)
    rival = table["naive"]
    if not held_out:
        table.insert(1, "peer (recorded)", pd.Series(PEER_KS))
        rival = np.minimum(rival, table["peer (recorded)"])
    table["spline / best rival"] = table["spline"] / rival
    report("KS distance to the true sample", table.reset_index())
    print("\nGeometric means")
    for name in ("spline", "spline, law known"):
        print(f"  {name} / best rival: {stats.gmean(table[name] / rival):.3f}")
    if not held_out:
        for name in ("legendre", "legendre, no bounds"):
            print(f"  {name} / peer: {stats.gmean(table[name] / table['peer (recorded)']):.3f}")


if __name__ == "__main__":
    cyclopts.run(main)
