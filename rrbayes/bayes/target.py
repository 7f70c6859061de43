"""Running the sampler on a prepared model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.identification import check_identified
from rrbayes.assembly.prepare import Prepared
from rrbayes.bayes.named_priors import Priors, read_priors
from rrbayes.likelihood import posterior as priors
from rrbayes.likelihood.joint import Problem
from rrbayes.likelihood.posterior import Prior
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.samplers import runs as sampling
from rrbayes.samplers.draws import map_draws
from rrbayes.samplers.modes import find_modes
from rrbayes.samplers.runs import Run, Settings
from rrbayes.solvers.em import Setup

_SCATTERED_STARTS = 12


@dataclass(frozen=True)
class Target:
    """A model with its data and priors."""

    prepared: Prepared
    priors: Priors

    @classmethod
    @float64
    def of(cls, prepared: Prepared, given: Any, has_data: bool = True) -> "Target":
        priors = read_priors(prepared, given)
        if has_data:
            check_identified(prepared, set(priors.informed.values()))
        return cls(prepared, priors)

    @cached_property
    @float64
    def located(self) -> tuple[Prior, np.ndarray]:
        """The prior, and points from which to look for modes. They do not depend on the seed."""
        prepared, sds = (
            self.prepared,
            np.minimum(self.priors.layout.spreads(self.priors.prior.default), 2),
        )
        half = np.random.default_rng(0).standard_normal((_SCATTERED_STARTS // 2, len(sds))) * sds
        offsets = np.vstack([0 * sds, half, -half])
        found = _locate(self.priors.prior, prepared.on_device, prepared.setup, offsets)
        return jax.tree.map(np.array, found)

    @float64
    def sample(self, settings: Settings, power: float | None = 1.0) -> tuple[Run, np.ndarray]:
        """A run and its `theta`, with the prior raised to `power`, or without the data if None."""
        prior, starts = self.located
        model = self.prepared.on_device, jax.device_put(prior)
        if (sizes := self.prepared.problem.cluster_sizes) is not None:
            return self._with_effects(model, len(sizes), settings, power)
        density = Partial(priors.log_prior, *model)
        if power is not None:
            density = Partial(priors.log_posterior, *model, np.float64(power))
        run = sampling.sample(density, find_modes(density, starts), settings)
        return run, map_draws(Partial(priors.theta_of, *model), run.flat)

    def _with_effects(
        self, model: tuple[Problem, Prior], effects: int, settings: Settings, power: float | None
    ) -> tuple[Run, np.ndarray]:
        """The standardised random effects are sampled too, and follow the rest in `theta`."""
        start, layout = self.located[1][0].copy(), self.priors.layout
        start[layout.log_sds] = np.log(0.5 / layout.loadings)
        weights = np.float64(power is not None), np.float64(1 if power is None else power)
        density = Partial(priors.log_posterior_with_effects, *model, *weights)
        run = sampling.sample_wide(
            density, np.append(start, np.zeros(effects)), len(start), settings
        )
        theta = map_draws(Partial(priors.theta_of, *model), run.flat[:, : len(start)])
        return run, np.hstack([theta, run.flat[:, len(start) :]])


@compiled
def _locate(prior: Prior, problem: Problem, setup: Setup, offsets: Array) -> tuple[Prior, Array]:
    prior, first = prior.located(problem, setup)
    return prior, jnp.vstack([first, jax.vmap(prior.start)(prior.default.centre + offsets)])
