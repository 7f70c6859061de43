"""Effects of covariates on the probability of the trait, averaged over respondents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepared import Prepared
from rrbayes.data.columns import in_use
from rrbayes.errors import InputError, check_option, listing
from rrbayes.likelihood.chunks import padded
from rrbayes.quantities.catalogue import Average, Quantity
from rrbayes.quantities.delta import DeltaMethod, limits_around
from rrbayes.quantities.estimands import StateShares
from rrbayes.quantities.intervals import Estimates
from rrbayes.solvers.verdict import VANISHED

T = TypeVar("T")
EffectKind = Literal["difference", "ratio", "odds_ratio"]
_WORKING_SCALES = {"difference": np.copy, "ratio": np.log, "odds_ratio": special.logit}


class Comparison(NamedTuple):
    """Two versions of the respondents' covariates. With a `step`, they bracket a derivative."""

    name: str
    treated: Mapping[str, Any]
    reference: Mapping[str, Any]
    step: float | None = None


def marginal_comparisons(
    prepared: Prepared, variables: str | Sequence[str] | None, kind: EffectKind
) -> list[Comparison]:
    """Each level against the reference, and a continuous variable's slope or a rise of one."""
    names = [variables] if isinstance(variables, str) else variables
    found = []
    for name in _checked(prepared, prepared.spec.trait_covariates if names is None else names):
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
            step = 2e-6 * values.std()
            low = np.clip(values - step / 2, values.min(), values.max() - step)
            high = np.minimum(low + step, values.max())
            found.append(Comparison(name, {name: high}, {name: low}, step))
        else:
            found.append(Comparison(f"{name}: +1", {name: values + 1}, {name: values}))
    return found


def stated_comparison(
    prepared: Prepared, treated: Mapping[str, Any], reference: Mapping[str, Any]
) -> Comparison:
    sides = (treated, reference)
    if not all(
        isinstance(s, Mapping) and all(np.ndim(v) == 0 and pd.notna(v) for v in s.values())
        for s in sides
    ):
        raise InputError("A contrast takes two dicts of single values, such as {'sex': 'female'}.")
    _checked(prepared, [*treated, *reference])
    names = (", ".join(f"{k}={v}" for k, v in side.items()) or "as observed" for side in sides)
    return Comparison(" vs ".join(names), treated, reference)


class _Side(NamedTuple):
    """Mean shares on an effect's working scale, and the parts of their error."""

    value: np.ndarray
    released: np.ndarray  # the value after `DeltaMethod.release`
    gradient: np.ndarray
    pulls: np.ndarray
    vanished: np.ndarray


class Effects(Quantity):
    """Differences of the prevalence on a working scale, which is a logarithm for ratios."""

    def __init__(self, prepared: Prepared, comparisons: list[Comparison], kind: EffectKind) -> None:
        check_option("kind", kind, _WORKING_SCALES)
        self.prepared, self.comparisons, self.kind = prepared, comparisons, kind
        self.events = prepared.spec.states.prevalences()
        # The trait is independent of compliance, so everyone counts.
        self.estimand = StateShares(self.events.members, np.ones_like(self.events.members))

    @property
    def index(self) -> pd.Index:
        names = pd.Index([comparison.name for comparison in self.comparisons], name="effect")
        if len(self.events.names) == 1:
            return names
        return pd.MultiIndex.from_product([names, self.events.names], names=["effect", "quantity"])

    @property
    def ratios(self) -> bool:
        return self.kind != "difference"

    def _both_sides(self, read: Callable[[Population], T]) -> Iterator[tuple[T, T, float]]:
        """`read` of the respondents as treated and as the reference, and the step between them."""
        last, reference = None, None
        for each in self.comparisons:
            # The levels of one variable have one reference.
            if reference is None or each.reference is not last:
                last, reference = each.reference, read(self._changed(each.reference))
            yield read(self._changed(each.treated)), reference, each.step or 1.0

    def _changed(self, changes: Mapping[str, Any]) -> Population:
        prepared = self.prepared
        frame = pd.DataFrame(prepared.respondents.variables).assign(**changes)
        problem = prepared.for_new_rows(frame)[0]
        cluster = prepared.by_respondent.rows.cluster if prepared.spec.random_terms else None
        weight = padded(prepared.units.weights, len(problem.rows.weight))
        return Population(problem.with_rows(weight=weight, cluster=cluster))

    def values(self, average: Average) -> np.ndarray:
        working, sides = (
            _WORKING_SCALES[self.kind],
            self._both_sides(partial(average, self.estimand)),
        )
        found = np.hstack([(working(a) - working(b)) / step for a, b, step in sides])
        return np.exp(found) if self.ratios else found

    def by_delta(self, delta: DeltaMethod, level: float) -> Estimates:
        """A boundary or a prior pulls an estimate one way, so its interval is centred without."""
        sides = self._both_sides(partial(self._side, delta))
        value, released, se, z = np.hstack([_difference(delta, *each, level) for each in sides])
        if not self.ratios:
            most = [1 if each.step is None else np.inf for each in self.comparisons]
            most, (lower, upper) = (
                np.repeat(most, len(self.events.names)),
                limits_around(released, z * se, value),
            )
            return Estimates(value, se, lower.clip(-most), upper.clip(max=most))
        finite = np.isfinite(value)
        centre, own = (np.where(finite, each, 0) for each in (released, value))
        limits = limits_around(centre, np.where(finite, np.minimum(z * se, 350), np.inf), own)
        return Estimates(np.exp(value), np.where(finite, np.exp(own) * se, np.inf), *np.exp(limits))

    def _side(self, delta: DeltaMethod, people: Population) -> _Side:
        fitted, inside = delta.linearised(self.estimand, people)
        share, at, working = fitted.value[0], inside.value.T, _WORKING_SCALES[self.kind]
        vanished = (np.abs(share - share.round()) < VANISHED) & delta.at_boundary
        unit = {"difference": 1, "ratio": at, "odds_ratio": at * (1 - at)}[self.kind]
        with np.errstate(divide="ignore"):
            value = working(np.where(vanished, share.round(), share))
        gradient, pulls = inside.gradient[0] / unit, delta.pulls(self.estimand, people) / unit
        return _Side(value, working(at[:, 0]) + gradient @ delta.release, gradient, pulls, vanished)


def _difference(delta: DeltaMethod, a: _Side, b: _Side, step: float, level: float) -> np.ndarray:
    """The effect on its working scale, its released value, its standard error, and z or t."""
    gradient = (a.gradient - b.gradient) / step
    variance = delta.errors.variance(gradient, (a.pulls - b.pulls) / step)
    if step == 1 and (vanished := a.vanished | b.vanished).any():
        # Two shares at 0 move together to first order, yet either may be the one that is not 0.
        apart = sum(delta.errors.variance(side.gradient, side.pulls) for side in (a, b))
        variance = np.where(vanished, np.maximum(variance, apart), variance)
    z = np.broadcast_to(delta.errors.student(gradient).critical_value(level), len(variance))
    with np.errstate(invalid="ignore"):
        return np.array(
            [(a.value - b.value) / step, (a.released - b.released) / step, variance**0.5, z]
        )


def _checked(prepared: Prepared, names: Sequence[str]) -> Sequence[str]:
    known = prepared.spec.trait_covariates
    if not names or any(name not in known for name in names):
        raise InputError(
            f"Effects need covariates of the trait's formula, which has [{listing(known)}]. "
            f"You asked for [{listing(names)}]."
        )
    return names
