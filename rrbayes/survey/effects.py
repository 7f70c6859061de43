"""Effects of covariates on the probability of the trait, averaged over respondents."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.core.intervals import VANISHED
from rrbayes.errors import InputError, check_option, listing
from rrbayes.survey.natural import DeltaMethod
from rrbayes.survey.prediction import row_shares
from rrbayes.survey.prepare import Prepared
from rrbayes.tables import estimate_table

Kind = Literal["difference", "ratio", "odds_ratio"]


class Comparison(NamedTuple):
    """Two versions of the respondents' covariates. With a `step`, they bracket a derivative."""

    name: str
    treated: Mapping[str, Any]
    reference: Mapping[str, Any]
    step: np.ndarray | None = None


def trait_covariates(prepared: Prepared) -> list[str]:
    spec = prepared.spec
    sides = [*(part.terms for part in spec.trait_parts), *(terms for terms, _ in spec.random_terms)]
    named = (name for terms in sides for name in terms.variables)
    return [name for name in dict.fromkeys(named) if name in prepared.spec.covariates]


def marginal_comparisons(
    prepared: Prepared, variables: str | Sequence[str] | None, kind: Kind
) -> list[Comparison]:
    """Each level against the first, and for a continuous variable its slope or a rise of one."""
    check_option("kind", kind, ["difference", "ratio", "odds_ratio"])
    names = [variables] if isinstance(variables, str) else variables
    found = []
    for name in _checked(prepared, trait_covariates(prepared) if names is None else names):
        values = prepared.respondents.variables[name]
        if isinstance(values, pd.Categorical):
            levels = list(values.remove_unused_categories().categories)
        else:
            levels = [int(v) if v.is_integer() else v for v in np.unique(values).tolist()]
        if isinstance(values, pd.Categorical) or prepared.spec.covariates[name] or len(levels) == 2:
            first = levels[0]
            found += [
                Comparison(f"{name}: {v} vs {first}", {name: v}, {name: first}) for v in levels[1:]
            ]
        elif kind == "difference":
            # The steps stay inside the data, where a spline or a logarithm is sure to be defined.
            low, high = (
                np.clip(values + h * values.std(), levels[0], levels[-1]) for h in (-1e-6, 1e-6)
            )
            found.append(Comparison(name, {name: high}, {name: low}, high - low))
        else:
            found.append(Comparison(f"{name}: +1", {name: values + 1}, {name: values}))
    return found


def stated_comparison(
    prepared: Prepared, treated: Mapping[str, Any], reference: Mapping[str, Any], kind: Kind
) -> Comparison:
    check_option("kind", kind, ["difference", "ratio", "odds_ratio"])
    sides = (treated, reference)
    if not all(
        isinstance(s, Mapping) and all(np.ndim(v) == 0 and pd.notna(v) for v in s.values())
        for s in sides
    ):
        raise InputError("A contrast takes two dicts of single values, such as {'sex': 'female'}.")
    _checked(prepared, [*treated, *reference])
    names = (", ".join(f"{k}={v}" for k, v in side.items()) or "as observed" for side in sides)
    return Comparison(" vs ".join(names), treated, reference)


def counterfactual(prepared: Prepared, changes: Mapping[str, Any]) -> Any:
    """The problem with some covariates set to other values for every respondent."""
    frame = pd.DataFrame(prepared.respondents.variables).assign(**changes)
    return prepared.for_new_rows(frame, prepared.hidden_parts)[0]


def effect_index(comparisons: list[Comparison], quantities: list[str]) -> pd.Index:
    names = [comparison.name for comparison in comparisons]
    if len(quantities) == 1:
        return pd.Index(names, name="effect")
    return pd.MultiIndex.from_product([names, quantities], names=["effect", "quantity"])


def effect_table(
    delta: DeltaMethod, comparisons: list[Comparison], kind: Kind, level: float
) -> pd.DataFrame:
    """Delta-method intervals, on the log scale for ratios."""
    z, events = delta.critical_value(level), delta.prepared.spec.prevalences()
    value, variance = np.concatenate([_effect(delta, each, kind) for each in comparisons], axis=1)
    index, se = effect_index(comparisons, events.names), np.sqrt(variance)
    if kind == "difference":
        return estimate_table(index, value, se, value - z * se, value + z * se)
    finite = np.isfinite(value)
    margin, centre = np.where(finite, np.minimum(z * se, 700), np.inf), np.where(finite, value, 0)
    se = np.where(finite, np.exp(centre) * se, np.inf)
    return estimate_table(
        index, np.exp(value), se, np.exp(centre - margin), np.exp(centre + margin)
    )


def _effect(delta: DeltaMethod, comparison: Comparison, kind: Kind) -> np.ndarray:
    """The effect on its working scale, and its variance."""
    prepared, events = delta.prepared, delta.prepared.spec.prevalences()
    weights = prepared.respondents.weights / prepared.respondents.weights.sum()
    step = 1 if comparison.step is None else comparison.step[:, None]
    value, gradient, influence = 0.0, 0.0, 0.0
    for sign, changes in ((1, comparison.treated), (-1, comparison.reference)):
        problem = counterfactual(prepared, changes)
        fitted, inside = row_shares(
            delta, problem, events.members[..., None], events.given[..., None]
        )
        share, at = weights @ (fitted.value / step), weights @ (inside.value / step)
        slope = (
            sign / {"difference": np.ones_like(at), "ratio": at, "odds_ratio": at * (1 - at)}[kind]
        )
        if kind != "difference" and delta.flat.any():
            share = np.where(np.abs(share - share.round()) < VANISHED, share.round(), share)
        with np.errstate(divide="ignore", invalid="ignore"):
            value += sign * {"difference": np.copy, "ratio": np.log, "odds_ratio": special.logit}[
                kind
            ](share)
        gradient += slope[:, None] * np.einsum(
            "nq,nqp->qp",
            np.broadcast_to(weights[:, None] / step, inside.value.shape),
            inside.gradient,
        )
        influence += slope[:, None] * (inside.value / step - at).T
    return np.array([value, delta.variance(gradient, influence * weights)])


def _checked(prepared: Prepared, names: Sequence[str]) -> Sequence[str]:
    known = trait_covariates(prepared)
    if not names or any(name not in known for name in names):
        raise InputError(
            f"Effects need covariates of the trait's formula, which has [{listing(known)}]. "
            f"You asked for [{listing(names)}]."
        )
    return names
