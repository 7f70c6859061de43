"""What an estimator is in a study, and the moment estimator."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.prepare import Prepared
from rrbayes.by_moments.equations import state_shares
from rrbayes.by_moments.states import check_invertible
from rrbayes.likelihood.factors import Category
from rrbayes.likelihood.joint import at_answer
from rrbayes.quantities import intervals
from rrbayes.quantities.intervals import Estimates
from rrbayes.simulation.quantities import Quantities
from rrbayes.simulation.surveys import Sample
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
    """Functions from a `Sample` to a `Result`, which the runner compiles and maps over replicates.

    Each is a pytree, such as a `jax.tree_util.Partial` of a module-level function, so that its
    arrays are arguments and the next study reuses the compiled program. In a batch every replicate
    waits for the slowest, so `run` may leave hard ones to `rerun`.
    """

    names: tuple[str, ...]
    run: Callable[[Sample], Result]
    rerun: Callable[[Sample], Result] | None = None
    always: tuple[str, ...] = ()  # the names to report even if the truth does not give them
    # For checkpoints of the first edition: from a quantity's stored estimates to today's, or None
    # if those cannot be had from them.
    upgrade: Callable[[str, Estimates], Estimates] | None = _as_stored


class Context(NamedTuple):
    """What an estimator knows before it sees a sample."""

    prepared: Prepared  # the fitted model on the population, with placeholder answers and outcomes
    quantities: Quantities
    frame: pd.DataFrame  # the population's covariates
    n: int
    level: float


@runtime_checkable
class Method(Protocol):
    """An estimator with options of its own, which `simulate` takes in place of a name."""

    def bind(self, context: Context) -> Estimator: ...


def join(*tables: Estimates) -> Estimates:
    return Estimates(*map(jnp.concatenate, zip(*tables, strict=True)))


def device_by_setting(context: Context) -> np.ndarray:
    """The device's variance outside and inside each share's event, [2, events, settings]."""
    respondents, members = context.prepared.respondents, np.array(context.quantities.members)
    if respondents.unbiased is None:
        return np.zeros((2, len(members), respondents.chances.shape[2]))
    return respondents.event_variance(members)


def setting_tally(sample: Sample, settings: int) -> Array:
    rows = sample.problem.rows
    if settings == 1:
        return rows.weight.sum(keepdims=True)
    return jnp.zeros(settings).at[rows.setting].add(rows.weight)


def moments(context: Context) -> Estimator:
    prepared = context.prepared
    check_invertible(prepared.respondents, prepared.spec.design)
    given = prepared.setup.unbiased, device_by_setting(context), critical_value(context.level)
    names = context.quantities.share_names + context.quantities.outcome_names
    upgrade = partial(_upgrade_moments, given[-1])
    return Estimator(names, Partial(_moments, context.quantities, *given), upgrade=upgrade)


def _upgrade_moments(z: float, quantity: str, stored: Estimates) -> Estimates:
    if not quantity.startswith("variance["):
        return intervals.around_estimate(stored, z)
    upper = intervals.variance_limit(stored.estimate, stored.se, z)
    return stored._replace(upper=np.maximum(stored.upper, upper))


def _moments(
    quantities: Quantities, unbiased: Array, device: Array, z: float, sample: Sample
) -> Result:
    rows, outcome = sample.problem.rows, sample.problem.structure.outcome
    weight, named = rows.weight, len(quantities.share_names)
    events = quantities.members @ at_answer(unbiased, rows)
    device = device @ setting_tally(sample, device.shape[-1]) / weight.sum()
    shares = intervals.moment_shares(state_shares(events, weight), weight, z, device)
    table = Estimates(*(part[:named] for part in shares))
    if outcome is not None and rows.outcome is not None:
        shares = Estimates(*(part[named:] for part in shares))
        states = jnp.where(shares.estimate[:, None] > 1e-12, events[named:], jnp.nan)
        if quantities.outcome_names[0].startswith("share"):
            assert isinstance(outcome, Category)
            marks = (rows.outcome == jnp.arange(outcome.size)[:, None]).astype(float)
            found = intervals.moment_categories(marks, states, weight, z, shares)
            found = Estimates(*(part.ravel() for part in found))
        else:
            answered = (rows.answer == jnp.arange(unbiased.shape[-1])[:, None]).astype(float)
            found = intervals.moment_amounts(rows.outcome, states, weight, answered, z, shares)
            found = Estimates(*(p.T.ravel()[: len(quantities.outcome_names)] for p in found))
        table = join(table, found)
    return Result(table)
