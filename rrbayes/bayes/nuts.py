"""NumPyro's NUTS in whitened coordinates, with a jump before every trajectory.

The jump is an independence Metropolis step drawn from the `Mixture`. Trajectories alone do not
cross between modes, and would weigh them by where the chains happened to start.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.infer import hmc_util

from rrbayes.bayes.mixture import Mixture, times
from rrbayes.core.solver import select
from rrbayes.precision import float64

# Iterations in one compiled call, so that a longer run does not recompile and can be interrupted.
BLOCK = 100
_WINDOWS = (1, 2, 4)  # blocks after which the whitening is learnt again
# Where this share of jumps is accepted, the mixture already has the posterior's shape.
_CLOSE = 0.5


class _Position(NamedTuple):
    point: Any
    potential: Any
    gradient: Any


class _Noise(NamedTuple):
    """A block's random numbers. NumPy makes them, which shortens compiling."""

    proposal: np.ndarray
    threshold: np.ndarray
    momentum: np.ndarray
    key: Any


class Trace(NamedTuple):
    """Each field is [chains, draws, ...]."""

    point: np.ndarray
    lp: np.ndarray
    energy: np.ndarray
    diverging: np.ndarray
    n_steps: np.ndarray
    jumped: np.ndarray


@jax.jit
def _advance(
    log_density: Partial,
    mixture: Mixture,
    covariance: Array,
    state: tuple[_Position, tuple[Array, ...]],
    noise: _Noise,
    acceptance: Array,
) -> tuple[tuple[_Position, tuple[Array, ...]], tuple[Array, ...]]:
    """One block of one chain. The step size adapts toward `acceptance`, unless that is 0."""
    kinetic = hmc_util.euclidean_kinetic_energy
    potential = jax.jit(lambda point: -log_density(point))
    leapfrog = hmc_util.velocity_verlet(potential, kinetic)[1]

    def iterate(state: Any, noise: _Noise) -> Any:
        here, tuner = state
        there = _Position(noise.proposal, *jax.value_and_grad(potential)(noise.proposal))
        old, new = jax.vmap(mixture.log_density)(jnp.stack([here.point, there.point]))
        jumped = noise.threshold < here.potential + old - there.potential - new
        here = select(jumped, there, here)
        tree = hmc_util.build_tree(
            leapfrog,
            kinetic,
            hmc_util.IntegratorState(here.point, noise.momentum, here.potential, here.gradient),
            covariance,
            jnp.exp(jnp.where(acceptance > 0, tuner[0], tuner[1])),
            jax.random.wrap_key_data(noise.key, impl="threefry2x32"),
        )
        shortfall = acceptance - tree.sum_accept_probs / tree.num_proposals
        tuner = select(acceptance > 0, hmc_util.dual_averaging()[1](shortfall, tuner), tuner)
        here = _Position(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad)
        record = tree.z_proposal_energy, tree.diverging, tree.num_proposals, jumped
        return (here, tuner), (here.point, -here.potential, *record)

    return jax.lax.scan(iterate, state, noise)


class Chains:
    """Chains that run side by side on the machine's cores, each on its own random stream."""

    def __init__(
        self, log_density: Partial, mixture: Mixture, chains: int, rng: np.random.Generator
    ) -> None:
        self.log_density, self.mixture, self.rngs = log_density, mixture, rng.spawn(chains)
        # An infinite potential accepts the first jump, which gives each chain a dispersed start.
        start = _Position(mixture.centres[0], np.float64(np.inf), np.zeros(mixture.size))
        self.states: list[Any] = [(start, None)] * chains

    @property
    def modes(self) -> int:
        return self.mixture.modes

    def warm_up(self, acceptance: float, effort: int = 1) -> None:
        """Tune the step size, and the whitening where the mixture misses the posterior's shape."""
        for blocks in _WINDOWS:
            trace = self._tune(blocks * effort, acceptance)
            if trace.jumped.mean() > _CLOSE and effort == 1:
                return
            settled = trace.point[:, BLOCK // 4 :]
            self.mixture = self.mixture.refitted(settled.reshape(-1, self.mixture.size))
        self._tune(2 * effort, acceptance)

    def draw(self, count: int, thin: int = 1) -> Trace:
        """Every `thin`th iteration, marked as diverging if any since the last one was."""
        blocks = self._run(-(-count * thin // BLOCK), 0.0, thin)
        return Trace(*(part[:, :count] for part in blocks))

    def _tune(self, blocks: int, acceptance: float) -> Trace:
        zero = np.float64(0)
        fresh = (zero - 0.5, zero, zero, np.int64(0), zero + 0.5)
        self.states = [(position, fresh) for position, _ in self.states]
        return self._run(blocks, acceptance, 1)

    def _run(self, blocks: int, acceptance: float, thin: int) -> Trace:
        mixture, shape = self.mixture, self.mixture.merged()
        fixed = jax.device_put((self.log_density, mixture, shape.covariances[0]))

        @float64
        def one_block(chain: int) -> Trace:
            rng = self.rngs[chain]
            noise = _Noise(
                mixture.draw(rng, BLOCK),
                -rng.standard_exponential(BLOCK),
                times(shape.inverse_roots[0].T, rng.standard_normal((BLOCK, mixture.size))),
                rng.integers(2**32, size=(BLOCK, 2), dtype=np.uint32),
            )
            found = _advance(*fixed, self.states[chain], noise, np.float64(acceptance))
            self.states[chain], record = jax.tree.map(np.array, found)
            trace = Trace(*record)
            kept = Trace(*(part[thin - 1 :: thin] for part in trace))
            return kept._replace(diverging=trace.diverging.reshape(-1, thin).any(1))

        chains = range(len(self.rngs))
        with ThreadPoolExecutor() as pool:
            rounds = [joined(np.stack, list(pool.map(one_block, chains))) for _ in range(blocks)]
        return joined(np.hstack, rounds)


def joined(join: Callable[[Any], np.ndarray], traces: list[Trace]) -> Trace:
    return Trace(*map(join, zip(*traces, strict=True)))
