"""The posterior of a lognormal, gamma or normal-mixture law behind masked values."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.tree_util import Partial

from rrbayes.density.distribution import Density
from rrbayes.density.family_fit import (
    FamilyName,
    choose_family,
    density_fields,
    group,
    natural,
    outputs_at,
    subdivide,
)
from rrbayes.density.masked_sample import MaskedSample
from rrbayes.kernels import parametric
from rrbayes.running.precision import float64
from rrbayes.samplers.draws import map_draws, posterior_table

_ERROR_DRAWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorDensity(Density):
    """A `Density` averaged over a family's posterior. It holds only if the family is right.

    Intervals for the parameters and the mean are posterior quantiles. Those for shares, quantiles
    and the density are built from posterior means and variances.

    Attributes
    ----------
    draws
        The parameters and the `mean`, by chain and draw.
    diagnostics
        R-hat, effective sample sizes and the count of divergences.
    """

    draws: pd.DataFrame
    diagnostics: dict[str, float]
    _trusts_shape = True

    def parameters(self, level: float = 0.95) -> pd.DataFrame:
        """The posterior mean, standard deviation and interval of each parameter."""
        return posterior_table(self.draws, level).iloc[:-1]

    def mean(self, level: float = 0.95) -> pd.DataFrame:
        return posterior_table(self.draws, level).iloc[-1:]

    def _tables(self, level: float) -> dict[str, pd.DataFrame]:
        return {"Parameters": self.parameters(level)}


def _linked(law: Any, data: Any, theta: jax.Array) -> jax.Array:
    return law.linked(theta, data)


@float64
def sample_parametric(
    masked: Any,
    noise: Any,
    family: FamilyName,
    *,
    components: int | None = None,
    draws: int | None = None,
    chains: int | None = None,
    seed: int | None = None,
) -> PosteriorDensity:
    """Sample the posterior of the model in `fit_parametric` with NumPyro's NUTS.

    The priors are weak and follow the data's scale: normal with sd 2 on standardised locations,
    log spreads and logits. A run that fails its convergence checks raises `rb.FitError`.

    Parameters
    ----------
    draws, chains
        The draws in each chain, and the number of chains.
    """
    # The sampler loads NumPyro, which nothing else here needs.
    from rrbayes.samplers import modes
    from rrbayes.samplers import runs as sampling

    settings = sampling.Settings(draws=draws, chains=chains, seed=seed)
    sample = MaskedSample.read(masked, noise)
    law, names = choose_family(family, components, sample)
    data, scores = group(sample, law)
    log_density = Partial(parametric.log_posterior, law, data)
    peaks = modes.find_modes(log_density, np.array(law.starts(scores)))

    def sorted_by_mean(points: np.ndarray) -> np.ndarray:
        linked = map_draws(Partial(_linked, law, data), points.reshape(-1, points.shape[-1]))
        return linked.reshape(*points.shape[:2], -1)

    run = sampling.sample(log_density, peaks, settings, watch=sorted_by_mean)
    rng = np.random.default_rng([settings.entropy, 1])
    points, edges = run.flat, subdivide(data.edges)
    if np.isfinite(sample.noise.sample_size):
        points = points + _noise_sample_shifts(law, data, peaks, points, sample, rng)
    each = map_draws(Partial(outputs_at, law, data, edges), points, law.signs * len(edges))
    centre = jax.tree.map(lambda part: part.mean(axis=0), each)
    chosen = rng.permutation(len(points))[:_ERROR_DRAWS]
    errors = jax.tree.map(lambda a, b: (a[chosen] - b).T / len(chosen) ** 0.5, each, centre)

    table = pd.DataFrame(natural(names, each.linked.T).T, run.index, pd.Index(names))
    non_zero = rng.beta(sample.n - sample.zeros, sample.zeros, len(points)) if sample.zeros else 1
    return PosteriorDensity(
        method=f"{family.replace('_', ' ')}, {run.facts()['sampler']}",
        **density_fields(sample, edges, centre, errors),
        draws=table.assign(mean=non_zero * each.mean),
        diagnostics=run.diagnostics,
    )


def _noise_sample_shifts(
    law: parametric.Law,
    data: parametric.Grouped,
    peaks: Any,
    points: np.ndarray,
    sample: MaskedSample,
    rng: np.random.Generator,
) -> np.ndarray:
    """How another noise sample would move each draw, to first order about its nearest mode."""
    centres, covariances = peaks.centres[: peaks.count], peaks.covariances[: peaks.count]
    nearest = np.linalg.norm(points[:, None] - centres, axis=-1).argmin(axis=1)
    shifts = np.zeros_like(points)
    for k, peak in enumerate(zip(centres, covariances, strict=True)):
        factor = np.array(parametric.noise_sample_errors(law, *peak, data, sample.noise.table))
        shifts[nearest == k] = (
            rng.standard_normal((np.sum(nearest == k), factor.shape[1])) @ factor.T
        )
    return shifts / np.sqrt(sample.noise.sample_size)
