"""Reading a million rows, against pandas: the time when warm, and a fresh process's peak memory."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import peak_bytes, report, seconds

import rrbayes as rb

N = 10**6
GERMAN = {"sep": ";", "decimal": ",", "encoding": "cp1252"}


def readers(path):
    theirs = pd.read_stata if path.suffix == ".dta" else pd.read_csv
    return partial(rb.read_table, path), partial(
        theirs, path, **(GERMAN if "German" in path.name else {})
    )


def write_all(folder):
    rng = np.random.default_rng(0)
    codes = pd.DataFrame(rng.integers(5, size=(N, 10))).add_prefix("q")
    floats = pd.DataFrame(rng.normal(size=(N, 5))).add_prefix("x")
    survey = pd.DataFrame(
        {
            "id": np.arange(N),
            "answer": rng.choice(["yes", "no"], N),
            "town": rng.choice(["Genève", "Bern", "New York"], N),
            "age": rng.integers(18, 90, N),
            "pay": rng.lognormal(10, 1, N).round(2),
            "weight": rng.gamma(4, 0.25, N),
        }
    )
    codes.to_csv(folder / "ten coded answers.csv", index=False)
    survey.to_csv(folder / "a survey.csv", index=False)
    survey.to_csv(folder / "a survey, German dialect.csv", index=False, **GERMAN)
    floats.mask(rng.random(floats.shape) < 0.1).to_csv(folder / "floats, blanks.csv", index=False)
    codes.to_stata(folder / "ten coded answers.dta", write_index=False)
    survey.to_stata(folder / "a survey.dta", write_index=False, version=118)


def memory(path, side):
    run = subprocess.run(
        [sys.executable, __file__, path, str(side)], capture_output=True, check=True
    )
    return float(run.stdout)


if len(sys.argv) > 1:
    read = readers(Path(sys.argv[1]))[int(sys.argv[2])]
    with peak_bytes() as peak:
        read()
    print(peak[0])
    sys.exit()

with TemporaryDirectory() as folder:
    write_all(Path(folder))
    rows = []
    for path in sorted(Path(folder).iterdir()):
        ours, theirs = readers(path)
        pd.testing.assert_frame_equal(ours(), theirs(), check_dtype=False)
        time, peak = seconds(ours), memory(path, 0)
        rows.append(
            {
                "file": path.name,
                "seconds": time,
                "times pandas's": time / seconds(theirs),
                "MB": peak / 1e6,
                "times its memory": peak / memory(path, 1),
            }
        )
report("A million rows", rows)
