"""NumPyro's NUTS in whitened coordinates, with a jump before every trajectory.

The jump is an independence Metropolis step drawn from the `Mixture`. Trajectories alone do not
cross between modes, and would weigh them by where the chains happened to start.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.infer import hmc_util

from rrbayes.likelihood.chunks import padded
from rrbayes.numerics.arrays import concatenated, select, stacked
from rrbayes.running.interruption import Pace, in_threads
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import Job, job
from rrbayes.samplers.proposal import BlockMatrix, Mixture

# Iterations that one program records, so that a longer run does not recompile.
BLOCK = 100
# Where this share of jumps is accepted, the mixture already has the posterior's shape.
_CLOSE = 0.5
_FIRST_LEAPFROGS = 50  # in a chain's first call, before their cost is known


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


@compiled
def _advance(
    log_density: Partial,
    mixture: Mixture,
    whitening: tuple[BlockMatrix, BlockMatrix],
    block: _Noise,
    acceptance: Array,
    state: tuple[_Position, tuple[Array, ...]],
    first: Array,
    leapfrogs: Array,
) -> tuple[Any, Trace, Array]:
    """One chain's block from its `first` iteration, until it ends or has taken `leapfrogs` steps.

    The step size adapts toward `acceptance`, unless that is 0.
    """
    (root, inverse), kinetic = whitening, hmc_util.euclidean_kinetic_energy
    potential, width = jax.jit(lambda point: -log_density(point)), len(state[0].point)

    def iterate(carried: tuple[Any, Trace, Array]) -> tuple[Any, Trace, Array]:
        (here, tuner), trace, place = carried
        noise = _Noise(*(own[place] for own in block))
        there = _Position(noise.proposal, *jax.value_and_grad(potential)(noise.proposal))
        old, new = jax.vmap(mixture.log_density)(jnp.stack([here.point, there.point]))
        jumped = noise.threshold < here.potential + old - there.potential - new
        point, energy, gradient = select(jumped, there, here)
        tree = hmc_util.build_tree(
            hmc_util.velocity_verlet(lambda move: potential(point + root.times(move)), kinetic)[1],
            kinetic,
            hmc_util.IntegratorState(
                jnp.zeros(width), noise.momentum, energy, root.transposed().times(gradient)
            ),
            jnp.ones(width),
            jnp.exp(jnp.where(acceptance > 0, tuner[0], tuner[1])),
            jax.random.wrap_key_data(noise.key, impl="threefry2x32"),
        )
        shortfall = acceptance - tree.sum_accept_probs / tree.num_proposals
        tuner = select(acceptance > 0, hmc_util.dual_averaging()[1](shortfall, tuner), tuner)
        gradient = inverse.transposed().times(tree.z_proposal_grad)
        here = _Position(point + root.times(tree.z_proposal), tree.z_proposal_pe, gradient)
        record = tree.z_proposal_energy, tree.diverging, tree.num_proposals, jumped
        record = Trace(here.point, -here.potential, *record)
        trace = jax.tree.map(lambda own, new: own.at[place].set(new), trace, record)
        return (here, tuner), trace, place + 1

    def unfinished(carried: tuple[Any, Trace, Array]) -> Array:
        return (carried[2] < BLOCK) & (carried[1].n_steps.sum() < leapfrogs)

    kinds = float, float, bool, int, bool
    blank = Trace(jnp.zeros((BLOCK, width)), *(jnp.zeros(BLOCK, kind) for kind in kinds))  # pyright: ignore
    return jax.lax.while_loop(unfinished, iterate, (state, blank, first))


class Chains:
    """Chains that run side by side on the machine's cores, each on its own random stream."""

    def __init__(
        self, log_density: Partial, mixture: Mixture, chains: int, rng: np.random.Generator
    ) -> None:
        self.log_density, self.mixture, self.rngs = log_density, mixture, rng.spawn(chains)
        # An infinite potential accepts the first jump, which gives each chain a dispersed start.
        start = _Position(mixture.padded().centres[0], np.float64(np.inf), np.zeros(mixture.width))
        self.states: list[Any] = [(start, None)] * chains

    def warm_up(self, acceptance: float, effort: int = 1) -> None:
        """Tune the step size, and the whitening where the mixture misses the posterior's shape."""
        # Random effects start from a variational fit, and their trajectories are long.
        for blocks in (1, 1) if self.mixture.has_effects else (1, 2, 4):
            trace = self._tune(blocks * effort, acceptance)
            if trace.jumped.mean() > _CLOSE and effort == 1:
                return
            settled = trace.point[:, BLOCK // 4 :]
            self.mixture = self.mixture.refitted(settled.reshape(-1, self.mixture.size))
        self._tune(2 * effort, acceptance)

    def draw(self, count: int, thin: int = 1) -> Trace:
        blocks = self._run(-(-count * thin // BLOCK), 0.0, thin)
        return Trace(*(part[:, :count] for part in blocks))

    def _tune(self, blocks: int, acceptance: float) -> Trace:
        zero = np.float64(0)
        fresh = (zero - 0.5, zero, zero, np.int64(0), zero + 0.5)
        self.states = [(position, fresh) for position, _ in self.states]
        return self._run(blocks, acceptance, 1)

    def _run(self, blocks: int, acceptance: float, thin: int) -> Trace:
        mixture, shape = self.mixture, self.mixture.merged().padded()
        whitening = shape.roots.of(0), shape.inverse_roots.of(0)
        fixed = jax.device_put((self.log_density, mixture.padded(), whitening))

        def one_block(chain: int, pace: Pace, sampled: Job) -> Trace:
            """Every `thin`th iteration, marked as diverging if any since the last one was."""
            rng, first, pieces = self.rngs[chain], 0, []
            noise = _Noise(
                padded(mixture.draw(rng, BLOCK), mixture.width),
                -rng.standard_exponential(BLOCK),
                padded(rng.standard_normal((BLOCK, mixture.size)), mixture.width),
                rng.integers(2**32, size=(BLOCK, 2), dtype=np.uint32),
            )
            while first < BLOCK:
                self.states[chain], trace, stop = _advance(
                    *fixed,
                    noise,
                    np.float64(acceptance),
                    self.states[chain],
                    np.int64(first),
                    pace.steps,
                )
                pieces.append(Trace(*(np.asarray(part)[first : int(stop)] for part in trace)))
                pace.took(pieces[-1].n_steps.sum())
                sampled.advance(int(stop) - first)
                first = int(stop)
            trace = concatenated(pieces)
            kept = Trace(*(part[thin - 1 :: thin] for part in trace))
            diverging = trace.diverging.reshape(-1, thin).any(1)
            return kept._replace(point=kept.point[:, : mixture.size].copy(), diverging=diverging)

        @float64
        def one_chain(chain: int, sampled: Job) -> Trace:
            pace = Pace(_FIRST_LEAPFROGS)
            return concatenated([one_block(chain, pace, sampled) for _ in range(blocks)])

        with job("Sampling", "iterations") as sampled:
            return stacked(in_threads(partial(one_chain, sampled=sampled), range(len(self.rngs))))
