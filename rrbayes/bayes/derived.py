"""Draws of effects, associations and random effects."""

from functools import partial
from itertools import combinations
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.populations import population
from rrbayes.assembly.prepare import Prepared
from rrbayes.bayes.at_draws import over_population, reweighted
from rrbayes.errors import InputError
from rrbayes.likelihood.joint import Problem, linear_predictors
from rrbayes.likelihood.padding import padded
from rrbayes.quantities import estimands
from rrbayes.quantities.effects import Comparison, Kind, counterfactual, effect_index
from rrbayes.quantities.prediction import shares_by_row
from rrbayes.running.precision import float64
from rrbayes.samplers.draws import map_draws
from rrbayes.samplers.reweighting import WINDOWS, pool_size


def _both_shares(
    marks: tuple[Array, Array],
    sides: list[Problem],
    step: Array,
    people: tuple[Any, Any, Any],
    theta: Array,
    number: Array,
) -> Array:
    weight = reweighted(*people, number)
    rows = (shares_by_row(linear_predictors(theta, own), own, *marks) for own in sides)
    return jax.numpy.stack([own @ (weight / step) / weight.sum() for own in rows])


@float64
def effects(
    prepared: Prepared, comparisons: list[Comparison], kind: Kind, theta: np.ndarray, seed: int
) -> pd.DataFrame:
    events, rng, found = prepared.spec.prevalences(), np.random.default_rng([seed, 1]), []
    marks, cluster = (
        (events.members[..., None], events.given[..., None]),
        prepared.by_respondent.rows.cluster,
    )
    for each in comparisons:
        sides = [counterfactual(prepared, changes) for changes in (each.treated, each.reference)]
        size = len(sides[0].rows.weight)
        step = np.ones(size) if each.step is None else padded(each.step, size, 1)
        people = (
            padded(prepared.respondents.counts, size),
            None if cluster is None else np.resize(cluster[0], (1, size)),
            rng.standard_normal(pool_size(size)),
        )
        kernel = Partial(_both_shares, marks, sides, step, people)
        a, b = map_draws(kernel, theta, noise=partial(rng.integers, 0, WINDOWS)).transpose(1, 0, 2)
        found.append(
            a - b
            if kind == "difference"
            else a / b * ((1 - b) / (1 - a) if kind == "odds_ratio" else 1)
        )
    return pd.DataFrame(np.hstack(found), columns=effect_index(comparisons, events.names))


def _associations(cells: Array, given: Array, _: Problem) -> estimands.Estimand:
    return estimands.associations(cells, given)


def associations(prepared: Prepared, theta: np.ndarray, seed: int) -> pd.DataFrame:
    pairs, cells = prepared.spec.pairs()
    kernel = Partial(_associations, cells, prepared.spec.compliers)
    found = over_population(kernel, prepared, population(prepared, None, None, None), theta, seed)
    found[:, len(pairs) :] = np.exp(found[:, len(pairs) :])
    names = [(kind, *pair) for kind in ("correlation", "odds_ratio") for pair in pairs]
    return pd.DataFrame(found, columns=pd.MultiIndex.from_tuples(names))


def _root(problem: Problem, theta: Array) -> Array:
    assert problem.structure.random is not None
    return problem.structure.random.root(linear_predictors(theta, problem))[..., 0]


@float64
def _roots(prepared: Prepared, theta: np.ndarray) -> np.ndarray:
    if prepared.spec.random is None:
        raise InputError("This model has no random effect. Add '+ (1 | group)' to its formula.")
    return map_draws(Partial(_root, prepared.problem), theta)


def group_sds(prepared: Prepared, theta: np.ndarray) -> pd.DataFrame:
    """Each random term's standard deviation, then the correlations within each bracket."""
    roots, terms = _roots(prepared, theta), prepared.spec.random_columns
    sds = np.linalg.norm(roots, axis=2)
    found = {term.name: own for term, own in zip(terms, sds.T, strict=True)}
    for (j, a), (k, b) in combinations(enumerate(terms), 2):
        if a.bracket == b.bracket:
            covariance = (roots[:, j] * roots[:, k]).sum(1)
            found[f"correlation[{a.name}, {b.name}]"] = covariance / (sds[:, j] * sds[:, k])
    return pd.DataFrame(found)


def group_effects(prepared: Prepared, theta: np.ndarray) -> pd.DataFrame:
    roots, terms = _roots(prepared, theta), prepared.spec.random_columns
    labels = [prepared.groups(term.group).categories for term in terms]
    ends = np.cumsum([len(prepared.setup.reach), *map(len, labels)])
    standard = np.split(theta, ends, axis=1)[1:-1]
    tables = {}
    for j, term in enumerate(terms):
        own = (k for k, other in enumerate(terms) if other.bracket == term.bracket)
        tables[term.name] = pd.DataFrame(
            sum(roots[:, j, k, None] * standard[k] for k in own), columns=labels[j]
        )
    return pd.concat(tables, axis=1, names=["term", "group"])
