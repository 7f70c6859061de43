"""Draws of the random effects, and of their standard deviations."""

from itertools import combinations

import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.prepared import Prepared
from rrbayes.errors import InputError
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.running.precision import float64
from rrbayes.samplers.draws import map_draws


def _root(problem: Problem, theta: Array) -> Array:
    assert problem.structure.random is not None
    return problem.structure.random.root(linear_predictors(theta, problem))[..., 0]


@float64
def _roots(prepared: Prepared, theta: np.ndarray) -> np.ndarray:
    if not prepared.spec.random_terms:
        raise InputError("This model has no random effect. Add '+ (1 | group)' to its formula.")
    return map_draws(
        Partial(_root, prepared.problem.as_one_row()), theta[:, : prepared.problem.size]
    )


def sd_draws(prepared: Prepared, theta: np.ndarray) -> pd.DataFrame:
    """Each random term's standard deviation, then the correlations within each bracket."""
    roots, terms = _roots(prepared, theta), prepared.spec.random_columns
    sds = np.linalg.norm(roots, axis=2)
    found = {term.name: own for term, own in zip(terms, sds.T, strict=True)}
    for (j, a), (k, b) in combinations(enumerate(terms), 2):
        if a.bracket == b.bracket:
            covariance = (roots[:, j] * roots[:, k]).sum(1)
            found[f"correlation[{a.name}, {b.name}]"] = covariance / (sds[:, j] * sds[:, k])
    return pd.DataFrame(found)


def effect_draws(prepared: Prepared, theta: np.ndarray) -> pd.DataFrame:
    roots, terms = _roots(prepared, theta), prepared.spec.random_columns
    labels = [prepared.groups(term.group).categories for term in terms]
    ends = np.cumsum([prepared.problem.size, *map(len, labels)])
    standard = np.split(theta, ends, axis=1)[1:-1]
    tables = {}
    for j, term in enumerate(terms):
        own = (k for k, other in enumerate(terms) if other.bracket == term.bracket)
        tables[term.name] = pd.DataFrame(
            sum(roots[:, j, k, None] * standard[k] for k in own), columns=labels[j]
        )
    return pd.concat(tables, axis=1, names=["term", "group"])
