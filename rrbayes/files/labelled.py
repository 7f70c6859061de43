"""Files whose columns have types of their own: Stata, SPSS and Parquet."""

from pathlib import Path
from typing import Any

import pandas as pd

from rrbayes.errors import InputError
from rrbayes.files.values import as_text, key

Meanings = dict[str, dict[Any, str]]


def read(path: Path, kind: str, encoding: str | None) -> tuple[pd.DataFrame, Meanings]:
    """The codes, without those declared missing, and each column's value labels."""
    import pyreadstat

    try:
        if kind == "parquet":
            table, meanings = pd.read_parquet(path), {}
            table = table.reset_index(drop=not any(table.index.names))
        else:
            reader = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
            table, about = reader(path, encoding=encoding, dates_as_pandas_datetime=True)
            meanings = about.variable_value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OSError) as error:
        raise InputError(
            f"{path.name} cannot be opened as a {path.suffix} file ({error}). Export it again."
        ) from None
    table = pd.DataFrame(table)
    return table.set_axis(range(1, len(table) + 1)), meanings


def apply(
    table: pd.DataFrame, meanings: Meanings, missing: dict[str, set[Any]], labels: bool
) -> pd.DataFrame:
    columns = []
    for name, series in table.items():
        meaning, declared = meanings.get(str(name), {}), missing[name]  # pyright: ignore
        if declared or pd.api.types.is_string_dtype(series):
            blank = [
                code
                for code in series.dropna().unique()
                if code == "" or key(code) in declared or key(meaning.get(code)) in declared
            ]
            series = series.mask(series.isin(blank))
        columns.append(_with_labels(series, meaning) if labels and meaning else series)
    return pd.concat(columns, axis=1)


def _with_labels(series: pd.Series, meaning: dict[Any, str]) -> pd.Series:
    codes = sorted(series.dropna().unique())
    names = {code: meaning.get(code, as_text(code)).strip() for code in codes}
    labelled = [code for code in codes if code in meaning]
    if len(labelled) == len(codes):
        # Two codes with one label are still two answers.
        shared = [name for name in names.values() if list(names.values()).count(name) > 1]
        names = {c: f"{n} ({as_text(c)})" if n in shared else n for c, n in names.items()}
        return series.map(names).astype(pd.CategoricalDtype(list(names.values())))
    if not labelled or _is_anchored_scale(codes, meaning):
        return series
    # Text, so that a code such as 99 = "Refused" cannot pass for an amount.
    return series.map(names).astype("str")


def _is_anchored_scale(codes: list[Any], meaning: dict[Any, str]) -> bool:
    """Whether the labels mark the ends of an unbroken scale, as in 1 = "poor" to 7 = "good"."""
    if isinstance(codes[0], str):
        return False
    low, high = int(codes[0]), int(codes[-1])
    ends = [code for code in meaning if not isinstance(code, str)]
    anchored = any(0 <= code <= min(low, 1) for code in ends) and any(
        high <= code <= 11 for code in ends
    )
    return anchored and len(codes) > high - low - 1
