"""Masked magnitudes as counts in bins, and the chance that a true value lands in each bin.

Everything here is on the log scale, where the noise adds.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rrbayes.kernels.noise_table import NODES, NoiseTable
from rrbayes.running.programs import compiled

BINS = 150
CELLS = 300
_QUANTILES = 513
_TIE = 1 + 1e-9  # Equal products of different factors can differ in their last digits.


class Bins(NamedTuple):
    cuts: Array  # [BINS - 1]; the outer bins are open
    counts: Array  # [BINS]
    quantiles: Array  # evenly spaced in probability, from the least value to the greatest


def bin_positive(ordered: Any) -> Bins:
    """Bin the positive values of an ascending array, which may be NumPy's or JAX's.

    It only looks values up, so on a NumPy array its cost and its shapes do not depend on the size.
    """
    xp = ordered.__array_namespace__()
    first = xp.searchsorted(ordered, 0.0, side="right")
    ranks = xp.round(xp.linspace(first, len(ordered) - 1, _QUANTILES)).astype(int)
    quantiles = xp.log(ordered[ranks])
    wanted = xp.exp(_spread(quantiles, quantiles[0], quantiles[-1], BINS)[1:-1])
    cuts = clear_of_values(ordered, xp.maximum(wanted, ordered[first]))
    below = xp.searchsorted(ordered, cuts, side="right")
    return Bins(xp.log(cuts), xp.diff(below, prepend=first, append=len(ordered)) * 1.0, quantiles)


def clear_of_values(ordered: Any, cuts: Any) -> Any:
    """Move ascending cuts half the local spacing away from the values.

    A rounded value stands for everything within half a unit, so a cut must not split that range.
    """
    xp = ordered.__array_namespace__()

    def run(value: Any) -> tuple[Any, Any, Any]:
        """The distinct values on either side of `value`, and whether it repeats."""
        start = xp.searchsorted(ordered, xp.minimum(value * _TIE, value / _TIE))
        end = xp.searchsorted(ordered, xp.maximum(value * _TIE, value / _TIE), side="right")
        before = xp.where(start > 0, ordered[start - 1], -xp.inf)
        after = xp.where(end < len(ordered), ordered[end % len(ordered)], xp.inf)
        return before, after, end - start > 1

    low = ordered[xp.maximum(xp.searchsorted(ordered, cuts, side="right") - 1, 0)]
    before, high, low_repeats = run(low)
    _, after, high_repeats = run(high)
    spacing = xp.minimum(
        xp.minimum(high - low, low - before), after - xp.minimum(high, ordered[-1])
    )
    # Between two repeated values the gap is the unit, even where the unit changes with size.
    spacing = xp.where(low_repeats & high_repeats, high - low, spacing)
    spacing = xp.where(xp.isfinite(spacing), spacing, xp.abs(low))
    return xp.sort(xp.clip(cuts, low + spacing / 2, high - spacing / 2))


def coarse_cuts(cuts: Array, atoms: Array, noise: NoiseTable, noise_size: Array) -> Array:
    """Which cuts to keep, with repeats, when point masses are fitted with a sample of the noise.

    A sample is ragged in fine bins, and the fit would smooth that out by moving mass off the
    atoms. So bins are merged until that bias is small beside the sample's own error.
    """
    merged = jnp.arange(1, (len(cuts) + 1) // 16 + 1)[:, None]
    choices = jnp.arange(len(cuts)) // merged * merged
    below = noise.cdf(cuts[choices] - atoms[:, None, None])
    occupied = 1 / jnp.sum(jnp.diff(below, prepend=0.0, append=1.0) ** 2, axis=-1)
    coarse_enough = jnp.all(occupied <= jnp.sqrt(noise_size) / 4, axis=0)
    return choices[jnp.argmax(coarse_enough.at[-1].set(True))]


@compiled
def coarsen(bins: Bins, atoms: Array, noise: NoiseTable, noise_size: Array) -> Bins:
    """The bins between the `coarse_cuts`."""
    kept = coarse_cuts(bins.cuts, atoms, noise, noise_size)
    counts = jnp.diff(jnp.cumsum(bins.counts)[kept], prepend=0.0, append=bins.counts.sum())
    return Bins(bins.cuts[kept], counts, bins.quantiles)


def cell_edges(bins: Bins, noise: NoiseTable, limits: Array) -> Array:
    """Edges of the cells that hold the true values, inside the declared `limits`."""
    low = jnp.clip(bins.quantiles[0] - noise.quantile(jnp.asarray(0.95)), *limits)
    high = jnp.clip(bins.quantiles[-1] - noise.quantile(jnp.asarray(0.05)), *limits)
    high = jnp.minimum(jnp.maximum(high, low + 1e-6), limits[1])
    low = jnp.minimum(low, high - 1e-6)
    edges = _spread(jnp.clip(bins.quantiles - noise.mean(), low, high), low, high, CELLS)
    # A share of even spacing keeps cells open where values tie.
    return 0.99 * edges + 0.01 * jnp.linspace(low, high, CELLS + 1)


def transition(cuts: Array, edges: Array, atoms: Array, noise: NoiseTable) -> Array:
    """P(bin | true value), with a column for each cell and then for each point mass."""
    area = noise.integrated_cdf(cuts[:, None] - edges)
    below = jnp.hstack([-jnp.diff(area) / jnp.diff(edges), noise.cdf(cuts[:, None] - atoms)])
    chances = jnp.maximum(jnp.diff(below, axis=0, prepend=0.0, append=1.0), 0)
    # The floor stops one impossible value from ruling a fit.
    return (chances + 1e-9 / len(chances)) / (1 + 1e-9)


def noise_sample_shifts(
    cuts: Array, edges: Array, atoms: Array, masses: Array, noise: NoiseTable
) -> Array:
    """A factor [bins, NODES] of the covariance of the bin chances given one draw of the noise.

    Over the root of a noise sample's size, it is the error which that sample puts in the chances.
    """
    cells = len(masses) - len(atoms)
    true = cuts[:, None] - noise.nodes()
    below = (true[..., None] >= atoms) @ masses[cells:]
    if cells:
        below += jnp.interp(true, edges, jnp.cumulative_sum(masses[:cells], include_initial=True))
    chances = jnp.diff(below, axis=0, prepend=0.0, append=masses.sum())
    return (chances - chances.mean(axis=1, keepdims=True)) / NODES**0.5


def _spread(quantiles: Any, low: Any, high: Any, intervals: int) -> Any:
    """Points evenly spaced in position plus probability: fine in the bulk, never wide in a tail."""
    xp = quantiles.__array_namespace__()
    points = xp.concatenate([xp.asarray([low]), quantiles, xp.asarray([high])])
    blend = (points - low) / xp.maximum(high - low, 1e-12) + xp.linspace(0, 1, len(points))
    return xp.interp(xp.linspace(0, blend[-1], intervals + 1), blend, points)
