"""Lognormal, gamma and normal-mixture laws fitted to masked values."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import special

from rrbayes.density.cells import Cells
from rrbayes.density.distribution import Density
from rrbayes.density.masked_sample import MaskedSample
from rrbayes.errors import FitError, InputError, check_integer, check_option
from rrbayes.kernels import parametric
from rrbayes.kernels.binning import bin_positive
from rrbayes.kernels.parametric import Grouped, Law
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.tables import critical_value, estimate_table

FamilyName = Literal["lognormal", "gamma", "normal_mixture"]
_SUBDIVISIONS = 4


@dataclass(frozen=True, eq=False, repr=False)
class ParametricDensity(Density):
    """A `Density` of a named family. Its intervals hold only if the family is right.

    Attributes
    ----------
    loglik, aic
        The maximised log-likelihood of the binned non-zero values, and Akaike's criterion. They
        compare across families on the same data.
    """

    loglik: float
    aic: float
    _names: list[str]
    _linked: np.ndarray
    _linked_errors: np.ndarray
    _trusts_shape = True

    def parameters(self, level: float = 0.95) -> pd.DataFrame:
        """The family's parameters. Intervals are formed on the log or logit scale."""
        se = np.linalg.norm(self._linked_errors, axis=1)
        margin = critical_value(level) * se
        estimate, lower, upper = (
            natural(self._names, self._linked + step) for step in (0, -margin, margin)
        )
        slopes = (natural(self._names, self._linked + 1e-6 * se) - estimate) / 1e-6
        return estimate_table(self._names, estimate, slopes, lower, upper)

    def _tables(self, level: float) -> dict[str, pd.DataFrame]:
        return {f"Parameters (AIC {self.aic:.1f})": self.parameters(level)}


class Outputs(NamedTuple):
    linked: Any
    masses: Any
    mean: Any


@float64
def fit_parametric(
    masked: Any, noise: Any, family: FamilyName, *, components: int | None = None
) -> ParametricDensity:
    """Fit a family of laws to the true values by maximum likelihood.

    Parameters
    ----------
    masked
        The released values. Exact zeros are counted as a point mass beside the family.
    noise
        A law, or a sample of it, whose own error then enters the intervals.
    family
        "lognormal" (`mu`, `sigma`), "gamma" (`shape`, `scale`) or "normal_mixture" (`weight`,
        `mean` and `sd` of each component, in order of mean).
    components
        The number of normal components, 2 by default.
    """
    sample = MaskedSample.read(masked, noise)
    law, names = choose_family(family, components, sample)
    data, scores = group(sample, law)
    optimum = parametric.maximum_likelihood(law, data, scores)
    theta, covariance = np.array(optimum.theta), np.array(optimum.covariance)
    # A spike narrower than the cells shows as a law that no longer integrates to one.
    resolved = abs(float(_log_total(law, theta, data))) < 1e-3
    if not optimum.converged or optimum.flat.any() or not resolved or covariance.max() > 25:
        raise FitError(
            f"The masked values of {sample.name} do not pin down this {family} law: a spread or a "
            "weight runs to zero. Check the noise law, use fewer components, or use rb.unmask."
        )
    of_noise = parametric.noise_sample_errors(law, theta, covariance, data, sample.noise.table)
    covariance += np.array(of_noise @ of_noise.T) / sample.noise.sample_size
    edges = subdivide(data.edges)
    outputs, errors = jax.tree.map(
        np.array, _delta_method(law, theta, np.linalg.cholesky(covariance), data, edges)
    )
    loglik = float(optimum.value)
    return ParametricDensity(
        method=f"{family.replace('_', ' ')}, maximum likelihood",
        **density_fields(sample, edges, outputs, errors),
        loglik=loglik,
        aic=2 * (len(theta) - loglik),
        _names=names,
        _linked=outputs.linked,
        _linked_errors=errors.linked,
    )


def choose_family(
    family: str, components: int | None, sample: MaskedSample
) -> tuple[Law, list[str]]:
    """The family, and the names of its parameters."""
    check_option("family", family, get_args(FamilyName))
    if family == "normal_mixture":
        count = 2 if components is None else components
        check_integer("components", count, most=8)
        kinds = ("weight", "mean", "sd") if count > 1 else ("mean", "sd")
        return parametric.NormalMixture(count), [f"{k}[{i}]" for k in kinds for i in range(count)]
    if components is not None:
        raise InputError("components= needs family='normal_mixture'. Set that, or leave it out.")
    if sample.negatives:
        raise InputError(
            f"{sample.name} has {sample.negatives:,} negative values, which a {family} law cannot "
            "give. Use family='normal_mixture' or rb.unmask."
        )
    if family == "gamma":
        return parametric.Gamma(), ["shape", "scale"]
    return parametric.LogNormal(), ["mu", "sigma"]


