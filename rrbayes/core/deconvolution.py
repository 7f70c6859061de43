"""Penalised-likelihood deconvolution of the binned values of one sign.

The log-density is a cubic spline with a Gaussian prior on its third differences. It is fitted on
four axes and along a ladder of penalties, and the fits are averaged by their Laplace evidence.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from rrbayes.core.binning import CELLS, Bins, cell_edges, noise_sample_shifts, transition
from rrbayes.core.noise_table import NoiseTable

_INTERVALS = 40
_SPLINES = _INTERVALS + 3
_FREE_VARIANCE = _SPLINES * 30.0**2  # of the linear and quadratic parts
_ATOM_LOGIT, _ATOM_VARIANCE = -3.0, 3.0**2
_RUNGS = 19  # half decades down from the stiffest penalty
_STIFFEST = 1e5
_GIVE_UP = 8.0  # log evidence below the best at which a ladder stops
_KEPT = 12  # fits that enter the average
_MAX_STEPS = 100
_TOLERANCE = 1e-3


class Deconvolved(NamedTuple):
    """Masses on the cells and then on the declared point masses; each set sums to one."""

    edges: Array  # [CELLS + 1], in log|y|
    masses: Array  # moved one EM step toward the sample: best for shares and quantiles
    smooth: Array  # without that step: best for the density
    errors: Array  # errors @ errors.T is the covariance of the masses, were the noise law known
    noise_errors: Array  # the same for the error of a noise sample, times the root of its size
    converged: Array


class _Problem(NamedTuple):
    counts: Array
    chances: Array  # [bins, cells + atoms]
    basis: Array  # [cells, splines - 1]
    log_widths: Array


class _Fit(NamedTuple):
    theta: Array
    root: Array  # Cholesky factor of the posterior precision
    evidence: Array
    converged: Array


@jax.jit
def deconvolve(bins: Bins, noise: NoiseTable, limits: Array, atoms: Array) -> Deconvolved:
    """Estimate the law of log|y|, given its `limits` [2] and the places of its `atoms`."""
    edges = cell_edges(bins, noise, limits)
    chances = transition(bins.cuts, edges, atoms, noise)
    axes = _axes(edges, bins.quantiles - noise.mean())
    rotation, roughness = _penalty()
    bases = _b_splines((axes[:, 1:] + axes[:, :-1]) / 2) @ rotation
    log_widths = jnp.log(jnp.maximum(jnp.diff(axes), 1e-300))

    def problem(axis: Array) -> _Problem:
        return _Problem(bins.counts, chances, bases[axis], log_widths[axis])

    ladders = lax.map(lambda axis: _descend(problem(axis), roughness), jnp.arange(len(axes)))
    evidence, best = lax.top_k(ladders.evidence.ravel(), _KEPT)
    weights = jax.nn.softmax(evidence)
    fits = jax.tree.map(lambda part: part[best // _RUNGS, best % _RUNGS], ladders)

    def describe(axis: Array, fit: _Fit) -> tuple[Array, Array, Array]:
        masses, slopes = _masses(problem(axis), fit.theta)
        errors = solve_triangular(fit.root, slopes.T, lower=True).T
        return masses, errors, (chances @ errors).T / (chances @ masses)

    each, errors, scores = jax.vmap(describe)(best // _RUNGS, fits)
    smooth, size = weights @ each, bins.counts.sum()
    shifts = noise_sample_shifts(bins.cuts, edges, atoms, smooth, noise)
    scale = jnp.sqrt(weights)
    within = jnp.hstack(errors * scale[:, None, None])
    return Deconvolved(
        edges,
        masses=em_step(smooth, chances, bins.counts),
        smooth=smooth,
        errors=jnp.hstack([within, (each - smooth).T * scale]),
        noise_errors=within @ (jnp.vstack(scores * scale[:, None, None]) @ shifts) * size,
        converged=(weights @ fits.converged > 0.5) & jnp.isfinite(smooth.sum()),
    )


@jax.jit
def spread_few(bins: Bins, noise: NoiseTable, limits: Array, atoms: Array) -> Deconvolved:
    """For a handful of values: place each where the noise allows, with no shape assumed."""
    edges = cell_edges(bins, noise, limits)
    flat = jnp.append(jnp.diff(edges) / (edges[-1] - edges[0]), jnp.full(len(atoms), 0.5))
    masses = em_step(flat, transition(bins.cuts, edges, atoms, noise), bins.counts)
    errors = multinomial_errors(masses, bins.counts.sum())
    unused = jnp.zeros((len(masses), len(noise.nodes())))
    return Deconvolved(edges, masses, masses, errors, unused, jnp.asarray(True))


def em_step(masses: Array, chances: Array, counts: Array) -> Array:
    return masses * ((counts / (chances @ masses)) @ chances) / counts.sum()


def multinomial_errors(shares: Array, size: Array) -> Array:
    """A factor of the covariance of shares counted in a sample."""
    return (jnp.eye(len(shares)) - shares[:, None]) * jnp.sqrt(shares / size)


def _axes(edges: Array, quantiles: Array) -> Array:
    """The cell edges on the log, root, linear and outlier-proof axes, each scaled to [0, 1]."""
    lower, median, upper = (quantiles[(len(quantiles) - 1) * k // 4] for k in (1, 2, 3))
    tamed = jnp.arcsinh((edges - median) / jnp.maximum(upper - lower, 1e-3))
    relative = edges - edges[-1]
    axes = jnp.stack([edges, jnp.exp(relative / 2), jnp.exp(relative), tamed])
    return (axes - axes[:, :1]) / (axes[:, -1:] - axes[:, :1])


def _b_splines(position: Array) -> Array:
    distance = jnp.abs(position[..., None] * _INTERVALS - jnp.arange(-1, _INTERVALS + 2))
    return (jnp.maximum(2 - distance, 0) ** 3 - 4 * jnp.maximum(1 - distance, 0) ** 3) / 6


def _penalty() -> tuple[Array, Array]:
    """Directions that make the penalty diagonal, without the constant, and the penalty on each."""
    _, singular, rough = np.linalg.svd(np.diff(np.eye(_SPLINES), 3, axis=0), full_matrices=False)
    free = np.linalg.qr(np.vander(np.linspace(-1, 1, _SPLINES), 3, increasing=True))[0][:, 1:]
    return jnp.asarray(np.hstack([free, rough.T])), jnp.asarray(np.append([0, 0], singular**2))


def _masses(problem: _Problem, theta: Array) -> tuple[Array, Array]:
    """The masses and their derivatives. Each atom has a logit against the whole smooth part."""
    splines = problem.basis.shape[1]
    cells = jax.nn.softmax(problem.basis @ theta[:splines] + problem.log_widths)
    parts = jax.nn.softmax(jnp.append(0.0, theta[splines:] + _ATOM_LOGIT))
    masses = jnp.append(cells * parts[0], parts[1:])
    atoms = len(parts) - 1
    by_spline = jnp.pad(problem.basis - cells @ problem.basis, ((0, atoms), (0, 0)))
    by_atom = jnp.eye(len(masses), atoms, -CELLS) - parts[1:]
    return masses, masses[:, None] * jnp.hstack([by_spline, by_atom])


def _descend(problem: _Problem, roughness: Array) -> _Fit:
    """Fits at ever lower penalties, each started from the last, until the evidence falls away."""
    atoms = problem.chances.shape[1] - CELLS
    size = len(roughness) + atoms

    def step(state: tuple[Array, _Fit]) -> tuple[Array, _Fit]:
        rung, fits = state
        spline = jnp.where(
            roughness > 0, roughness * _STIFFEST / 10 ** (rung / 2), 1 / _FREE_VARIANCE
        )
        precision = jnp.append(spline, jnp.full(atoms, 1 / _ATOM_VARIANCE))
        fit = _maximise(problem, precision, fits.theta[jnp.maximum(rung - 1, 0)])
        return rung + 1, jax.tree.map(lambda old, new: old.at[rung].set(new), fits, fit)

    def promising(state: tuple[Array, _Fit]) -> Array:
        rung, fits = state
        return (rung < _RUNGS) & (fits.evidence[rung - 1] >= fits.evidence.max() - _GIVE_UP)

    untried = _Fit(
        jnp.zeros((_RUNGS, size)),
        jnp.tile(jnp.eye(size), (_RUNGS, 1, 1)),
        jnp.full(_RUNGS, -jnp.inf),
        jnp.zeros(_RUNGS, bool),
    )
    return lax.while_loop(promising, step, (jnp.asarray(0), untried))[1]


def _maximise(problem: _Problem, precision: Array, start: Array) -> _Fit:
    """Fisher scoring with step halving."""
    counts, chances = problem.counts, problem.chances

    def objective(theta: Array) -> Array:
        return counts @ jnp.log(chances @ _masses(problem, theta)[0]) - precision @ theta**2 / 2

    def step(state: tuple) -> tuple:
        theta, value, _, _, steps = state
        masses, slopes = _masses(problem, theta)
        expected, jacobian = chances @ masses, chances @ slopes
        gradient = (counts / expected) @ jacobian - precision * theta
        information = (jacobian.T * (counts.sum() / expected)) @ jacobian
        root = jnp.linalg.cholesky(information + jnp.diag(precision))
        direction = cho_solve((root, True), gradient)
        length, reached = lax.while_loop(
            lambda trial: ~(trial[1] >= value) & (trial[0] > 1e-6),
            lambda trial: (trial[0] / 2, objective(theta + trial[0] / 2 * direction)),
            (jnp.asarray(2.0), jnp.asarray(-jnp.inf)),
        )
        gained = reached >= value
        theta = jnp.where(gained, theta + length * direction, theta)
        return theta, jnp.fmax(reached, value), root, jnp.fmax(reached - value, 0), steps + 1

    theta, value, root, gain, _ = lax.while_loop(
        lambda state: (state[3] > _TOLERANCE) & (state[4] < _MAX_STEPS),
        step,
        (start, objective(start), jnp.eye(len(start)), jnp.asarray(jnp.inf), jnp.asarray(0)),
    )
    evidence = value + jnp.log(precision).sum() / 2 - jnp.log(jnp.diag(root)).sum()
    usable = jnp.isfinite(evidence)
    root = jnp.where(usable, root, jnp.eye(len(start)))
    return _Fit(theta, root, jnp.where(usable, evidence, -jnp.inf), usable & (gain <= _TOLERANCE))
