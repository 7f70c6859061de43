"""Natural-scale intervals that stay valid at a boundary. They take NumPy or JAX arrays."""

from typing import Any, NamedTuple

import numpy as np

from rrbayes.likelihood.factors import Amount, Category
from rrbayes.numerics.arrays import namespace
from rrbayes.solvers.verdict import VANISHED

# A state is established once its share is this many standard errors from 0 and from 1.
ESTABLISHED = 4.0
_ROUNDING = 1e-12


class Estimates(NamedTuple):
    estimate: Any
    se: Any
    lower: Any
    upper: Any


class Measured(NamedTuple):
    """Fitted quantities with their variance, which a boundary fit measures just inside."""

    value: Any
    variance: Any
    at: Any  # the value at which the variance holds
    drift: Any  # the slope along flat directions, which is 0 for an identified quantity
    boundary: Any


def share_interval(
    estimate: Any, variance: Any, size: Any, z: float, device: Any = (0.0, 0.0), at: Any = None
) -> Estimates:
    """Every share q with (estimate - q)² ≤ z² V(q): for a plain prevalence, Wilson's interval.

    `variance` is V at the share `at`, by default the estimate. It is split into the binomial
    variance of `size` respondents, the device's variance and a constant rest, so that V can be
    followed to other shares. `device` is that variance per respondent outside and inside the state.
    An estimate outside [0, 1] gets the interval of the nearest share.
    """
    xp = variance.__array_namespace__()
    q = xp.clip(estimate, 0, 1)
    at = q if at is None else at
    outside, inside = device

    binomial, noise = at * (1 - at) / size, (outside + (inside - outside) * at) / size
    sampled = xp.where(variance < binomial, variance / xp.maximum(binomial, 1e-300), 1) / size
    rest = xp.maximum(variance - binomial, 0)
    randomized = xp.where(rest < noise, rest / xp.maximum(noise, 1e-300), 1) / size
    constant = xp.maximum(rest - noise, 0) + randomized * outside
    linear = sampled + randomized * (inside - outside)

    # V(q) = constant + linear q - sampled q², so the limits solve a quadratic.
    a, b, c = 1 + z**2 * sampled, q + z**2 * linear / 2, q**2 - z**2 * constant
    root = xp.sqrt(xp.maximum(b**2 - a * c, 0))
    se = xp.sqrt(xp.maximum(constant + linear * q - sampled * q**2, 0))
    lower, upper = xp.where(q > 0, (b - root) / a, 0), xp.where(q < 1, (b + root) / a, 1)
    return Estimates(estimate, se, xp.clip(lower, 0, q), xp.clip(upper, q, 1))


def moment_variance(share: Any, size: Any, device: Any) -> Any:
    """The variance of the moment estimate from `size` answers, if the true share is `share`."""
    outside, inside = device
    return (share * (1 - share) + outside + (inside - outside) * share) / size


def around_estimate(estimates: Estimates, z: Any) -> Estimates:
    """Where an unclipped estimate lies beyond its interval, that end becomes estimate ± z se."""
    estimate, se, lower, upper = estimates
    xp = se.__array_namespace__()
    return estimates._replace(
        lower=xp.where(estimate < lower - _ROUNDING, estimate - z * se, lower),
        upper=xp.where(estimate > upper + _ROUNDING, estimate + z * se, upper),
    )


def extent_of(values: Any, weight: Any) -> tuple[Any, Any]:
    """The least and the greatest of the values that anyone has."""
    xp = namespace(values, weight)
    return xp.where(weight > 0, values, xp.inf).min(), xp.where(weight > 0, values, -xp.inf).max()


def variance_limit(estimate: Any, se: Any, z: Any) -> Any:
    """The upper limit of a variance whose error is in proportion to it, up to three times its size.

    A sample that misses a skewed law's tail has a small variance and a small error, both.
    """
    xp = se.__array_namespace__()
    relative = xp.minimum(z * se / xp.maximum(estimate, 1e-9 * se + 1e-300), 2 / 3)
    return xp.maximum(estimate + z * se, estimate / (1 - relative))


def fitted_shares(
    measured: Measured,
    size: Any,
    z: float,
    device: Any = (0.0, 0.0),
    cautious: Any = False,
    extrapolated: Any = False,
) -> Estimates:
    """Intervals for fitted shares, NaN where the data do not identify one.

    A rare state lets a flexible model fit noise and overstate its own precision. So until a share
    is established, a `cautious` interval is as wide as the answers alone would give. A share that
    is `extrapolated` from other rows errs on the logit scale, so its interval covers that one too.
    """
    xp = measured.variance.__array_namespace__()
    value, variance, at = measured.value, measured.variance, measured.at
    q = xp.where(
        measured.boundary & (xp.abs(value - xp.round(value)) < VANISHED), xp.round(value), value
    )
    se = share_interval(q, variance, size, z, device, at).se
    doubtful = cautious & (xp.minimum(q, 1 - q) <= ESTABLISHED * se)
    floor = xp.where(doubtful, moment_variance(at, size, device), 0)
    _, _, lower, upper = share_interval(q, xp.maximum(variance, floor), size, z, device, at)

    widen = extrapolated & (q > 0) & (q < 1)
    odds = xp.exp(xp.minimum(z * se / xp.maximum(q * (1 - q), 1e-9 * se + 1e-300), 50))
    lower = xp.where(widen, xp.minimum(lower, q / (q + (1 - q) * odds)), lower)
    upper = xp.where(widen, xp.maximum(upper, q * odds / (q * odds + 1 - q)), upper)
    return _blank(Estimates(q, se, lower, upper), measured.drift > 1e-3)


