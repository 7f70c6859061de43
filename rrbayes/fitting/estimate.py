"""From a likelihood to its maximum and the verdict on that.

`estimate` raises nothing: a fit explains a bad status, while a study and the bootstrap count it.
Given an `Outline` in place of a `Prepared`, it can be traced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from rrbayes.assembly.prepared import Prepared
from rrbayes.fitting.search import Solution, accelerated_search, searched
from rrbayes.likelihood.starts import moment_start
from rrbayes.numerics.arrays import on_host, when
from rrbayes.numerics.newton import Optimum, maximise
from rrbayes.quantities.delta import DeltaMethod
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.solvers.em import WEAK, Objective, is_weak
from rrbayes.solvers.separation import DOUBTFUL, is_beaten_by_step
from rrbayes.solvers.verdict import Status, collapsed, is_regular, verdict
from rrbayes.tables import estimate_table

# A regular fit takes about five steps. One that takes more than this is run again with care.
QUICK_STEPS = 15

_verdict, _is_beaten_by_step = compiled(verdict), compiled(is_beaten_by_step)


@dataclass(frozen=True)
class Maximum:
    prepared: Prepared
    solution: Solution
    status: Any
    is_careful: bool = True

    @cached_property
    def delta(self) -> DeltaMethod:
        return DeltaMethod(self.prepared, self.optimum, self.is_careful)

    @property
    def optimum(self) -> Optimum:
        return self.solution.optimum

    @property
    def loglik(self) -> float:
        return float(self.solution.loglik)

    @property
    def is_penalised(self) -> bool:
        return self.prepared.setup.prior is not None

    def coefficient_table(self, level: float = 0.95) -> pd.DataFrame:
        return estimate_table(self.prepared.labels.copy(), *self.delta.coefficients(level))


@float64
def estimate(prepared: Any, search: Callable[[Prepared], Solution] = accelerated_search) -> Maximum:
    solution, padding, reach = search(prepared), prepared.padding, prepared.setup.reach
    optimum = solution.optimum

    def judged() -> Any:
        continuous = padding.widen(prepared.continuous, 0, 1)
        return on_host(_verdict(padding.optimum(optimum), prepared.on_device, continuous))

    def is_beaten() -> Any:
        # This sorts the rows many times, so it takes no more of them than it must.
        return prepared.may_step and on_host(
            _is_beaten_by_step(
                padding.optimum(optimum),
                padding.problem(prepared.problem, rows=0),
                padding.widen(reach, fill=1),
            )
        )

    status = when(~is_regular(optimum, prepared.problem), judged, int(Status.CONVERGED))
    if prepared.setup.prior is None:
        is_doubtful = (status <= Status.BOUNDARY) & is_weak(optimum, reach, DOUBTFUL)
        status = when(when(is_doubtful, is_beaten, False), lambda: int(Status.RUNAWAY), status)
    return Maximum(prepared, solution, status)


def quick_estimate(outline: Any) -> tuple[Maximum, Any]:
    """`estimate` for a batch's plainly regular samples, and whether this one may not be."""
    problem, setup = outline.problem, outline.setup
    objective = Objective.of(searched(problem, outline.is_alike), setup)
    start = moment_start(problem, setup)
    optimum = maximise(objective, start, objective.size, setup.reach, QUICK_STEPS)
    is_unsure = is_weak(optimum, setup.reach, DOUBTFUL if outline.may_step else WEAK)
    is_unsure |= optimum.flat.any() | collapsed(optimum, problem)
    solution = Solution(optimum, optimum.value)
    return Maximum(outline, solution, int(Status.CONVERGED), is_careful=False), is_unsure
