"""One scenario of a survey study: draw the truth, draw a sample, and apply every estimator."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from rrbayes.assembly.respondents import answers_by_column
from rrbayes.assembly.specification import Specification
from rrbayes.errors import InputError
from rrbayes.likelihood.problem import Rows
from rrbayes.numerics.arrays import STATIC, on_host
from rrbayes.quantities.intervals import Estimates
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.simulation.batches import lanes_for, map_replicates
from rrbayes.simulation.estimators import Context, Estimator, Result
from rrbayes.simulation.setting import Setting
from rrbayes.simulation.study import Draws, Reporting
from rrbayes.simulation.surveys import CellSampler, Drawn, RowSampler
from rrbayes.simulation.truth import Truth
from rrbayes.solvers.verdict import Status


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Replicate:
    """A function of a replicate's number."""

    wanted: tuple[str, ...] = field(metadata=STATIC)
    picks: tuple[tuple[int, ...], ...] = field(metadata=STATIC)  # those among each one's names
    seed: np.uint64
    truth: Truth | np.ndarray  # a prior, or the parameters
    sampler: CellSampler | RowSampler
    estimators: tuple[Callable[[Drawn], Result], ...]

    def sample(self, number: Array) -> tuple[Drawn, Array]:
        """The data and, under a prior, each wanted quantity's truth and whether it is possible."""
        root = jax.random.key(self.seed, impl="threefry2x32")
        for_truth, for_data = jax.random.split(jax.random.fold_in(root, number))
        if not isinstance(self.truth, Truth):
            return self.sampler.draw(for_data, jnp.asarray(self.truth)), jnp.zeros(0)
        theta, values, reached, _ = self.truth.draw(for_truth)
        named = dict(zip(self.truth.catalogue.names, values, strict=True))
        truth = jnp.stack([*(named.get(name, jnp.nan) for name in self.wanted), reached])
        return self.sampler.draw(for_data, theta), truth

    def __call__(self, number: Array) -> Array:
        """Each estimator's status, doubt and table, then the truth: one array is one transfer."""
        sample, truth = self.sample(number)
        each = zip(self.estimators, self.picks, strict=True)
        return jnp.concatenate(
            [*(self._pack(run(sample), own, sample) for run, own in each), truth]
        )

    def _pack(self, result: Result, chosen: tuple[int, ...], sample: Drawn) -> Array:
        table = jnp.stack(result.estimates, axis=1)[np.array(chosen, int)]
        undrawn = jnp.isnan(sample.problem.rows.weight[0])
        status = jnp.where(undrawn, int(Status.UNCONVERGED), result.status)
        table = jnp.where(status > Status.BOUNDARY, jnp.nan, table)
        return jnp.concatenate(
            [jnp.array([status, result.unsure & ~undrawn], float), table.ravel()]
        )


@compiled
def _sample(replicate: Replicate, number: Array) -> tuple[Array, Rows]:
    sample = replicate.sample(number)[0]
    return sample.source, sample.problem.rows._replace(matrices=())


@dataclass(frozen=True)
class SurveyScenario:
    labels: dict[str, Any]
    spec: Specification
    setting: Setting
    context: Context
    estimators: dict[str, Estimator]
    wanted: tuple[str, ...]
    seed: int
    chunk: int | None

    @cached_property
    def layout(self) -> Reporting:
        setting, known = self.setting, self.context.catalogue
        each = self.estimators.items()
        rows = [(name, q) for name, own in each for q in self.wanted if q in own.names]
        nulls = dict.fromkeys(known.shares.names + known.coefficient_names, 0)
        truth, bound, null = (
            np.array([named.get(q, np.nan) for _, q in rows], float)
            for named in (setting.values, setting.bounds, nulls)
        )
        truth = None if setting.theta is None else truth
        return Reporting(self.labels, rows, truth, bound / np.sqrt(self.context.n), null)

    def upgrade(self, block: Draws) -> tuple[Draws, np.ndarray]:
        table, stale = block.table.copy(), np.zeros(len(self.layout.rows), bool)
        for row, (name, quantity) in enumerate(self.layout.rows):
            if (upgrade := self.estimators[name].upgrade) is None:
                stale[row] = True
            else:
                table[:, row] = np.transpose(upgrade(quantity, Estimates(*table[:, row].T)))
        return block._replace(table=table), stale

    @cached_property
    def replicate(self) -> Replicate:
        setting, each = self.setting, self.estimators.values()
        return Replicate(
            self.wanted,
            tuple(tuple(own.names.index(q) for q in self.wanted if q in own.names) for own in each),
            np.uint64(self.seed),
            setting.truth if setting.theta is None else setting.theta,
            setting.sampler(self.context.n),
            tuple(own.run for own in each),
        )

    @property
    def lanes(self) -> int:
        return self.chunk or self._usual_lanes

    @property
    def _usual_lanes(self) -> int:
        prepared = self.context.prepared
        width = max(len(prepared.problem.log_device) * prepared.problem.size, 4)
        return lanes_for(max(self.replicate.sampler.rows, 16) * width)

    @property
    def block(self) -> int:
        return self.lanes * jax.device_count() * min(max(2**19 // self.lanes, 4), 256)

    @float64
    def run(self, replicates: np.ndarray) -> Draws:
        packed = map_replicates(self.replicate, replicates, self.lanes)
        tables, statuses, start = [], [], 0
        for estimator, picks in zip(self.estimators.values(), self.replicate.picks, strict=True):
            count = len(picks)
            own = packed[:, start : (start := start + 2 + 4 * count)]
            if estimator.rerun is not None and (unsure := own[:, 1] > 0).any():
                again = replace(self.replicate, estimators=(estimator.rerun,), picks=(picks,))
                # A boundary magnifies rounding, so these fits keep one program for any `chunk`.
                lanes = max(self._usual_lanes // 16, 1)
                found = map_replicates(again, replicates[unsure], lanes, "reruns")
                own[unsure] = found[:, : own.shape[1]]
            tables.append(own[:, 2:].reshape(len(own), count, 4))
            statuses += [own[:, 0]] * count
        truth = packed[:, start:]
        if self.layout.truth is None:
            if not truth[:, -1].all():
                raise InputError(
                    f"In replicate {replicates[truth[:, -1].argmin()]} the prior in truth= drew "
                    "values that the model cannot have. Truncate it to their possible range."
                )
            truth = truth[:, [self.wanted.index(name) for _, name in self.layout.rows]]
        return Draws(np.concatenate(tables, 1), np.stack(statuses, 1).astype(np.int8), truth)

    @float64
    def data(self, replicate: int) -> pd.DataFrame:
        found = _sample(replace(self.replicate, estimators=(), picks=()), np.uint32(replicate))
        (source, rows), spec, levels = (
            on_host(found),
            self.spec,
            self.context.prepared.outcome_levels,
        )
        who = np.repeat(np.arange(len(source)), rows.weight.astype(int))
        frame = self.context.frame.iloc[source[who]].reset_index(drop=True)
        frame = frame.assign(
            **{name: own[who] for name, own in spec.recorded(rows, levels).items()}
        )
        for name, coding in zip(spec.responses, spec.design.codings, strict=True):
            if meanings := answers_by_column(spec.answers, spec.responses).get(name):
                typed = {coding.position(m): own for own, m in meanings.items() if m is not None}
                frame[name] = frame[name].map(lambda v, c=coding, t=typed: t.get(c.position(v), v))
        if spec.support == "categories":
            frame[spec.outcome] = pd.Categorical(frame[spec.outcome], levels)
        return frame
