"""Every feature, cold and warm, on small and large inputs, ranked by the gap to its floor.

python benchmarks/sweep.py [part of a job's name ...]

Each job runs in its own process, at a small size, at a tenth of its large size, and at the large
size. `growth` is the warm time's ratio between the last two. Memory is measured on Linux only.
"""

import json
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
from harness import compilations, peak_bytes, report
from sweep_jobs import JOBS

import rrbayes as rb


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def warm(call):
    """The best of a few calls, or of one if it is slow."""
    best, result = timed(call)
    return min([best, *(timed(call)[0] for _ in range(min(4, int(1 / best))))]), result


def check_agreement(ours, floor):
    """Hiding adds error, so the two agree to within our standard errors."""
    if isinstance(floor, np.ndarray | pd.Series) and "se" in getattr(ours, "columns", ()):
        floor = floor[ours.index] if isinstance(floor, pd.Series) else floor
        gap = (np.abs(ours["estimate"] - floor) / ours["se"]).max()
        assert gap < 5, f"the estimates differ by {gap:.1f} standard errors"


def measure(name):
    job, compiled = JOBS[name], compilations()
    for public in rb.__all__:
        getattr(rb, public)  # so that a first call's time is compiling, not importing
    ours = job.build(job.small)[0]
    compiled.clear()
    row = {"job": name, "cold s": timed(ours)[0], "compiles": len(compiled)}
    row["small s"] = warm(ours)[0]

    ours = job.build(job.large // 10)[0]
    ours()
    tenth = warm(ours)[0]

    ours, floor = job.build(job.large)
    row |= {"rows": job.large, "first s": timed(ours)[0]}
    compiled.clear()
    with peak_bytes() as peak:
        row["warm s"], table = warm(ours)
    assert not compiled, "a repeated call compiled again"
    row["floor s"], expected = warm(floor)
    check_agreement(table, expected)
    row |= {"ratio": row["warm s"] / row["floor s"], "growth": row["warm s"] / tenth}
    row |= {"MB": peak[0] / 1e6, "floor": job.floor}
    # A command runs in a child process, whose compilations and memory are not seen here.
    return row | dict.fromkeys(["compiles", "MB"] * name.startswith("rrbayes"), np.nan)


def in_own_process(name):
    run = subprocess.run([sys.executable, __file__, "--job", name], capture_output=True, text=True)
    if run.returncode:
        print(f"{name} FAILED ({run.returncode}): {run.stderr[-600:]}", file=sys.stderr)
        return {"job": name, "ratio": np.inf}
    print(run.stdout.splitlines()[-1], file=sys.stderr, flush=True)
    return json.loads(run.stdout.splitlines()[-1])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--job"]:
        row = measure(sys.argv[2])
        print(json.dumps({k: float(f"{v:.3g}") if type(v) is float else v for k, v in row.items()}))
    else:
        chosen = [name for name in JOBS if any(part in name for part in sys.argv[1:] or [""])]
        table = pd.DataFrame(map(in_own_process, chosen)).sort_values("ratio", ascending=False)
        report("Speed sweep", table)
        sys.exit(int(np.isinf(table["ratio"]).any()))
