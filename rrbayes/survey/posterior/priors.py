"""The default priors of a prepared model, and the user's own by name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution, HalfNormal, biject_to, constraints

from rrbayes.core.factors import Amount, Hidden
from rrbayes.core.priors import Logged, Means, Neutral, Plain, Prior, Scale, Shares, Site
from rrbayes.errors import InputError, listing
from rrbayes.survey.fitted.natural import outcome_layout
from rrbayes.survey.prepare import Prepared
from rrbayes.tabular.formulas import term_variables

_REAL, _POSITIVE, _UNIT = (-np.inf, np.inf), (0, np.inf), (0, 1)
_SLOPES = "slopes"


class _Slot(NamedTuple):
    """Quantities that may be given priors, all or none of them, in place of `places`."""

    names: list[str]
    places: list[int]
    scale: Scale
    readout: np.ndarray
    limits: tuple[float, float] = _REAL
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Priors:
    """A model's `Prior`, not yet `located` on its data, with what is needed to print it."""

    prepared: Prepared
    prior: Prior
    sds: np.ndarray  # of the standardised coefficients, by default
    own: dict[str, str]
    defaults: dict[str, str]  # those that are set by name, as the user's are

    def table(self, centre: np.ndarray) -> pd.DataFrame:
        prepared, rows = self.prepared, self.defaults | self.own
        labels = coefficient_names(prepared)
        for each in self.prior.neutral:
            size, weight = len(each.places), each.concentration
            law = "Beta(1/3, 1/3)" if size == 1 else f"Dirichlet({weight:g}, ...)"
            part = labels[each.places[0]].removesuffix(": Intercept").split("[")[0]
            rows[f"{part}: Intercept"] = f"{law} on the shares at average covariates"
        # A coefficient is its standardised value times this, less any centring.
        units = np.diag(prepared.to_coefficients @ np.asarray(self.prior.to_theta))
        for j in np.flatnonzero(self.prior.precision):
            mean = 0 if abs(centre[j]) < 1e-10 else centre[j] * units[j]
            where = " at average covariates" if labels[j].endswith(": Intercept") else ""
            rows[labels[j]] = f"Normal({mean:.4g}, {self.sds[j] * units[j]:.4g}){where}"
        order = sorted(rows, key=lambda name: labels.index(name) if name in labels else -1)
        source = ["given" if name in self.own else "default" for name in order]
        return pd.DataFrame({"prior": [rows[name] for name in order], "source": source}, order)  # pyright: ignore


def coefficient_names(prepared: Prepared) -> list[str]:
    return [f"{part}: {term}" for part, term in prepared.labels]


def read_priors(prepared: Prepared, given: Mapping[str, Any] | None) -> Priors:
    """Call it in float64."""
    if not isinstance(given, Mapping | None):
        raise InputError(
            f"priors={given!r} must be a dict of NumPyro distributions by name, such as "
            "{'prevalence': numpyro.distributions.Beta(2, 8)}."
        )
    given, to_theta = dict(given or {}), np.linalg.inv(prepared.to_standardised)
    own = given
    terms = zip(prepared.spec.random_columns, slope_scales(prepared), strict=True)
    defaults = {
        f"sd[{term.name}]": HalfNormal(1.5 / scale)
        for term, scale in terms
        if f"log_sd[{term.name}]: Intercept" not in given
    }
    given = defaults | given
    slots = list(_slots(prepared, to_theta, given)) if given else []
    known = [name for slot in slots for name in slot.names]
    if unknown := [name for name in given if name not in known]:
        raise InputError(
            f"priors= names {listing(unknown)}, which this model does not have. Its names are "
            f"{listing(known, 40)}."
        )
    sites, taken = [], {}
    for slot in (slot for slot in slots if given.keys() & set(slot.names)):
        if missing := [name for name in slot.names if name not in given]:
            raise InputError(f"priors= needs {listing(slot.names)} together. Add {missing[0]!r}.")
        if clash := [taken[place] for place in slot.places if place in taken]:
            raise InputError(
                f"priors= names both {clash[0]!r} and {slot.names[0]!r}, but one sets the other. "
                "Keep one."
            )
        taken |= dict.fromkeys(slot.places, slot.names[0])
        sites.append(_site(slot, [_checked(name, given[name], slot) for name in slot.names]))
    neutral = tuple(
        Neutral(tuple(places), factor.link)
        for factor in prepared.problem.structure.hidden
        if (places := _intercepts(prepared, factor)) and not taken.keys() & set(places)
    )
    sds = _default_sds(prepared)
    precision = sds**-2.0
    precision[[*taken, *(place for each in neutral for place in each.places)]] = 0
    arrays: Any = to_theta, prepared.to_standardised, np.zeros(len(sds)), precision
    shown = [{name: _shown(law) for name, law in laws.items()} for laws in (own, defaults)]
    prior = Prior(*arrays, neutral, tuple(sites), bool(prepared.spec.covariates))  # pyright: ignore
    return Priors(prepared, prior, sds, *shown)


