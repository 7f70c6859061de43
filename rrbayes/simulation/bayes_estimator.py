"""`Model.sample`'s posterior on one sample of a batch, by adaptive importance sampling."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.errors import InputError
from rrbayes.likelihood.problem import Problem
from rrbayes.likelihood.starts import Setup
from rrbayes.numerics.newton import by_autodiff, maximise
from rrbayes.quantities.catalogue import Catalogue, all_values
from rrbayes.samplers.reweighting import bootstrap_weights, pool_size
from rrbayes.simulation.estimators import Context, Estimator, Result
from rrbayes.simulation.surveys import Drawn
from rrbayes.solvers.verdict import Status

if TYPE_CHECKING:
    from rrbayes.likelihood.posterior import Prior

# Stages and points a stage, and the effective points needed: at first, and on a hard sample.
_QUICK, _CAREFUL = (4, 256, 450), (8, 512, 400)


@dataclass(frozen=True)
class Bayes:
    """The posterior mean, sd and equal-tailed interval, as an estimator for `simulate`.

    The name "bayes" stands for this with the default priors.

    Parameters
    ----------
    priors
        As for `Model.sample`. Given the distributions that `truth` is drawn from, it is the
        estimator of least risk.
    """

    priors: Mapping[str, Any] | None = None

    def bind(self, context: Context) -> Estimator:
        from rrbayes.bayes.target import Target
        from rrbayes.samplers.importance import even_points

        prepared, spec = context.prepared, context.prepared.spec
        prior, size = Target.of(prepared, self.priors).priors.prior, len(prepared.setup.reach)
        in_units, unit = np.zeros(size, bool), 1.0
        if spec.support == "real":
            if "outcome: slopes" in (self.priors or {}):
                raise InputError(
                    "In a study, 'outcome: slopes' would change its units with every sample. Name "
                    "each of the outcome's coefficients in priors= instead."
                )
            part = prepared.problem.structure.outcome.part  # pyright: ignore
            in_units, unit = prepared.problem.in_parts([part]), prepared.bases[part].unit

        def effort(stages: int, count: int, least: int) -> "_Sampler":
            # Many parameters need more points, and with one or two they cost little.
            count *= max(2 ** int(np.log2(max(size / 3, 1))), 4 // size)
            arrays: Any = in_units, unit, even_points(stages, count, size), least, context.level
            return _Sampler(context.catalogue, prepared.setup, prior, *arrays)

        return Estimator(context.catalogue.names, effort(*_QUICK), effort(*_CAREFUL), upgrade=None)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Sampler:
    catalogue: Catalogue
    setup: Setup
    prior: "Prior"
    in_units: Array  # the parameters that are in a real outcome's units
    unit: Array  # the sd of the placeholder outcome that the prior was made for
    standard: Array
    least: Array
    level: Array

    def __call__(self, sample: Drawn) -> Result:
        from rrbayes.likelihood.posterior import log_posterior
        from rrbayes.samplers.importance import importance_sample

        problem, weight = sample.problem, sample.problem.rows.weight
        stretch = self._stretch(problem)
        default = replace(self.prior.default, precision=self.prior.default.precision / stretch**2)
        prior, start = replace(self.prior, default=default).located(problem, self.setup)
        density = partial(log_posterior, problem, prior, 1.0)

        turn_key, weight_key = jax.random.split(sample.key)
        pool = jax.random.normal(weight_key, (pool_size(len(weight)),))

        def evaluate(number: Array, point: Array) -> tuple[Array, Array]:
            people = prior.people(problem)
            if prior.has_covariates:
                people = people.with_rows(weight=bootstrap_weights(weight, pool, number))
            return density(point), all_values(
                prior.unpack(point, problem)[0], people, self.catalogue
            )

        mode = maximise(
            by_autodiff(density), start, weight.sum(), self.setup.reach / stretch, max_steps=30
        )
        root = mode.directions / jnp.sqrt(jnp.abs(mode.curvatures))
        found = importance_sample(evaluate, mode.theta, root, self.standard, turn_key)
        short = ~(found.effective_size >= self.least)
        status = jnp.where(short, int(Status.UNCONVERGED), int(Status.CONVERGED))
        return Result(found.estimates(self.level), status, short)

    def _stretch(self, problem: Problem) -> Array:
        """How much wider than on the placeholder each default prior is on this sample."""
        outcome, share = problem.rows.outcome, problem.rows.weight / problem.rows.weight.sum()
        sd = 1.0 if outcome is None else jnp.sqrt(share @ (outcome - share @ outcome) ** 2)
        return jnp.where(self.in_units, sd / self.unit, 1.0)
