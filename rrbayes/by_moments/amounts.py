"""Means, totals, variances and linear regression of a scrambled amount."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrbayes import student
from rrbayes.assembly.basis import Basis
from rrbayes.channels.probabilities import Values, resolve
from rrbayes.channels.scramble import Scramble
from rrbayes.data import columns, formulas
from rrbayes.data.encoding import Encoding
from rrbayes.data.survey import Survey, read_weights
from rrbayes.data.units import Sample
from rrbayes.errors import FitError, InputError
from rrbayes.noise.affine import Affine
from rrbayes.notes import Concern
from rrbayes.quantities.intervals import variance_limit
from rrbayes.student import Student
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
    p_truth, weights = resolve("p_truth", p, read, len(frame)), read_weights(frame, counts, survey)
    blank = np.any([columns.is_blank(own) for own in (reports, p_truth, *variables.values())], 0)
    kept = np.flatnonzero(~blank & (weights > 0))
    if len(kept) < 2:
        raise InputError(f"Fewer than two rows have every value that {formula!r} needs.")
    sample = None if survey is None else survey.bind(frame, kept, weights)
    dropped = int((weights if survey is None else weights > 0)[blank].sum())
    variables = {name: values[kept] for name, values in variables.items()}
    if sample is not None:
        sample.check_levels(variables)
    people = weights[kept] if sample is None else np.ones(len(kept))
    encoding, built = Encoding.learn(terms, {}, variables, people)
    basis, matrix = Basis.learn(encoding, built, weights[kept], len(kept))
    found = Amounts(
        design,
        names[0],
        reports[kept],
        p_truth[kept],
        weights[kept],
        sample,
        dropped,
        basis,
        matrix[0],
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
    _weights: np.ndarray
    _sample: Sample | None
    _dropped: int
    _basis: Basis
    _matrix: np.ndarray

    @property
    def n(self) -> int:
        return int(self._weights.sum()) if self._sample is None else len(self._weights)

    @property
    def groups(self) -> dict[str, int]:
        """How many clusters the sample has, if it names any."""
        return {} if self._sample is None else self._sample.cluster_count

    def moments(self, *, level: float = 0.95) -> pd.DataFrame:
        """The mean; the variance if the laws' sds are known; and an unknown replacement's mean."""
        ones = np.ones((1, len(self._reports)))
        means, loading, errors = self._regress(ones, squares=False)
        names, estimates = ["mean", "mean[replacement]"][: len(means)], list(means)
        pulls, devices = list(loading * errors), list(loading**2 * self._device(errors))
        if np.isfinite(self._affine.aa * self._affine.bb).all():
            squares, _, square_errors = self._regress(ones, squares=True)
            bias = self._variance(pulls[0], devices[0], self._weights)
            names.insert(1, "variance")
            estimates.insert(1, squares[0] - means[0] ** 2 + bias)
            pulls.insert(1, loading[0] * (square_errors - 2 * means[0] * errors))
            # The device's share of this error is unknown, so a finite population shrinks none.
            devices.insert(1, pulls[1] ** 2)
        se = np.sqrt(self._variance(np.array(pulls), np.array(devices), self._weights))
        table = self._student(np.array(pulls), len(means)).table(names, estimates, se, level)
        if "variance" in names:
            limit = variance_limit(estimates[1], se[1], critical_value(level))
            table.loc["variance", "upper"] = max(table.loc["variance", "upper"], limit)
        return table

    def totals(self, *, level: float = 0.95) -> pd.DataFrame:
        """The population's total. It needs `survey=`."""
        if self._sample is None:
            raise InputError("Totals need the sampling weights. Pass survey=rb.Survey(...).")
        means, loading, errors = self._regress(np.ones((1, self.n)), squares=False)
        size = self._sample.population_size()
        weighted = self._weights * loading[:1]
        restored = self._sample.restored(weighted**2 * self._device(errors))
        se = size * np.sqrt(self._sample.total_variance(means[:1], weighted * errors, restored))
        law = self._student(loading[:1] * errors, 1)
        return law.table(["total"], [size * means[0]], se, level)

    @property
    def coefficients(self) -> pd.DataFrame:
        return self.coefficient_table()

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The least-squares line of the true amounts."""
        fitted, loading, errors = self._regress(self._matrix, squares=False, left_out=True)
        transform = self._basis.to_coefficients
        size = len(transform)
        loading = transform @ loading[:size]
        se = np.sqrt(self._variance(loading * errors, loading**2 * self._device(errors)))
        names = pd.Index(self._basis.encoding.names, name="term")
        law = self._student(loading * errors, len(fitted))
        return law.table(names, transform @ fitted[:size], se, level)

    @cached_property
    def _affine(self) -> Affine:
        return self.design.moments(self._p_truth)

    def _regress(
        self, x: np.ndarray, squares: bool, left_out: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coefficients for y or y², their loading on each row's error, and those errors.

        Without a sampling design the errors are scaled so that a mean has the usual divisor n - 1,
        or are those from the line with the row `left_out` (HC3).
        """
        if self.design.has_unknown_mask:
            x, target = (
                np.vstack([x * self._p_truth, 1 - self._p_truth]),
                self._reports ** (1 + squares),
            )
        else:
            target = (self._affine.unbiased_square if squares else self._affine.unbiased)(
                self._reports
            )
        gram = (x * self._weights) @ x.T
        if np.linalg.cond(gram) > 1e10:
            raise FitError(
                f"An unknown replacement needs groups with different values of "
                f"{self.design.p_truth!r}, and covariates that vary within them."
            )
        loading = np.linalg.solve(gram, x)
        fitted = loading @ (self._weights * target)
        errors = target - fitted @ x
        leverage = (loading * x).sum(0) * (1 if self._sample is None else self._weights)
        if leverage.max() > 1 - 1e-9:
            raise FitError("One respondent alone fixes a coefficient. Merge levels with one row.")
        if self._sample is None:
            errors /= 1 - leverage if left_out else np.sqrt(1 - leverage)
        return fitted, loading, errors

    def _device(self, errors: np.ndarray) -> np.ndarray:
        if self._sample is None or not np.any(self._sample.design.row_fraction):
            return np.zeros(1)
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

    def _variance(self, pulls: np.ndarray, device: np.ndarray, mean_of: Any = None) -> np.ndarray:
        """From each respondent's pull on the estimates, and the device's variance of that."""
        if self._sample is None:
            return pulls**2 @ self._weights
        return self._sample.variance(pulls * self._weights, self._weights**2 * device, mean_of)

    def _student(self, pulls: np.ndarray, parameters: int) -> Student:
        if self._sample is None:
            return student.for_rows(pulls**2, self.n - parameters, self._weights)
        return self._sample.student(pulls * self._weights)

    def summary(self, *, level: float = 0.95) -> Summary:
        blank = f" ({self._dropped:,} more dropped for blank values)" * bool(self._dropped)
        facts = {
            "report": f"{self._response} = {self.design.description}",
            "respondents": f"{self.n:,}{blank}",
        }
        facts |= {} if self._sample is None else self._sample.facts()
        tables = {"True amounts": self.moments(level=level)}
        negative = (tables["True amounts"].filter(["variance"], axis=0).to_numpy()[:, 0] < 0).any()
        if self._basis.encoding.terms.variables:
            tables["Linear regression"] = self.coefficient_table(level=level)
        notes = [Concern.OUT_OF_RANGE.note(_NEGATIVE)] if negative else []
        return Summary(
            "Scrambled amounts", {**facts, "intervals": f"{100 * level:g}%"}, tables, notes
        )
