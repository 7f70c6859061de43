"""The commands for randomized-response surveys."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import rrbayes as rb
from rrbayes.cli import expressions, figures, options
from rrbayes.cli.options import USUAL_READING, Json, Level, Plot, Reading, Save, Several
from rrbayes.errors import InputError, check_level

Family = Literal[
    "poisson", "negative_binomial", "normal", "lognormal", "gamma", "bernoulli", "categorical"
]


def fit(
    file: Path,
    formula: str,
    /,
    *,
    design: list[str],
    answers: str | None = None,
    by: Several = None,
    link: Literal["logit", "probit", "cloglog", "cauchit", "ordinal"] = "logit",
    outcome: str | None = None,
    family: Family | None = None,
    scale: str | None = None,
    counts: str | None = None,
    weights: str | None = None,
    strata: str | None = None,
    clusters: str | None = None,
    prior: Literal["weak"] | None = None,
    bayes: Annotated[bool, Parameter(show_default=False)] = False,
    seed: int | None = None,
    level: Level = 0.95,
    json: Json = False,
    plot: Plot = None,
    save: Save = None,
    reading: Reading = USUAL_READING,
) -> None:
    """Estimate a sensitive trait's prevalence and correlates from randomized answers.

    `rrbayes fit survey.xlsx "cheated ~ age + sex" --design "crosswise(p_unrelated_yes=0.25)"`

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Stata, SPSS or Parquet file with one respondent a row.
    formula
        The column of answers, and any covariates of the true trait: `cheated ~ age + sex`.
    design
        A design of `rb.designs`, such as `warner(p_statement=0.7)` or
        `forced_response(p_forced_yes=1/6, p_forced_no=1/6)`. A probability may be a column's name
        or `unknown()`. Repeat it for several questions.
    answers
        What recorded values mean, unless 0/1 or the design's words: `{1: yes, 2: no, 9: None}`.
    by
        Also give the prevalence in each group of these covariates.
    link
        Between the covariates and the trait's probability.
    outcome
        A variable that depends on the true trait: `years ~ cheated`.
    family
        The outcome's law.
    scale
        A formula for the log of the outcome's scale: `~ cheated`.
    counts
        The column that says how many respondents each row stands for.
    weights
        The column of sampling weights.
    strata
        The column of strata.
    clusters
        The column of first-stage sampling units.
    prior
        A weak prior keeps coefficients finite when the answers say little.
    bayes
        Sample the posterior, in place of maximum likelihood.
    seed
        Of the posterior's draws.
    """
    check_level(level)
    options.check_outputs(plot, save)
    sampling = {"weights": weights, "strata": strata, "clusters": clusters}
    if bayes:
        options.refuse_unused("does not apply to --bayes", prior=prior, **sampling)
    else:
        options.refuse_unused("needs --bayes", seed=seed)
    designs = [expressions.design(text) for text in design]
    model = rb.Model(
        formula if "~" in formula else f"`{formula}` ~ 1",
        designs if len(designs) > 1 else designs[0],
        outcome=outcome,
        family=family,
        link=link,
        scale=scale,
        answers=None if answers is None else expressions.answers(answers),
    )
    named = [*model.spec.columns, counts, *sampling.values(), *(by or ())]
    data = reading.open(file, list(filter(None, named)))
    if bayes:
        result = model.sample(data, counts=counts, seed=seed)
    else:
        survey = rb.Survey(weights=weights, strata=strata, clusters=clusters)
        is_complex = any(name is not None for name in sampling.values())
        result = model.fit(data, counts=counts, survey=survey if is_complex else None, prior=prior)
    summary = result.summary(level=level)
    if by:
        first, *rest = summary.tables.items()
        groups = (f"{first[0]} by group", result.prevalence(by, level=level))
        summary = replace(summary, tables=dict([first, groups, *rest]))
    loglik = {} if bayes else {"loglik": result.loglik}  # pyright: ignore
    options.print_summary(summary, json, n=result.n, status=result.status, **loglik)
    if save is not None:
        rb.save(result, save, level=level)
    if plot is not None:
        figures.fit(result, by, level, plot)


def power(
    *,
    design: list[str],
    prevalence: Annotated[list[float], Parameter(consume_multiple=True)],
    n: int | None = None,
    power: float | None = None,
    null: float | None = None,
    alpha: float = 0.05,
    alternative: Literal["two-sided", "greater", "less"] = "two-sided",
    method: Literal["analytic", "exact", "simulation"] = "analytic",
    json: Json = False,
    plot: Plot = None,
) -> None:
    """Find the sample size that a survey needs, or the power that it has.

    `rrbayes power --design "warner(p_statement=0.7)" --prevalence 0.1`

    Parameters
    ----------
    design
        As for `rrbayes fit`. Repeat it if two groups have different designs.
    prevalence
        The true prevalence, or those of two groups to compare.
    n
        Give the power with this many respondents (in each group).
    power
        Give the sample size that has this power, 0.8 by default.
    null
        The prevalence that is tested, 0 by default.
    alpha
        The test's level.
    alternative
        For two groups, "greater" means that the first is.
    method
        The normal approximation, a sum over every possible result, or simulated surveys.
    """
    options.check_outputs(plot)
    designs = [expressions.design(text) for text in design]
    if not len(designs) <= len(prevalence) <= 2:
        raise InputError("Give one --prevalence or two, and one --design for both or one for each.")
    if len(prevalence) == 1:
        plan = rb.planning.prevalence(
            designs[0], prevalence[0], null=null or 0.0, alpha=alpha, alternative=alternative
        )
    else:
        options.refuse_unused("does not apply to a difference between groups", null=null)
        both = [designs[0], designs[-1]]
        plan = rb.planning.difference(both, prevalence, alpha=alpha, alternative=alternative)
    if n is None:
        found = plan.sample_size(0.8 if power is None else power, method)
    else:
        options.refuse_unused("follows from --n", power=power)
        found = plan.power(n, method)
    options.print_summary(found.summary(), json, n=found.n, power=found.power)
    if plot is not None:
        figures.power(plan, 0.8 if power is None else power, plot)
