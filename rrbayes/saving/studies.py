"""A study is saved as every replicate's results. Its models and simulated data are not."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from rrbayes.errors import InputError
from rrbayes.plain_json import from_array, scalar, to_array
from rrbayes.simulation.study import Draws, Reporting, Study
from rrbayes.solvers.verdict import Status

_ESTIMATES = ("estimate", "se", "lower", "upper")


class _Finished(NamedTuple):
    """Stands for a scenario that can no longer run."""

    layout: Reporting

    def data(self, replicate: int) -> NoReturn:
        raise InputError(
            "A saved study holds no simulated data. Run it again with the same seed to draw them."
        )


def describe(study: Study) -> dict[str, Any]:
    pairs = zip(study._scenarios, study._draws, strict=True)
    return {
        "facts": study.facts,
        "statuses": {int(status): status.name.lower() for status in Status},
        "scenarios": [_scenario(scenario.layout, draws) for scenario, draws in pairs],
    }


def restore(stored: dict[str, Any]) -> Study:
    # Statuses go by name, as a later release may number them differently.
    codes = {int(code): Status[name.upper()] for code, name in stored["statuses"].items()}
    scenarios: list[Any] = []
    results = []
    for own in stored["scenarios"]:
        truth, status = (
            to_array(own["truth"]),
            np.vectorize(codes.__getitem__, [np.int8])(own["status"]).T,
        )
        labels = {name: np.nan if label is None else label for name, label in own["labels"].items()}
        rows = [(estimator, quantity) for estimator, quantity in own["rows"]]
        fixed = truth if truth.ndim == 1 else None
        scenarios.append(
            _Finished(Reporting(labels, rows, fixed, to_array(own["bound"]), to_array(own["null"])))
        )
        table = to_array([own[name] for name in _ESTIMATES]).T
        results.append(
            Draws(table, status, truth.T if fixed is None else np.empty((len(status), 0)))
        )
    return Study(stored["facts"], scenarios, results)


def _scenario(layout: Reporting, draws: Draws) -> dict[str, Any]:
    return {
        "labels": {name: scalar(label) for name, label in layout.labels.items()},
        "rows": layout.rows,
        "truth": from_array(draws.truth.T if layout.truth is None else layout.truth),
        "bound": from_array(layout.bound),
        "null": from_array(layout.null),
        **dict(zip(_ESTIMATES, from_array(draws.table.T), strict=True)),
        "status": draws.status.T.tolist(),
    }
