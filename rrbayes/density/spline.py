"""The default estimator: deconvolve each sign, and join the parts by their shares."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import block_diag

from rrbayes.density.cells import Cells
from rrbayes.density.distribution import Density
from rrbayes.density.masked_sample import LEAST_VALUES, MaskedSample
from rrbayes.errors import FitError, InputError, listing
from rrbayes.kernels.binning import bin_positive, coarsen
from rrbayes.kernels.deconvolution import deconvolve, spread_few
from rrbayes.kernels.noise_table import NODES
from rrbayes.notes import Concern, Note, remark

_SPIKE_CONTRAST = 1.8  # a window's mass over that of as much ground on its two sides
_MAIN_MODE = 0.4  # a peak with more than this share is the bulk of the data, not a heap


class _Part(NamedTuple):
    records: int
    left: np.ndarray
    right: np.ndarray
    masses: np.ndarray
    smooth: np.ndarray
    errors: np.ndarray
    noise_errors: np.ndarray


def spline_density(sample: MaskedSample, bounds: tuple[float, float], atoms: np.ndarray) -> Density:
    misplaced = ~(np.isfinite(atoms) & (atoms >= bounds[0]) & (atoms <= bounds[1]))
    misplaced |= np.where(atoms < 0, not sample.negatives, not len(sample.magnitudes(1)))
    if (misplaced := misplaced & (atoms != 0)).any():
        raise InputError(
            f"No value can sit at the point mass {listing(atoms[misplaced])}, given the bounds and "
            "the signs of the masked values. Correct it or leave it out."
        )
    notes = sample.bound_notes(*bounds) + sample.heavy_noise_notes()
    parts, unsure = [], _rounded_zeros(sample)
    if sample.rounded_to:
        rounding = (
            f"The masked values are multiples of {sample.rounded_to:g}, so they were taken to be "
            "rounded, and some zeros to be small values. If they were not rounded, the share of "
            f"zeros is {sample.zeros / sample.n:.3g}, and its interval here is too wide."
        )
        notes.append(Concern.ROUNDED_VALUES.note(rounding))
    for sign, word in ((-1, "negative"), (1, "positive")):
        count = len(sample.magnitudes(sign))
        if count:
            parts.append(_fit_sign(sample, sign, bounds, atoms, unsure[sign]))
            notes += _spike_notes(parts[-1], sample)
        if 0 < count < LEAST_VALUES:
            notes.append(remark(f"Too few values are {word} to give them a shape: {count}."))
    if sample.zeros or (atoms == 0).any():
        zero, one, exact = np.zeros(1), np.ones(1), sample.zeros - sum(unsure.values())
        parts.append(_Part(exact, zero, zero, one, one, np.zeros((1, 0)), np.zeros((1, NODES))))

    shares = np.array([part.records for part in parts]) / sample.n
    left, right = np.hstack([p.left for p in parts]), np.hstack([p.right for p in parts])
    masses = np.asarray(block_diag(*(part.masses[:, None] for part in parts)))
    smooth = np.asarray(block_diag(*(part.smooth[:, None] for part in parts)))
    errors = _joint_errors(parts, shares, masses, sample)
    at_zero = (left == 0) & (right == 0)

    def one_zero(rows: np.ndarray) -> np.ndarray:
        """Each sign may have found zeros of its own."""
        return np.concatenate([rows[~at_zero], [rows[at_zero].sum(0)]]) if at_zero.any() else rows

    return Density(
        method="penalised likelihood",
        name=sample.name,
        _cells=Cells(*map(one_zero, (left, right, masses @ shares))),
        _smooth=Cells(*map(one_zero, (left, right, smooth @ shares))),
        _errors=one_zero(errors),
        _mean=sample.mean(),
        _released=sample.released(),
        _notes=tuple(notes),
    )


def _rounded_zeros(sample: MaskedSample) -> dict[int, int]:
    """Zeros that may be small values rounded away, shared by each sign's count of one unit."""
    if not sample.rounded_to:
        return {-1: 0, 1: 0}
    below, above = (np.searchsorted(sample.magnitudes(s), 1.5 * sample.rounded_to) for s in (-1, 1))
    negative = round(sample.zeros * below / (below + above))
    return {-1: negative, 1: sample.zeros - negative}


