"""Files whose columns have types of their own: Stata, SPSS, R and Parquet."""

import re
from io import BytesIO
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat

from rrbayes.data.columns import refuse_cell
from rrbayes.errors import InputError
from rrbayes.files.grids import one_table
from rrbayes.files.numerals import Missing, as_text

# Each column's name, with its codes, their labels and its display format.
Columns = list[tuple[Any, tuple[Any, dict[Any, str], str]]]

_NO_ANSWER = re.compile(
    r"(?i)refus|declin|(n.?t|not) (know|say|state|appl|ask|answer|choose|judge|tell)|not sure$|"
    r"no (answer|opinion|resp|sabe)|prefer not|missing|skip|inapp|unknown|^(dk|n/?a)\b|"
    r"wei(ß|ss) nicht|keine ang|verweig|ne sait"
)
# By display format: the origin of the dates, and their unit in seconds.
_CALENDARS = {
    "%-?t?d": ("1960-01-01", 86400),
    "%-?t[cC]": ("1960-01-01", 1e-3),
    "[AEJS]?DATE|YMDHMS": ("1582-10-14", 1),
    ".*Date": ("1970-01-01", 86400),
    "POSIXct": ("1970-01-01", 1),
}


def from_stata(content: bytes, encoding: str | None = None) -> Columns:
    # pandas is 50 times faster at numbers, and pyreadstat knows the encodings of text.
    about = pyreadstat.read_dta(BytesIO(content), encoding=encoding, metadataonly=True)[1]
    table: Any = pd.read_stata(BytesIO(content), convert_dates=False, convert_categoricals=False)
    table.columns = about.column_names
    if text := [name for name in table if table[name].dtype.kind == "O"]:
        table[text] = pyreadstat.read_dta(BytesIO(content), encoding=encoding, usecols=text)[0]
    return _described(table, about)


def from_spss(content: bytes, encoding: str | None = None) -> Columns:
    options = {"encoding": encoding, "disable_datetime_conversion": True}
    return _described(*pyreadstat.read_sav(BytesIO(content), **options))


def _described(table: Any, about: Any) -> Columns:
    labels, formats = about.variable_value_labels, about.original_variable_types
    return [(k, (own, labels.get(k, {}), formats.get(k) or "")) for k, own in table.items()]


def from_parquet(content: bytes) -> Columns:
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    table = pyarrow.parquet.read_table(pa.BufferReader(content)).to_pandas(types_mapper=exact.get)
    return [(k, (v, {}, "")) for k, v in table.reset_index(drop=not any(table.index.names)).items()]


def from_r(reader: str, content: bytes, sheet: str | None = None) -> Columns:
    import rdata

    classes = _AnyClass(rdata.conversion.DEFAULT_CLASS_MAP)
    del classes["data.frame"]
    found = getattr(rdata, reader)(BytesIO(content), constructor_dict=classes)
    named = found if reader == "read_rda" else {"data": found}
    frames = {str(k): own[0] for k, own in named.items() if type(own) is tuple and not own[2]}
    return one_table(frames, sheet)


class _AnyClass(dict):
    """rdata's constructors, with one for every other class of R: a data frame, or else a column."""

    def get(self, name: str, _: Any = None) -> Any:  # pyright: ignore
        return super().get(name, self.construct)

    def construct(self, values: Any, about: Any) -> tuple[Any, dict[Any, str], str]:
        if "row.names" in about:
            if np.asarray(about["row.names"]).dtype.kind == "U":
                values = {"column_1": about["row.names"], **values}
            columns = [(str(k), v if type(v) is tuple else (v, {}, "")) for k, v in values.items()]
            return columns, {}, ""
        labels = about["labels"].to_series().items() if "labels" in about else ()
        if "haven_labelled_spss" in about["class"]:
            low, high = about.get("na_range", (np.inf, np.inf))
            in_range = (values >= low) & (values <= high)
            values = np.where(
                in_range | np.isin(values, about.get("na_values", [])), np.nan, values
            )
        return values, {code: name for name, code in labels}, " ".join(about["class"])


