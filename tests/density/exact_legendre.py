"""Eq. 6 of Lin (2014) exactly as printed, in 120-digit arithmetic."""

import mpmath as mp
import numpy as np


@mp.workdps(120)
def sample_moments(values, order):
    values, powers, moments = [mp.mpf(v) for v in values], [mp.mpf(1)] * len(values), []
    for _ in range(order + 1):
        moments.append(mp.fsum(powers) / len(values))
        powers = [p * v for p, v in zip(powers, values, strict=True)]
    return moments


@mp.workdps(120)
def approximants(masked_moments, noise_moments, bounds, y):
    """Row K holds the approximant of order K at each `y`."""
    a, b = (mp.mpf(float(end)) for end in bounds)
    mu = [m / c for m, c in zip(masked_moments, noise_moments, strict=True)]
    mu_x = [
        mp.fsum(mp.binomial(j, k) * 2**k * mu[k] * (-(a + b)) ** (j - k) for k in range(j + 1))
        / (b - a) ** j
        for j in range(len(mu))
    ]
    x = [(2 * mp.mpf(v) - a - b) / (b - a) for v in y]
    total, rows = [0] * len(x), []
    for k in range(len(mu)):
        terms = {
            k - 2 * i: (-1) ** i * mp.binomial(k, i) * mp.binomial(2 * k - 2 * i, k) / 2**k
            for i in range(k // 2 + 1)
        }
        weight = (2 * k + 1) / (b - a) * mp.fsum(c * mu_x[p] for p, c in terms.items())
        total = [
            t + weight * mp.fsum(c * v**p for p, c in terms.items())
            for t, v in zip(total, x, strict=True)
        ]
        rows.append([float(t) for t in total])
    return np.array(rows)
