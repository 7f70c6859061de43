"""Rerunning the source papers' tables, to print our figures beside theirs."""

from pathlib import Path
from typing import Literal, get_args

from rrbayes.errors import InputError, check_integer, check_option
from rrbayes.papers import bourke, lin
from rrbayes.tables import Summary

Paper = Literal["both", "bourke", "lin"]


def reproduce(
    *,
    paper: Paper = "both",
    replicates: int | None = None,
    samples: int | None = None,
    eia: Path | None = None,
    seed: int = 0,
) -> Summary:
    """Rerun Bourke's Table 1 and Lin's Tables 1 to 3, and say where and why they differ.

    Parameters
    ----------
    paper
        Whose tables to rerun.
    replicates
        Surveys for each row of Bourke's table. The default is 10,000; the paper has 400.
    samples
        Masked samples for each row of Lin's tables. The default is 20; the paper has one.
    eia
        A CSV file of the EIA data with the column OTHREVENUE, for Lin's Table 3.
    seed
        Of all random draws.
    """
    check_option("paper", paper, get_args(Paper))
    unused = {"bourke": {"samples": samples, "eia": eia}, "lin": {"replicates": replicates}}
    for name, value in unused.get(paper, {}).items():
        if value is not None:
            raise InputError(f"{name} has no use with paper={paper!r}. Leave it out.")
    if samples is not None:
        check_integer("samples", samples, least=2)
    revenue = None if eia is None else lin.read_revenue(eia)
    parts = []
    if paper != "lin":
        parts.append(bourke.compare(10_000 if replicates is None else replicates, seed))
    if paper != "bourke":
        parts.append(lin.compare(samples or 20, revenue, seed))
    return Summary(
        "The papers' tables, rerun",
        {name: fact for part in parts for name, fact in part.facts.items()} | {"seed": str(seed)},
        {name: table for part in parts for name, table in part.tables.items()},
        [note for part in parts for note in part.notes],
    )