def effective_size(n: Any, means: list[Any]) -> Any:
    """Respondents' worth of information at each trait's mean columns [..., terms], as [..., 1]."""
    xp = means[0].__array_namespace__()
    leverage = xp.stack([(mean**2).sum(-1) for mean in means]).max(0)
    return (n / xp.maximum(leverage, 1e-6))[..., None]


def group_shares(
    measured: Measured,
    effective: Any,
    by_itself: Any,
    z: float,
    device: Any,
    flexible: bool,
    saturated: bool,
    by_moments: Any,
) -> Estimates:
    """`fitted_shares` of groups. One with its own coefficient is estimated `by_itself`.

    A weak regression fits noise, which moves its shares in ways that its curvature does not show.
    Given the moment estimates of such a fit, and NaN for others, its intervals cover theirs too.
    """
    cautious, extrapolated = by_itself & flexible, ~by_itself & (not saturated)
    fitted = fitted_shares(measured, effective, z, device, cautious, extrapolated)
    if np.ndim(by_moments) == 0:
        return fitted
    xp, at = fitted.se.__array_namespace__(), by_moments.clip(0, 1)
    variance = xp.maximum(measured.variance, moment_variance(at, effective, device))
    _, _, lower, upper = share_interval(at, variance, effective, z, device)
    return fitted._replace(
        lower=xp.where(by_itself & (lower < fitted.lower), lower, fitted.lower),
        upper=xp.where(by_itself & (upper > fitted.upper), upper, fitted.upper),
    )


def fitted_outcome(
    measured: Measured, outcome: Amount | Category, n: Any, z: Any, extent: Any, seen: Any
) -> Estimates:
    """Intervals for `outcome_by_state`, [states, quantities], less the states' own shares.

    An empty state's quantities are NaN. `extent` and `seen` are as in `unless_seen`.
    """
    xp = measured.variance.__array_namespace__()
    width = 1 + (2 if isinstance(outcome, Amount) else outcome.size)
    value, variance, at, drift = (part.reshape(-1, width) for part in measured[:4])
    share = value[:, :1]
    own = Measured(value[:, 1:], variance[:, 1:], at[:, 1:], drift[:, 1:], measured.boundary)
    empty = measured.boundary & (share < VANISHED)
    if isinstance(outcome, Category):
        shares = fitted_shares(own, n * xp.maximum(share, VANISHED), z)
        return _blank(unless_seen(shares, seen, None), empty)

    unit, counted = (extent[1] - extent[0]) ** xp.asarray([1, 2]), outcome.family.support == "count"
    estimate = xp.where(measured.boundary & counted & (own.value < VANISHED), 0, own.value)
    se = xp.sqrt(own.variance)
    lower, upper = estimate - z * se, estimate + z * se
    if outcome.family.support != "real":
        lower = xp.maximum(lower, 0)
    # A variance errs on the log scale, unless it is a count's and so follows the mean to 0.
    ratio = xp.exp(xp.minimum(z * se / xp.maximum(xp.abs(estimate), 1e-9 * se + 1e-300), 50))
    logged = xp.asarray([False, not counted])
    lower, upper = (
        xp.where(logged, estimate / ratio, lower),
        xp.where(logged, estimate * ratio, upper),
    )
    estimates = unless_seen(Estimates(estimate, se, lower, upper), seen, extent)
    return _blank(estimates, empty | (own.drift > 1e-4 * unit))


def unless_seen(estimates: Estimates, seen: Any, extent: Any) -> Estimates:
    """Open the intervals [states, quantities] of states that may be empty to their whole range.

    They are ratios whose denominator may be 0, so no narrower interval is valid (Fieller).
    `seen` marks the states whose share's interval excludes 0. `extent` is the outcome's least and
    greatest value, for a mean and a variance, or None for shares.
    """
    xp = estimates.se.__array_namespace__()
    least, most = 0.0, 1.0
    if extent is not None:
        low, high = extent
        least, most = xp.stack([low, 0 * low]), xp.stack([high, (high - low) ** 2 / 4])
    lower = xp.where(seen[:, None], estimates.lower, xp.minimum(estimates.lower, least))
    upper = xp.where(seen[:, None], estimates.upper, xp.maximum(estimates.upper, most))
    return estimates._replace(lower=lower, upper=upper)


def _blank(estimates: Estimates, unidentified: Any) -> Estimates:
    xp = estimates.se.__array_namespace__()
    return Estimates(*(xp.where(unidentified, xp.nan, part) for part in estimates))
