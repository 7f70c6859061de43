"""A day's work in one process: `memory` over many shapes (on Linux), and `interrupt` for Ctrl-C."""

import io
import itertools
import os
import signal
import sys
import threading
import time
from contextlib import redirect_stderr, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from harness import compilations, report
from scipy import stats

import rrbayes as rb

DESIGN = rb.designs.warner(p_statement=0.85)


def survey(n, columns=3):
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")
    data["town"] = rng.integers(max(n // 50, 2), size=n)
    trait = rng.logistic(size=n) < data["x0"] / 2 + rng.normal(0, 0.5, n)[data["town"]]
    return data.assign(y=DESIGN.randomize(trait.astype(int), seed=1), count=rng.poisson(3 - trait))


def formula(columns):
    return "y ~ " + " + ".join(f"x{k}" for k in range(columns))


def memory():
    """Every fit has a shape of its own."""
    sizes = [1000, 2000, 3000, 4000, 6000, 8000, 12000, 16000, 24000, 32000]
    shapes = list(itertools.product(sizes, ["logit", "cloglog"], range(1, 26)))
    rows, compiled = [], compilations()
    for done, place in enumerate(np.random.default_rng(0).permutation(len(shapes)), 1):
        n, link, columns = shapes[place]
        model, data = rb.Model(formula(columns), DESIGN, link=link), survey(n, columns)
        str(model.fit(data))
        if done % 25 == 0:
            str(model.sample(data[:1000], draws=200, seed=1, strict=False, progress=False))
        if done % 50 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            rows.append(
                {
                    "fits": done,
                    "posteriors": done // 25,
                    "compilations": len(compiled),
                    "resident MB": pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
                    "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
                }
            )
            print(rows[-1], flush=True)
    report("One process", rows)


def interrupted(job):
    """Seconds from Ctrl-C until the call returns, and until the processor is idle again."""
    sent = []

    def interrupt():
        progress_shown.wait()  # so the job has compiled, and has run for a few seconds
        time.sleep(1)
        sent.append(time.monotonic())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    progress_shown, screen = threading.Event(), io.StringIO()
    screen.flush = lambda: progress_shown.set() if "[" in screen.getvalue() else None
    threading.Thread(target=interrupt, daemon=True).start()
    with redirect_stderr(screen), suppress(KeyboardInterrupt):
        job()
        sys.exit("A job ended before it could be interrupted. Make it larger.")
    returned = time.monotonic() - sent[0]
    while True:
        idle, used = time.monotonic() - sent[0], time.process_time()
        time.sleep(0.1)
        if time.process_time() - used < 0.02:
            return returned, idle


def interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process ignores it
    large, medium, wide = survey(10**6), survey(10**5), survey(10**6, 150)
    plain, grouped = rb.Model(formula(3), DESIGN), rb.Model(formula(3) + " + (1 | town)", DESIGN)
    mixture = rb.Model(formula(3), DESIGN, outcome="count ~ y", family="poisson")
    truth = {"trait: Intercept": 0, "trait: x0": 0.5, "trait: x1": 0, "trait: x2": 0}
    noise = rb.noise.uniform(0.5, 1.5)
    jobs = {
        "fit, 1,000,000 rows, 151 coefficients": lambda: rb.Model(formula(150), DESIGN).fit(wide),
        "plain EM, 1,000,000 rows": lambda: mixture.fit(large, method="em"),
        "random intercept, 1,000,000 rows": lambda: grouped.fit(large),
        "profile, 1,000,000 rows": lambda: plain.fit(large).profile(),
        "bootstrap, 1,000,000 rows": lambda: plain.fit(large).bootstrap(),
        "posterior, 100,000 rows": lambda: plain.sample(medium),
        "posterior, random effects, 100,000 rows": lambda: grouped.sample(medium),
        "variational, 1,000,000 rows": lambda: plain.sample(large, method="variational"),
        "study, n = 1,000,000": lambda: rb.simulate(plain, truth, 10**6, 1000, covariates=medium),
        "masking study": lambda: rb.simulate_masking(stats.lognorm(0.5), noise, 10**5, 1000),
    }
    rows = []
    for name, job in jobs.items():
        rows.append(dict(zip(["job", "returns", "idle"], [name, *interrupted(job)], strict=True)))
        print(rows[-1], flush=True)
    report("Seconds after Ctrl-C", rows)


{"memory": memory, "interrupt": interrupt}[sys.argv[1]]()
