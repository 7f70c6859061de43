"""`Model.fit` and its tables on one sample of a batch."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.assembly.identification import check_identified
from rrbayes.likelihood.joint import Leaf, Problem, at_answer, linear_predictors, log_prior_state
from rrbayes.numerics.newton import Optimum, maximise, select
from rrbayes.quantities.estimands import Estimand, linearise
from rrbayes.quantities.intervals import (
    VANISHED,
    Estimates,
    Measured,
    effective_size,
    fitted_outcome,
    group_shares,
    mean_device_variance,
)
from rrbayes.simulation.estimators import (
    Context,
    Estimator,
    Result,
    device_by_setting,
    join,
    setting_tally,
)
from rrbayes.simulation.quantities import STATIC, Quantities
from rrbayes.simulation.replicates import rebase, take_rows
from rrbayes.simulation.surveys import Sample
from rrbayes.solvers import em as fitting
from rrbayes.solvers import verdict
from rrbayes.solvers.em import Objective, Setup
from rrbayes.solvers.separation import DOUBTFUL, is_beaten_by_step
from rrbayes.solvers.verdict import Status
from rrbayes.tables import critical_value

# A regular fit takes about five steps. One that takes more than this is run again with care.
QUICK_STEPS = 15


def maximum_likelihood(context: Context, wald: bool = False) -> Estimator:
    prepared, spec = context.prepared, context.prepared.spec
    check_identified(prepared)
    quick = _Fitter(
        careful=False,
        wald=wald,
        rebased=bool(spec.covariates) or getattr(spec.family, "support", None) == "real",
        alike=not spec.covariates,
        trait_parts=tuple(factor.parts[0] for factor in spec.traits),
        trait_size=prepared.problem.part_slices[len(spec.trait_parts) - 1].stop,
        saturated=prepared.is_saturated,
        flexible=not prepared.has_shares_only,
        can_overfit=prepared.can_overfit,
        may_step=bool(prepared.step_terms.any()),
        quantities=context.quantities,
        setup=prepared.setup,
        continuous=prepared.continuous,
        device=device_by_setting(context),
        z=critical_value(context.level),
    )
    estimator = Estimator(context.quantities.names, quick, replace(quick, careful=True))
    return estimator._replace(upgrade=None) if prepared.can_overfit and not wald else estimator


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Fitter:
    careful: bool = field(metadata=STATIC)  # with restarts, verdicts and boundaries
    wald: bool = field(metadata=STATIC)
    rebased: bool = field(metadata=STATIC)
    alike: bool = field(metadata=STATIC)  # whether all rows have the same predictors
    trait_parts: tuple[int, ...] = field(metadata=STATIC)
    trait_size: int = field(metadata=STATIC)
    saturated: bool = field(metadata=STATIC)
    flexible: bool = field(metadata=STATIC)
    can_overfit: bool = field(metadata=STATIC)
    may_step: bool = field(metadata=STATIC)
    quantities: Quantities
    setup: Setup
    continuous: Leaf
    device: Leaf
    z: float

    def __call__(self, sample: Sample) -> Result:
        problem, setup, singular = sample.problem, self.setup, jnp.array(False)
        transform, continuous = self.quantities.to_coefficients, self.continuous
        if self.rebased:
            problem, setup, back, singular = rebase(problem, setup)
            transform, continuous = transform @ back, continuous @ back
            continuous /= jnp.linalg.norm(continuous, axis=1, keepdims=True) + 1e-300
        if problem.rows.outcome is not None:
            singular |= jnp.equal(*_extent(problem))

        shared = problem
        if self.alike:
            first = tuple(matrix[..., :1] for matrix in problem.rows.matrices)
            shared = replace(problem, rows=problem.rows._replace(matrices=first))
        objective, start = Objective.of(shared, setup), fitting.moment_start(problem, setup)
        if self.careful:
            optimum = fitting.accelerated_em(objective, start, setup.reach)
            status, unsure = verdict.verdict(optimum, problem, continuous), False
            if self.may_step:
                beaten = is_beaten_by_step(optimum, problem, setup.reach)
                status = jnp.where(beaten & (status <= Status.BOUNDARY), Status.RUNAWAY, status)
        else:
            optimum = maximise(objective, start, objective.size, setup.reach, QUICK_STEPS)
            status = int(Status.CONVERGED)
            limit = DOUBTFUL if self.may_step else fitting.WEAK
            unsure = fitting.is_weak(optimum, setup.reach, limit) | optimum.flat.any()
            unsure = (unsure | verdict.collapsed(optimum, problem)) & ~singular
        tally = setting_tally(sample, self.device.shape[-1])
        table = join(
            *self._natural(optimum, problem, setup, tally),
            self._coefficients(optimum, problem, setup, transform),
        )
        status = jnp.where(singular, int(Status.UNIDENTIFIED), status)
        return Result(table, status, unsure)

    def _natural(
        self, optimum: Optimum, problem: Problem, setup: Setup, tally: Array
    ) -> list[Estimates]:
        quantities, flat = self.quantities, optimum.directions * optimum.flat
        point, covariance = optimum.theta, optimum.covariance
        if self.careful:
            at_boundary = verdict.boundary_covariance(optimum, problem, setup)
            point, covariance = select(flat.any(), at_boundary, (point, covariance))

        rows, n = problem.rows, problem.rows.weight.sum()
        people = take_rows(problem, jnp.zeros(1, int), n[None]) if self.alike else problem

        def measure(estimand: Estimand) -> Measured:
            fitted = inside = linearise(estimand, optimum.theta, people)
            if self.careful:
                pulled = linearise(estimand, point, people, least=verdict.JUST_INSIDE)
                inside = select(flat.any(), pulled, fitted)
            return Measured.of(fitted, inside, covariance, flat)

        means = [rows.matrices[part].mean(0) @ rows.weight / n for part in self.trait_parts]
        measured = measure(quantities.shares)
        device = mean_device_variance(tally, self.device[:, : measured.value.shape[1]])
        by_moments = None
        if self.careful and self.can_overfit:
            members = quantities.members[: measured.value.shape[1]]
            by_moments = members @ at_answer(setup.unbiased, rows) @ rows.weight / n
            by_moments = jnp.where(fitting.is_weak(optimum, setup.reach), by_moments, jnp.nan)
        size = effective_size(n, means)
        shares = group_shares(
            measured, size, n, self.z, device, self.flexible, self.saturated, by_moments
        )
        named = len(quantities.share_names)
        tables = [Estimates(*(part[0, :named] for part in shares))]
        if (outcome := problem.structure.outcome) is not None:
            measured, seen = measure(quantities.by_state(problem)), shares.lower[0, named:] > 0
            found = fitted_outcome(measured, outcome, n, self.z, _extent(problem), seen)
            tables.append(Estimates(*(part.ravel()[np.array(quantities.places)] for part in found)))
        return [self._wald(table.estimate, table.se) for table in tables] if self.wald else tables

    def _coefficients(
        self, optimum: Optimum, problem: Problem, setup: Setup, transform: Array
    ) -> Estimates:
        se = jnp.sqrt(jnp.abs((transform @ optimum.covariance * transform).sum(1)))
        if not self.careful:
            return self._wald(transform @ optimum.theta, se)
        loose = verdict.moves_on_flat(optimum, transform)
        table = self._wald(transform @ optimum.theta, jnp.where(loose, jnp.inf, se))
        chances = jnp.exp(log_prior_state(linear_predictors(optimum.theta, problem), problem))
        vanished = ((self.quantities.states @ chances < VANISHED) & (problem.rows.weight > 0)).any()
        neutral = fitting.neutral_start(problem, setup)
        limits = verdict.headings(optimum, transform, neutral, vanished, self.trait_size)
        return table._replace(estimate=jnp.where(loose, limits, table.estimate))

    def _wald(self, estimate: Array, se: Array) -> Estimates:
        return Estimates(estimate, se, estimate - self.z * se, estimate + self.z * se)


def _extent(problem: Problem) -> tuple[Array, Array]:
    outcome, seen = problem.rows.outcome, problem.rows.weight > 0
    assert outcome is not None
    return jnp.where(seen, outcome, jnp.inf).min(), jnp.where(seen, outcome, -jnp.inf).max()
