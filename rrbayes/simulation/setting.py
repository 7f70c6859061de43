"""A population at one truth: every quantity's true value, and its Cramér-Rao bound."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.information import expected_information
from rrbayes.likelihood.problem import Problem
from rrbayes.quantities.catalogue import Catalogue
from rrbayes.quantities.estimands import Linearised, linearise
from rrbayes.running.programs import compiled
from rrbayes.simulation.population import StudyPopulation
from rrbayes.simulation.surveys import (
    CellSampler,
    RowSampler,
    cell_chances,
    cell_sampler,
    row_sampler,
)
from rrbayes.simulation.truth import Truth, read_truth

# Respondents drawn to integrate over an outcome whose values cannot be listed.
DRAWS = 2**18


@dataclass(frozen=True)
class Setting:
    """Under a prior, `theta` is None and there are no `values` or `bounds`."""

    population: StudyPopulation
    truth: Truth
    theta: np.ndarray | None
    cells: CellSampler | None
    values: dict[str, float]
    bounds: dict[str, float]  # for one respondent

    @classmethod
    def of(cls, population: StudyPopulation, given: Mapping[str, Any]) -> "Setting":
        catalogue = Catalogue.of(population.generating)
        truth, thetas, found = read_truth(given, catalogue, population.people)
        cells = cell_sampler(population, thetas)
        if truth.is_drawn:
            return cls(population, truth, None, cells, {}, {})
        both = found[0], _bounds(thetas[0], catalogue, population, cells)
        values, bounds = (dict(zip(catalogue.names, own, strict=True)) for own in both)
        return cls(population, truth, thetas[0], cells, values, bounds)

    def sampler(self, n: int) -> CellSampler | RowSampler:
        if self.cells is not None and self.cells.rows < n:
            return replace(self.cells, n=np.float64(n))
        return row_sampler(self.population, n)


@compiled
def _ingredients(
    theta: Array, catalogue: Catalogue, people: Problem, sampler: CellSampler | RowSampler | None
) -> tuple[Array, list[Linearised]]:
    over = people
    if isinstance(sampler, CellSampler):
        over = sampler.generating.with_rows(weight=cell_chances(theta, sampler.generating))
    elif sampler is not None:
        own = RowSampler(sampler.generating, None, sampler.rows)
        over = own.draw(jax.random.key(0), theta).problem
    information = expected_information(theta, over) / over.rows.weight.sum()
    return information, [linearise(theta, people, q.estimand) for q in catalogue.natural(people)]


def _bounds(
    theta: np.ndarray, catalogue: Catalogue, population: StudyPopulation, cells: CellSampler | None
) -> np.ndarray:
    """The least standard deviation of an unbiased estimate from one respondent, or NaN."""
    sampler, spec = cells, population.generating.spec
    if cells is None and (spec.outcome or spec.channels):
        sampler = row_sampler(population, DRAWS)
    found = _ingredients(jnp.asarray(theta), catalogue, population.people, sampler)
    information, natural = jax.tree.map(np.array, found)
    scale = np.sqrt(np.diag(information)) + 1e-300
    correlation = information / scale / scale[:, None]
    if np.linalg.matrix_rank(correlation, rtol=1e-11) < len(theta):
        return np.full(len(catalogue.names), np.nan)
    covariance = np.linalg.inv(correlation) / scale / scale[:, None]
    transform = np.array(catalogue.to_coefficients)
    coefficients = (transform @ covariance * transform).sum(1)
    pairs = zip(catalogue.natural(population.people), natural, strict=True)
    variances = [q.values(lambda *_, own=own: own.variance(covariance))[0] for q, own in pairs]
    return np.sqrt(np.concatenate([*variances, coefficients]))
