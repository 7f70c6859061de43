"""Profile-likelihood intervals for coefficients."""

import numpy as np
import pandas as pd

from rrbayes.errors import FitError
from rrbayes.fitting.estimate import Maximum
from rrbayes.fitting.hypotheses import check_likelihood
from rrbayes.fitting.search import accelerated_search, holding
from rrbayes.running.progress import job
from rrbayes.tables import critical_value

# A coefficient that moves its predictor this many standard deviations is as good as infinite.
_HORIZON = 100.0


def profile_table(fit: Maximum, level: float) -> pd.DataFrame:
    check_likelihood(fit)
    table, z = fit.coefficient_table(level), critical_value(level)
    found = []
    with job("Profiling", "coefficients", len(table)) as profiled:
        for place, se in enumerate(table["se"]):
            found.append(profile_limits(fit, place, se, z))
            profiled.advance()
    table[["lower", "upper"]] = found
    return table


def profile_limits(fit: Maximum, coefficient: int, se: float, z: float) -> list[float]:
    return [_limit(fit, fit.prepared.to_coefficients[coefficient], se, z, side) for side in (-1, 1)]


def _limit(fit: Maximum, row: np.ndarray, se: float, z: float, side: int) -> float:
    """The nearest value on one `side` at which the root of the deviance reaches `z`."""
    from scipy import optimize  # slow to import, and needed only here

    theta = fit.optimum.theta
    centre, unit = row @ theta, np.linalg.norm(row)
    inner, converged = theta, True

    def excess(distance: float) -> float:
        nonlocal inner, converged
        plane = holding(row[None], np.array([centre + side * distance]))
        # Along the profile the last point is the best start, unless it sits on a plateau.
        starts = [inner, None] if fit.delta.at_boundary else [inner]
        found = [accelerated_search(fit.prepared, plane=plane, start=s, restarts=0) for s in starts]
        best = max(found, key=lambda solution: solution.loglik)
        root = np.sqrt(max(2 * (fit.loglik - best.loglik), 0))
        if root < z:
            inner = np.asarray(best.optimum.theta)
        converged = root < z or bool(best.optimum.converged)
        return root - z

    near, step = 0.0, min(z * se / 2, unit)
    while excess(near + step) < 0:
        near, step = near + step, min(1.5 * step, 4 * unit)
        if near > _HORIZON * unit + abs(centre) * np.isinf(se):
            return side * np.inf
    distance = optimize.brentq(excess, near, near + step, xtol=1e-7 * step)
    # A fit far past the limit only brackets it, so it may fail. The one just past it may not.
    excess(distance + 1e-4 * step)  # pyright: ignore
    if not converged:
        raise FitError('The profile does not converge. Simplify the model or use prior="weak".')
    return centre + side * distance  # pyright: ignore
