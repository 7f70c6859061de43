"""A repeated `rrbayes fit`, against the imports that it cannot do without."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import report, seconds

with TemporaryDirectory() as folder:
    random, file = np.random.default_rng(0), Path(folder) / "survey.csv"
    data = {"answer": random.random(2000) < 0.4, "age": random.integers(18, 70, 2000)}
    pd.DataFrame(data).to_csv(file, index=False)
    os.environ["RRBAYES_CACHE_DIR"] = folder
    design = "warner(p_statement=0.8)"
    commands = {
        "import jax, pandas, formulaic": ["-c", "import jax, pandas, formulaic"],
        "rrbayes fit": ["-m", "rrbayes", "fit", file, "answer ~ age", "--design", design],
        "rrbayes --version": ["-m", "rrbayes", "--version"],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    times = [seconds(partial(run, [sys.executable, *own]), 3) for own in commands.values()]

report(
    "Fresh processes (the target for fit is a ratio of at most 1.5)",
    {"command": list(commands), "seconds": times, "ratio": np.divide(times, times[0])},
)