def typed(labelled: bool, stored: Any, name: str, missing: Missing, verbatim: bool) -> pd.Series:
    codes, labels, form = stored
    if np.ndim(codes) > 1 and len(codes := np.ravel(codes)) > len(stored[0]):
        raise InputError(f"Column {name!r} is a matrix. Split it into columns, and save it again.")
    series = pd.Series(codes, name=name).set_axis(range(1, len(codes) + 1))
    if (held := pd.api.types.infer_dtype(series)) == "decimal":
        series = series.astype(float if series.dropna().abs().max() < 2**53 else "str")
    series = series.astype("boolean") if held == "boolean" and series.hasnans else series
    if held == "string":
        series = series.astype("str").mask((series == "") | missing.among(pa.array(series)))
    if missing.words:
        named = labels or {own: own for own in getattr(series.dtype, "categories", ())}
        refused = compress(named, missing.among(pa.array(map(str, named.values()), "string")))
        numbers = missing.numbers.astype("f4" if series.dtype == "f4" else float)
        series = series.mask(series.isin([*numbers, *refused]))
    for pattern, calendar in _CALENDARS.items():
        if re.match(pattern, form):
            return _dates(series, *calendar)
    series = _with_labels(series, labels) if labelled and labels else series
    if series.dtype.kind not in "if":
        return series
    # Floats would add ".0" to what is published, and merge long identifiers.
    if verbatim or (series.dtype.kind == "i" and (series.abs() >= 2**53).any()):
        return series.astype("Int64") if (series.dropna() % 1 == 0).all() else series
    return series.astype("int64" if series.dtype.kind == "i" and not series.hasnans else float)


def _dates(series: pd.Series, origin: str, unit: float) -> pd.Series:
    seconds = series.dropna().astype(float) * unit + np.datetime64(origin, "s").astype(int)
    if (bad := ~seconds.between(-6.2e10, 2.535e11).to_numpy()).any():
        fix = "Correct it or, if it is a code, name it in missing=."
        refuse_cell(series.dropna(), bad, f"a date outside the years 1 to 9999. {fix}")
    return (1e6 * seconds).round().astype("int64").astype("M8[us]").reindex(series.index)


def _with_labels(series: pd.Series, labels: dict[Any, str]) -> pd.Series:
    codes = sorted(series.dropna().unique().tolist())
    names = {code: labels.get(code, as_text(code)).strip() for code in codes}
    if all(code in labels for code in codes):
        # Two codes with one label are still two answers.
        shared = [name for name in names.values() if list(names.values()).count(name) > 1]
        names = {c: f"{n} ({as_text(c)})" if n in shared else n for c, n in names.items()}
        return series.map(names).astype(pd.CategoricalDtype(list(names.values())))
    if not any(code in labels for code in codes) or _is_anchored_scale(codes, labels):
        return series
    # Text, so that a code such as 99 = "Refused" cannot pass for an amount.
    return series.map(names).astype("str")


def _is_anchored_scale(codes: list[Any], labels: dict[Any, str]) -> bool:
    """Whether answers label both ends of a scale, evenly, as in 1 = "poor" to 7 = "good"."""
    anchors = {c for c in labels if not isinstance(c, str) and not _NO_ANSWER.search(labels[c])}
    if any(isinstance(code, str) or code in labels.keys() - anchors for code in codes):
        return False
    low = max((code for code in anchors if code <= codes[0]), default=np.nan)
    high = min((code for code in anchors if code >= codes[-1]), default=np.nan)
    is_even = all(low + high - code in anchors for code in anchors if low < code < high)
    gaps = codes[-1] < 7 or codes[-1] - 1 in codes  # one is allowed, but not before a code like 9
    return is_even and abs(low) <= 5 and high <= 11 and len(codes) > codes[-1] - codes[0] - gaps
