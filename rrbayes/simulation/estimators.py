"""What an estimator is in a study, and the moment estimator."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepared import Prepared
from rrbayes.by_moments.equations import (
    amount_estimates,
    category_estimates,
    share_estimates,
)
from rrbayes.by_moments.hidden_states import check_invertible
from rrbayes.data.units import Units
from rrbayes.likelihood.joint import at_answer
from rrbayes.numerics.arrays import STATIC, Leaf
from rrbayes.quantities.catalogue import Catalogue
from rrbayes.quantities.intervals import Estimates, around_estimate, variance_limit
from rrbayes.simulation.surveys import Drawn
from rrbayes.solvers.verdict import Status
from rrbayes.tables import critical_value


class Result(NamedTuple):
    """One estimator on one sample. A status beyond `BOUNDARY` is a failure."""

    estimates: Estimates  # four arrays, with an entry for each of the estimator's names
    status: Array | int = int(Status.CONVERGED)
    unsure: Array | bool = False  # whether the estimator's `rerun` must take over


def _as_stored(quantity: str, stored: Estimates) -> Estimates:
    return stored


class Estimator(NamedTuple):
    """Functions from a `Drawn` to a `Result`, which the runner compiles and maps over replicates.

    Each is a pytree, such as a `jax.tree_util.Partial` of a module-level function, so that its
    arrays are arguments and the next study reuses the compiled program. In a batch every replicate
    waits for the slowest, so `run` may leave hard ones to `rerun`.
    """

    names: tuple[str, ...]
    run: Callable[[Drawn], Result]
    rerun: Callable[[Drawn], Result] | None = None
    always: tuple[str, ...] = ()  # the names to report even if the truth does not give them
    # For checkpoints of the first edition: from a quantity's stored estimates to today's, or None
    # if those cannot be had from them.
    upgrade: Callable[[str, Estimates], Estimates] | None = _as_stored


class Context(NamedTuple):
    """What an estimator knows before it sees a sample."""

    prepared: Prepared  # the fitted model on the population, with placeholder answers and outcomes
    catalogue: Catalogue
    frame: pd.DataFrame  # the population's covariates
    n: int
    level: float


@runtime_checkable
class Configured(Protocol):
    """An estimator with options of its own, which `simulate` takes in place of a name."""

    def bind(self, context: Context) -> Estimator: ...


def join(*tables: Estimates) -> Estimates:
    return Estimates(
        *(jnp.concatenate([*map(jnp.ravel, parts)]) for parts in zip(*tables, strict=True))
    )


def moments(context: Context) -> Estimator:
    prepared, catalogue, z = context.prepared, context.catalogue, critical_value(context.level)
    check_invertible(prepared.respondents, prepared.spec.design)
    events = catalogue.shares + catalogue.outcome.states if catalogue.outcome else catalogue.shares
    unbiased = np.tensordot(events.members, prepared.setup.unbiased, 1)
    has_categories = prepared.spec.support == "categories"
    run = _Moments(has_categories, catalogue, unbiased, prepared.device_variance(events.members), z)
    return Estimator(catalogue.natural_names, run, upgrade=partial(_upgrade_moments, z))


def _upgrade_moments(z: float, quantity: str, stored: Estimates) -> Estimates:
    if not quantity.startswith("variance["):
        return around_estimate(stored, z)
    upper = variance_limit(stored.estimate, stored.se, z)
    return stored._replace(upper=np.maximum(stored.upper, upper))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Moments:
    has_categories: bool = field(metadata=STATIC)
    catalogue: Catalogue
    unbiased: Leaf  # for the named shares, and then for each state of the trait
    device: Leaf
    z: float

    def __call__(self, sample: Drawn) -> Result:
        rows, layout = sample.problem.rows, self.catalogue.outcome
        units, events = Units(rows.weight), at_answer(self.unbiased, rows)
        device = self.device @ Population(sample.problem).tally(self.device.shape[-1])[0] / units.n
        shares = share_estimates(events, units, self.z, device, is_plain=True)
        if layout is None:
            return Result(shares)
        named = len(self.catalogue.shares.names)
        given = events[named:], units, self.z, Estimates(*(part[named:] for part in shares))
        if self.has_categories:
            levels = jnp.arange(len(layout.names) // len(layout.states.names))[:, None]
            found = category_estimates(1.0 * (rows.outcome == levels), *given)
        else:
            answered = 1.0 * (rows.answer == jnp.arange(self.unbiased.shape[-1])[:, None])
            found = amount_estimates(rows.outcome, answered, *given)
        by_state = Estimates(*(part.ravel()[: len(layout.names)] for part in found))
        return Result(join(Estimates(*(part[:named] for part in shares)), by_state))
