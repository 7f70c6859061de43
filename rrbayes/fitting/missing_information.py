"""Louis's decomposition of the information, on the scale of the coefficients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rrbayes.fitting.estimate import Maximum
from rrbayes.likelihood.quadrature import expand_loglik
from rrbayes.running.programs import compiled
from rrbayes.tables import Summarised, Summary

_louis = compiled(expand_loglik)


@dataclass(frozen=True, repr=False)
class Information(Summarised):
    """The likelihood's information about the coefficients: `observed` = `complete` - `missing`.

    Attributes
    ----------
    complete
        What the data would hold if the hidden states were seen, in expectation given the data.
    missing
        The covariance of the complete score given the data: what hiding the states costs.
    observed
        The negative Hessian of the log-likelihood.
    fraction_missing
        For each coefficient, the share of its variance that is due to the hidden states.
    largest_fraction
        The same for the worst combination of coefficients. Plain EM converges at this rate.
    """

    complete: pd.DataFrame
    missing: pd.DataFrame
    observed: pd.DataFrame
    fraction_missing: pd.Series
    largest_fraction: float

    def summary(self) -> Summary:
        facts = {"largest fraction missing": f"{self.largest_fraction:.3f}"}
        diagonals = {
            name: np.diag(getattr(self, name)) for name in ("complete", "missing", "observed")
        }
        table = pd.DataFrame({**diagonals, "fraction_missing": self.fraction_missing})
        return Summary("Louis information", facts, {"Diagonals": table})


def decompose(fit: Maximum) -> Information:
    prepared, theta, finite = fit.prepared, fit.optimum.theta, ~fit.delta.loose
    both = (prepared.run(_louis, theta, is_complete).information for is_complete in (True, False))
    complete, observed = (prepared.padding.narrow(matrix, 0, 1) for matrix in both)
    free = fit.optimum.directions[:, ~fit.optimum.flat]
    inner = [free.T @ matrix @ free for matrix in (complete, observed)]
    moves = prepared.to_coefficients @ free
    if_seen, as_is = ((moves @ np.linalg.inv(matrix) * moves).sum(1) for matrix in inner)
    fractions = 1 - np.divide(if_seen, as_is, out=np.full(len(theta), np.nan), where=finite)
    kept = np.linalg.eigvals(np.linalg.solve(*inner)).real
    back, labels = np.linalg.inv(prepared.to_coefficients), prepared.labels
    matrices = {"complete": complete, "missing": complete - observed, "observed": observed}
    return Information(
        **{name: pd.DataFrame(back.T @ m @ back, labels, labels) for name, m in matrices.items()},
        fraction_missing=pd.Series(fractions, labels, name="fraction_missing"),
        largest_fraction=float(1 - kept.min()) if len(kept) else np.nan,
    )
