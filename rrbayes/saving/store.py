"""The file around a saved result: its marker, version and kind."""

import gzip
import json
import os
import zlib
from pathlib import Path
from typing import Any

from rrbayes.density.distribution import Density
from rrbayes.errors import InputError, check_level
from rrbayes.running.drafts import replacing
from rrbayes.saving import densities, results, studies
from rrbayes.simulation.study import Study

_FORMAT, _VERSION = "rrbayes-result", 1
_DAMAGED = OSError, EOFError, ValueError, zlib.error
_READERS = {"tables": results.restore, "density": densities.restore, "study": studies.restore}


def save(result: Any, path: str | os.PathLike[str], *, level: float | None = None) -> Path:
    """Write a fit, posterior, density, study or other estimate to a JSON file.

    The file holds no respondent's row and no masked value. It replaces only an earlier result.

    Parameters
    ----------
    result
        What an estimator or `load` returned.
    path
        A name that ends in ".gz" gives a compressed file.
    level
        Of a fit's intervals, 0.95 by default. Densities and studies take none.
    """
    path = check_destination(path)
    if isinstance(result, Density | Study):
        if level is not None:
            raise InputError("level= has no use here: the result is saved whole. Leave it out.")
        is_density = isinstance(result, Density)
        kind = "density" if is_density else "study"
        content = densities.describe(result) if is_density else studies.describe(result)
    else:
        check_level(0.95 if level is None else level)
        kind, content = "tables", results.describe(result, level)
    document = {"format": _FORMAT, "version": _VERSION, "kind": kind, **content}
    text = json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n"
    with replacing(path) as draft:
        draft.write_bytes(gzip.compress(text.encode()) if _is_packed(path) else text.encode())
    return path


def load(path: str | os.PathLike[str]) -> Any:
    """Reopen what `save` wrote, in this release or an earlier one. Nothing in the file is run.

    Returns
    -------
    A `Density` or `Study` as it was saved, and for any other result a `SavedResult`.
    """
    path = _as_path(path)
    try:
        document = _document(path)
        if document["version"] != _VERSION:
            raise ValueError(f"its format is version {document['version']!r}; upgrade rrbayes")
        return _READERS[document["kind"]](document)
    except (*_DAMAGED, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} cannot be loaded as a saved result ({type(error).__name__}: {error}). Give a "
            "file that rb.save wrote; data files open with rb.read_table."
        ) from error


def check_destination(path: str | os.PathLike[str]) -> Path:
    path = _as_path(path)
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it first.")
    if os.path.lexists(path):
        try:
            _document(path)
        except _DAMAGED:
            raise InputError(
                f"{path} exists and is not a saved result, so it stays. Choose another name."
            ) from None
    return path


def _document(path: Path) -> dict[str, Any]:
    with (gzip.open if _is_packed(path) else open)(path, "rb") as file:
        document = json.load(file)
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(f"it is not marked as {_FORMAT!r}")
    return document


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not a {type(path).__name__}.")
    return Path(path).expanduser()
