"""Describing a fit to its reader: the summary, its notes and the EM trace."""

from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from rrbayes.core import estimands
from rrbayes.core.fitting import neutral_start
from rrbayes.core.intervals import VANISHED
from rrbayes.core.likelihood import Problem, linear_predictors, log_prior_state
from rrbayes.core.verdict import headings
from rrbayes.errors import InputError, listing
from rrbayes.precision import float64
from rrbayes.survey.contradictions import contradictions
from rrbayes.survey.estimation import on_flat
from rrbayes.survey.natural import outcome_layout
from rrbayes.survey.specification import Specification
from rrbayes.tables import Summary

if TYPE_CHECKING:
    from rrbayes.survey.fit import Fit

_neutral_start = jax.jit(neutral_start)


@jax.jit
def _state_chances(theta: jax.Array, problem: Problem) -> jax.Array:
    return jax.numpy.exp(log_prior_state(linear_predictors(theta, problem), problem))


@float64
def vanished_states(fit: "Fit") -> np.ndarray:
    """Whether each state of the trait has probability 0 for each respondent, [states, rows]."""
    prepared = fit.prepared
    chances = np.array(_state_chances(fit.solution.optimum.theta, prepared.on_device))
    rows = np.arange(len(prepared.respondents.counts)) if prepared.cell is None else prepared.cell
    return (prepared.spec.states.members @ chances)[:, rows] < VANISHED


@float64
def limits_at_boundary(fit: "Fit") -> np.ndarray:
    """Where each coefficient on a flat direction is heading: ±inf, or NaN if nowhere."""
    prepared, optimum = fit.prepared, fit.solution.optimum
    neutral = np.array(_neutral_start(prepared.on_device, prepared.setup))
    traits = prepared.problem.part_slices[len(prepared.spec.trait_parts) - 1].stop
    return headings(optimum, prepared.to_coefficients, neutral, vanished_states(fit).any(), traits)


def design_conflicts(fit: "Fit") -> list[str]:
    respondents, design = fit.prepared.respondents, fit.prepared.spec.design
    overall = contradictions(respondents, design)
    if overall or fit.status != "boundary":
        return overall
    return contradictions(
        respondents, design, vanished_states(fit), " of the groups at the boundary"
    )


def notes(fit: "Fit") -> list[str]:
    prepared, found = fit.prepared, design_conflicts(fit)
    if fit.status == "boundary":
        loose = prepared.labels[on_flat(prepared, fit.solution.optimum)]
        found.append(
            "The maximum lies on the boundary, where a probability or rate is exactly 0 or 1, so "
            f"{listing(f'{part}: {term}' for part, term in loose)} has no finite estimate. "
            "Natural-scale intervals stay valid."
        )
        if prepared.spec.outcome is not None:
            table = fit.by_state()
            if blank := list(table.index[table["estimate"].isna()]):
                found.append(f"{listing(blank)}: not identified, as that state is empty.")
    if fit.penalised:
        found.append(
            "Estimates are posterior modes under a weak prior: normal on standardised "
            "coefficients, sd 5 for intercepts and 2.5 for slopes (0.5 for slopes of a log scale)."
        )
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
        **prepared.respondents.facts(),
        "status": f"{fit.status} after {int(fit.solution.optimum.steps)} steps",
        "log-likelihood": f"{fit.loglik:.2f} (AIC {fit.aic:.2f}, BIC {fit.bic:.2f})",
        "intervals": f"{100 * level:g}%",
    }
    tables = {"Prevalence": fit.prevalence(level=level)}
    if fit.status == "boundary" and prepared.respondents.unbiased is not None and fit.n > 1:
        tables["Unconstrained (moment) estimate"] = fit.unconstrained(level=level)
    if prepared.spec.outcome is not None:
        tables[f"{prepared.spec.outcome} by hidden state"] = fit.by_state(level=level)
    tables["Coefficients (link scale)"] = fit.coefficient_table(level=level)
    return Summary("Randomized-response fit", facts, tables, fit.notes)


@jax.jit
def _along(
    path: jax.Array, problem: Problem, members: jax.Array, given: jax.Array, states: jax.Array
) -> list[jax.Array]:
    wanted = [estimands.shares(members, given)]
    if problem.structure.outcome is not None:
        wanted.append(estimands.outcome_by_state(states, problem))
    return jax.lax.map(
        lambda theta: [estimands.evaluate(each, theta, problem) for each in wanted], path
    )


@float64
def trace(fit: "Fit") -> pd.DataFrame:
    prepared, path, values = fit.prepared, fit.solution.path, fit.solution.values
    if path is None:
        raise InputError('Only plain EM keeps its iterates. Fit with method="em".')
    events, states = prepared.spec.prevalences(), prepared.spec.states
    found = _along(
        path, prepared.on_device, events.members, events.given, states.members * states.given
    )
    table = {"log_posterior" if fit.penalised else "loglik": values}
    table |= dict(zip(events.names, np.array(found[0]).T, strict=True))
    if prepared.spec.outcome is not None:
        names, places = outcome_layout(prepared)
        by_state = np.array(found[1]).reshape(len(path), len(states.names), -1)[..., 1:]
        table |= dict(zip(names, by_state.reshape(len(path), -1)[:, places].T, strict=True))
    table |= {
        f"{part}: {term}": own
        for (part, term), own in zip(
            prepared.labels, prepared.to_coefficients @ path.T, strict=True
        )
    }
    return pd.DataFrame(table).rename_axis("iteration")
