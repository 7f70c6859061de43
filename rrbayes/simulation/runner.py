"""Running a study's scenarios block by block, with a progress bar and a checkpoint."""

from collections.abc import Mapping, Sequence
from os import PathLike

import jax
import numpy as np

from rrbayes.errors import InputError, check_integer
from rrbayes.running.progress import job, showing
from rrbayes.simulation.checkpoint import Checkpoint
from rrbayes.simulation.study import Draws, Scenario, Study

MAX_ESTIMATES = 10**9
# Of one replicate that is drawn row by row.
MAX_ROWS = 10**7


def check_run(replicates: int, seed: int) -> None:
    check_integer("replicates", replicates, least=2)
    check_integer("seed", seed, least=0, most=2**63 - 1)


def check_rows(n: int) -> None:
    if n > MAX_ROWS:
        raise InputError(
            f"n={n:,} is more than the {MAX_ROWS:,} that this study can draw, as it makes a row "
            "for each. Use a smaller n."
        )


def run_study(
    scenarios: Sequence[Scenario],
    replicates: int,
    facts: Mapping[str, str],
    checkpoint: str | PathLike[str] | None,
    progress: bool,
) -> Study:
    """`facts` describe the study. A checkpoint must have the same ones."""
    if (size := replicates * sum(len(each.layout.rows) for each in scenarios)) > MAX_ESTIMATES:
        raise InputError(
            f"This study would keep {size:,} estimates ({33e-9 * size:,.0f} GB), and the limit is "
            f"{MAX_ESTIMATES:,}. Use fewer replicates or quantities=, or split the grid."
        )
    grid = repr([(scenario.layout.labels, scenario.layout.rows) for scenario in scenarios])
    store = None if checkpoint is None else Checkpoint(checkpoint, {**facts, "grid": grid})
    results, share = [], -(-replicates * len(scenarios) // jax.process_count())
    with (
        showing(progress and jax.process_index() == 0),
        job("Simulating", "replicates", share) as run,
    ):
        for number, scenario in enumerate(scenarios):
            draws, done = Draws.empty(scenario.layout, replicates), 0
            with showing(False):  # a few stored replicates are run again, as a check
                for block in store.blocks(number, scenario) if store else ():
                    done += draws.write(done, block)
            run.advance(done // jax.process_count())
            if store and done < replicates:
                store.check_open_to_more(done)
            for start in range(done, replicates, scenario.block):
                block = scenario.run(np.arange(start, min(start + scenario.block, replicates)))
                if store:
                    store.save(number, start, block)
                draws.write(start, block)
            results.append(draws)
    if store and store.is_outdated:
        facts = {**facts, "results": "as stored by rrbayes 0.1, under its priors and intervals"}
    return Study(dict(facts), scenarios, results)
