"""Comparing models of the same observations: PSIS-LOO for posteriors, AIC and BIC for fits."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rrbayes.errors import FitError, InputError, listing
from rrbayes.fitting.fit import Fit
from rrbayes.fitting.hypotheses import check_likelihood, check_same_rows
from rrbayes.notes import Concern, warn

if TYPE_CHECKING:
    from rrbayes.bayes.result import Posterior


def compare(results: Mapping[Any, Any] | Sequence[Any]) -> pd.DataFrame:
    """Rank models of the same respondents by how well they would predict new ones, best first.

    Parameters
    ----------
    results
        Two or more posteriors, or two or more fits, in a dict by name or in a list.

    Returns
    -------
    pandas.DataFrame
        For posteriors: the leave-one-respondent-out `elpd` and its `se`, the effective number of
        parameters `p_loo`, the `difference` from the best with its paired `difference_se`, the
        largest `pareto_k`, and how many respondents' terms are `unreliable` (k above 0.7).
        For fits: `loglik`, `parameters`, `aic`, `bic`, their differences from the lowest, and
        Akaike's weights.
    """
    if not isinstance(results, Mapping | list | tuple) or len(results) < 2:
        raise InputError("compare needs a dict or list of two or more fits or posteriors.")
    named = dict(results if isinstance(results, Mapping) else enumerate(results))
    fits = all(isinstance(result, Fit) for result in named.values())
    if not fits:
        from rrbayes.bayes.result import Posterior

        if not all(isinstance(result, Posterior) for result in named.values()):
            kinds = listing(type(result).__name__ for result in named.values())
            raise InputError(
                f"compare got {kinds}. Give only results of model.fit, or only of model.sample."
            )
    first, *others = named.values()
    for other in others:
        check_same_rows(first.prepared, other.prepared)
    _check_same_measure(named)
    return (_by_information(named) if fits else _by_loo(named)).rename_axis("model")


def _check_same_measure(named: dict[Hashable, Any]) -> None:
    specs = [result.prepared.spec for result in named.values()]
    if len({spec.support in ("real", "positive") for spec in specs}) > 1:
        raise InputError(
            f"Some models give {specs[0].outcome!r} a density and others a probability, and those "
            "cannot be compared. Use discrete families throughout, or continuous ones."
        )


def _by_information(fits: dict[Hashable, Fit]) -> pd.DataFrame:
    check_likelihood(*(fit.maximum for fit in fits.values()))
    rows = [(fit.loglik, fit.n_parameters, fit.aic, fit.bic) for fit in fits.values()]
    table = pd.DataFrame(rows, pd.Index(fits), pd.Index(["loglik", "parameters", "aic", "bic"]))
    for name in ("aic", "bic"):
        table[f"{name}_difference"] = table[name] - table[name].min()
    support = np.exp(-table["aic_difference"].to_numpy() / 2)
    return table.assign(aic_weight=support / support.sum()).sort_values("aic", kind="stable")


def _by_loo(posteriors: "dict[Hashable, Posterior]") -> pd.DataFrame:
    from rrbayes.samplers.diagnostics import MOST_PARETO_K

    if failed := [name for name, each in posteriors.items() if each.status == "failed"]:
        raise FitError(f"Sampling failed for {listing(failed)}, so its LOO would mean nothing.")
    loos = [posterior.loo() for posterior in posteriors.values()]
    count = loos[0]["count"].to_numpy()
    elpd, p_loo, k = (
        np.array([loo[name] for loo in loos]) for name in ("elpd", "p_loo", "pareto_k")
    )
    gaps = elpd - elpd[np.argmax(elpd @ count)]

    def error_of_sum(terms: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(terms - (terms @ count / count.sum())[:, None]) @ count)

    found = {
        "elpd": elpd @ count,
        "se": error_of_sum(elpd),
        "p_loo": p_loo @ count,
        "difference": gaps @ count,
        "difference_se": error_of_sum(gaps),
        "pareto_k": k.max(1),
        "unreliable": (k > MOST_PARETO_K) @ count,
    }
    table = pd.DataFrame(found, pd.Index(posteriors))
    if doubtful := list(table.query("unreliable > 0").index):
        text = (
            f"In {listing(doubtful)} some respondents sway the posterior too much for PSIS (Pareto "
            f"k above {MOST_PARETO_K}), so its elpd is too optimistic. See its loo()."
        )
        warn(Concern.UNRELIABLE_LOO.note(text), UserWarning, stacklevel=4)
    return table.sort_values("elpd", ascending=False, kind="stable")
