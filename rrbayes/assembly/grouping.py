"""Laying out the clusters and covariates of random effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rrbayes.assembly.specification import Specification
from rrbayes.data.columns import Column, in_use
from rrbayes.data.encoding import Encoding
from rrbayes.errors import FitError, InputError, listing
from rrbayes.likelihood.joint import Problem
from rrbayes.likelihood.padding import padded


def with_clusters(
    problem: Problem,
    spec: Specification,
    variables: Mapping[str, Column],
    slopes: tuple[Encoding, ...],
) -> Problem:
    rows, capacity = int(problem.used), len(problem.rows.weight)
    clusters, sizes = [], np.zeros(0)
    for column in spec.random_columns:
        codes = groups_of(spec.groupings[column.group], variables).codes.astype(np.int32)
        own = np.bincount(codes, problem.rows.weight[:rows])
        if len(own) < 2 or own.max() < 2:
            raise FitError(
                f"A random effect needs several groups of {column.group!r}, some with more than "
                "one answer. Remove it from the formula."
            )
        clusters.append(padded(codes + len(sizes), capacity))
        sizes = np.append(sizes, own)
    loading = loadings(slopes, variables, rows, capacity)
    problem = problem.with_rows(cluster=np.array(clusters), loading=loading)
    return replace(problem, cluster_sizes=padded(sizes, -(-len(sizes) // 64) * 64))


def between_groups(problem: Problem) -> tuple[np.ndarray, float]:
    """The part of the trait's columns' covariance that lies between a random intercept's groups.

    With it come the groups' degrees of freedom: their number less the columns that they decide.
    """
    rows, sizes = problem.rows, np.asarray(problem.cluster_sizes)
    assert rows.cluster is not None
    weighted = rows.matrices[0][0] * rows.weight
    totals = np.array([np.bincount(rows.cluster[0], own, len(sizes)) for own in weighted])
    between = totals / np.maximum(sizes, 1e-300) @ totals.T / sizes.sum()
    return between, max(np.count_nonzero(sizes) - np.trace(between), 1)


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
