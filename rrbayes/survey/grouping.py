"""Laying out the clusters and covariates of random effects."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from rrbayes.core.likelihood import Problem
from rrbayes.errors import FitError, InputError, listing
from rrbayes.survey.padding import padded
from rrbayes.survey.specification import Specification
from rrbayes.tabular.columns import Column, in_use
from rrbayes.tabular.encoding import Encoding


def with_clusters(
    problem: Problem,
    spec: Specification,
    variables: Mapping[str, Column],
    slopes: tuple[Encoding, ...],
) -> Problem:
    rows, capacity = int(problem.used), len(problem.rows.weight)
    clusters, sizes = [], np.zeros(0)
    for column in spec.random_columns:
        codes = groups_of(variables[column.group]).codes.astype(np.int32)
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


def groups_of(values: Column) -> pd.Categorical:
    return in_use(pd.Categorical(values))
