"""What privacy costs in precision, and the design that costs least."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal, get_args

import numpy as np
import pandas as pd

from rrbayes import designs
from rrbayes.channels.design import Design
from rrbayes.errors import InputError, check_integer, check_option
from rrbayes.planning.plans import Group
from rrbayes.planning.power import check_share

Protect = Literal["both", "trait"]


def best_design(
    *,
    epsilon: float | None = None,
    suspicion: float | None = None,
    prevalence: float | None = None,
    protect: Protect = "both",
) -> Design:
    """The yes/no design with the most information at a privacy level, whatever the prevalence.

    Parameters
    ----------
    epsilon
        No answer may multiply the odds of a protected state by more than exp(`epsilon`).
    suspicion, prevalence
        In place of `epsilon`: at this prevalence, no answer may raise the chance of having the
        trait above `suspicion`.
    protect
        "both" is local differential privacy. With "trait", an answer may clear a respondent, which
        is more precise but makes evasion more tempting.
    """
    check_option("protect", protect, get_args(Protect))
    if (epsilon is None) == (suspicion is None) or (suspicion is None) != (prevalence is None):
        raise InputError("Give either epsilon=, or suspicion= with prevalence=.")
    if suspicion is not None and prevalence is not None:
        check_share("suspicion", suspicion, closed=False)
        check_share("prevalence", prevalence, closed=False)
        if suspicion <= prevalence:
            raise InputError(f"suspicion={suspicion:g} must exceed prevalence={prevalence:g}.")
        epsilon = math.log(suspicion / (1 - suspicion) * (1 - prevalence) / prevalence)
    if not (isinstance(epsilon, Real) and epsilon > 0):
        raise InputError(f"epsilon={epsilon!r} must be a number above 0.")
    odds = math.exp(-epsilon)
    if protect == "trait":
        return designs.forced_response(p_forced_yes=odds, p_forced_no=0)
    return designs.forced_response(p_forced_yes=odds / (1 + odds), p_forced_no=odds / (1 + odds))


def frontier(
    candidates: Sequence[Design] | Mapping[str, Design],
    prevalence: float,
    n: int,
    *,
    protect: Protect = "both",
) -> pd.DataFrame:
    """Each design's privacy and precision, from the most private on.

    Parameters
    ----------
    candidates
        Designs for a yes/no trait, in a list or a dict by label.
    prevalence, n
        Of the planned survey.
    protect
        Which privacy `epsilon` measures, as in `best_design`.

    Returns
    -------
    A table with `epsilon`; `suspicion`, the highest chance of the trait after any answer; `se`, the
    Cramér-Rao bound for the prevalence; `cost`, the respondents needed for each one asked directly;
    `best_se`, that of `best_design` at this epsilon; and `efficient`, which is false if another
    candidate is as good in privacy and precision, and better in one.
    """
    check_option("protect", protect, get_args(Protect))
    check_share("prevalence", prevalence, closed=False)
    check_integer("n", n)
    if not isinstance(candidates, Mapping | Sequence) or not candidates:
        raise InputError("candidates must be a list of designs, or a dict of them by label.")
    labels = list(candidates) if isinstance(candidates, Mapping) else []
    rows = []
    for design in candidates.values() if isinstance(candidates, Mapping) else candidates:
        group = Group.of(design, prevalence)
        without, having = group.matrix[:, group.matrix.any(0)]
        with np.errstate(divide="ignore"):
            epsilon = design.epsilon() if protect == "both" else np.log((having / without).max())
        variance, best = (
            _bound(group),
            Group(best_design(epsilon=epsilon, protect=protect), prevalence),
        )
        rows.append(
            {
                "design": labels[len(rows)] if labels else design.description,
                "epsilon": epsilon,
                "suspicion": np.nanmax(design.reveals(prevalence)[1]),
                "se": math.sqrt(variance / n),
                "cost": variance / (prevalence * (1 - prevalence)),
                "best_se": math.sqrt(_bound(best) / n),
            }
        )
    table = pd.DataFrame(rows).set_index("design").sort_values(["epsilon", "se"])
    points = table[["epsilon", "cost"]].to_numpy()
    tied = np.isclose(points[:, None], points, rtol=1e-9)
    beaten = ((points < points[:, None]) | tied).all(2) & ~tied.all(2)
    return table.assign(efficient=~beaten.any(1))


def _bound(group: Group) -> float:
    """The inverse of one answer's Fisher information about the prevalence."""
    without, having = group.matrix[:, group.matrix.any(0)]
    return 1 / ((having - without) ** 2 / (without + group.prevalence * (having - without))).sum()
