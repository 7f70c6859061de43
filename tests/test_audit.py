"""The calibration audit knows every public table and every warning."""

import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import rrbayes as rb
from rrbayes.channels.design import Design
from rrbayes.notes import Concern
from rrbayes.planning.power import Plan
from rrbayes.publishing import ModelTable
from rrbayes.results import ModelResult
from rrbayes.simulation.study import Study
from rrbayes.tables import Summarised

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "benchmarks"))

from audit import STUDIES, report  # noqa: E402
from audit.exact import WITHOUT_A_RATE  # noqa: E402
from audit.findings import covers, fires, run  # noqa: E402

MEASURED = {subject for study in STUDIES.values() for subject in study.subjects}


def is_table(annotation):
    return "DataFrame" in str(annotation) or "Series" in str(annotation)


def returns_table(member):
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    return inspect.isfunction(function) and is_table(function.__annotations__.get("return"))


def with_subclasses(kind):
    return {kind}.union(*map(with_subclasses, kind.__subclasses__()))


def public_tables():
    for module in pkgutil.walk_packages(rb.__path__, "rrbayes."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    roots = (Summarised, Study, Plan, Design, ModelTable, rb.Model)
    found = set()
    for kind in set().union(*map(with_subclasses, roots)) - {ModelResult}:
        members = vars(kind) | (vars(ModelResult) if issubclass(kind, ModelResult) else {})
        names = [name for name, member in members.items() if returns_table(member)]
        names += [name for name, own in inspect.get_annotations(kind).items() if is_table(own)]
        named = (f"{kind.__name__}.{name}" for name in names)
        found |= {name for name in named if not name.startswith("_") and "._" not in name}
    for prefix, module in [("rb", rb), ("masking", rb.masking), ("planning", rb.planning)]:
        found |= {f"{prefix}.{n}" for n in module.__all__ if returns_table(getattr(module, n))}
    return found


def test_every_table_and_warning_has_an_entry():
    concerns = {concern.name for concern in Concern} - {"REMARK"}
    assert MEASURED | set(WITHOUT_A_RATE) == public_tables() | concerns
    assert not MEASURED & set(WITHOUT_A_RATE)


def test_every_warning_goes_through_a_concern():
    sources = (path for path in (ROOT / "rrbayes").rglob("*.py") if path.name != "notes.py")
    assert not [path.name for path in sources if "warnings.warn(" in path.read_text("utf-8")]


def test_the_manual_reports_every_subject():
    page = (ROOT / "docs" / "calibration.md").read_text("utf-8")
    assert not [subject for subject in MEASURED if f"`{subject}`" not in page]


@pytest.mark.parametrize(("misses", "short"), [(50, False), (90, False), (120, True)])
def test_the_report_marks_a_shortfall_beyond_chance(misses, short):
    table = pd.DataFrame({"estimate": 0.0, "se": 1, "lower": -2, "upper": 2}, ["sound", "tested"])
    rows = [row for k in range(1000) for row in covers("a", table, [0, 3 * (k < misses)])]
    rows += [row for k in range(1000) for row in fires("b", k < misses, "", 0.08)]
    interval, alarm = report.summarise(pd.DataFrame(rows)).itertuples()
    assert (interval.row, interval.value) == ("tested", pytest.approx(1 - misses / 1000))
    assert interval.short == alarm.short == short


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["rare_trait", "small_region", "scrambled_amounts", "masked_columns"]
)
def test_quick_studies_fall_short_nowhere(name):
    results = report.summarise(run(STUDIES[name], 100))
    assert set(results["subject"]) > STUDIES[name].subjects
    assert not results["short"].any()
