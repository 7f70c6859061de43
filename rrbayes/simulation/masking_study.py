"""Masking studies: draw true values, mask them, unmask them, and measure what was recovered."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from os import PathLike
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from rrbayes.channels.masked_inputs import numbers, probabilities
from rrbayes.errors import FitError, InputError, check_level, check_option, listing
from rrbayes.masking import Density, LegendreDensity, raw_moments, unmask
from rrbayes.noise import Noise, as_noise
from rrbayes.running.pickling import HoldsFunctions
from rrbayes.running.progress import job
from rrbayes.simulation.batches import across_hosts
from rrbayes.simulation.runner import check_rows, check_run, run_study
from rrbayes.simulation.scenario_grid import labelled, several, sizes
from rrbayes.simulation.study import Draws, Reporting, Study
from rrbayes.solvers.verdict import Status

Source = Callable[[np.random.Generator, int], np.ndarray]
Statistic = Callable[[Density, np.ndarray], float]

# A law without a quantile function is known through this many draws.
REFERENCE_DRAWS = 2**22
LEVELS = (np.arange(2**14) + 0.5) / 2**14
DISTANCES = ("ks", "wasserstein")


def simulate_masking(
    population: Any,
    noise: Any,
    n: int | Sequence[int],
    replicates: int = 100,
    methods: str | Sequence[str] | Mapping[str, Mapping[str, Any]] = "spline",
    seed: int = 0,
    *,
    against: Literal["population", "sample"] = "population",
    noise_sample: bool = False,
    quantiles: Sequence[float] = (0.25, 0.5, 0.75),
    statistics: Mapping[str, Statistic] | None = None,
    level: float = 0.95,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Study:
    """Mask many samples, and unmask each with every method.

    The study reports the mean and quantiles, the distances "ks" (Kolmogorov-Smirnov) and
    "wasserstein" (in the data's units) from the truth, and a Legendre approximant's "order".

    Parameters
    ----------
    population
        A SciPy distribution, a function ``(rng, size) -> values``, or values to sample from with
        replacement.
    noise
        A noise law, or a dict of them by label.
    n
        Records in each sample, or a list of such sizes.
    replicates
        Samples for each noise and size.
    methods
        A list of "spline", "legendre" and "naive" (masked values over the noise's mean), or a dict
        that gives each label its keywords of `unmask`. There, a list for `order` tries each,
        ``bounds="sample"`` is the range of the true values, and ``reference=True`` is those values.
    seed
        Replicate i depends on this and on i alone.
    against
        Whether the truth is the population's distribution, or that of each sample's true values.
    noise_sample
        Give the methods an independent sample of n draws in place of the law, as Lin does.
    quantiles
        The quantiles to report.
    statistics
        More to report, by name: functions of the `Density` and the true values.
    level, checkpoint, progress
        As in `simulate`.
    """
    check_run(replicates, seed)
    check_rows(max(sizes(n)))
    check_level(level)
    check_option("against", against, ["population", "sample"])
    shares, options = probabilities(quantiles, "quantiles").ravel(), _read_methods(methods)
    statistics = dict(statistics or {})
    if not all(map(callable, statistics.values())):
        raise InputError("statistics= must give each name a function (density, true values).")
    source, reference = _read_population(population, seed, against == "population")
    laws = {k: as_noise(v) for k, v in labelled("noise", noise, object).items()}
    shared = (source, reference, options, shares, statistics, noise_sample, level, seed)
    scenarios = [
        _MaskingScenario({**dict(label), "n": size}, law, size, *shared)
        for (label, law), size in itertools.product(laws.items(), sizes(n))
    ]
    facts = {" ".join(map(str, k[0])) if k else "noise": repr(law) for k, law in laws.items()}
    facts |= {
        "noise known by": "a sample" if noise_sample else "its law",
        "truth": f"the {against}",
        "intervals": f"{100 * level:g}%",
        "seed": str(seed),
    }
    return run_study(scenarios, replicates, facts, checkpoint, progress)


@dataclass(frozen=True)
class _Values:
    """Equally likely values, in ascending order."""

    ordered: np.ndarray
    mean: float

    @classmethod
    def of(cls, values: np.ndarray) -> "_Values":
        return cls(np.sort(values), values.mean())

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.ordered, x, "right") / len(self.ordered)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return self.ordered[np.maximum(np.ceil(q * len(self.ordered)).astype(int) - 1, 0)]

    def distances(self, estimate: "Density | _Values") -> list[float]:
        # Between the truth's jumps, the gap to any distribution function is widest at an end.
        at = self.quantile(LEVELS)
        jumps = np.append(at, np.nextafter(at, -np.inf))
        gaps = estimate.cdf(jumps) - self.cdf(jumps), estimate.quantile(LEVELS) - at
        return [np.abs(gaps[0]).max(), np.abs(gaps[1]).mean()]


@dataclass(frozen=True)
class _MaskingScenario(HoldsFunctions):
    labels: dict[str, Any]
    noise: Noise
    n: int
    source: Source
    reference: _Values | None
    methods: dict[str, dict[str, Any]]
    shares: np.ndarray
    statistics: dict[str, Statistic]
    noise_sample: bool
    level: float
    seed: int

    @property
    def block(self) -> int:
        return 10 * jax.process_count()

    @cached_property
    def targets(self) -> list[str]:
        return ["mean", *(f"quantile[{q:g}]" for q in self.shares), *DISTANCES]

    def quantities(self, method: str | None) -> list[str]:
        more = ["order"] * (method == "legendre") + [*self.statistics] * (method != "naive")
        return self.targets + more

    @cached_property
    def layout(self) -> Reporting:
        each = self.methods.items()
        rows = [(name, q) for name, own in each for q in self.quantities(own.get("method"))]
        truth = None if self.reference is None else self._truth(self.reference, rows)
        return Reporting(self.labels, rows, truth, *np.full((2, len(rows)), np.nan))

    def _truth(self, values: _Values, rows: list[tuple[str, str]]) -> np.ndarray:
        known = dict(
            zip(self.targets, [values.mean, *values.quantile(self.shares), 0, 0], strict=True)
        )
        return np.array([known.get(quantity, np.nan) for _, quantity in rows])

    def _draw(self, replicate: int) -> tuple[np.ndarray, np.ndarray, Noise]:
        values, draws = np.random.default_rng([self.seed, 1, replicate]).spawn(2)
        true = numbers(self.source(values, self.n), "population")
        if len(true) != self.n:
            raise InputError(f"population= returned {len(true):,} values for size {self.n:,}.")
        masked = true * self.noise.from_uniforms(*draws.random((2, self.n)))
        if not self.noise_sample:
            return true, masked, self.noise
        return true, masked, as_noise(self.noise.from_uniforms(*draws.random((2, self.n))))

    def upgrade(self, block: Draws) -> tuple[Draws, np.ndarray]:
        return block, np.zeros(len(self.layout.rows), bool)

    def data(self, replicate: int) -> pd.DataFrame:
        true, masked, _ = self._draw(replicate)
        return pd.DataFrame({"true": true, "masked": masked})

    def run(self, replicates: np.ndarray) -> Draws:
        def one(number: int) -> np.ndarray:
            found = self._replicate(number)
            drawn.advance()
            return found

        with job("Simulating", "replicates") as drawn:
            found = across_hosts(lambda own: np.array([*map(one, own)]), replicates)
        truth = found[..., 5] if self.reference is None else np.zeros((len(found), 0))
        return Draws(found[..., :4], found[..., 4].astype(np.int8), truth)

    def _replicate(self, number: int) -> np.ndarray:
        """For each row: the four `Estimates`, the status and the truth."""
        true, masked, noise = self._draw(number)
        truth, tables = self.reference or _Values.of(true), []
        for options in self.methods.values():
            table = np.full((len(self.quantities(options.get("method"))), 5), np.nan)
            try:
                intervals, points = self._apply(options, true, masked, noise, truth)
                table[: len(intervals), :4], table[len(intervals) :, 0] = intervals, points
                table[:, 4] = Status.CONVERGED
            except FitError:
                table[:, 4] = Status.UNCONVERGED
            tables.append(table)
        return np.column_stack([np.concatenate(tables), self._truth(truth, self.layout.rows)])

    def _apply(
        self,
        options: dict[str, Any],
        true: np.ndarray,
        masked: np.ndarray,
        noise: Noise,
        truth: _Values,
    ) -> tuple[np.ndarray, list[float]]:
        """The quantities that have intervals, then the rest."""
        if options.get("method") == "naive":
            scaled = _Values.of(masked / noise.mean)
            mean = raw_moments(masked, noise, 1, self.level).to_numpy()
            return mean, [*scaled.quantile(self.shares), *truth.distances(scaled)]
        if isinstance(options.get("bounds"), str):
            options = options | {"bounds": (true.min(), true.max())}
        if isinstance(options.get("reference"), bool):
            options = options | {"reference": true if options["reference"] else None}
        density = unmask(masked, noise, **options)
        tables = density.mean(self.level), density.quantile_intervals(self.shares, self.level)
        order = [density.order] if isinstance(density, LegendreDensity) else []
        more = (statistic(density, true) for statistic in self.statistics.values())
        return np.concatenate(tables), [*truth.distances(density), *order, *more]


def _read_population(population: Any, seed: int, is_truth: bool) -> tuple[Source, _Values | None]:
    """How to draw from the population and, if it `is_truth`, values that stand for it."""
    if hasattr(population, "rvs"):
        levels = (np.arange(2**16) + 0.5) / 2**16
        whole = _Values(population.ppf(levels), float(population.mean())) if is_truth else None
        return lambda rng, size: population.rvs(size=size, random_state=rng), whole
    if callable(population):
        draw: Source = population  # pyright: ignore[reportAssignmentType]
        if not is_truth:
            return draw, None
        many = draw(np.random.default_rng([seed, 2]), REFERENCE_DRAWS)
        return draw, _Values.of(numbers(many, "population"))
    values = numbers(population, "population")
    return lambda rng, size: rng.choice(values, size), _Values.of(values) if is_truth else None


def _read_methods(methods: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(methods, Mapping):
        methods = {str(m): {"method": m} for m in (methods if several(methods) else [methods])}
    keywords, read = list(signature(unmask).parameters)[2:], {}
    for label, options in (methods or {"": None}).items():
        if not isinstance(options, Mapping) or not set(options) <= set(keywords):
            raise InputError(
                f"methods= gives {label!r} the options {options!r}. Give each label a dict with "
                f"some of {listing(keywords)}."
            )
        check_option("method", options.get("method", "spline"), ["spline", "legendre", "naive"])
        if isinstance(options.get("bounds"), str):
            check_option("bounds", options["bounds"], ["sample"])
        if options.get("method") == "naive" and len(options) > 1:
            raise InputError(f"The naive method has no options, but {label!r} gives {options!r}.")
        if several(orders := options.get("order")):
            read |= {f"{label}, order {k}": {**options, "order": k} for k in options["order"]}
        if not several(orders):
            read[str(label)] = dict(options)
    return read
