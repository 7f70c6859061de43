"""Speed of unmasking: python benchmarks/masking_speed.py --help."""

import time

import cyclopts
import jax
import masking_scenarios as scenarios
import numpy as np
from harness import has_r_package, report, seconds
from scipy import stats

import rrbayes as rb
from rrbayes.disclosure.risk import ks_distance
from rrbayes.kernels.legendre import polynomial_means

app = cyclopts.App()


@app.command
def unmask(*only: str, peer: bool = False):
    """Warm time for each scenario, or for those named.

    Parameters
    ----------
    peer
        Also run MaskDensity14, which takes some minutes for all twelve.
    """
    group, rows = scenarios.baseline(), []
    peer = peer and has_r_package("MaskDensity14")
    for name in only or group:
        y, masked, sample = group[name].release(1000)
        start = time.perf_counter()
        fit = rb.unmask(masked, sample)
        row = {"scenario": name, "first call s": time.perf_counter() - start}
        row["warm s"] = seconds(lambda m=masked, c=sample: rb.unmask(m, c).sample(len(m)))
        row["with summary s"] = seconds(lambda m=masked, c=sample: rb.unmask(m, c).summary())
        row["KS"] = ks_distance(fit, y)
        if peer:
            row["peer s"], row["peer KS"] = scenarios.run_peer(y, masked)
            row["speed-up"] = row["peer s"] / row["warm s"]
        rows.append(row)
    report("From masked values and a noise sample to a synthetic sample", rows)
    for column in ("warm s", "with summary s", "speed-up")[: 3 if peer else 2]:
        print(f"Geometric mean, {column}: {stats.gmean([row[column] for row in rows]):.3g}")


@app.command
def scaling():
    """Time against the number of records, and Legendre moments against NumPy."""
    scenario, rows = scenarios.baseline()["inc_unif"], []
    for size in (10**4, 10**6, 10**7):
        y = scenario.draw(np.random.default_rng(0), size)
        masked = rb.mask(y, scenario.noise, seed=1)
        warm = seconds(lambda m=masked: rb.unmask(m, scenario.noise))
        distance = ks_distance(rb.unmask(masked, scenario.noise), y)
        rows.append({"records": size, "warm s": warm, "KS": distance})
    report("rb.unmask", rows)
    print(f"Ten million take {rows[2]['warm s'] / rows[1]['warm s']:.1f} times one million.")

    x = np.random.default_rng(0).uniform(-1, 1, 10**6)
    jobs = {
        "rrbayes": lambda: np.array(polynomial_means(x, len(x), 50)),
        "numpy legvander": lambda: np.polynomial.legendre.legvander(x, 50).mean(axis=0),
    }
    with jax.enable_x64(True):
        np.testing.assert_allclose(*(job() for job in jobs.values()), atol=1e-12)
        rows = [{"code": name, "warm s": seconds(job)} for name, job in jobs.items()]
    report("Legendre moments of a million values to order 50", rows)
    print(f"Speed-up: {rows[1]['warm s'] / rows[0]['warm s']:.1f}")


if __name__ == "__main__":
    app()
