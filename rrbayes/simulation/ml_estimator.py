"""`Model.fit` and its tables on one sample of a batch."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag, solve_triangular

from rrbayes.assembly.identification import check_identified
from rrbayes.assembly.outline import Outline
from rrbayes.fitting.estimate import estimate, quick_estimate
from rrbayes.likelihood.factors import Amount
from rrbayes.numerics.arrays import STATIC
from rrbayes.numerics.short_axes import FEW, fold
from rrbayes.quantities.catalogue import Catalogue
from rrbayes.quantities.intervals import Estimates, extent_of
from rrbayes.simulation.estimators import Context, Estimator, Result, join
from rrbayes.simulation.surveys import Drawn
from rrbayes.solvers.verdict import Status
from rrbayes.tables import critical_value


def maximum_likelihood(context: Context, wald: bool = False) -> Estimator:
    prepared, spec = context.prepared, context.prepared.spec
    check_identified(prepared)
    rebased = bool(spec.covariates) or spec.support == "real"
    quick = _Fitter(False, wald, rebased, context.level, Outline.of(prepared), context.catalogue)
    estimator = Estimator(context.catalogue.names, quick, replace(quick, is_careful=True))
    return estimator._replace(upgrade=None) if prepared.can_overfit and not wald else estimator


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Fitter:
    is_careful: bool = field(metadata=STATIC)  # with restarts, verdicts and boundaries
    wald: bool = field(metadata=STATIC)
    rebased: bool = field(metadata=STATIC)
    level: float = field(metadata=STATIC)
    outline: Outline
    catalogue: Catalogue

    def __call__(self, sample: Drawn) -> Result:
        outline, singular = replace(self.outline, problem=sample.problem), jnp.array(False)
        if self.rebased:
            outline, singular = _rebase(outline)
        if (rows := outline.problem.rows).outcome is not None:
            singular |= jnp.equal(*extent_of(rows.outcome, rows.weight))
        found, unsure = (estimate(outline), False) if self.is_careful else quick_estimate(outline)
        delta, z = found.delta, critical_value(self.level)
        tables = [
            each.by_delta(delta, self.level) for each in self.catalogue.natural(outline.problem)
        ]
        if self.wald:
            tables = [
                Estimates(value, se, value - z * se, value + z * se) for value, se, *_ in tables
            ]
        status = jnp.where(singular, int(Status.UNIDENTIFIED), found.status)
        return Result(join(*tables, delta.coefficients(self.level)), status, unsure & ~singular)


def _rebase(outline: Outline) -> tuple[Outline, Array]:
    """With columns that are orthonormal on this sample, and whether any is constant or repeated."""
    problem = outline.problem
    rows, outcome = problem.rows, problem.structure.outcome
    share = rows.weight / rows.weight.sum()
    units = [jnp.ones(())] * len(rows.matrices)
    if isinstance(outcome, Amount) and outcome.family.support == "real":
        assert rows.outcome is not None
        units[outcome.part] = jnp.sqrt(share @ (rows.outcome - share @ rows.outcome) ** 2)

    matrices, projectors, reaches, backs, singular = [], [], [], [], jnp.array(False)
    for matrix, unit, columns in zip(rows.matrices, units, problem.structure.columns, strict=True):
        gram, identity = ((matrix * share) @ matrix.mT).mean(0), jnp.eye(matrix.shape[1])
        root = jnp.linalg.cholesky(gram)
        repeated = ~(jnp.diag(root) ** 2 > 1e-11 * gram[0, 0]).all()
        rotation = solve_triangular(jnp.where(repeated, identity, root), identity, lower=True)
        rotated = (
            rotation @ matrix if len(root) > FEW else fold(rotation[..., None] * matrix[:, None], 2)
        )
        matrices.append(unit * rotated)
        projectors.append((matrix @ share) @ rotation.T / unit)
        reaches += [jnp.abs(rotated * (share > 0)).max((0, 2))] * columns
        backs += [unit * rotation.T] * columns
        singular |= repeated
    back = block_diag(*backs)
    continuous = outline.continuous @ back
    return replace(
        outline,
        problem=problem.with_rows(matrices=tuple(matrices)),
        setup=outline.setup._replace(projectors=tuple(projectors), reach=jnp.concatenate(reaches)),
        continuous=continuous / (jnp.linalg.norm(continuous, axis=1, keepdims=True) + 1e-300),
        to_coefficients=outline.to_coefficients @ back,
    ), singular
