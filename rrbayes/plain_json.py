"""Numbers and tables as strict JSON, which has no words for NaN and the infinities."""

import math
from typing import Any

import numpy as np
import pandas as pd


def scalar(value: Any) -> Any:
    """A number, truth value or text. NaN is None, and the infinities are words."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if isinstance(value, str | int | float | None) else str(value)


def from_array(values: Any) -> Any:
    """Nested lists, which `to_array` reads."""
    array = np.asarray(values, float)
    plain, odd = array.astype(object), ~np.isfinite(array)
    plain[odd] = [scalar(value) for value in array[odd]]
    return plain.tolist()


def to_array(lists: Any) -> np.ndarray:
    return np.array(lists, object).astype(float)


def from_table(table: pd.DataFrame) -> dict[str, Any]:
    """The labels of both axes, and each column's type and values."""
    return {
        "rows": _from_labels(table.index),
        "columns": _from_labels(table.columns),
        "data": [_from_column(series) for _, series in table.items()],
    }


def to_table(stored: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(map(_to_column, stored["data"]))))
    return table.set_axis(_to_labels(stored["rows"])).set_axis(
        _to_labels(stored["columns"]), axis=1
    )


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """One object for each row, with its labels: the form that scripts read most easily."""
    levels = table.index.names
    keys = [
        name or ("quantity" if k == len(levels) - 1 else f"group_{k + 1}")
        for k, name in enumerate(levels)
    ]
    labels = table.index.to_frame(index=False).set_axis(keys, axis=1).to_dict("records")
    return [
        {str(name): scalar(value) for name, value in (label | row).items()}
        for label, row in zip(labels, table.to_dict("records"), strict=True)
    ]


def _from_column(values: pd.Series | pd.Index) -> dict[str, Any]:
    if values.dtype.kind == "f":
        return {"type": "number", "values": from_array(values)}
    return {"type": "label", "values": [scalar(value) for value in values]}


def _to_column(stored: dict[str, Any]) -> Any:
    return to_array(stored["values"]) if stored["type"] == "number" else stored["values"]


def _from_labels(index: pd.Index) -> list[dict[str, Any]]:
    return [
        {"name": scalar(name), **_from_column(index.get_level_values(level))}
        for level, name in enumerate(index.names)
    ]


def _to_labels(levels: list[dict[str, Any]]) -> pd.Index:
    each = [pd.Index(_to_column(level), name=level["name"]) for level in levels]
    return each[0] if len(each) == 1 else pd.MultiIndex.from_arrays(each)
