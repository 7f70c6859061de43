"""The Cramér-Rao bound of every quantity, from Fisher's information at the truth."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.core.estimands import Linearised, linearise
from rrbayes.core.information import expected_information
from rrbayes.core.likelihood import Problem
from rrbayes.studies.population import Population
from rrbayes.studies.quantities import Quantities
from rrbayes.studies.samplers import CellSampler, RowSampler, cell_chances, row_sampler

# Respondents drawn to integrate over an outcome whose values cannot be listed.
DRAWS = 2**18


@jax.jit
def _ingredients(
    theta: Array, quantities: Quantities, people: Problem, sampler: CellSampler | RowSampler | None
) -> tuple[Array, Linearised]:
    over = people
    if isinstance(sampler, CellSampler):
        over = sampler.generating.with_rows(weight=cell_chances(theta, sampler.generating))
    elif sampler is not None:
        own = RowSampler(sampler.generating, None, sampler.rows)
        over = own.draw(jax.random.key(0), theta).problem
    information = expected_information(theta, over) / over.rows.weight.sum()
    return information, linearise(quantities.natural(people), theta, people)


def unit_bounds(
    theta: np.ndarray, quantities: Quantities, population: Population, cells: CellSampler | None
) -> np.ndarray:
    """The least standard deviation of an unbiased estimate from one respondent, or NaN."""
    sampler = cells
    if cells is None and population.generating.spec.outcome is not None:
        sampler = row_sampler(population, DRAWS)
    found = _ingredients(jnp.asarray(theta), quantities, population.people, sampler)
    information, natural = jax.tree.map(np.array, found)
    scale = np.sqrt(np.diag(information)) + 1e-300
    correlation = information / scale / scale[:, None]
    if np.linalg.matrix_rank(correlation, rtol=1e-11) < len(theta):
        return np.full(len(quantities.names), np.nan)
    covariance = np.linalg.inv(correlation) / scale / scale[:, None]
    transform = np.array(quantities.to_coefficients)
    coefficients = (transform @ covariance * transform).sum(1)
    return np.sqrt(np.concatenate([natural.variance(covariance)[0], coefficients]))
