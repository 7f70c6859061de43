"""Every named quantity of a model, as one vector: shares, the outcome by state, coefficients."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.assembly.prepare import Prepared
from rrbayes.likelihood.joint import Leaf, Problem
from rrbayes.quantities import estimands
from rrbayes.quantities.catalogue import outcome_layout
from rrbayes.quantities.estimands import Estimand

STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantities:
    """A model's prevalences and unknown rates, its outcome by state, and its coefficients."""

    share_names: tuple[str, ...] = field(metadata=STATIC)
    outcome_names: tuple[str, ...] = field(metadata=STATIC)
    coefficient_names: tuple[str, ...] = field(metadata=STATIC)
    places: tuple[int, ...] = field(metadata=STATIC)  # see `outcome_layout`
    members: Leaf  # the named shares' events, then each state of the trait
    given: Leaf
    to_coefficients: Leaf

    @classmethod
    def of(cls, prepared: Prepared) -> "Quantities":
        spec = prepared.spec
        events = [spec.prevalences(), *([spec.unknown_rates()] if spec.events else []), spec.states]
        names, places = outcome_layout(prepared) if spec.outcome else ([], np.zeros(0, int))
        return cls(
            tuple(name for own in events[:-1] for name in own.names),
            tuple(names),
            tuple(f"{part}: {term}" for part, term in prepared.labels),
            tuple(places.tolist()),
            np.concatenate([own.members for own in events]),
            np.concatenate([own.given for own in events]),
            prepared.to_coefficients,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.share_names + self.outcome_names + self.coefficient_names

    @property
    def shares(self) -> Estimand:
        """The named shares and, if there is an outcome, those of the trait's states."""
        count = None if self.outcome_names else len(self.share_names)
        return estimands.shares(self.members[:count], self.given[:count])

    @property
    def states(self) -> Array:
        return (self.members * self.given)[len(self.share_names) :]

    def by_state(self, problem: Problem) -> Estimand:
        return estimands.outcome_by_state(self.states, problem)

    def natural(self, problem: Problem) -> Estimand:
        """The named shares and the outcome by state."""
        shares, named = self.shares, len(self.share_names)
        if not self.outcome_names:
            return shares
        by_state, events = self.by_state(problem), len(self.members)

        def finish(means: Array) -> Array:
            outcome = by_state.finish(means[2 * events :]).reshape(events - named, -1)[:, 1:]
            own = shares.finish(means[: 2 * events])[:named]
            return jnp.concatenate([own, outcome.ravel()[np.array(self.places)]])

        return Estimand(
            lambda *at: jnp.concatenate([shares.features(*at), by_state.features(*at)]), finish
        )

    def values(self, theta: Array, problem: Problem) -> Array:
        """Each of `names` at the parameters `theta`, averaging over the problem's rows."""
        natural = estimands.evaluate(self.natural(problem), theta, problem)
        return jnp.concatenate([natural, self.to_coefficients @ theta])
