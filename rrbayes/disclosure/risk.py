"""For the provider: what a noise law hides, what it gives away, and what it costs analysts."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.channels.masked_inputs import check_category_count, is_categorical, numbers
from rrbayes.data.frames import as_pandas
from rrbayes.density.distribution import Density
from rrbayes.density.unmasking import unmask
from rrbayes.disclosure import guesses
from rrbayes.disclosure.multiply import category_codes, multiply
from rrbayes.errors import InputError, check_integer
from rrbayes.noise import Noise, as_noise
from rrbayes.notes import Note, remark
from rrbayes.tables import Summarised, Summary

_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class DisclosureRisk(Summarised):
    """How often an intruder who has only the release would guess a value. Keep it confidential.

    Attributes
    ----------
    shares
        The expected share of non-zero records that each guess gets within the tolerance.
    records
        Each non-zero record's true `value` and its chance under each guess, in the input's order.
    zeros, negatives
        How many values are zero, and so published exactly, and how many show their minus sign.
    """

    shares: pd.Series
    records: pd.DataFrame
    zeros: int
    negatives: int
    _facts: dict[str, str]
    _notes: tuple[Note, ...]

    def riskiest(self, n: int = 5) -> pd.DataFrame:
        """The records that a Bayes guess is likeliest to hit; the largest first among equals."""
        check_integer("n", n)
        chances = self.records.filter(["bayes", "repeated value"]).to_numpy().max(axis=1)
        order = np.lexsort((-self._sizes(), -chances.round(2)))
        return self.records.iloc[order[:n]]

    def largest(self, n: int = 5) -> pd.DataFrame:
        """The largest records, which are the easiest to recognise."""
        check_integer("n", n)
        return self.records.iloc[np.argsort(-self._sizes(), kind="stable")[:n]]

    def summary(self) -> Summary:
        tables = {
            "Share of records guessed": self.shares.to_frame().round(3),
            "Riskiest records (chance of being guessed)": self.riskiest().round(3),
        }
        if not is_categorical(self.records["value"]):
            tables["Largest records"] = self.largest().round(3)
        return Summary(
            "Disclosure risk (holds true values: do not publish)", self._facts, tables, self._notes
        )

    def _sizes(self) -> np.ndarray:
        values = self.records["value"]
        return np.abs(category_codes(values) if is_categorical(values) else values.to_numpy())


def disclosure_risk(y: Any, noise: Any, tolerance: float | None = None) -> DisclosureRisk:
    """What masking `y` with this noise would give away, averaged over the draws.

    The guesses are `blind` (one number for everyone), `mean divisor` (the masked value over E C,
    which is the usual measure), `best divisor`, `linear` (the regression of true on masked
    values) and `bayes` (the best guess under the distribution that `rb.unmask` recovers).
    Ties add `repeated value` (the Bayes guess, knowing the values that repeat). Noise that is
    even partly discrete adds `round number` (the divisor that leaves the fewest decimals).

    Parameters
    ----------
    y
        The true values; missing ones are skipped. For a pandas categorical the guesses are
        `blind` and `bayes`, and a hit is the right category.
    noise
        A law, or a sample of it.
    tolerance
        A guess hits when it is within this share of the true value: 0.1 by default.
    """
    y, law = as_pandas(y), as_noise(noise)
    if is_categorical(y):
        if tolerance is not None:
            raise InputError("tolerance= does not apply to categories. Leave it out.")
        return _category_risk(pd.Series(y).dropna(), law)
    tolerance = _TOLERANCE if tolerance is None else tolerance
    if not (isinstance(tolerance, Real) and 0.01 <= tolerance <= 0.9):
        raise InputError(f"tolerance={tolerance!r} must be a share from 0.01 to 0.9, such as 0.1.")
    present = _present(y)
    column, chosen = present.to_numpy(), present.loc[present != 0]
    values, divisor = chosen.to_numpy(), guesses.best_divisor(law, tolerance)
    cdf = _trial(present, law, 0).cdf
    records = chosen.to_frame("value").assign(
        divisor=float(guesses.divisor_chance(divisor, law, tolerance)),
        linear=guesses.linear_chances(values, column, law, tolerance),
        bayes=guesses.bayes_chances(values, cdf, law, tolerance),
    )
    shares = {
        "blind": guesses.blind_share(values, tolerance),
        "mean divisor": float(guesses.divisor_chance(law.mean, law, tolerance)),
        "best divisor": records["divisor"].mean(),
        "linear": records["linear"].mean(),
        "bayes": records["bayes"].mean(),
    }
    if chosen.duplicated().any():
        records["repeated value"] = guesses.repeated_value_chances(values, cdf, law, tolerance)
        shares["repeated value"] = records["repeated value"].mean()
    if guesses.has_spikes(law):
        shares["round number"] = guesses.round_number_share(values, cdf, law, tolerance)
    best = max(shares, key=shares.__getitem__)
    facts = {
        "Records": f"{len(column):,}, of which {len(values):,} are not zero",
        "Noise": repr(law),
        "Best divisor": f"{divisor:.4g}",
        "Risk": f"{shares[best]:.0%} of them guessed within {100 * tolerance:g}% ({best})",
    }
    zeros, negatives = len(column) - len(values), int(np.sum(values < 0))
    notes = _exposure_notes(zeros, negatives, law)
    return DisclosureRisk(pd.Series(shares, name="share"), records, zeros, negatives, facts, notes)


def compare_noise(
    y: Any, candidates: Mapping[str, Any], tolerance: float = _TOLERANCE, replicates: int = 5
) -> pd.DataFrame:
    """Risk against usefulness, one row for each candidate noise law.

    Parameters
    ----------
    y
        The true numbers.
    candidates
        A name and a law for each candidate.
    replicates
        The trial releases over which `ks_distance` is averaged.

    Returns
    -------
    `risk`, the largest share in `disclosure_risk`, with the `best_guess` that reaches it and the
    `blind` share that no noise can lower; `ks_distance`, from the unmasked distribution to that
    of `y`; and `se_ratio`, the factor by which the mean's standard error grows.
    """
    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError("candidates must name each law, as in {'narrow': law, 'wide': other}.")
    check_integer("replicates", replicates)
    present, rows = _present(y), {}
    column = present.to_numpy()
    for name, noise in candidates.items():
        law = as_noise(noise)
        shares = disclosure_risk(present, law, tolerance).shares
        distances = [ks_distance(_trial(present, law, seed), column) for seed in range(replicates)]
        rows[name] = {
            "risk": shares.max(),
            "best_guess": shares.idxmax(),
            "blind": shares["blind"],
            "ks_distance": np.mean(distances),
            "se_ratio": max(guesses.reliability(column, law), 1e-300) ** -0.5,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("noise")


def ks_distance(density: Density, values: np.ndarray) -> float:
    """The largest gap between an estimated distribution function and that of `values`."""
    places, counts = np.unique(values, return_counts=True)
    after = np.cumsum(counts) / len(values)
    before = density.cdf(np.nextafter(places, -np.inf)) - (after - counts / len(values))
    return float(np.abs([before, density.cdf(places) - after]).max())


def _present(y: Any) -> pd.Series:
    index, name = (y.index, y.name) if isinstance(y, pd.Series) else (None, None)
    present = pd.Series(numbers(y, "y", allow_missing=True), index=index, name=name).dropna()
    if present.empty:
        column = "y" if name is None else f"Column {name!r}"
        raise InputError(f"{column} has only missing values. Give a column that holds numbers.")
    return present


def _trial(values: pd.Series, law: Noise, seed: int) -> Density:
    """What an analyst would recover from a trial release, whatever the order of the rows."""
    masked = multiply(np.sort(values.to_numpy()), law, seed, "trial")
    return unmask(pd.Series(masked, name=values.name or "y"), law)


def _category_risk(labels: pd.Series, law: Noise) -> DisclosureRisk:
    if labels.empty:
        raise InputError("y has no values.")
    check_category_count(len(labels.cat.categories), labels.name or "y")
    # `mask` gives unused categories a code and `release` does not, so the worse case is reported.
    chances = []
    for column in (labels, labels.cat.remove_unused_categories()):
        codes = column.cat.codes.to_numpy()
        chances.append(guesses.category_chances(np.bincount(codes) / len(codes), law)[codes])
    records = labels.to_frame("value").assign(bayes=max(chances, key=np.sum))
    blind = labels.value_counts(normalize=True).max()
    shares = pd.Series({"blind": blind, "bayes": records["bayes"].mean()}, name="share")
    facts = {
        "Records": f"{len(labels):,}",
        "Noise": repr(law),
        "Risk": f"{shares['bayes']:.0%} of categories guessed exactly",
    }
    return DisclosureRisk(shares, records, 0, 0, facts, ())


def _exposure_notes(zeros: int, negatives: int, law: Noise) -> tuple[Note, ...]:
    low, high = law.support
    notes = {
        f"{zeros:,} zeros are published exactly, since multiplying does not change them.": zeros,
        f"{negatives:,} values are published as negative, since the sign is not hidden.": negatives,
        f"Each true value must lie between its masked value / {high:.4g} and / {low:.4g}.": (
            low > 0 and np.isfinite(high)
        ),
        f"{100 * law.spikes[1].sum():.3g}% of the noise's draws take certain exact values. Trying "
        "each as a divisor, and keeping the one that gives a round number, can recover records "
        "exactly. Use continuous noise.": guesses.has_spikes(law),
        "Related columns, known totals and repeated releases would sharpen these guesses.": True,
    }
    return tuple(remark(note) for note, applies in notes.items() if applies)
