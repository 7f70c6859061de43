"""What a reader of a fit must know, and the path that plain EM took to it."""

import jax
import pandas as pd

from rrbayes.assembly.contradictions import contradictions
from rrbayes.assembly.populations import population
from rrbayes.by_moments.family_check import family_conflicts
from rrbayes.errors import InputError, listing
from rrbayes.fitting.design_fit import FitTest, misfit_notes
from rrbayes.fitting.estimate import Maximum
from rrbayes.likelihood.problem import Problem
from rrbayes.notes import Concern, Note, remark
from rrbayes.quantities.catalogue import Catalogue, Shares, all_values, outcome_by_state
from rrbayes.running.programs import compiled
from rrbayes.solvers.em import is_weak


def design_conflicts(fit: Maximum) -> list[Note]:
    spec = fit.prepared.spec
    # A group that contradicts the design takes an unpenalised fit to the boundary.
    sides = spec.trait_sides if fit.delta.at_boundary or fit.is_penalised else []
    return contradictions(fit.prepared.respondents, spec.design, sides)


def fit_notes(fit: Maximum, test: FitTest | None) -> list[Note]:
    prepared, found = fit.prepared, design_conflicts(fit)
    if fit.delta.at_boundary:
        loose = prepared.labels[fit.delta.loose]
        text = (
            "The maximum lies on the boundary, where a probability or rate is exactly 0 or 1, so "
            f"{listing(f'{part}: {term}' for part, term in loose)} has no finite estimate. "
            "Natural-scale intervals stay valid; a difference's is that of the unconstrained one."
        )
        found.append(Concern.BOUNDARY.note(text))
    if prepared.spec.outcome is not None:
        table = outcome_by_state(prepared).table(fit.delta, 0.95)
        shares = Shares(prepared.spec.states.prevalences(), population(prepared))
        found += family_conflicts(prepared, table, lambda: shares.table(fit.delta, 0.95))
        if blank := list(table.query("estimate.isna()").index):
            text = f"{listing(blank)}: not identified, as that state is empty."
            found.append(Concern.EMPTY_STATE.note(text))
    if prepared.spec.states.noncompliance:
        text = (
            "Prevalence is among those who comply with the device; nothing is known of the others."
        )
        found.append(remark(text))
    found += misfit_notes(test)
    weak = is_weak(fit.optimum, prepared.setup.reach)
    if not fit.delta.at_boundary and not fit.is_penalised and weak:
        profile = " or profile()" if prepared.respondents.sample is None else ""
        text = (
            "The answers say little about some coefficients, so their Wald intervals are rough. "
            f'Prefer the natural-scale tables{profile}, or fit with prior="weak".'
        )
        found.append(Concern.WEAK_FIT.note(text))
    if fit.is_penalised:
        text = (
            "Estimates are posterior modes under the default priors of model.sample. Intervals of "
            "coefficients and effects undo the prior's pull on the slopes, so they are lopsided."
        )
        found.append(remark(text))
    return found


@compiled
def _along(path: jax.Array, problem: Problem, catalogue: Catalogue) -> jax.Array:
    return jax.lax.map(lambda theta: all_values(theta, problem, catalogue), path)


def trace(fit: Maximum) -> pd.DataFrame:
    if fit.solution.path is None:
        raise InputError('Only plain EM keeps its iterates. Fit with method="em".')
    catalogue = Catalogue.of(fit.prepared)
    values = fit.prepared.exact.run(_along, fit.solution.path, catalogue)
    table = pd.DataFrame(values, columns=pd.Index(catalogue.names)).rename_axis("iteration")
    table.insert(0, "log_posterior" if fit.is_penalised else "loglik", fit.solution.values)
    return table
