"""The user's own priors, by name, and the table of all that are in force."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution, biject_to, constraints

from rrbayes.assembly.prepared import Prepared
from rrbayes.assembly.prior_layout import Layout
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.factors import Amount, Hidden
from rrbayes.likelihood.posterior import Logged, Means, MeanShares, Prior, Scale, Site
from rrbayes.quantities.catalogue import OutcomeLayout

_REAL, _POSITIVE, _UNIT = (-np.inf, np.inf), (0, np.inf), (0, 1)
_SLOPES = "slopes"
# A prior with a smaller sd on a probability is informative. A uniform one has 0.29.
_INFORMATIVE_SD = 0.2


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

    layout: Layout
    prior: Prior
    own: dict[str, str]
    informed: dict[str, Hidden]  # the informative ones among those that set a share

    def table(self, centre: np.ndarray) -> pd.DataFrame:
        layout, default, rows = self.layout, self.prior.default, dict(self.own)
        labels = layout.prepared.coefficient_names
        # A coefficient is its standardised value times this, less any centring.
        units = np.diag(layout.prepared.to_coefficients @ layout.to_theta)
        pairs = zip(layout.prepared.parts, layout.prepared.bases, strict=True)
        parts = layout.prepared.per_coefficient([[p.label] * len(b.centre) for p, b in pairs])
        for each in default.shares:
            law = (
                f"Dirichlet({each.concentration:.3g}, ...)" if each.places[1:] else "Beta(1/2, 1/2)"
            )
            rows[f"{parts[each.places[0]]}: Intercept"] = f"{law} on the population's shares"
        for each in default.slopes:
            for j, scale in zip(each.places, each.scale[each.scale > 0], strict=True):
                rows[labels[j]] = f"tapered StudentT(2, 0, {scale:.3g}) per sd"
        columns = dict(zip(layout.log_sds, layout.prepared.spec.random_columns, strict=True))
        for j, scale in zip(default.log_sds, default.sd_scales, strict=True):
            rows[f"sd[{columns[j].name}]"] = f"HalfNormal({scale:.4g})"
        for j in np.flatnonzero(default.precision):
            mean = 0 if abs(centre[j]) < 1e-10 else centre[j] * units[j]
            where = " at average covariates" if labels[j].endswith(": Intercept") else ""
            rows[labels[j]] = f"Normal({mean:.4g}, {layout.normal_sds[j] * units[j]:.4g}){where}"
        order = sorted(rows, key=lambda name: labels.index(name) if name in labels else -1)
        source = ["given" if name in self.own else "default" for name in order]
        return pd.DataFrame({"prior": [rows[name] for name in order], "source": source}, order)  # pyright: ignore


def read_priors(prepared: Prepared, given: Mapping[str, Any] | None) -> Priors:
    """Call it in float64."""
    if not isinstance(given, Mapping | None):
        raise InputError(
            f"priors={given!r} must be a dict of NumPyro distributions by name, such as "
            "{'prevalence': numpyro.distributions.Beta(2, 8)}."
        )
    given = dict(given or {})
    labels = enumerate(prepared.labels)
    named = [
        j for j, (part, term) in labels if {f"{part}: {term}", f"{part}: {_SLOPES}"} & {*given}
    ]
    layout = Layout(prepared, named)
    slots = list(_slots(layout, given)) if given else []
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
    prior = Prior(layout.prior(taken), tuple(sites), bool(prepared.spec.covariates))
    informed = {
        name: factor
        for factor in prepared.problem.structure.hidden
        if (places := layout.intercepts(factor)) and set(places) <= taken.keys()
        for name in {taken[place] for place in places}
        if _is_informative(given[name], factor, name in prepared.coefficient_names)
    }
    return Priors(layout, prior, {name: _shown(law) for name, law in given.items()}, informed)


def _is_informative(law: Distribution, factor: Hidden, is_coefficient: bool) -> bool:
    draws: Any = law.sample(jax.random.key(0), (4000,))
    if is_coefficient:
        draws = np.exp(factor.link.log_probabilities(draws.reshape(1, 1, -1))[0, 1])
    return bool(np.std(np.array(draws), axis=0).max() < _INFORMATIVE_SD)


def _slots(layout: Layout, given: Mapping[str, Any]) -> Iterator[_Slot]:
    """Every name, in an order in which each quantity depends only on those before it."""
    prepared, to_theta = layout.prepared, layout.to_theta
    names, unit = prepared.coefficient_names, np.eye(len(to_theta))
    readout = prepared.to_coefficients @ to_theta
    intercepts = {
        j for factor in prepared.problem.structure.hidden for j in layout.intercepts(factor)
    }
    slopes = {
        j: part
        for j, (part, term) in enumerate(prepared.labels)
        if term != "Intercept" and j not in intercepts
    }
    for part in dict.fromkeys(slopes.values()):
        rest = [j for j in slopes if slopes[j] == part and names[j] not in given]
        if rest and f"{part}: {_SLOPES}" not in names:
            yield _Slot([f"{part}: {_SLOPES}"], rest, Scale(), unit[rest])
    for j in [*slopes, *(j for j in range(len(names)) if j not in slopes)]:
        yield _Slot([names[j]], [j], Scale(), readout[[j]])
    yield from _share_slots(layout, unit)
    outcome, slices = prepared.problem.structure.outcome, prepared.problem.part_slices
    if (random := prepared.problem.structure.random) is not None:
        for term, part in zip(prepared.spec.random_columns, random.sds, strict=True):
            where = slices[part]
            yield _Slot([f"sd[{term.name}]"], [where.start], Logged(), readout[where], _POSITIVE)
    if isinstance(outcome, Amount) and outcome.scale_part is not None:
        where = slices[outcome.scale_part]
        if names[where] == ["scale: Intercept"]:
            yield _Slot(["scale"], [where.start], Logged(), readout[where], _POSITIVE)
    spec = prepared.spec
    if (
        outcome is None
        or spec.support == "categories"
        or (random and outcome.part in random.targets)
    ):
        return
    where, matrix = slices[outcome.part], np.asarray(prepared.problem.rows.matrices[outcome.part])
    states = len(spec.states.trait.labels)
    if not spec.outcome_covariates and matrix.shape[:2] == (states, states):
        limits = {"real": _REAL, "binary": _UNIT}.get(str(spec.support), _POSITIVE)
        means = np.array(OutcomeLayout.of(prepared).names[:states])
        by_variant = means[np.argsort(outcome.variant[:: spec.states.event_outcomes])].tolist()
        places = list(range(where.start, where.stop))
        yield _Slot(by_variant, places, Means(outcome), matrix[..., 0] @ to_theta[where], limits)


def _share_slots(layout: Layout, unit: np.ndarray) -> Iterator[_Slot]:
    prepared = layout.prepared
    spec, hidden = prepared.spec, prepared.problem.structure.hidden
    everyone, count = np.ones_like(spec.states.compliers), len(spec.traits)
    traits = ["prevalence"] if count == 1 else [f"prevalence[{name}]" for name in spec.states.items]
    for name, factor, among in [
        *zip(spec.design.unknowns.values(), hidden[count:], [everyone] * len(hidden), strict=False),
        *zip(traits, hidden, [spec.states.compliers] * count, strict=False),
    ]:
        if places := layout.intercepts(factor):
            varies = len(prepared.bases[factor.parts[0]].centre) > 1
            scale = MeanShares(factor.link, factor.value, tuple(among.tolist()), varies)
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