def group(sample: MaskedSample, family: Law) -> tuple[Grouped, np.ndarray]:
    """The binned data, and standardised guesses at the true values. Both signs share their bins."""
    values = sample.non_zero()
    bins = bin_positive(np.sort(np.abs(values)))
    negative = np.searchsorted(sample.magnitudes(-1), np.exp(bins.cuts), side="right")
    negative = np.diff(negative, prepend=0, append=sample.negatives)
    counts = np.stack([bins.counts - negative, negative])[: family.signs]
    guesses = values[((np.arange(256) + 0.5) / 256 * len(values)).astype(int)]
    if family.signs == 1:
        guesses = np.log(guesses) - sample.noise.log_moments[0]
    else:
        guesses = guesses / sample.noise.mean
    centre, spread = guesses.mean(), guesses.std()
    if np.ptp(guesses) == 0:
        raise InputError(f"Nearly all the values of {sample.name} are equal, so no law fits them.")
    edges, chances = jax.tree.map(np.array, parametric.cells(bins, sample.noise.table))
    return Grouped(counts, bins.cuts, edges, chances, centre, spread), (guesses - centre) / spread


def subdivide(edges: Any) -> np.ndarray:
    places = np.arange((len(edges) - 1) * _SUBDIVISIONS + 1) / _SUBDIVISIONS
    return np.interp(places, np.arange(len(edges)), edges)


def natural(names: list[str], linked: np.ndarray) -> np.ndarray:
    """Parameters on their own scales, from rows on the scales of `Law.linked`."""
    inverse = {"weight": special.expit, "mean": np.asarray, "mu": np.asarray}
    return np.array(
        [inverse.get(n.split("[")[0], np.exp)(v) for n, v in zip(names, linked, strict=True)]
    )


def outputs_at(family: Law, data: Grouped, edges: Array, theta: Array) -> Outputs:
    y, log_masses = parametric.quadrature(family, theta, data, edges)
    masses = jax.nn.softmax(log_masses, axis=None)
    return Outputs(family.linked(theta, data), masses.sum(-1).ravel(), jnp.sum(masses * y))


@compiled
def _delta_method(
    family: Law, theta: Array, root: Array, data: Grouped, edges: Array
) -> tuple[Outputs, Outputs]:
    outputs, slope = jax.linearize(partial(outputs_at, family, data, edges), theta)
    return outputs, jax.vmap(slope, 1, -1)(root)


@compiled
def _log_total(family: Law, theta: Array, data: Grouped) -> Array:
    return jax.nn.logsumexp(parametric.quadrature(family, theta, data, data.edges)[1])


def density_fields(
    sample: MaskedSample, log_edges: np.ndarray, outputs: Outputs, errors: Outputs
) -> dict[str, Any]:
    """The fields of a `Density`, with the share of zeros beside the fitted law."""
    edges, zero = np.exp(log_edges), sample.zeros / sample.n
    zero_se = np.sqrt(zero * (1 - zero) / sample.n)
    left, right = np.append(edges[:-1], -edges[1:]), np.append(edges[1:], -edges[:-1])
    left, right = (np.append(ends[: len(outputs.masses)], 0) for ends in (left, right))
    masses = np.append((1 - zero) * outputs.masses, zero)
    of_law = np.pad((1 - zero) * errors.masses, ((0, 1), (0, 0)))
    factor = np.column_stack([of_law, np.append(-outputs.masses, 1) * zero_se])
    kept = masses > 1e-30
    cells = Cells(left[kept], right[kept], masses[kept])
    mean_se = np.hypot((1 - zero) * np.linalg.norm(errors.mean), outputs.mean * zero_se)
    return {
        "name": sample.name,
        "_cells": cells,
        "_smooth": cells,
        "_errors": factor[kept],
        "_mean": (float((1 - zero) * outputs.mean), float(mean_se)),
        "_released": sample.released(),
        "_notes": tuple(sample.rounding_notes()),
    }
