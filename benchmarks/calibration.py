"""The calibration audit: how often each interval covers, and each test and warning fires.

python benchmarks/calibration.py [study ...] [--share 0.2] [--workers 2] [--write]

Each study's results are kept in .calibration/, and the report covers all that are there. With no
study named, those that are missing are run. --write puts the report into docs/calibration.md.
"""

import argparse
import math
import multiprocessing
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from audit import STUDIES, report
from audit.findings import run

ROOT = Path(__file__).resolve().parents[1]
RESULTS, PAGE = ROOT / ".calibration", ROOT / "docs" / "calibration.md"
MARK = "## Results\n"


def run_and_keep(name, share):
    start, study = time.perf_counter(), STUDIES[name]
    if study.needs is not None and not study.needs.exists():
        print(f"{study.needs} is absent, so {name} is left out.")
        return
    findings = run(study, math.ceil(share * study.replicates))
    report.summarise(findings).assign(study=name).to_csv(RESULTS / f"{name}.csv", index=False)
    print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="study", help=", ".join(STUDIES))
    parser.add_argument("--share", type=float, default=1, help="of each study's replicates")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"no such study: {', '.join(unknown)}")
    RESULTS.mkdir(exist_ok=True)
    names = options.studies or [n for n in STUDIES if not (RESULTS / f"{n}.csv").exists()]
    # A fresh process for each study releases its compiled programs.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, context, max_tasks_per_child=1) as pool:
        jobs = [pool.submit(run_and_keep, name, options.share) for name in names]
    for name, job in zip(names, jobs, strict=True):
        if (error := job.exception()) is not None:
            traceback.print_exception(error)
            print(f"{name} failed, and is left out.")
    kept = (RESULTS / f"{name}.csv" for name in STUDIES)
    results = pd.concat([pd.read_csv(path) for path in kept if path.exists()], ignore_index=True)
    shown = results[results["study"].isin(options.studies or STUDIES)]
    print(report.markdown(shown, STUDIES))
    if options.write:
        introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
        PAGE.write_text(f"{introduction}{MARK}\n{report.markdown(results, STUDIES)}", "utf-8")


if __name__ == "__main__":
    main()
