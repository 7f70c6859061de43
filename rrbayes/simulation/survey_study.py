"""`simulate`: a grid of models, truths and sample sizes, turned into scenarios and run."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any

from rrbayes.errors import InputError, check_integer, check_level, check_option, listing
from rrbayes.model import Model
from rrbayes.quantities.catalogue import Catalogue
from rrbayes.running.precision import float64
from rrbayes.simulation.bayes_estimator import Bayes
from rrbayes.simulation.custom import custom
from rrbayes.simulation.estimators import Configured, Context, Estimator, moments
from rrbayes.simulation.ml_estimator import maximum_likelihood
from rrbayes.simulation.population import (
    Covariates,
    populate,
    read_covariates,
)
from rrbayes.simulation.runner import check_run, run_study
from rrbayes.simulation.scenario import SurveyScenario
from rrbayes.simulation.scenario_grid import labelled, several, sizes, truth_grid
from rrbayes.simulation.setting import Setting
from rrbayes.simulation.study import Study
from rrbayes.simulation.truth import by_coefficient, is_prior, shown

Binder = Callable[[Context], Estimator]
Choice = str | Configured | Callable[..., Any]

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
        ``"prevalence"``, ``"mean[1]"``, ``"scale"``, or a coefficient such as ``"trait: age"``. A
        list of values makes a grid, as does a list of such dicts. A NumPyro distribution is drawn
        anew for each replicate.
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
        Whether a long study shows a progress bar.
    """
    check_run(replicates, seed)
    check_level(level)
    if chunk is not None:
        check_integer("chunk", chunk)
    models = labelled("model", model, Model)
    sources = {(): None} if generating is None else labelled("generating", generating, Model)
    truths, binders, ns = truth_grid(truth), _binders(estimators), sizes(n)
    specs = [each.spec for each in (*models.values(), *sources.values()) if each is not None]
    table, scenarios = read_covariates(covariates, specs, seed), []
    for (label, fitted), (origin, source) in itertools.product(models.items(), sources.items()):
        named = [name for _, values in truths for name in values]
        population = populate((source or fitted).spec, fitted.spec, table, named)
        known = Catalogue.of(population.fitted)
        for place, values in truths:
            setting = Setting.of(population, values)
            point = {name: shown(v) if is_prior(v) else v for name, v in place.items()}
            for size in ns:
                context = Context(population.fitted, known, population.frame, size, level)
                bound = {name: bind(context) for name, bind in binders.items()}
                wanted = _choose(
                    quantities, [*known.shares.names, *by_coefficient(values, known)], bound
                )
                labels = dict([*label, *origin, *point.items()], n=size)
                scenarios.append(
                    SurveyScenario(
                        labels, fitted.spec, setting, context, bound, wanted, seed, chunk
                    )
                )
    facts = {}
    for prefix, group in [("", models), ("generating ", sources)]:
        for label, each in group.items():
            own = {} if each is None else each.spec.facts()
            tag = "".join(f" ({name})" for _, name in label)
            facts |= {f"{prefix}{name}{tag}": text for name, text in own.items()}
    shared = {name: value for name, value in truths[0][1].items() if name not in truths[0][0]}
    if shared:
        facts["truth"] = ", ".join(f"{name} = {shown(value)}" for name, value in shared.items())
    facts |= {"intervals": f"{100 * level:g}%", "seed": str(seed)}
    return run_study(scenarios, replicates, facts, checkpoint, progress)


def _choose(
    wanted: Sequence[str] | None, usual: list[str], estimators: Mapping[str, Estimator]
) -> tuple[str, ...]:
    available = list(dict.fromkeys(q for each in estimators.values() for q in each.names))
    if wanted is None:
        usual = [*usual, *(q for each in estimators.values() for q in each.always)]
        wanted = [q for q in available if q in usual]
    wanted = list(wanted) if several(wanted) else [str(wanted)]
    for name in wanted:
        check_option("quantities", name, available)
    for name, each in estimators.items():
        if not set(each.names) & set(wanted):
            raise InputError(
                f"The estimator {name!r} gives none of the quantities [{listing(wanted)}]. Leave "
                f"it out, or add one of {listing(each.names)} to quantities=."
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
        if isinstance(choice, Configured):
            return choice.bind
        if isinstance(choice, Callable):
            return partial(custom, choice)
        check_option("estimators", choice, ESTIMATORS)
        return ESTIMATORS[choice]

    return {str(name): binder(choice) for name, choice in estimators.items()}
