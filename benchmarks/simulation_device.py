"""Bourke's Table 1 on whatever device JAX finds, checked against a separate run on the CPU.

python benchmarks/simulation_device.py [replicates for each row]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from harness import report

import rrbayes as rb
from rrbayes.papers import bourke

CHECKED = 2000


def table_1(replicates):
    return rb.simulate(bourke.MODEL, bourke.TRUTH, bourke.SIZES, replicates, ["moments", "ml"])


def checked_results():
    table = table_1(CHECKED).replicates()
    return table[["estimate", "se", "lower", "upper"]].assign(status=table["status"].cat.codes)


def compare_with_cpu():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cpu.npy"
        code = f"import simulation_device as s; s.np.save({str(path)!r}, s.checked_results())"
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        here = Path(__file__).parent
        subprocess.run([sys.executable, "-c", code], cwd=here, env=environment, check=True)
        np.testing.assert_allclose(checked_results(), np.load(path), rtol=1e-6, atol=1e-8)
    print(f"{CHECKED:,} replicates of each row agree with a CPU-only process to 1e-6.")


if __name__ == "__main__":
    on_cpu = jax.default_backend() == "cpu"
    replicates = int(sys.argv[1]) if sys.argv[1:] else 100_000 if on_cpu else 1_000_000
    rows = []
    for run in ("first", "warm"):
        start = time.perf_counter()
        study = table_1(replicates)
        middle = time.perf_counter()
        study.summary()
        times = {"study, s": middle - start, "summary, s": time.perf_counter() - middle}
        rows.append({"run": run, "devices": jax.device_count(), **times})
    print(study)
    report(f"Table 1 with {replicates:,} replicates a row", rows)
    compare_with_cpu()
    if on_cpu:
        print("JAX found no GPU, so both sides ran on the CPU.")
