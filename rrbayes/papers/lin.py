"""Lin's Tables 1 to 3, the best order's variation between samples, and the bias of section 3."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.data import columns
from rrbayes.files import read_table
from rrbayes.masking import Density
from rrbayes.noise import discrete, normal_mixture
from rrbayes.notes import remark
from rrbayes.simulation.masking_study import LEVELS, simulate_masking
from rrbayes.tables import Summary

RECORDS = 10_000
C = normal_mixture(weights=[0.6, 0.4], means=[80, 100], sds=[5, 3])
R1 = normal_mixture(weights=[0.3, 0.7], means=[100, 150], sds=[5, 3])
R2 = normal_mixture(weights=[0.7, 0.3], means=[100, 150], sds=[25, 18])

_COLUMNS = {
    "min": "min",
    "quantile[0.25]": "q1",
    "quantile[0.5]": "median",
    "average": "mean",
    "quantile[0.75]": "q3",
    "max": "max",
    "cor": "cor",
    "order": "K",
    "ks": "KS",
}
_TABLE_1 = {
    "K = 5": (16.34, 35.36, 47.99, 44.00, 51.46, 55.67, 0.989, 5),
    "K = 10": (17.80, 34.39, 48.23, 43.88, 50.84, 57.61, 0.9979, 10),
    "K = 11": (16.51, 34.79, 48.55, 43.94, 50.90, 56.56, 0.9978, 11),
    "K = 15": (17.07, 32.99, 47.42, 41.72, 50.41, 57.70, 0.966, 15),
}
_TABLE_2 = {
    "R1": (16.67, 34.07, 48.23, 43.84, 50.98, 57.61, 0.9974, 8),
    "R2": (16.43, 32.61, 47.90, 43.66, 51.14, 55.67, 0.9950, 7),
}
_TABLE_3 = {
    "all, mixture": (-190, 1267, 2460, 3789, 3520, 64730, 0.9583, 24),
    "all, C = 1": (-190, 1400, 2460, 3611, 3520, 67380, 0.9810, 17),
    "subset, mixture": (-190, 360.3, 674.8, 1458, 1874, 9853, 0.9941, 48),
    "subset, C = 1": (-72.08, 380, 674.8, 1460, 1834, 9853, 0.9941, 22),
}
_PRINTED_Y = (16.34, 33.63, 48.83, 43.90, 50.74, 57.70)
_PRINTED_REVENUE = {
    "all": (-190, 55, 255.5, 1647, 1365, 67520),
    "subset": (-190, 53, 239, 995, 1187, 9853),
}
_AS_LIN = {"method": "legendre", "bounds": "sample", "reference": True}
_BEST = {"best order": _AS_LIN}
_NOTES = [
    "Lin: each printed row is one sample, and ours is the median over samples, with the least and "
    "greatest in the rows 'from' and 'to'. Min and max are those of as many synthetic values as "
    "there are records. KS is the largest gap to the true values' distribution function.",
    "Lin: the text calls 'cor.' a correlation of densities, but its figures match that of sorted "
    "synthetic and sorted true values, which we print. It ignores location and scale.",
    "Lin: the printed rows are not eq. 6 alone. The authors' package MaskDensity14 also applies a "
    "moving average on a 512-point grid, which reproduces Table 3's quartiles. We print eq. 6, "
    "with its negative parts cut away and its mass rescaled.",
    "Lin: the best order needs the true values, and changes from sample to sample. Our recurrence "
    "stays accurate at high orders, where the printed formula loses all digits in float64.",
    "Lin: R2 is said to cost little accuracy against R1. 'cor.' hides that cost, and KS shows it.",
    "Lin: the bias after eq. 8 has the cube of E C^k in its denominator. It should be the square.",
]


def two_modes(rng: np.random.Generator, size: int) -> np.ndarray:
    """The true values of Example 2."""
    return np.where(rng.random(size) < 0.3, rng.normal(30, 4, size), rng.normal(50, 2, size))


def read_revenue(path: Path) -> np.ndarray:
    frame = read_table(path)
    return columns.numbers(columns.column(frame.rename(columns=str.upper), "OTHREVENUE").dropna())


def compare(samples: int, revenue: np.ndarray | None, seed: int) -> Summary:
    def run(population: Any, noise: Any, n: int, methods: dict[str, Any]) -> pd.DataFrame:
        """One row for each method and sample."""
        options = {"against": "sample", "noise_sample": True, "statistics": _STATISTICS}
        found = simulate_masking(population, noise, n, samples, methods, seed, **options)
        table = found.replicates().pivot(
            index=["estimator", "replicate"], columns="quantity", values="estimate"
        )
        return table.reindex(columns=list(_COLUMNS)).rename(columns=_COLUMNS)

    fixed = {name: _AS_LIN | {"order": printed[-1]} for name, printed in _TABLE_1.items()}
    by_noise = {
        name: run(two_modes, noise, RECORDS, methods | _BEST)
        for name, noise, methods in [("C", C, fixed), ("R1", R1, {}), ("R2", R2, {})]
    }
    best = {name: found.xs("best order") for name, found in by_noise.items()}
    rng = np.random.default_rng(seed)
    y = {"y": (_PRINTED_Y, _described([two_modes(rng, RECORDS) for _ in range(samples)]))}
    first = {name: (printed, by_noise["C"].xs(name)) for name, printed in _TABLE_1.items()}
    second = {name: (printed, best[name]) for name, printed in _TABLE_2.items()}
    orders = pd.DataFrame(
        {name: own["K"].quantile([0, 0.25, 0.5, 0.75, 1]) for name, own in best.items()}
    )
    orders = orders.set_axis(["min", "q1", "median", "q3", "max"]).T
    tables = {
        "Lin, Table 1: noise C": _beside(y | first),
        "Lin, Table 2: each sample at its best order": _beside(second),
        "Lin: the best order over samples": orders.assign(printed=["10, 11, 14", "8", "7"]),
    }
    notes = list(_NOTES)
    if revenue is None:
        notes.append("Lin: Table 3 needs the EIA data, which are in the R package sdcMicro.")
    else:
        noises = {
            "mixture": normal_mixture(weights=[0.5, 0.5], means=[120, 170], sds=[1, 1]),
            "C = 1": discrete(values=[1]),
        }
        third = {}
        for part, values in {"all": revenue, "subset": revenue[revenue <= 10_000]}.items():
            third[f"{part}, y"] = _PRINTED_REVENUE[part], _described([values])
            for name, noise in noises.items():
                found = run(lambda *_, values=values: values, noise, len(values), _BEST)
                third[f"{part}, {name}"] = _TABLE_3[f"{part}, {name}"], found
        tables["Lin, Table 3: OTHREVENUE, and its subset up to 10,000"] = _beside(third)
    tables["Lin, section 3: bias of a moment's estimate (noise R2, N = 100)"] = moment_bias(rng)
    return Summary(
        "Lin", {"Lin": f"{samples:,} masked samples a row"}, tables, list(map(remark, notes))
    )


def moment_bias(rng: np.random.Generator, n: int = 100, replicates: int = 20_000) -> pd.DataFrame:
    """The bias of mean((Y*)^k) / mean(C^k): simulated, and by eq. 8 as printed and corrected."""
    used, sample = R2.from_uniforms(*rng.random((2, 2, replicates, n)))
    masked, rows = used * two_modes(rng, replicates * n).reshape(replicates, n), {}
    for k in (1, 2, 3):
        above, below, noise = (masked**k).mean(1), (sample**k).mean(1), R2.moment(k)
        moment = above.mean() / noise
        # The error's linear part has mean 0, so taking it out leaves the bias and far less noise.
        rest = above / below - moment - (above - moment * below) / noise
        square = moment * (R2.moment(2 * k) - noise**2) / noise**2 / n
        rows[k] = square / noise, square, rest.mean(), rest.std(ddof=1) / replicates**0.5
    names = ["printed formula", "corrected", "simulated", "mcse"]
    return pd.DataFrame(rows, index=names).T.rename_axis("k")


def _correlation(density: Density, true: np.ndarray) -> float:
    levels = (np.arange(len(true)) + 0.5) / len(true)
    return np.corrcoef(density.quantile(levels), np.sort(true))[0, 1]


_STATISTICS = {
    "min": lambda density, true: density.quantile(1 / (len(true) + 1)),
    "average": lambda density, true: density.quantile(LEVELS).mean(),
    "max": lambda density, true: density.quantile(1 - 1 / (len(true) + 1)),
    "cor": _correlation,
}


def _described(samples: list[np.ndarray]) -> pd.DataFrame:
    rows = [np.insert(np.quantile(y, [0, 0.25, 0.5, 0.75, 1]), 3, y.mean()) for y in samples]
    return pd.DataFrame(rows, columns=list(_COLUMNS.values())[:6])


def _beside(rows: dict[str, tuple[tuple[float, ...], pd.DataFrame]]) -> pd.DataFrame:
    table = {}
    for name, (printed, ours) in rows.items():
        table[name, "printed"] = pd.Series(dict(zip(_COLUMNS.values(), printed, strict=False)))
        table[name, "ours"] = ours.median()
        if not np.allclose(ours.min(), ours.max()):
            table[name, "from"], table[name, "to"] = ours.min(), ours.max()
    return pd.DataFrame(table).T.reindex(columns=list(_COLUMNS.values()))
