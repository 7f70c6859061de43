"""Effects of covariates on the probability of the trait, averaged over respondents."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import special

from rrbayes.assembly.prepare import Prepared
from rrbayes.data.columns import in_use
from rrbayes.errors import InputError, check_option, listing
from rrbayes.likelihood.information import total_gradients
from rrbayes.likelihood.joint import Problem, predictors_inside
from rrbayes.likelihood.padding import padded
from rrbayes.quantities.delta import DeltaMethod, limits_around
from rrbayes.quantities.intervals import VANISHED
from rrbayes.quantities.prediction import shares_by_row
from rrbayes.running.programs import compiled
from rrbayes.tables import estimate_table

Kind = Literal["difference", "ratio", "odds_ratio"]


class Comparison(NamedTuple):
    """Two versions of the respondents' covariates. With a `step`, they bracket a derivative."""

    name: str
    treated: Mapping[str, Any]
    reference: Mapping[str, Any]
    step: np.ndarray | None = None


def trait_covariates(prepared: Prepared) -> list[str]:
    named = (name for terms in prepared.spec.trait_sides for name in terms.variables)
    return [name for name in dict.fromkeys(named) if name in prepared.spec.covariates]


def marginal_comparisons(
    prepared: Prepared, variables: str | Sequence[str] | None, kind: Kind
) -> list[Comparison]:
    """Each level against the reference, and a continuous variable's slope or a rise of one."""
    check_option("kind", kind, ["difference", "ratio", "odds_ratio"])
    names = [variables] if isinstance(variables, str) else variables
    found = []
    for name in _checked(prepared, trait_covariates(prepared) if names is None else names):
        values = prepared.respondents.variables[name]
        if isinstance(values, pd.Categorical):
            levels = list(in_use(values).categories)
        else:
            levels = pd.unique(values)
        if isinstance(values, pd.Categorical) or prepared.spec.covariates[name] or len(levels) == 2:
            if not isinstance(values, pd.Categorical):
                levels = [int(v) if v.is_integer() else v for v in sorted(map(float, levels))]
            chosen = (basis.encoding.reference(name) for basis in prepared.bases)
            base = next((v for own in chosen for v in levels if v == own), levels[0])
            reference = {name: base}
            found += [
                Comparison(f"{name}: {v} vs {base}", {name: v}, reference)
                for v in levels
                if v != base
            ]
        elif not all(terms.is_smooth(name) for terms in prepared.spec.trait_sides):
            raise InputError(
                f"The formula jumps as {name!r} changes, so it has no slope. Compare two values "
                f"with contrast({{{name!r}: ...}}, {{{name!r}: ...}}), or make the step a column."
            )
        elif kind == "difference":
            # The steps stay inside the data, where a spline or a logarithm is sure to be defined.
            low, high = (
                np.clip(values + h * values.std(), values.min(), values.max())
                for h in (-1e-6, 1e-6)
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
    """Delta-method intervals, on the log scale for ratios.

    A boundary or a prior pulls an estimate one way, so its interval is centred where it would be
    without that.
    """
    events = delta.prepared.spec.prevalences()
    found, shared, reference = [], None, None
    for each in comparisons:
        # The levels of one variable have one reference.
        if reference is None or each.reference is not shared:
            shared, reference = each.reference, _side(delta, each.reference, each.step, kind)
        found.append(_effect(delta, _side(delta, each.treated, each.step, kind), reference, level))
    value, released, variance, z = np.concatenate(found, axis=1)
    index, se = effect_index(comparisons, events.names), np.sqrt(variance)
    if kind == "difference":
        most = np.repeat([1 if c.step is None else np.inf for c in comparisons], len(events.names))
        lower, upper = limits_around(released, z * se, value)
        return estimate_table(index, value, se, lower.clip(-most), upper.clip(max=most))
    finite = np.isfinite(value)
    centre, own = (np.where(finite, each, 0) for each in (released, value))
    limits = limits_around(centre, np.where(finite, np.minimum(z * se, 350), np.inf), own)
    se = np.where(finite, np.exp(own) * se, np.inf)
    return estimate_table(index, np.exp(value), se, *np.exp(limits))


class _Side(NamedTuple):
    """Mean shares on an effect's working scale, and the parts of their error."""

    value: np.ndarray
    released: np.ndarray  # the value after `DeltaMethod.release`
    gradient: np.ndarray
    influence: np.ndarray
    vanished: np.ndarray


@compiled(static=["least"])
def _shares_and_gradient(
    theta: jax.Array, problem: Problem, marks: tuple[jax.Array, jax.Array], least: float
) -> tuple[jax.Array, jax.Array]:
    """Each row's shares, and the gradient of their weighted total."""
    shares = partial(shares_by_row, problem=problem, members=marks[0], given=marks[1])
    predictors = predictors_inside(theta, problem, least)
    gradient = total_gradients(shares, predictors, problem, problem.rows.weight[None])
    return shares(predictors), gradient[0]


def _side(
    delta: DeltaMethod, changes: Mapping[str, Any], step: np.ndarray | None, kind: Kind
) -> _Side:
    prepared, events = delta.prepared, delta.prepared.spec.prevalences()
    weights = prepared.respondents.weights / prepared.respondents.weights.sum()
    scaled = weights if step is None else weights / step
    problem = counterfactual(prepared, changes)
    problem = problem.with_rows(weight=padded(scaled, len(problem.rows.weight)))
    marks = events.members[..., None], events.given[..., None]
    (fitted, _), (inside, gradient) = delta.at_both_points(
        partial(_shares_and_gradient, problem=problem, marks=marks)
    )
    fitted, inside = fitted[:, : len(weights)], inside[:, : len(weights)]
    share, at = fitted @ scaled, (inside @ scaled)[:, None]
    vanished = (np.abs(share - share.round()) < VANISHED) & (step is None and delta.flat.any())
    working = {"difference": np.copy, "ratio": np.log, "odds_ratio": special.logit}[kind]
    unit = {"difference": 1, "ratio": at, "odds_ratio": at * (1 - at)}[kind]
    with np.errstate(divide="ignore"):
        value = working(np.where(vanished, share.round(), share))
    released = working(at[:, 0]) + (gradient / unit) @ delta.release
    influence = (inside * scaled - at * weights) / unit
    return _Side(value, released, gradient / unit, influence, vanished)


def _effect(delta: DeltaMethod, a: _Side, b: _Side, level: float) -> np.ndarray:
    """The effect on its working scale, its released value, its variance, and z or t."""
    variance = delta.variance(a.gradient - b.gradient, a.influence - b.influence)
    if (vanished := a.vanished | b.vanished).any():
        # Two shares at 0 move together to first order, yet either may be the one that is not 0.
        apart = sum(delta.variance(side.gradient, side.influence) for side in (a, b))
        variance = np.where(vanished, np.maximum(variance, apart), variance)
    z = np.broadcast_to(delta.student(a.gradient - b.gradient).critical_value(level), len(variance))
    with np.errstate(invalid="ignore"):
        return np.array([a.value - b.value, a.released - b.released, variance, z])


def _checked(prepared: Prepared, names: Sequence[str]) -> Sequence[str]:
    known = trait_covariates(prepared)
    if not names or any(name not in known for name in names):
        raise InputError(
            f"Effects need covariates of the trait's formula, which has [{listing(known)}]. "
            f"You asked for [{listing(names)}]."
        )
    return names
