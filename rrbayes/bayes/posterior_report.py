"""Describing a posterior: its summary, its sensitivity to the prior, and its form for ArviZ."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rrbayes.assembly.contradictions import contradictions
from rrbayes.assembly.identification import is_identified
from rrbayes.bayes import at_draws as quantities
from rrbayes.bayes import export, predictive
from rrbayes.bayes.named_priors import coefficient_names
from rrbayes.by_moments.states import has_unconstrained
from rrbayes.errors import InputError, check_integer, listing
from rrbayes.fitting.design_fit import misfit_facts, misfit_notes
from rrbayes.fitting.fit_report import family_conflicts, model_facts
from rrbayes.notes import Concern, Note, remark
from rrbayes.tables import Summary

if TYPE_CHECKING:
    from rrbayes.bayes.result import Posterior

# A shift, in posterior standard deviations, from which the prior is said to matter.
_SENSITIVE = 0.25


def design_conflicts(posterior: "Posterior") -> list[Note]:
    if not posterior.has_data:
        return []
    spec = posterior.prepared.spec
    return contradictions(posterior.prepared.respondents, spec.design, spec.trait_sides)


def notes(posterior: "Posterior") -> list[Note]:
    prepared = posterior.prepared
    found = [*posterior.run.notes(), *design_conflicts(posterior)]
    found += misfit_notes(posterior.design_test)
    if posterior.has_data and not is_identified(prepared):
        text = (
            "The answers alone cannot tell the prevalence from "
            f"{listing(prepared.spec.design.unknowns.values())}. The prior on "
            f"{listing(posterior.target.priors.informed)} identifies the model, so the results "
            "rest on that prior however large the survey is."
        )
        found.append(remark(text))
    if prepared.spec.outcome is not None:
        table = posterior.by_state()
        if posterior.has_data:
            found += family_conflicts(prepared, table, posterior.prevalence)
        if wild := list(table.query("not se < upper - lower").index):
            text = (
                f"{listing(wild)}: a few extreme draws rule the mean and se, as these data say "
                "little about that state. Report the interval and the median of the draws."
            )
            found.append(Concern.UNSTABLE_MEAN.note(text))
    return found


def summary(posterior: "Posterior", level: float) -> Summary:
    prepared, run = posterior.prepared, posterior.run
    facts = {
        **model_facts(prepared.spec),
        **prepared.facts(),
        **run.facts(),
        **misfit_facts(posterior.design_test),
        "seed": str(posterior.seed),
        "intervals": f"{100 * level:g}%, equal-tailed; estimate and se are the mean and sd",
    }
    among = " among compliers" * bool(prepared.spec.noncompliance)
    tables = {f"Prevalence{among}": posterior.prevalence(level=level)}
    if prepared.spec.has_one_compliance:
        tables["Shares of everyone"] = posterior.compliance(level=level)
    if prepared.spec.random is not None:
        tables["Standard deviation between groups"] = posterior.group_sd(level=level)
    if posterior.has_data and has_unconstrained(prepared.respondents, prepared.spec):
        tables["Unconstrained (moment) estimate"] = posterior.unconstrained(level=level)
    if prepared.spec.events:
        tables["Unknown probabilities of the design"] = posterior.unknowns(level=level)
    if prepared.spec.outcome is not None:
        tables[f"{prepared.spec.outcome} by hidden state"] = posterior.by_state(level=level)
    tables["Coefficients (link scale)"] = posterior.coefficient_table(level=level)
    tables["Priors"] = posterior.priors
    title = (
        f"Randomized-response {'posterior' if posterior.has_data else 'prior, without the data'}"
    )
    return Summary(f"FAILED: {title}" if run.faults else title, facts, tables, posterior.notes)


def sensitivity(posterior: "Posterior") -> pd.DataFrame:
    if not posterior.has_data:
        raise InputError("These are draws of the prior. Call sensitivity() on model.sample(data).")
    draws = posterior.draws
    table = pd.DataFrame({"estimate": draws.mean(), "se": draws.std()})
    for name, power in (("weaker_prior", 0.5), ("stronger_prior", 2.0)):
        # Reweighting the draws would fail just where the prior matters, so each is sampled anew.
        run, theta = posterior.target.sample(replace(posterior.settings, strict=False), power)
        table[name] = (
            np.nan if run.faults else replace(posterior, run=run, theta=theta).draws.mean()
        )
    moves = table[["weaker_prior", "stronger_prior"]].sub(table["estimate"], axis=0).abs()
    table["shift"] = moves.max(axis=1, skipna=False) / table["se"]
    return table.assign(sensitive=~(table["shift"] < _SENSITIVE))


def to_arviz(posterior: "Posterior", pointwise: bool, thin: int) -> Any:
    prepared, run, spec = posterior.prepared, posterior.run, posterior.prepared.spec
    check_integer("thin", thin, most=run.points.shape[1])

    def by_chain(values: Any) -> np.ndarray:
        values = np.asarray(values)
        return values.reshape(len(run.points), -1, *values.shape[1:])

    kept = np.arange(run.points.shape[1]) % thin == 0
    every = np.tile(kept, len(run.points))
    draws, theta = posterior.draws[every], posterior.theta[every]
    names = coefficient_names(prepared)
    stems: dict[str, list[str]] = {}
    for name in draws.columns.drop(names):
        stems.setdefault(name.split("[")[0], []).append(name)
    variables = {"coefficients": by_chain(draws[names])}
    coords: dict[str, Any] = {"coefficient": names}
    dims = {"coefficients": ["coefficient"]}
    for stem, own in stems.items():
        variables[stem] = by_chain(draws[stem if own == [stem] else own])
        if own != [stem]:
            dims[stem] = [dim := "state" if stem in ("mean", "variance") else f"{stem}_of"]
            coords[dim] = [name[len(stem) + 1 : -1] for name in own]

    main, stats = (
        ("posterior", "sample_stats") if posterior.has_data else ("prior", "sample_stats_prior")
    )
    groups = {main: variables, stats: {name: own[:, kept] for name, own in run.statistics.items()}}
    sharing = []
    if pointwise:
        predictive.check_fits_in_memory(prepared, len(theta), "Pass thin=, or pointwise=False.")
        who = predictive.respondent_rows(prepared)
        survey = predictive.replicated(prepared, theta, posterior.seed)
        drawn = predictive.as_columns(prepared, survey, labelled=False)
        groups[f"{main}_predictive"] = {name: by_chain(own) for name, own in drawn.items()}
        groups["observed_data"] = predictive.as_columns(
            prepared, predictive.observed(prepared), False
        )
        if posterior.has_data:
            # One variable for all that a respondent gave, as LOO leaves out whole respondents.
            logliks = quantities.pointwise(prepared, theta)[:, who]
            groups["log_likelihood"] = {spec.responses[0]: by_chain(logliks)}
            sharing = list(drawn)[1:]
        if clash := drawn.keys() & {*variables, *coords, "respondent", "chain", "draw"}:
            raise InputError(
                f"ArviZ needs the name {listing(clash)} for itself. Rename that column."
            )
        index = prepared.respondents.index[who]
        coords["respondent"] = (
            index.to_numpy() if index.is_unique and index.nlevels == 1 else np.arange(len(who))
        )
        dims |= {name: ["respondent"] for name in drawn}
    return export.to_arviz(groups, coords, dims, sharing)