def slope_scales(prepared: Prepared) -> np.ndarray:
    """The root mean square of each random term's covariate."""
    rows = prepared.problem.rows
    if rows.loading is None:
        return np.ones(len(prepared.spec.random_columns))
    return np.sqrt(rows.loading**2 @ rows.weight / rows.weight.sum())


def _default_sds(prepared: Prepared) -> np.ndarray:
    """For one standard deviation of a covariate, or for the whole step between hidden states."""
    outcome, sds = prepared.problem.structure.outcome, []
    for k, (part, basis) in enumerate(zip(prepared.parts, prepared.bases, strict=True)):
        slope = 2.5
        if isinstance(outcome, Amount) and k == outcome.scale_part:
            slope = 1.0
        elif isinstance(outcome, Amount) and k == outcome.part and outcome.family.support != "real":
            # A wider prior on a logarithm would let a rare state's mean run to absurd values.
            slope = 1.0
        hidden = {str(t) for t in part.terms.terms if set(term_variables(t)) & set(part.variants)}
        intercept = 5 if k in prepared.hidden_parts else 2.5
        if (random := prepared.spec.random) is not None and k in random.parts:
            intercept = 0.7  # for a correlation, close to the LKJ(2) prior
        sds.append(
            [
                intercept if owner == "1" else slope / 2 if owner in hidden else slope
                for owner in basis.encoding.owners
            ]
        )
    return prepared.per_coefficient(sds).astype(float)


def _intercepts(prepared: Prepared, factor: Hidden) -> list[int]:
    """Where a hidden variable's intercepts lie; nowhere if its formula has none."""
    if not prepared.parts[factor.parts[0]].terms.has_intercept:
        return []
    slices = prepared.problem.part_slices
    widths = [len(basis.centre) for basis in prepared.bases]
    return [j for k in factor.parts for j in range(slices[k].start, slices[k].stop, widths[k])]


def _slots(prepared: Prepared, to_theta: np.ndarray, given: Mapping[str, Any]) -> Iterator[_Slot]:
    """Every name, in an order in which each quantity depends only on those before it."""
    names, unit = coefficient_names(prepared), np.eye(len(to_theta))
    readout = prepared.to_coefficients @ to_theta
    slopes = {j: part for j, (part, term) in enumerate(prepared.labels) if term != "Intercept"}
    for part in dict.fromkeys(slopes.values()):
        rest = [j for j in slopes if slopes[j] == part and names[j] not in given]
        if rest and f"{part}: {_SLOPES}" not in names:
            yield _Slot([f"{part}: {_SLOPES}"], rest, Plain(), unit[rest])
    for j in [*slopes, *(j for j in range(len(names)) if j not in slopes)]:
        yield _Slot([names[j]], [j], Plain(), readout[[j]])
    yield from _share_slots(prepared, unit)
    outcome, slices = prepared.problem.structure.outcome, prepared.problem.part_slices
    if (random := prepared.spec.random) is not None:
        for term, part in zip(prepared.spec.random_columns, random.sds, strict=True):
            where = slices[part]
            yield _Slot([f"sd[{term.name}]"], [where.start], Logged(), readout[where], _POSITIVE)
    if isinstance(outcome, Amount) and outcome.scale_part is not None:
        where = slices[outcome.scale_part]
        if names[where] == ["scale: Intercept"]:
            yield _Slot(["scale"], [where.start], Logged(), readout[where], _POSITIVE)
    spec = prepared.spec
    if outcome is None or spec.family == "categorical":
        return
    where, matrix = slices[outcome.part], np.asarray(prepared.problem.rows.matrices[outcome.part])
    states = len(spec.trait.labels)
    if not spec.outcome_covariates and matrix.shape[:2] == (states, states):
        support = getattr(spec.family, "support", "share")
        limits = {"real": _REAL, "share": _UNIT}.get(support, _POSITIVE)
        means = np.array(outcome_layout(prepared)[0][:states])
        by_variant = means[np.argsort(outcome.variant[:: spec.corners])].tolist()
        places = list(range(where.start, where.stop))
        yield _Slot(by_variant, places, Means(outcome), matrix[..., 0] @ to_theta[where], limits)


