"""The commands for noise-multiplied data."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import rrbayes as rb
from rrbayes.cli import expressions, figures, options
from rrbayes.cli.options import USUAL_READING, Json, Level, Plot, Reading, Save, Several
from rrbayes.errors import InputError, check_level, listing

if TYPE_CHECKING:
    import pandas as pd

Numbers = Annotated[list[float] | None, Parameter(consume_multiple=True)]


def mask(
    file: Path,
    folder: Path,
    /,
    *,
    noise: list[str],
    unmasked: Several = None,
    drop: Several = None,
    categories: Several = None,
    seed: int | None = None,
    json: Json = False,
    reading: Reading = USUAL_READING,
) -> None:
    """Mask confidential columns, and write a release that is ready for analysts.

    `rrbayes mask staff.xlsx release --noise "pay=uniform(0.7, 1.3)" --unmasked sex --drop name`

    Every column must be masked, named as unmasked or dropped. The rows are shuffled.

    Parameters
    ----------
    file
        The confidential table. It is never changed.
    folder
        A new folder for the masked table, data.csv, and the laws of its noise, noise.json.
    noise
        A column and its law of `rb.noise`: `pay=lognormal(sigma=0.2)`. Repeat it for each column.
    unmasked
        Columns that go out as they are.
    drop
        Columns that do not go out.
    categories
        Masked columns that hold categories. Their labels are published.
    seed
        For tests only. Leave it out for confidential data.
    """
    laws = _laws_by_column(noise)
    unmasked, drop, categories = unmasked or [], drop or [], categories or []
    if both := [name for name in drop if name in laws or name in unmasked]:
        raise InputError(f"{listing(both)} cannot both go out and be dropped. Choose one.")
    if lawless := [name for name in categories if name not in laws]:
        raise InputError(f"--categories names {listing(lawless)}, which has no --noise.")
    data, typed = reading.open_with_text(file, [*laws, *unmasked, *drop], unmasked)
    for name in drop:
        _column(data, name)
    for name in laws:
        data[name] = _values(data, name, name in categories)
    if rest := [name for name in data.columns if name not in [*laws, *unmasked, *drop]]:
        raise InputError(
            f"{listing(rest, most=len(rest))} would go out unmasked. Give each a --noise, or name "
            "it in --unmasked or --drop."
        )
    numerals = frozenset(name for name in typed if data[name].dtypes.kind in "if")
    data = data.drop(columns=drop).assign(**typed)
    release = rb.masking.release(data, laws, unmasked=unmasked, seed=seed)
    replace(release, numerals=numerals).write(folder)
    options.print_summary(release.summary(), json, folder=folder, n=len(data))
    if not json:
        print(f"\nWritten to {folder}. Before it goes out, see what it gives away: rrbayes risk.")


def risk(
    file: Path,
    column: str,
    /,
    *,
    noise: list[str],
    tolerance: float | None = None,
    categories: Annotated[bool, Parameter(show_default=False)] = False,
    json: Json = False,
    plot: Plot = None,
    reading: Reading = USUAL_READING,
) -> None:
    """Show how often an intruder would guess a masked value. Keep the report confidential.

    `rrbayes risk staff.xlsx pay --noise "uniform(0.7, 1.3)"`

    Parameters
    ----------
    file
        The confidential table.
    column
        The column to be masked.
    noise
        A law of `rb.noise`. Repeat it to compare laws by risk and usefulness.
    tolerance
        A guess hits when it is within this share of the true value: 0.1 by default.
    categories
        The column holds categories.
    """
    from rrbayes.tables import Summary

    options.check_outputs(plot)
    laws = {text: expressions.noise(text) for text in noise}
    if categories and (len(laws) > 1 or plot):
        raise InputError("--categories takes one --noise and no --plot.")
    values = _values(reading.open(file, [column]), column, categories).rename_axis("row")
    within = 0.1 if tolerance is None else tolerance
    if len(laws) > 1:
        table = rb.masking.compare_noise(values, laws, within)
        facts = {
            "risk": f"the share of non-zero records guessed within {100 * within:g}%",
            "blind": "that share for a guess that needs no release",
            "ks_distance": "from the unmasked distribution to the true one",
            "se_ratio": "the factor by which the mean's standard error grows",
        }
        options.print_summary(Summary("Risk against usefulness", facts, {"Noise": table}), json)
    else:
        options.print_summary(rb.disclosure_risk(values, laws[noise[0]], tolerance).summary(), json)
        table = rb.masking.compare_noise(values, laws, within) if plot else None
    if plot is not None:
        figures.risk(table, plot)


def unmask(
    source: Path,
    column: str,
    /,
    *,
    noise: str | None = None,
    method: Literal["spline", "legendre"] | None = None,
    lower: float | None = None,
    upper: float | None = None,
    point_masses: Numbers = None,
    top_code: float | None = None,
    order: int | None = None,
    level: Level = 0.95,
    json: Json = False,
    plot: Plot = None,
    save: Save = None,
    reading: Reading = USUAL_READING,
) -> None:
    """Estimate the distribution of the true values behind a masked column.

    `rrbayes unmask release pay --plot pay.png`

    Parameters
    ----------
    source
        A release's folder, or a data file with masked values.
    column
        The masked column.
    noise
        For a data file: a law such as `uniform(0.7, 1.3)`, a release's noise.json, or a data file
        with one column of draws of the noise.
    method
        The default, spline, needs no tuning and has intervals. Legendre is Lin's approximant.
    lower
        A known lower limit of the non-zero true values.
    upper
        A known upper limit.
    point_masses
        True values that many records share.
    top_code
        The value to which larger ones were cut before masking.
    order
        The Legendre polynomial's degree. By default it is chosen from the masked values.
    """
    check_level(level)
    options.check_outputs(plot, save)
    release = _release(source, column, noise, reading)
    bounds = None if lower is None and upper is None else (lower, upper)
    given = {
        "method": method,
        "bounds": bounds,
        "point_masses": point_masses,
        "top_code": top_code,
        "order": order,
    }
    if column in release.categories:
        options.refuse_unused("does not apply to categories", plot=plot)
    found = release.unmask(column, **{k: own for k, own in given.items() if own is not None})
    summary = found.summary(level)
    if blank := len(release.data) - found.n:
        counted = f"{summary.facts['Records']} ({blank:,} more dropped for blank values)"
        summary = replace(summary, facts=summary.facts | {"Records": counted})
    options.print_summary(summary, json, n=found.n, check_passed=found.check.passed)
    if save is not None:
        rb.save(found, save, level=level if column in release.categories else None)
    if plot is not None:
        figures.density(found, level, plot)


def _release(source: Path, column: str, noise: str | None, reading: Reading) -> Any:
    from rrbayes.disclosure.releases import read_laws

    if source.is_dir():
        options.refuse_unused("is part of a release", noise=noise)
        if reading != USUAL_READING:
            raise InputError("A release's folder needs no options for reading. Leave them out.")
        return rb.masking.read_release(source)
    data = _values(reading.open(source, [column]), column, False).to_frame()
    if noise is None:
        raise InputError(
            f'Say how {source.name} was masked, as in --noise "uniform(0.7, 1.3)", or give the '
            "folder of its release."
        )
    if not Path(noise).suffix[1:].isalpha():
        return rb.masking.Release(data, {column: expressions.noise(noise)}, {})
    if noise.lower().endswith(".json"):
        return rb.masking.Release(data, *read_laws(noise))
    draws = USUAL_READING.open(Path(noise), [])
    if draws.shape[1] != 1:
        raise InputError(f"{noise} must hold one column of draws, not {listing(draws.columns)}.")
    sample = _values(draws, draws.columns[0], False).dropna()
    return rb.masking.Release(data, {column: rb.noise.from_sample(sample)}, {})


def _laws_by_column(entries: list[str]) -> dict[str, Any]:
    laws = {}
    for entry in entries:
        name, named, _ = entry.partition("=")
        if not named or name.count("(") > name.count(")"):
            raise InputError(f'--noise {entry!r} must name its column, as in "pay={entry}".')
        if name.strip() in laws:
            raise InputError(f"{name!r} has more than one --noise. Keep one.")
        laws[name.strip()] = expressions.noise(entry[len(name) + 1 :])
    return laws


def _column(data: "pd.DataFrame", name: str) -> "pd.Series":
    from rrbayes.data.columns import column

    return column(data, name)


def _values(data: "pd.DataFrame", name: str, as_categories: bool) -> "pd.Series":
    """Categories only on request, as the labels of a damaged column of amounts would leak it."""
    import pandas as pd

    from rrbayes.data import columns

    series = _column(data, name)
    values = columns.categories(series) if as_categories else columns.numbers(series)
    return pd.Series(values, series.index, name=name)
