"""Means, totals, variances and linear regression of a scrambled amount."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.basis import Basis
from rrbayes.channels.probabilities import Values, resolve
from rrbayes.channels.scramble import Scramble
from rrbayes.data import columns, formulas
from rrbayes.data.encoding import Encoding
from rrbayes.data.survey import Survey, read_units
from rrbayes.data.units import Influence, Units
from rrbayes.errors import FitError, InputError
from rrbayes.noise.affine import Affine
from rrbayes.notes import Concern
from rrbayes.quantities.intervals import variance_limit
from rrbayes.tables import Summarised, Summary, critical_value

_NEGATIVE = "The variance's estimate is negative: the noise swamps it."


def unscramble(
    data: Any,
    formula: str,
    design: Scramble,
    *,
    counts: str | None = None,
    survey: Survey | None = None,
) -> "Amounts":
    """Estimate the true amounts' mean, variance and linear regression from scrambled reports.

    Parameters
    ----------
    data
        A table. Rows that are blank in a used column are dropped.
    formula
        The column of reports, or ``"report ~ covariates"`` for a regression of the true amount.
    design
        From `rb.scrambles`.
    counts, survey
        As in `rb.moments`.
    """
    if not isinstance(design, Scramble):
        raise InputError(f"Expected a design of rb.scrambles, not {type(design).__name__}.")
    frame = columns.as_frame(data)
    bare = isinstance(formula, str) and "~" not in formula
    parsed = formulas.parse(f"`{formula}` ~ 1" if bare else formula, "formula")
    names, terms = parsed.responses, parsed.terms
    if len(names) > 1 or names[0] in terms.variables:
        raise InputError(f"formula={formula!r} must have the reports alone, on its left.")
    reports = columns.numbers(columns.column(frame, names[0]))
    variables = {
        name: columns.covariate(columns.column(frame, name), name in terms.declared_categories)
        for name in terms.variables
    }
    p = design.p_truth
    read: Values = {p: columns.numbers(columns.column(frame, p))} if isinstance(p, str) else {}
    p_truth = resolve("p_truth", p, read, len(frame))
    needed = {names[0]: reports, **variables, p: p_truth}
    units = read_units(frame, {k: columns.is_blank(v) for k, v in needed.items()}, counts, survey)
    if (rows := len(units.weights)) < 2:
        raise InputError(f"Fewer than two rows have every value that {formula!r} needs.")
    variables = {name: values[units.kept] for name, values in variables.items()}
    units.check_levels(variables)
    encoding, built = Encoding.learn(terms, {}, variables, units.counts)
    basis, matrix = Basis.learn(encoding, built, units.weights, rows)
    found = Amounts(
        design, names[0], reports[units.kept], p_truth[units.kept], units, basis, matrix[0]
    )
    found.coefficient_table()  # so that data which cannot be fitted fail here
    return found


@dataclass(frozen=True, repr=False)
class Amounts(Summarised):
    """Estimates for the true amounts. Errors allow for the unequal variances of scrambling."""

    design: Scramble
    _response: str
    _reports: np.ndarray
    _p_truth: np.ndarray
    _units: Units
    _basis: Basis
    _matrix: np.ndarray

    @property
    def n(self) -> int:
        return int(self._units.n)

    @property
    def groups(self) -> dict[str, int]:
        """How many clusters the sample has, if it names any."""
        return self._units.cluster_count

    def moments(self, *, level: float = 0.95) -> pd.DataFrame:
        """The mean; the variance if the laws' sds are known; and an unknown replacement's mean."""
        units, means = self._units, self._means(squares=False)
        table = units.table(["mean", "mean[replacement]"][: len(means.value)], means, level)
        if not np.isfinite(self._affine.aa * self._affine.bb).all():
            return table
        squares, (mean, se) = self._means(squares=True), table.iloc[0, :2]
        pulls = squares.pulls[:1] - 2 * mean * means.pulls[:1]
        # The device's share of this error is unknown, so a finite population shrinks none.
        variance = means._replace(
            value=squares.value[:1] - mean**2 + se**2, pulls=pulls, noise_variance=lambda: pulls**2
        )
        row = units.table(["variance"], variance, level)
        limit = variance_limit(variance.value, row["se"].to_numpy(), critical_value(level))
        row["upper"] = np.maximum(row["upper"], limit)
        return pd.concat([table.iloc[:1], row, table.iloc[1:]])

    def totals(self, *, level: float = 0.95) -> pd.DataFrame:
        """The population's total. It needs `survey=`."""
        sample, means = self._units.as_sample(), self._means(squares=False)
        size, se = sample.total_errors(means)
        names = ["total"] * len(se)
        return sample.student(means).table(names, size * means.value, size * se, level).iloc[:1]

    @property
    def coefficients(self) -> pd.DataFrame:
        return self.coefficient_table()

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The least-squares line of the true amounts."""
        line = self._regress(self._matrix, self._basis.to_coefficients, squares=False)
        # Errors from the line without the row (HC3).
        line = line._replace(inflation=line.inflation**2)
        return self._units.table(pd.Index(self._basis.encoding.names, name="term"), line, level)

    @cached_property
    def _affine(self) -> Affine:
        return self.design.moments(self._p_truth)

    def _means(self, squares: bool) -> Influence:
        readout = np.eye(1 + self.design.has_unknown_mask)
        return self._regress(np.ones((1, len(self._reports))), readout, squares)._replace(
            among=True
        )

    def _regress(self, x: np.ndarray, readout: np.ndarray, squares: bool) -> Influence:
        """The `readout` of the first coefficients for y or y². A mean gets the divisor n - 1."""
        weights = self._units.weights
        if self.design.has_unknown_mask:
            x, target = (
                np.vstack([x * self._p_truth, 1 - self._p_truth]),
                self._reports ** (1 + squares),
            )
        else:
            target = (self._affine.unbiased_square if squares else self._affine.unbiased)(
                self._reports
            )
        gram = (x * weights) @ x.T
        if np.linalg.cond(gram) > 1e10:
            raise FitError(
                f"An unknown replacement needs groups with different values of "
                f"{self.design.p_truth!r}, and covariates that vary within them."
            )
        loading = np.linalg.solve(gram, x)
        fitted = loading @ (weights * target)
        errors = target - fitted @ x
        leverage = (loading * x).sum(0) * weights / self._units.counts
        if leverage.max() > 1 - 1e-9:
            raise FitError("One respondent alone fixes a coefficient. Merge levels with one row.")
        loading = readout @ loading[: len(readout)]
        return Influence(
            readout @ fitted[: len(readout)],
            loading * errors,
            lambda: loading**2 * self._device_variance(errors),
            inflation=1 / (1 - leverage),
            parameters=len(fitted),
        )

    def _device_variance(self, errors: np.ndarray) -> np.ndarray:
        device = (
            errors**2
            if self.design.has_unknown_mask
            else self._affine.device_variance(self._reports)
        )
        if np.isnan(device).any():
            raise InputError(
                "A finite population shrinks the sampling variance but not the device's, so the "
                "design's laws need their sds. Give them, or use rb.Survey(weights=) alone."
            )
        return device

    def summary(self, *, level: float = 0.95) -> Summary:
        facts = {"report": f"{self._response} = {self.design.description}", **self._units.facts()}
        tables = {"True amounts": self.moments(level=level)}
        negative = (tables["True amounts"].filter(["variance"], axis=0).to_numpy()[:, 0] < 0).any()
        if self._basis.encoding.terms.variables:
            tables["Linear regression"] = self.coefficient_table(level=level)
        notes = [Concern.OUT_OF_RANGE.note(_NEGATIVE)] if negative else []
        return Summary(
            "Scrambled amounts", {**facts, "intervals": f"{100 * level:g}%"}, tables, notes
        )
