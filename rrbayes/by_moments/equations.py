"""Bourke's distribution-free estimators (eq. 2.1-2.5), as weighted means with their intervals.

These functions take NumPy or JAX arrays. `states` holds each row's unbiased weights for the
hidden states, [states, rows].
"""

from typing import Any

from rrbayes.data.units import Influence, Units
from rrbayes.numerics.arrays import Leaf, namespace
from rrbayes.quantities.intervals import (
    Estimates,
    Measured,
    around_estimate,
    extent_of,
    fitted_shares,
    moment_variance,
    share_interval,
    unless_seen,
    variance_limit,
)
from rrbayes.solvers.verdict import VANISHED


def state_shares(states: Leaf, units: Units) -> Influence:
    value = states @ units.weights / units.n
    return _mean(value, (states - value[:, None]) / units.n, 1 / units.n, states)


def state_means(values: Leaf, states: Leaf, units: Units) -> Influence:
    """E[values | state], for values [..., rows] or [..., states, rows] (eq. 2.1 and 2.4)."""
    size = states @ units.weights
    value = (values * states) @ units.weights / size
    loading = (values - value[..., None]) / size[:, None]
    return _mean(value, loading * states, loading, states)


def _mean(value: Leaf, pulls: Leaf, loading: Leaf, states: Leaf) -> Influence:
    # A state is 0 or 1, so r(r - 1) is unbiased for the device's variance of its weight r.
    return Influence(value, pulls, lambda: loading**2 * states * (states - 1), among=True)


def state_variances(values: Leaf, states: Leaf, units: Units, answered: Leaf) -> Influence:
    """Var[values | state] by eq. 2.5; `answered` marks each row's answer, [answers, rows]."""
    # The paper's sample variances divide by one less than the number who gave each answer.
    sizes = answered @ units.weights
    centre = ((answered * values) @ units.weights / sizes.clip(1)) @ answered
    correction = (values - centre) ** 2 / (sizes @ answered - 1).clip(1)
    mean = state_means(values, states, units).value
    return state_means((values - mean[:, None]) ** 2 + correction, states, units)


def share_estimates(states: Leaf, units: Units, z: Any, device: Leaf, is_plain: bool) -> Estimates:
    """Unclipped shares with empirical errors. A plain sample's intervals are Wilson's."""
    shares = state_shares(states, units)
    variance, at = units.variance(shares), shares.value.clip(0, 1)
    if is_plain:
        limits = share_interval(at, moment_variance(at, units.n, device), units.n, z, device)
    else:
        measured = Measured(at, variance, at, 0 * at, False)
        limits = fitted_shares(measured, units.n * units.efficiency, z, device, cautious=True)
    return around_estimate(Estimates(shares.value, variance**0.5, *limits[2:]), z)


def category_estimates(
    marks: Leaf, states: Leaf, units: Units, z: Any, shares: Estimates
) -> Estimates:
    """Eq. 2.1 for categories marked in `marks` [categories, rows], as [states, categories]."""
    found = state_means(marks[:, None], _unless_empty(states, shares), units)
    variance, size = units.variance(found).T, units.n * shares.estimate.clip(VANISHED)
    estimates = share_interval(found.value.T, variance, size[:, None], z)
    opened = unless_seen(estimates._replace(se=variance**0.5), shares.lower > 0, None)
    return around_estimate(opened, z)


def amount_estimates(
    values: Leaf, answered: Leaf, states: Leaf, units: Units, z: Any, shares: Estimates
) -> Estimates:
    """Eq. 2.4 and 2.5, as [mean and variance, states]."""
    xp, states = namespace(states), _unless_empty(states, shares)
    both = state_means(values, states, units), state_variances(values, states, units, answered)
    estimate = xp.stack([found.value for found in both], axis=1)
    se = xp.stack([units.variance(found) for found in both], axis=1) ** 0.5
    upper = xp.stack([(estimate + z * se)[:, 0], variance_limit(estimate, se, z)[:, 1]], axis=1)
    estimates = Estimates(estimate, se, estimate - z * se, upper)
    opened = unless_seen(estimates, shares.lower > 0, extent_of(values, units.weights))
    return Estimates(*(part.T for part in opened))


def _unless_empty(states: Leaf, shares: Estimates) -> Leaf:
    return namespace(states).where(shares.estimate[:, None] > 1e-12, states, float("nan"))
