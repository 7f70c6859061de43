"""Laying out the clusters and covariates of random effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rrbayes.assembly.respondents import Respondents
from rrbayes.assembly.specification import Specification
from rrbayes.data import columns
from rrbayes.data.columns import Column, in_use
from rrbayes.data.encoding import Encoding
from rrbayes.errors import FitError, InputError, listing
from rrbayes.likelihood.chunks import padded
from rrbayes.likelihood.problem import Problem


def with_clusters(
    problem: Problem,
    spec: Specification,
    respondents: Respondents,
    variables: Mapping[str, Column],
    slopes: tuple[Encoding, ...],
) -> Problem:
    """`variables` are those of the problem's rows."""
    rows, capacity = int(problem.used), len(problem.rows.weight)
    clusters, weights = [], np.zeros(0)
    for column in spec.random_columns:
        names = spec.groupings[column.group]
        clusters.append(groups_of(names, variables).codes.astype(np.int32) + len(weights))
        members = groups_of(names, respondents.variables).codes
        weights = np.append(weights, _cluster_weights(column.group, members, respondents))
    loading = loadings(slopes, variables, rows, capacity)
    problem = problem.with_rows(cluster=padded(np.array(clusters), capacity), loading=loading)
    return replace(problem, cluster_weights=padded(weights, -(-len(weights) // 64) * 64))


def _cluster_weights(name: str, group: np.ndarray, respondents: Respondents) -> np.ndarray:
    sizes = np.bincount(group, respondents.counts)
    if len(sizes) < 2 or sizes.max() < 2:
        raise FitError(
            f"A random effect needs several groups of {name!r}, some with more than one answer. "
            "Remove it from the formula."
        )
    if (sample := respondents.sample) is None:
        return np.ones(len(sizes))
    if len(columns.distinct_rows([group, sample.design.unit], len(group))[1]) > len(sizes):
        raise InputError(
            f"Some groups of {name!r} span several of the survey's clusters or strata, which the "
            "design takes to be independent. Give rb.Survey units that hold whole groups."
        )
    # Within a group the weights then add up to its effective size, which leaves the sd unbiased.
    return np.bincount(group, sample.weights**2) / np.bincount(group, sample.weights)


def between_groups(problem: Problem) -> tuple[np.ndarray, float]:
    """The part of the columns' covariance that lies between the random intercepts' groups.

    With it come the groups' degrees of freedom: their number less the columns that they decide.
    """
    rows, random = problem.rows, problem.structure.random
    assert rows.cluster is not None
    assert random is not None
    sizes, between = np.bincount(rows.cluster[0], rows.weight), np.zeros((problem.size,) * 2)
    for part in random.targets:
        matrix, where = rows.matrices[part], problem.part_slices[part]
        totals = np.array([np.bincount(rows.cluster[0], x) for x in matrix.mean(0) * rows.weight])
        between[where, where] = totals / sizes @ totals.T / (matrix[:, 0] ** 2 @ rows.weight).mean()
    decided = max(np.diag(between)[problem.part_slices[part]].sum() for part in random.targets)
    return between, max(len(sizes) - decided, 1)


def loadings(
    slopes: tuple[Encoding, ...], data: Mapping[str, Column], rows: int, capacity: int
) -> np.ndarray | None:
    if not any(each.terms.variables for each in slopes):
        return None
    if wide := [each for each in slopes if len(each.names) > len(each.terms.terms)]:
        raise InputError(
            f"A random slope must be one column, but '{wide[0].terms.text}' makes "
            f"{listing(wide[0].names)}. Name numeric or two-level columns."
        )
    built = (values for each in slopes for values in each.columns(data, rows))
    return np.array([padded(np.broadcast_to(values[0], rows), capacity) for values in built])


def groups_of(names: Sequence[str], variables: Mapping[str, Column]) -> pd.Categorical:
    """Each row's group. Those of several columns, as in (1 | school:room), are labelled "3:b"."""
    each = [in_use(pd.Categorical(variables[name])) for name in names]
    if len(each) == 1:
        return each[0]
    combinations, codes = np.unique([own.codes for own in each], axis=1, return_inverse=True)
    complete = (combinations >= 0).all(0)
    parts = (own.categories[k] for own, k in zip(each, combinations[:, complete], strict=True))
    labels = [":".join(map(_label, group)) for group in zip(*parts, strict=True)]
    places = np.where(complete, complete.cumsum() - 1, -1)
    return pd.Categorical.from_codes(places[codes.ravel()], pd.Index(labels))


def _label(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