def _fit_sign(
    sample: MaskedSample, sign: int, bounds: tuple[float, float], atoms: np.ndarray, zeros: int
) -> _Part:
    magnitudes, places = sample.magnitudes(sign), atoms[sign * atoms > 0]
    kernel = deconvolve if len(magnitudes) >= LEAST_VALUES else spread_few
    if zeros:
        # They get the bin below half a unit, which small values and a mass at zero then share.
        magnitudes = np.append(np.full(zeros, sample.rounded_to / 100), magnitudes)
        places = np.append(places, 0)
    limits = np.sort(np.maximum(sign * np.array(bounds), 0))
    with np.errstate(divide="ignore"):
        log_limits, log_places = np.log(limits), np.log(np.maximum(sign * places, 1e-300))
    bins = bin_positive(magnitudes)
    if len(places):
        bins = coarsen(bins, log_places, sample.noise.table, float(sample.noise.sample_size))
    found = kernel(bins, sample.noise.table, log_limits, log_places)
    fit = jax.tree.map(np.array, found)
    if not fit.converged:
        raise FitError(
            f"The distribution of {sample.name} did not converge. Check the noise law, and declare "
            "any values shared by many records as point_masses=."
        )
    edges = sign * np.clip(np.exp(fit.edges), *limits)
    left = np.append(np.minimum(edges[:-1], edges[1:]), places)
    right = np.append(np.maximum(edges[:-1], edges[1:]), places)
    return _Part(len(magnitudes), left, right, fit.masses, fit.smooth, fit.errors, fit.noise_errors)


def _joint_errors(
    parts: list[_Part], shares: np.ndarray, masses: np.ndarray, sample: MaskedSample
) -> np.ndarray:
    """The parts' own errors are independent; their shares and the noise sample are common."""
    own = block_diag(*(share * part.errors for share, part in zip(shares, parts, strict=True)))
    of_shares = (masses - (masses @ shares)[:, None]) * np.sqrt(shares / sample.n)
    of_noise = np.vstack([share * p.noise_errors for share, p in zip(shares, parts, strict=True)])
    return np.hstack([own, of_shares, of_noise / np.sqrt(sample.noise.sample_size)])


def _spike_notes(part: _Part, sample: MaskedSample) -> list[Note]:
    """A heap under wide noise is fitted as a narrow peak, which the check then cannot fault."""
    _, step, weights = sample.noise.table
    # The sd of a normal curve as peaked as the noise, judged in 64 coarse bins.
    blur = 64 * step / np.sum(weights.reshape(-1, 64).sum(axis=1) ** 2) / (2 * np.sqrt(np.pi))
    spread = part.left < part.right
    cells = Cells(
        part.left[spread], part.right[spread], part.smooth[spread] * part.records / sample.n
    )
    centres = (cells.left + cells.right) / 2
    near, wide = (
        np.abs(cells.cdf(centres * np.exp(reach)) - cells.cdf(centres / np.exp(reach)))
        for reach in (blur / 2, blur)
    )
    excess = np.where(near > _SPIKE_CONTRAST * (wide - near), 2 * near - wide, 0)
    share, place = near[excess.argmax()], centres[excess.argmax()]
    note = (
        f"About {share:.0%} of values form a peak near {place:.3g} that is narrower than the "
        "noise. If it is heaping or a top code, shares near it are wrong until you declare it "
        "with point_masses= or top_code=."
    )
    is_heap = excess.max() > max(0.01, sample.n**-0.5) and share < _MAIN_MODE
    return [Concern.HEAP.note(note)] if is_heap else []
