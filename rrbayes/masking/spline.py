"""The default estimator: deconvolve each sign, and join the parts by their shares."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import block_diag

from rrbayes.core.binning import bin_positive
from rrbayes.core.deconvolution import Deconvolved, deconvolve, spread_few
from rrbayes.core.noise_table import NODES
from rrbayes.errors import FitError, InputError, listing
from rrbayes.masking.cells import Cells
from rrbayes.masking.density import Density
from rrbayes.masking.sample import LEAST_VALUES, MaskedSample


class _Part(NamedTuple):
    count: int
    left: np.ndarray
    right: np.ndarray
    masses: np.ndarray
    smooth: np.ndarray
    errors: np.ndarray
    noise_errors: np.ndarray


def spline_density(sample: MaskedSample, bounds: tuple[float, float], atoms: np.ndarray) -> Density:
    misplaced = ~(np.isfinite(atoms) & (atoms >= bounds[0]) & (atoms <= bounds[1]))
    misplaced |= np.where(atoms < 0, not sample.negatives, not len(sample.magnitudes(1)))
    if misplaced.any():
        raise InputError(
            f"No value can sit at the point mass {listing(atoms[misplaced])}, given the bounds and "
            "the signs of the masked values. Correct it or leave it out."
        )
    notes = sample.bound_notes(*bounds) + sample.rounding_notes() + sample.heavy_noise_notes()
    parts = []
    for sign, word in ((-1, "negative"), (1, "positive")):
        magnitudes = sample.magnitudes(sign)
        if len(magnitudes):
            parts.append(_fit_sign(sample, magnitudes, sign, bounds, atoms))
        if 0 < len(magnitudes) < LEAST_VALUES:
            notes.append(f"Only {len(magnitudes)} values are {word}, too few to give them a shape.")
    if sample.zeros or (atoms == 0).any():
        zero, one = np.zeros(1), np.ones(1)
        parts.append(
            _Part(sample.zeros, zero, zero, one, one, np.zeros((1, 0)), np.zeros((1, NODES)))
        )

    shares = np.array([part.count for part in parts]) / sample.n
    left, right = np.hstack([p.left for p in parts]), np.hstack([p.right for p in parts])
    masses, smooth = (
        block_diag(*(getattr(part, kind)[:, None] for part in parts))
        for kind in ("masses", "smooth")
    )
    return Density(
        method="penalised likelihood",
        name=sample.name,
        _cells=Cells(left, right, masses @ shares),
        _smooth=Cells(left, right, smooth @ shares),
        _errors=_joint_errors(parts, shares, masses, sample),
        _mean=sample.mean(),
        _released=sample.released(),
        _notes=tuple(notes),
    )


def _fit_sign(
    sample: MaskedSample,
    magnitudes: np.ndarray,
    sign: int,
    bounds: tuple[float, float],
    atoms: np.ndarray,
) -> _Part:
    limits = np.sort(np.maximum(sign * np.array(bounds), 0))
    places = atoms[sign * atoms > 0]
    kernel = deconvolve if len(magnitudes) >= LEAST_VALUES else spread_few
    with np.errstate(divide="ignore"):
        log_limits = np.log(limits)
    found = kernel(bin_positive(magnitudes), sample.noise.table, log_limits, np.log(sign * places))
    fit: Deconvolved = jax.tree.map(np.array, found)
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
