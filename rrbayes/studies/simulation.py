"""`simulate`: a grid of models, truths and sample sizes, turned into scenarios and run."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from rrbayes.errors import InputError, check_integer, check_level, check_option, listing
from rrbayes.model import Model
from rrbayes.precision import float64
from rrbayes.studies.batches import lanes_for
from rrbayes.studies.bayes import Bayes
from rrbayes.studies.bound import unit_bounds
from rrbayes.studies.custom import custom
from rrbayes.studies.estimators import Context, Estimator, Method, moments
from rrbayes.studies.grids import labelled, sizes, truth_grid
from rrbayes.studies.maximum_likelihood import maximum_likelihood
from rrbayes.studies.population import (
    Covariates,
    Population,
    needed_columns,
    populate,
    read_covariates,
)
from rrbayes.studies.quantities import Quantities
from rrbayes.studies.results import Layout, Study
from rrbayes.studies.runner import check_run, run_study
from rrbayes.studies.samplers import cell_sampler, row_sampler
from rrbayes.studies.surveys import Replicate, SurveyScenario
from rrbayes.studies.truth import is_prior, read_truth
from rrbayes.survey.report import model_facts

Binder = Callable[[Context], Estimator]
Choice = str | Method | Callable[..., Any]

ESTIMATORS: dict[str, Binder] = {
    "moments": moments,
    "ml": maximum_likelihood,
    "ml_wald": partial(maximum_likelihood, wald=True),
    "bayes": Bayes().bind,
}


@float64
def simulate(
    model: Model | Mapping[str, Model],
    truth: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    n: int | Sequence[int],
    replicates: int = 1000,
    estimators: Choice | Sequence[Choice] | Mapping[str, Choice] = "ml",
    seed: int = 0,
    *,
    covariates: Covariates = None,
    generating: Model | Mapping[str, Model] | None = None,
    quantities: Sequence[str] | None = None,
    level: float = 0.95,
    checkpoint: str | PathLike[str] | None = None,
    chunk: int | None = None,
    progress: bool = True,
) -> Study:
    """Draw many surveys from a model, and apply each estimator to every one.

    Parameters
    ----------
    model
        The model to fit, or a dict of them by label, such as one for each design.
    truth
        Values that fix the generating model's parameters, by the names in a fit's tables:
        ``"prevalence"``, ``"mean[1]"``, or a coefficient such as ``"trait: age"``. A list of values
        makes a grid, as does a list of such dicts. A NumPyro distribution is drawn anew for each
        replicate.
    n
        Respondents in each survey, or a list of such sizes.
    replicates
        Surveys for each point of the grid.
    estimators
        A list, or a dict by label. "ml" is `Model.fit`, "ml_wald" the same fit with the interval
        estimate ± z se, "moments" is `moments`, and "bayes" is `Model.sample` (`Bayes` takes other
        priors). A JAX function takes a dict with one array for each column, and returns a dict that
        gives each quantity an estimate, ``(estimate, se)`` or ``(estimate, se, lower, upper)``.
    seed
        Replicate i depends on this and on i alone.
    covariates
        The population, whose rows each survey samples with replacement. It holds the formulas' and
        the design's columns. A function ``(rng, size) -> data frame`` is called once to make it.
    generating
        The model that makes the data, if it is not the fitted one, or a dict of them by label.
    quantities
        What to report. By default the prevalences, those in `truth`, and all that a function gives.
    level
        Of the intervals.
    checkpoint
        A folder in which to save progress. The same call resumes from it.
    chunk
        Replicates on each device at a time. The default suits the device.
    progress
        Whether a long study shows a progress bar on a terminal or in a notebook.
    """
    check_run(replicates, seed)
    check_level(level)
    if chunk is not None:
        check_integer("chunk", chunk)
    models = labelled("model", model, Model)
    sources = {(): None} if generating is None else labelled("generating", generating, Model)
    truths, binders, ns = truth_grid(truth), _binders(estimators), sizes(n)
    specs = [each.spec for each in (*models.values(), *sources.values()) if each is not None]
    table = read_covariates(covariates, seed)
    if (
        table is not None
        and not needed_columns(specs)
        and "categorical" not in [s.family for s in specs]
    ):
        raise InputError("covariates= is given, but no formula or design reads a column of it.")

    scenarios = []
    for (label, fitted), (origin, source) in itertools.product(models.items(), sources.items()):
        named = [name for _, values in truths for name in values]
        population = populate((source or fitted).spec, fitted.spec, table, named)
        for place, values in truths:
            labels = dict([*label, *origin, *place.items()])
            scenarios += _scenarios(
                labels, fitted, population, values, ns, binders, quantities, level, seed, chunk
            )
    facts = {}
    for prefix, group in [("", models), ("generating ", sources)]:
        for label, each in group.items():
            own = {} if each is None else model_facts(each.spec)
            tag = "".join(f" ({name})" for _, name in label)
            facts |= {f"{prefix}{name}{tag}": text for name, text in own.items()}
    shared = {name: value for name, value in truths[0][1].items() if name not in truths[0][0]}
    if shared:
        facts["truth"] = ", ".join(f"{name} = {_shown(value)}" for name, value in shared.items())
    facts |= {"intervals": f"{100 * level:g}%", "seed": str(seed)}
    return run_study(scenarios, replicates, facts, checkpoint, progress)


def _scenarios(
    labels: dict[str, Any],
    model: Model,
    population: Population,
    values: Mapping[str, Any],
    ns: list[int],
    binders: Mapping[str, Binder],
    wanted: Sequence[str] | None,
    level: float,
    seed: int,
    chunk: int | None,
) -> Iterator[SurveyScenario]:
    real, fitted = Quantities.of(population.generating), Quantities.of(population.fitted)
    truth, thetas, found = read_truth(values, real, population.people)
    cells = cell_sampler(population, thetas)
    true = dict(zip(real.names, found[0], strict=True))
    bounds = {}
    if not truth.is_drawn:
        bounds = dict(zip(real.names, unit_bounds(thetas[0], real, population, cells), strict=True))
    for n in ns:
        by_cell = cells is not None and cells.rows < n
        sampler = replace(cells, n=np.float64(n)) if by_cell else row_sampler(population, n)
        context = Context(population.fitted, fitted, population.frame, n, level)
        estimators = {name: bind(context) for name, bind in binders.items()}
        offered = {name: estimator.names for name, estimator in estimators.items()}
        chosen = _choose(wanted, values, fitted, offered)
        rows = [(name, q) for name, own in offered.items() for q in chosen if q in own]
        tested = fitted.share_names + fitted.coefficient_names
        layout = Layout(
            {**labels, "n": n},
            rows,
            None if truth.is_drawn else np.array([true.get(q, np.nan) for _, q in rows]),
            np.array([bounds.get(q, np.nan) for _, q in rows]) / np.sqrt(n),
            np.array([0 if q in tested else np.nan for _, q in rows]),
        )
        problem = population.fitted.problem
        width = max(len(problem.log_device) * len(fitted.coefficient_names), 4)
        lanes = chunk or lanes_for(max(sampler.rows, 16) * width)
        replicate = Replicate(
            chosen,
            tuple(tuple(own.index(q) for q in chosen if q in own) for own in offered.values()),
            np.uint64(seed),
            truth if truth.is_drawn else thetas[0],
            sampler,
            tuple(estimator.run for estimator in estimators.values()),
        )
        yield SurveyScenario(
            layout, model.spec, population, replicate, list(estimators.values()), lanes
        )


def _choose(
    wanted: Sequence[str] | None,
    truth: Mapping[str, Any],
    fitted: Quantities,
    offered: Mapping[str, tuple[str, ...]],
) -> tuple[str, ...]:
    available = list(dict.fromkeys(itertools.chain(*offered.values())))
    if wanted is None:
        whole = fitted.share_names + fitted.outcome_names
        own = [name for names in offered.values() if names[: len(whole)] != whole for name in names]
        wanted = [
            q
            for q in available
            if q in (*fitted.share_names, *truth, *own) or q not in fitted.names
        ]
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in wanted:
        check_option("quantities", name, available)
    for name, own in offered.items():
        if not set(own) & set(wanted):
            raise InputError(
                f"The estimator {name!r} gives none of the quantities [{listing(wanted)}]. Leave "
                f"it out, or add one of {listing(own)}."
            )
    return tuple(dict.fromkeys(wanted))


def _binders(estimators: Any) -> dict[str, Binder]:
    if not isinstance(estimators, Mapping):
        each = list(estimators) if isinstance(estimators, list | tuple) else [estimators]
        names = [
            e if isinstance(e, str) else getattr(e, "__name__", type(e).__name__) for e in each
        ]
        if len(set(names)) < len(names):
            raise InputError(
                f"The estimators {listing(names)} repeat a name. Pass a dict by label."
            )
        estimators = dict(zip(names, each, strict=True))
    if not estimators:
        raise InputError(f"estimators= is empty. Choose from {listing(ESTIMATORS)}.")

    def binder(choice: Any) -> Binder:
        if isinstance(choice, Method):
            return choice.bind
        if callable(choice):
            return partial(custom, choice)
        check_option("estimators", choice, ESTIMATORS)
        return ESTIMATORS[choice]

    return {str(name): binder(choice) for name, choice in estimators.items()}


def _shown(value: Any) -> str:
    if not is_prior(value):
        return f"{value:g}"
    given = (f"{name}={getattr(value, name)}" for name in value.arg_constraints)
    return f"{type(value).__name__}({', '.join(given)})"
