"""What a study of the audit is, and what it records about each simulated data set."""

import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import rrbayes as rb

LEAST_COVERAGE, LEAST_FOR_A_SHRUNKEN_SLOPE = 0.92, 0.90
MOST_DRIFT = 0.02
STUDIES = {}


@dataclass(frozen=True)
class Study:
    """`draw(rng)` makes one data set, analyses it, and yields findings about `subjects`."""

    name: str
    description: str
    draw: Callable
    replicates: int
    subjects: frozenset
    needs: Path | None


def study(replicates, subjects, needs=None):
    """Register a study. `subjects` are tables, as "Fit.prevalence", and names of `Concern`s."""

    def register(draw):
        description, named = " ".join(draw.__doc__.split()), frozenset(subjects.split())
        STUDIES[draw.__name__] = Study(draw.__name__, description, draw, replicates, named, needs)
        return draw

    return register


def covers(subject, table, truth, case="", *, pooled=False, least=LEAST_COVERAGE):
    """Each row of `table` against its truth. `pooled` rows are alike, and are averaged."""
    estimate, _, lower, upper = table[["estimate", "se", "lower", "upper"]].to_numpy(float).T
    truth = np.broadcast_to(np.asarray(truth, float), len(table))
    hit = np.where(
        np.isnan(lower + 0 * np.isnan(upper)), np.nan, (lower <= truth) & (truth <= upper)
    )
    error, width = estimate - truth, upper - lower
    shared = {"kind": "interval", "subject": subject, "case": case, "target": least}
    if pooled:
        found = {"value": np.nanmean(hit), "error": np.nanmean(error), "width": np.nanmedian(width)}
        return [{**shared, "row": "all rows", **found}]
    labels = (label[-1] if isinstance(label, tuple) else label for label in table.index)
    rows = zip(labels, hit, error, width, strict=True)
    return [
        {**shared, "row": str(label), "place": place, "value": h, "error": e, "width": w}
        for place, (label, h, e, w) in enumerate(rows)
    ]


def fires(subject, happened, case, level=None):
    """A test or warning. With a `level` the data are honest, and it should fire no more often."""
    found = {"kind": "alarm", "subject": subject, "case": case, "row": "", "value": float(happened)}
    return [{**found, "target": np.nan if level is None else level}]


def rejects(subject, p_value, case, honest=True):
    """At the 5% level. A p-value that is withheld rejects nothing."""
    return fires(subject, float(np.squeeze(p_value)) < 0.05, case, 0.05 if honest else None)


def noted(concern, notes, case, level=None):
    return fires(concern, any(note.concern.name == concern for note in notes), case, level)


def drifts(subject, result, moments, case):
    """How far a prevalence lies from the moment estimate."""
    gap = result.prevalence()["estimate"].item() - moments.prevalence()["estimate"].item()
    found = {"kind": "drift", "subject": subject, "case": case, "row": "", "value": gap}
    return [{**found, "target": MOST_DRIFT}]


def warned(call):
    """The result of `call()`, and the notes that it warned of."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        result = call()
    return result, [note for each in seen if hasattr(note := each.message.args[0], "concern")]


def run(study, replicates):
    """Every finding. A data set that is refused, with its cause, counts as a refusal."""
    rows = []
    for number in range(replicates):
        rng, refused = np.random.default_rng([zlib.crc32(study.name.encode()), number]), False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            try:
                for findings in study.draw(rng):
                    rows += findings
            except rb.FitError:
                refused = True
        rows += fires("FitError", refused, "refused")
    findings = pd.DataFrame(rows)
    if unlisted := set(findings["subject"]) - study.subjects - {"FitError"}:
        raise ValueError(f"{study.name} does not list the subjects {unlisted}")
    return findings