def _share_slots(prepared: Prepared, unit: np.ndarray) -> Iterator[_Slot]:
    spec, hidden = prepared.spec, prepared.problem.structure.hidden
    everyone, count = np.ones_like(spec.compliers), len(spec.traits)
    traits = ["prevalence"] if count == 1 else [f"prevalence[{name}]" for name in spec.items]
    for name, factor, among in [
        *zip(spec.design.unknowns.values(), hidden[count:], [everyone] * len(hidden), strict=False),
        *zip(traits, hidden, [spec.compliers] * count, strict=False),
    ]:
        if places := _intercepts(prepared, factor):
            varies = len(prepared.bases[factor.parts[0]].centre) > 1
            scale = Shares(factor.link, factor.value, tuple(among.tolist()), varies)
            shape = () if len(places) == 1 else (len(places) + 1,)
            yield _Slot([name], places, scale, unit[places], _UNIT, shape)


def _checked(name: str, law: Any, slot: _Slot) -> Any:
    if not isinstance(law, Distribution):
        raise InputError(
            f"priors[{name!r}] is {law!r}. Give a NumPyro distribution, such as "
            "numpyro.distributions.Normal(0, 1)."
        )
    law = jax.tree.map(lambda leaf: np.array(leaf, float), law)
    on_simplex = law.support is constraints.simplex
    if (
        law.is_discrete
        or law.batch_shape
        or law.event_shape != slot.shape
        or (on_simplex != bool(slot.shape))
    ):
        need = f"a Dirichlet of {slot.shape[0]} shares" if slot.shape else "one continuous number"
        raise InputError(f"priors[{name!r}] is {_shown(law)}, but it must describe {need}.")
    ends = np.array(biject_to(law.support)(np.array([-30.0, 30.0])))
    if ends.min() < slot.limits[0] or ends.max() > slot.limits[1]:
        raise InputError(
            f"priors[{name!r}] is {_shown(law)}, but {name} lies from {slot.limits[0]} to "
            f"{slot.limits[1]}. Use a distribution on that range, or truncate this one."
        )
    return law


def _site(slot: _Slot, laws: list[Any]) -> Site:
    unbounded = [law.support is constraints.real for law in laws]
    sizes = np.linalg.norm(slot.readout[:, slot.places], axis=1)
    units: Any = np.where(np.repeat(unbounded, len(sizes) // len(laws)), sizes, 1.0)
    return Site(tuple(slot.places), slot.scale, tuple(laws), slot.readout, units)  # pyright: ignore


def _shown(law: Any) -> str:
    def number(value: Any) -> str:
        text = ", ".join(f"{own:.4g}" for own in np.ravel(value))
        return f"[{text}]" if np.ndim(value) else text

    inner = getattr(law, "base_dist", None)
    parts = [number(getattr(law, name)) for name in law.arg_constraints]
    if isinstance(inner, Distribution) and set(law.arg_constraints) <= {"low", "high"}:
        parts = [
            _shown(inner),
            *(f"{n}={v}" for n, v in zip(law.arg_constraints, parts, strict=True)),
        ]
    return f"{type(law).__name__}({', '.join(parts)})"
