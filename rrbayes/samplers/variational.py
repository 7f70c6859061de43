"""The normal law nearest to a posterior, found with Optax.

Random effects are independent given the other parameters, and their means and log sds are linear
in those. Without that tie, the others' errors would be too small. Each effect also has its own skew
and tails, without which their sd would be too small.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.tree_util import Partial

from rrbayes.numerics.arrays import Leaf, namespace, on_host
from rrbayes.running.interruption import Pace
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.samplers.proposal import Mixture

_STEPS, _RATE, _MOST_ROUNDS = 400, 0.05, 8
# A round that moves no mean by this many sds, and no log sd by this much, ends the search.
_SETTLED = 0.3
_SHOULDER = 2.0  # sds, beyond which an effect's law takes its own tails


class Normal(NamedTuple):
    centre: Leaf
    root: Leaf
    # Of each random effect: an intercept, then slopes on the whitened parameters.
    means: Leaf
    log_sds: Leaf
    shapes: Leaf  # its skew and the log weight of its tails (a sinh-arcsinh law), [2, effects]

    @classmethod
    def around(cls, centre: np.ndarray, root: np.ndarray, effects: int = 0) -> "Normal":
        linear = np.zeros((effects, 1 + len(centre)))
        return cls(centre, root, linear, linear, np.zeros((2, effects)))

    def points(self, normals: Leaf) -> Leaf:
        """From standard normal numbers [points, parameters and effects]."""
        xp, size = namespace(*self, normals), len(self.centre)
        terms = xp.pad(normals[:, :size], ((0, 0), (1, 0)), constant_values=1)
        skew, tails = self.shapes[0], xp.exp(self.shapes[1])
        bent = xp.sinh(xp.arcsinh(normals[:, size:] / _SHOULDER) * tails + skew)
        standard = (bent - xp.sinh(skew)) * _SHOULDER / tails
        effects = terms @ self.means.T + xp.exp(terms @ self.log_sds.T) * standard
        return xp.hstack([self.centre + normals[:, :size] @ self.root.T, effects])

    def log_density(self, point: Array) -> Array:
        """Up to a constant."""
        size, skew, tails = len(self.centre), self.shapes[0], jnp.exp(self.shapes[1])
        whitened = solve_triangular(self.root, point[:size] - self.centre, lower=True)
        log_sds = self.log_sds @ (terms := jnp.append(1, whitened))
        standard = (point[size:] - self.means @ terms) * jnp.exp(-log_sds)
        bent = standard * tails / _SHOULDER + jnp.sinh(skew)
        straight = jnp.sinh((jnp.arcsinh(bent) - skew) / tails)
        log_slopes = (jnp.log1p(straight**2) - jnp.log1p(bent**2)) / 2 - log_sds
        return log_slopes.sum() - (whitened @ whitened + _SHOULDER**2 * straight @ straight) / 2

    def as_mixture(self) -> Mixture:
        spread = np.exp(2 * self.log_sds[:, 0]) + np.square(self.means[:, 1:]).sum(1)
        centre = np.append(self.centre, self.means[:, 0])
        return Mixture.of([1], [centre], [self.root @ self.root.T], [spread])


def fit_each_mode(log_density: Partial, mixture: Mixture, rng: np.random.Generator) -> Mixture:
    shared, size, laws = mixture.padded(), mixture.size, []
    for centre, root in zip(shared.centres[: mixture.count], shared.roots.dense, strict=False):
        laws.append(_round(log_density, Normal.around(centre, root), _RATE, rng))
    covariances = [(law.root @ law.root.T)[:size, :size] for law in laws]
    centres = [law.centre[:size] for law in laws]
    return Mixture.of(mixture.weights[: mixture.count], centres, covariances, width=mixture.width)


def fit_with_effects(
    log_density: Partial, start: np.ndarray, effects: int, rng: np.random.Generator
) -> Normal:
    """Each round whitens by the one before."""
    law = Normal.around(start, 0.2 * np.eye(len(start)), effects)
    for _ in range(_MOST_ROUNDS):
        last, law = law, _round(log_density, law, _RATE, rng)
        sds, last_sds = (np.linalg.norm(each.root, axis=1) for each in (law, last))
        if np.abs([(law.centre - last.centre) / sds, np.log(sds / last_sds)]).max() < _SETTLED:
            break
    # Thousands of effects add up the noise of their steps, so the last round takes small ones.
    return _round(log_density, law, _RATE / 5, rng)


def _round(log_density: Partial, law: Normal, rate: float, rng: np.random.Generator) -> Normal:
    state, key = _begin(law), rng.integers(2**32, size=2, dtype=np.uint32)
    with job("Approximating", "steps", _STEPS) as climbed:
        for first, stop in Pace(2).spans(_STEPS, climbed):
            state, found = _climb(log_density, law, rate, key, state, first, stop)
    return on_host(found)  # pyright: ignore[reportPossiblyUnboundVariable]


def _optimiser(rate: float = _RATE) -> Any:
    schedule = optax.cosine_decay_schedule(rate, _STEPS)
    return optax.chain(optax.zero_nans(), optax.clip(10.0), optax.adam(schedule))


@compiled
def _begin(law: Normal) -> Any:
    start = law._replace(centre=jnp.zeros_like(law.centre), root=jnp.zeros_like(law.root))
    return start, _optimiser().init(start)


@compiled
def _climb(
    log_density: Partial, start: Normal, rate: float, key: Array, state: Any, first: int, stop: int
) -> tuple[Any, Normal]:
    """Adam on the evidence lower bound, in whitened coordinates, where one rate suits all."""
    size, key = len(start.centre), jax.random.wrap_key_data(key, impl="threefry2x32")

    def whitened(free: Normal) -> Normal:
        below = jnp.tril(free.root, -1) / np.sqrt(size)
        return free._replace(root=below + jnp.diag(jnp.exp(jnp.diag(free.root))))

    def log_ratio(law: Normal, point: Array) -> Array:
        placed = point.at[:size].set(start.centre + start.root @ point[:size])
        padding = jnp.square(point[:size]) @ (jnp.diag(start.root) == 0) / 2
        # Holding the law's own density fixed leaves a gradient with no noise at a perfect fit.
        return log_density(placed) - padding - jax.lax.stop_gradient(law).log_density(point)

    def loss(free: Normal, normal: Array) -> Array:
        law = whitened(free)
        # A mirrored pair cancels the noise of the linear term.
        return -jax.vmap(partial(log_ratio, law))(law.points(jnp.stack([normal, -normal]))).mean()

    def step(number: Array, state: Any) -> Any:
        normal = jax.random.normal(jax.random.fold_in(key, number), (size + len(start.means),))
        updates, memory = _optimiser(rate).update(jax.grad(loss)(state[0], normal), state[1])
        return optax.apply_updates(state[0], updates), memory

    state = jax.lax.fori_loop(first, stop, step, state)
    law = whitened(state[0])
    centre = start.centre + start.root @ law.centre
    return state, law._replace(centre=centre, root=start.root @ law.root)
