"""Penalised-likelihood deconvolution of the binned values of one sign.

Splines along a ladder of penalties, and small normal mixtures, are each fitted on four axes. The
fits are averaged by their Laplace evidence, so nothing is left to tune.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from rrbayes.kernels import log_densities as shapes
from rrbayes.kernels.binning import CELLS, Bins, cell_edges, noise_sample_shifts, transition
from rrbayes.kernels.log_densities import Bells, Spline
from rrbayes.kernels.noise_table import NODES, NoiseTable
from rrbayes.numerics.mixtures import em_step
from rrbayes.running.programs import compiled

_ATOM_LOGIT, _ATOM_VARIANCE = -3.0, 3.0**2
_RUNGS = 19  # half decades down from the stiffest penalty
_STIFFEST = 1e5
_GIVE_UP = 8.0  # log evidence below the best at which a ladder stops
_KEPT = 12  # spline fits that enter the average
# Errors use a weaker penalty than the fit, to allow for detail that heavy noise hides altogether.
# It is also capped: under such noise even a hard edge is fitted well by the stiffest spline.
_LOOSEN, _STIFFEST_FOR_ERRORS = 300.0, 1.0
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


class _Data(NamedTuple):
    counts: Array
    chances: Array  # [bins, cells + atoms]

    @property
    def atoms(self) -> int:
        return self.chances.shape[1] - CELLS


class _Fit(NamedTuple):
    theta: Array
    information: Array
    precision: Array  # of the prior
    evidence: Array
    converged: Array


@compiled
def deconvolve(bins: Bins, noise: NoiseTable, limits: Array, atoms: Array) -> Deconvolved:
    """Estimate the law of log|y|, given its `limits` [2] and the places of its `atoms`."""
    edges = cell_edges(bins, noise, limits)
    data = _Data(bins.counts, transition(bins.cuts, edges, atoms, noise))
    axes = shapes.axes(edges, bins.quantiles - noise.mean())
    splines, fits = _best_splines(data, axes)
    each, slopes = jax.vmap(_masses)(splines, fits.theta)
    weights = jax.nn.softmax(fits.evidence)
    bells, bell_evidence = _bell_mixtures(data, axes, weights @ each)
    evidence = jnp.append(fits.evidence, bell_evidence)
    smooth = jax.nn.softmax(evidence) @ jnp.vstack([each, bells])

    # Errors come from the splines alone: a mixture that fits cannot vouch for its own shape.
    scale = jnp.sqrt(weights)[:, None]
    cap = jnp.append(Spline.precision(_STIFFEST_FOR_ERRORS), jnp.full(len(atoms), jnp.inf))
    weaker = jnp.minimum(fits.precision / _LOOSEN, cap)
    loose = jnp.linalg.cholesky(fits.information + jax.vmap(jnp.diag)(weaker))
    own = solve_triangular(loose, slopes.mT, lower=True) * scale[..., None]
    scores = own @ data.chances.T / (each @ data.chances.T)[:, None]
    shifts = noise_sample_shifts(bins.cuts, edges, atoms, smooth, noise)
    own, scores = own.reshape(-1, len(smooth)), scores.reshape(-1, len(shifts))
    return Deconvolved(
        edges,
        masses=em_step(smooth, data.chances, bins.counts),
        smooth=smooth,
        errors=jnp.vstack([own, (each - smooth) * scale]).T,
        noise_errors=own.T @ (scores @ shifts) * bins.counts.sum(),
        converged=(weights @ fits.converged > 0.5) & jnp.isfinite(smooth.sum()),
    )


@compiled
def spread_few(bins: Bins, noise: NoiseTable, limits: Array, atoms: Array) -> Deconvolved:
    """For a handful of values: place each where the noise allows, with no shape assumed."""
    edges = cell_edges(bins, noise, limits)
    flat = jnp.append(jnp.diff(edges) / (edges[-1] - edges[0]), jnp.full(len(atoms), 0.5))
    masses = em_step(flat, transition(bins.cuts, edges, atoms, noise), bins.counts)
    errors = (jnp.eye(len(masses)) - masses[:, None]) * jnp.sqrt(masses / bins.counts.sum())
    unused = jnp.zeros((len(masses), NODES))
    return Deconvolved(edges, masses, masses, errors, unused, jnp.asarray(True))


def _best_splines(data: _Data, axes: Array) -> tuple[Spline, _Fit]:
    splines = jax.vmap(Spline.on)(axes)
    ladders = lax.map(lambda spline: _descend(data, spline), splines)
    axis, rung = divmod(lax.top_k(ladders.evidence.ravel(), _KEPT)[1], _RUNGS)
    best = jax.tree.map(lambda part: part[axis, rung], ladders)
    return jax.tree.map(lambda part: part[axis], splines), best


def _bell_mixtures(data: _Data, axes: Array, pilot: Array) -> tuple[Array, Array]:
    """The masses and the evidence of each count of bells on each axis."""
    cells = pilot[:CELLS] / pilot[:CELLS].sum()

    def fit_one(index: Array) -> tuple[Array, Array]:
        bells = Bells.on(axes[index % len(axes)], cells, 1 + index // len(axes))
        fit = _maximise(
            data, bells, bells.precision(), jnp.pad(bells.start(cells), (0, data.atoms))
        )
        evidence = jnp.where(fit.converged, fit.evidence + bells.log_relabellings(), -jnp.inf)
        return jnp.nan_to_num(_masses(bells, fit.theta)[0]), evidence

    return lax.map(fit_one, jnp.arange(len(axes) * shapes.MOST_BELLS))


def _masses(shape: Spline | Bells, theta: Array) -> tuple[Array, Array]:
    """The masses and their derivatives. Each atom has a logit against the whole smooth part."""
    atoms = len(theta) - shape.size
    log_cells, log_slopes = shape.log_masses(theta[: shape.size])
    cells = jax.nn.softmax(log_cells)
    parts = jax.nn.softmax(jnp.append(0.0, theta[shape.size :] + _ATOM_LOGIT))
    masses = jnp.append(cells * parts[0], parts[1:])
    by_shape = jnp.pad(log_slopes - cells @ log_slopes, ((0, atoms), (0, 0)))
    by_atom = jnp.eye(len(masses), atoms, -CELLS) - parts[1:]
    return masses, masses[:, None] * jnp.hstack([by_shape, by_atom])


def _descend(data: _Data, spline: Spline) -> _Fit:
    """Fits at ever lower penalties, each started from the last, until the evidence falls away."""
    size = spline.size + data.atoms

    def step(state: tuple[Array, _Fit]) -> tuple[Array, _Fit]:
        rung, fits = state
        precision = spline.precision(_STIFFEST / 10 ** (rung / 2))
        fit = _maximise(data, spline, precision, fits.theta[jnp.maximum(rung - 1, 0)])
        return rung + 1, jax.tree.map(lambda old, new: old.at[rung].set(new), fits, fit)

    def promising(state: tuple[Array, _Fit]) -> Array:
        rung, fits = state
        return (rung < _RUNGS) & (fits.evidence[rung - 1] >= fits.evidence.max() - _GIVE_UP)

    untried = _Fit(
        jnp.zeros((_RUNGS, size)),
        jnp.zeros((_RUNGS, size, size)),
        jnp.ones((_RUNGS, size)),
        jnp.full(_RUNGS, -jnp.inf),
        jnp.zeros(_RUNGS, bool),
    )
    return lax.while_loop(promising, step, (jnp.asarray(0), untried))[1]


def _maximise(data: _Data, shape: Spline | Bells, precision: Array, start: Array) -> _Fit:
    """Fisher scoring with step halving."""
    counts, chances = data
    precision = jnp.append(precision, jnp.full(data.atoms, 1 / _ATOM_VARIANCE))

    def objective(theta: Array) -> Array:
        return counts @ jnp.log(chances @ _masses(shape, theta)[0]) - precision @ theta**2 / 2

    def step(state: tuple) -> tuple:
        theta, value, _, _, steps = state
        masses, slopes = _masses(shape, theta)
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
        theta = jnp.where(reached >= value, theta + length * direction, theta)
        return theta, jnp.fmax(reached, value), information, jnp.fmax(reached - value, 0), steps + 1

    theta, value, information, gain, _ = lax.while_loop(
        lambda state: (state[3] > _TOLERANCE) & (state[4] < _MAX_STEPS),
        step,
        (start, objective(start), jnp.eye(len(start)), jnp.asarray(jnp.inf), jnp.asarray(0)),
    )
    root = jnp.linalg.cholesky(information + jnp.diag(precision))
    evidence = value + jnp.log(precision).sum() / 2 - jnp.log(jnp.diag(root)).sum()
    usable = jnp.isfinite(evidence)
    evidence, information = jnp.where(usable, evidence, -jnp.inf), jnp.where(usable, information, 0)
    return _Fit(theta, information, precision, evidence, usable & (gain <= _TOLERANCE))
