"""Running the sampler on a prepared model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.identification import check_identified
from rrbayes.assembly.prepared import Prepared
from rrbayes.bayes.named_priors import Priors, read_priors
from rrbayes.errors import InputError
from rrbayes.likelihood.chunks import padded
from rrbayes.likelihood.posterior import (
    Prior,
    log_posterior,
    log_posterior_with_effects,
    log_prior,
    theta_of,
)
from rrbayes.likelihood.problem import Problem
from rrbayes.likelihood.starts import Setup
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.samplers.draws import map_draws
from rrbayes.samplers.modes import find_modes
from rrbayes.samplers.runs import Run, Settings, sample, sample_with_effects

_SCATTERED_STARTS = 12
_LEAST_GROUPS = 100


@dataclass(frozen=True)
class Target:
    """A model with its data and priors."""

    prepared: Prepared
    priors: Priors

    @classmethod
    @float64
    def of(cls, prepared: Prepared, given: Any, has_data: bool = True) -> "Target":
        # Random effects lengthen the parameter vector, so that no two models would share a shape.
        prepared = prepared.exact if prepared.spec.random_terms else prepared
        priors = read_priors(prepared, given)
        if has_data:
            check_identified(prepared, set(priors.informed.values()))
        return cls(prepared, priors)

    @cached_property
    def sampled(self) -> Prepared:
        """Padding slows a sampler, so a model that has no formulas to try goes without."""
        spec = self.prepared.spec
        # Named priors make the program particular anyway.
        is_particular = self.priors.prior.sites or (spec.outcome and not spec.covariates)
        return self.prepared.exact if is_particular else self.prepared

    @cached_property
    @float64
    def located(self) -> tuple[Prior, np.ndarray]:
        """The prior, and points from which to look for modes. They do not depend on the seed."""
        prior, padding = self.priors.prior, self.sampled.padding
        sds = np.minimum(self.priors.layout.spreads(prior.default), 2)
        half = np.random.default_rng(0).standard_normal((_SCATTERED_STARTS // 2, len(sds))) * sds
        offsets, setup = np.vstack([0 * sds, half, -half]), padding.setup(self.sampled.setup)
        centre, starts = map(
            padding.narrow, self.sampled.run(_locate, offsets, self._padded(prior), setup)
        )
        return replace(prior, default=replace(prior.default, centre=centre)), starts

    def _padded(self, prior: Prior) -> Prior:
        padding = self.sampled.padding
        return Prior(
            padding.prior(prior.default), prior.sites, prior.has_covariates or bool(padding.parts)
        )

    @float64
    def sample(self, settings: Settings, power: float | None = 1.0) -> tuple[Run, np.ndarray]:
        """A run and its `theta`, with the prior raised to `power`, or without the data if None.

        Standardised random effects are sampled too, and follow the rest in `theta`.
        """
        (prior, starts), problem = self.located, self.sampled.on_device
        given, size = jax.device_put((problem, self._padded(prior))), starts.shape[1]
        if problem.cluster_weights is None:
            density = Partial(log_prior, *given)
            if power is not None:
                density = Partial(log_posterior, *given, np.float64(power))
            run = sample(density, find_modes(density, starts, problem.size), settings)
        else:
            self._check_method(settings)
            start, layout = starts[0].copy(), self.priors.layout
            start[layout.log_sds] = np.log(0.5 / layout.loadings)
            powers = np.float64(power is not None), np.float64(1 if power is None else power)
            density = Partial(log_posterior_with_effects, *given, *powers)
            run = sample_with_effects(density, start, len(problem.cluster_weights), settings)
        theta = map_draws(Partial(theta_of, *given), padded(run.flat[:, :size], problem.size))
        return run, np.hstack([self.sampled.padding.narrow(theta), run.flat[:, size:]])

    def _check_method(self, settings: Settings) -> None:
        if settings.method == "laplace":
            raise InputError(
                "With random effects the posterior's mode is far from its mass, so "
                "method='laplace' would be biased. Leave it out, or use 'variational'."
            )
        if (
            settings.method == "variational"
            and min(self.prepared.group_counts.values()) < _LEAST_GROUPS
        ):
            raise InputError(
                f"With under {_LEAST_GROUPS} groups the posterior of their sd is too skewed for "
                "method='variational'. Leave it out."
            )


@compiled
def _locate(offsets: Array, problem: Problem, prior: Prior, setup: Setup) -> tuple[Array, Array]:
    prior, first = prior.located(problem, setup)
    centre = prior.default.centre
    return centre, jnp.vstack([first, jax.vmap(prior.start)(centre + offsets)])
