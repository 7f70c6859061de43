"""Timing, R peers and reporting, shared by the benchmarks."""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import jax
import pandas as pd

# Stored programs would hide the cost of compiling. A benchmark that wants them names a folder.
os.environ.setdefault("RRBAYES_CACHE_DIR", "")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def seconds(job, repeats=5):
    """Median wall time of `job`, after one call that warms it."""
    job()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compilations():
    """A list that grows by one entry with each program that JAX compiles from now on."""
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
    )
    return compiled


@contextmanager
def peak_bytes():
    """Afterwards its one entry is the block's peak memory above the start, or NaN off Linux."""

    def resident(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))

    peak = [float("nan")]
    if sys.platform != "linux":
        yield peak
        return
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    yield peak
    peak[0] = resident("VmHWM") - before


def has_r_package(name):
    check = ["Rscript", "-e", f"library({name})"]
    found = shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode
    if not found:
        print(f"The R package {name} is not installed, so it is left out.")
    return bool(found)


def run_r(code):
    """Run R code that calls `emit(name, numbers)`, and return those numbers by name."""
    emit = (
        "emit <- function(name, x) cat(sprintf('\\n@[\"%s\", [%s]]\\n', name, "
        "paste(sprintf('%.17g', x), collapse=',')))\n"
    )
    run = subprocess.run(["Rscript", "-"], input=emit + code, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return dict(json.loads(line[1:]) for line in run.stdout.splitlines() if line.startswith("@"))


def report(title, rows):
    device = jax.devices()[0].device_kind
    print(f"\n{title}")
    print(f"({os.cpu_count()} cores, {device}, Python {platform.python_version()}, ", end="")
    print(f"jax {jax.__version__})")
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep="-"))
