"""Describing a fit to its reader: the summary, its notes and the EM trace."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from rrbayes.assembly.contradictions import contradictions
from rrbayes.assembly.prepare import Prepared
from rrbayes.assembly.specification import Specification
from rrbayes.by_moments.states import Moments, has_unconstrained
from rrbayes.errors import InputError, listing
from rrbayes.fitting.design_fit import misfit_facts, misfit_notes
from rrbayes.fitting.estimation import on_flat, state_chances
from rrbayes.likelihood.families import Family
from rrbayes.likelihood.joint import Problem
from rrbayes.notes import Concern, Note, remark
from rrbayes.quantities.catalogue import by_state, natural_names, natural_values
from rrbayes.quantities.effects import trait_covariates
from rrbayes.quantities.intervals import VANISHED
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.solvers.em import is_weak, neutral_start
from rrbayes.solvers.verdict import headings
from rrbayes.tables import Summary

if TYPE_CHECKING:
    from rrbayes.fitting.fit import Fit

_neutral_start = compiled(neutral_start)


def vanished_states(fit: "Fit") -> np.ndarray:
    """Whether each state of the trait has probability 0 for each respondent, [states, rows]."""
    chances = state_chances(fit.prepared, fit.solution.optimum.theta)
    return fit.prepared.spec.states.members @ chances < VANISHED


@float64
def limits_at_boundary(fit: "Fit") -> np.ndarray:
    """Where each coefficient on a flat direction is heading: ±inf, or NaN if nowhere."""
    prepared, optimum = fit.prepared, fit.solution.optimum
    neutral = np.array(_neutral_start(prepared.on_device, prepared.setup))
    traits = prepared.problem.part_slices[len(prepared.spec.trait_parts) - 1].stop
    return headings(optimum, prepared.to_coefficients, neutral, vanished_states(fit).any(), traits)


def design_conflicts(fit: "Fit") -> list[Note]:
    spec = fit.prepared.spec
    # A group that contradicts the design takes an unpenalised fit to the boundary.
    sides = spec.trait_sides if fit.status == "boundary" or fit.penalised else []
    return contradictions(fit.prepared.respondents, spec.design, sides)


def family_conflicts(
    prepared: Prepared, table: pd.DataFrame, prevalence: Callable[[], pd.DataFrame]
) -> list[Note]:
    """Whether a by-state `table`'s means, or the prevalence, are at odds with the moments'."""
    respondents, spec = prepared.respondents, prepared.spec
    if not isinstance(spec.family, Family) or not has_unconstrained(respondents, spec):
        return []
    moments, means = Moments(respondents, spec.design, spec.outcome), slice(len(spec.trait.labels))
    table, simple = table.iloc[means], moments.by_state().to_numpy()[means]
    if len(spec.responses) == 1:
        table = pd.concat([table, prevalence()])
        simple = np.vstack([simple, moments.prevalence().clip(0, 1)])
    fitted, se = table.to_numpy()[:, :2].T
    # Under the right family the fit is efficient, so the gap varies less than the moments do.
    gaps = np.nan_to_num(np.abs(fitted - simple[:, 0]) / (np.fmax(simple[:, 1], se) + 1e-300))
    if gaps.max() < 3:
        return []
    s = int(gaps.argmax())
    text = (
        f"The {spec.family.name} model of {spec.outcome!r} does not fit: {table.index[s]} = "
        f"{fitted[s]:.4g}, where moments give {simple[s, 0]:.4g} (se {simple[s, 1]:.2g}). "
    )
    return [Concern.MISFITTING_FAMILY.note(text + _causes_of_misfit(prepared))]


def _causes_of_misfit(prepared: Prepared) -> str:
    family = (
        "The hidden states absorb what a family misses, such as overdispersion, which biases "
        "their means and shares. Use a wider family, or rb.moments."
    )
    omitted = sorted(prepared.spec.outcome_covariates - set(trait_covariates(prepared)))
    if not omitted:
        return family
    return (
        f"The model takes the trait to be unrelated to {listing(omitted)}, so first add that to "
        f"the trait's formula. If the gap stays, the family may be too narrow. {family}"
    )


def notes(fit: "Fit") -> list[Note]:
    prepared, found = fit.prepared, design_conflicts(fit)
    if fit.status == "boundary":
        loose = prepared.labels[on_flat(prepared, fit.solution.optimum)]
        text = (
            "The maximum lies on the boundary, where a probability or rate is exactly 0 or 1, so "
            f"{listing(f'{part}: {term}' for part, term in loose)} has no finite estimate. "
            "Natural-scale intervals stay valid; a difference's is that of the unconstrained one."
        )
        found.append(Concern.BOUNDARY.note(text))
    if prepared.spec.outcome is not None:
        table = by_state(fit.delta, 0.95)
        found += family_conflicts(prepared, table, fit.prevalence)
        if blank := list(table.query("estimate.isna()").index):
            text = f"{listing(blank)}: not identified, as that state is empty."
            found.append(Concern.EMPTY_STATE.note(text))
    if prepared.spec.noncompliance:
        text = (
            "Prevalence is among those who comply with the device; nothing is known of the others."
        )
        found.append(remark(text))
    found += misfit_notes(fit.design_test)
    weak = is_weak(fit.solution.optimum, fit.setup.reach)
    if fit.status == "converged" and not fit.penalised and weak:
        profile = " or profile()" if prepared.respondents.sample is None else ""
        text = (
            "The answers say little about some coefficients, so their Wald intervals are rough. "
            f'Prefer the natural-scale tables{profile}, or fit with prior="weak".'
        )
        found.append(Concern.WEAK_FIT.note(text))
    if fit.penalised:
        text = (
            "Estimates are posterior modes under the default priors of model.sample. Intervals of "
            "coefficients and effects undo the prior's pull on the slopes, so they are lopsided."
        )
        found.append(remark(text))
    return found


def model_facts(spec: Specification) -> dict[str, str]:
    links = dict.fromkeys(factor.link.name for factor in spec.traits)
    facts = {"trait": f"{'; '.join(spec.formulas)} ({', '.join(links)})"}
    if spec.outcome is not None:
        facts["outcome"] = f"{spec.outcome_text} ({getattr(spec.family, 'name', spec.family)})"
    if len(spec.outcome_terms) > 1:
        facts["scale"] = f"log {getattr(spec.family, 'scale', '')} ~ {spec.outcome_terms[1].text}"
    return {**facts, "design": spec.design.description}


def summary(fit: "Fit", level: float) -> Summary:
    prepared = fit.prepared
    facts = {
        **model_facts(prepared.spec),
        **prepared.facts(),
        "status": f"{fit.status} after {int(fit.solution.optimum.steps)} steps",
        "intervals": f"{100 * level:g}%",
    }
    spec = prepared.spec
    if prepared.respondents.sample is None:
        facts["log-likelihood"] = f"{fit.loglik:.2f} (AIC {fit.aic:.2f}, BIC {fit.bic:.2f})"
    facts |= misfit_facts(fit.design_test)
    tables = {
        f"Prevalence{' among compliers' * bool(spec.noncompliance)}": fit.prevalence(level=level)
    }
    if spec.design.unknowns:
        tables["Unknown rates"] = fit.unknowns(level=level)
    if spec.has_one_compliance:
        tables["Shares of everyone"] = fit.compliance(level=level)
    if spec.group is not None:
        tables["Standard deviation between groups"] = fit.group_sd(level=level)
    if fit.status == "boundary" and has_unconstrained(prepared.respondents, spec):
        tables["Unconstrained (moment) estimate"] = fit.unconstrained(level=level)
    if prepared.spec.outcome is not None:
        tables[f"{prepared.spec.outcome} by hidden state"] = by_state(fit.delta, level)
    tables["Coefficients (link scale)"] = fit.coefficient_table(level=level)
    return Summary("Randomized-response fit", facts, tables, fit.notes)


@compiled
def _along(path: jax.Array, problem: Problem, marks: tuple[jax.Array, ...]) -> jax.Array:
    return jax.lax.map(lambda theta: natural_values(theta, problem, *marks), path)


@float64
def trace(fit: "Fit") -> pd.DataFrame:
    prepared, path = fit.prepared, fit.solution.path
    if path is None:
        raise InputError('Only plain EM keeps its iterates. Fit with method="em".')
    names, places, marks = natural_names(prepared)
    natural = np.array(_along(path, prepared.on_device, marks))[:, places]
    table = np.column_stack([fit.solution.values, natural, path @ prepared.to_coefficients.T])
    names = [
        "log_posterior" if fit.penalised else "loglik",
        *names,
        *map(": ".join, prepared.labels),
    ]
    return pd.DataFrame(table, columns=pd.Index(names)).rename_axis("iteration")
