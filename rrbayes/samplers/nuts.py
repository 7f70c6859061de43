"""NumPyro's NUTS in whitened coordinates, with a jump before every trajectory.

The jump is an independence Metropolis step drawn from the `Mixture`. Trajectories alone do not
cross between modes, and would weigh them by where the chains happened to start.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.infer import hmc_util

from rrbayes.numerics.newton import select
from rrbayes.running.interruption import Pace, in_threads
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.samplers.proposal import Mixture, times

# Iterations that one program records, so that a longer run does not recompile.
BLOCK = 100
_WINDOWS = (1, 2, 4)  # blocks after which the whitening is learnt again
# Where this share of jumps is accepted, the mixture already has the posterior's shape.
_CLOSE = 0.5
FIRST_LEAPFROGS = 50  # in a chain's first call, before their cost is known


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


def iterate_block(
    iterate: Callable[[Any, Array], tuple[Any, Trace]],
    state: Any,
    size: int,
    first: Array,
    leapfrogs: Array,
) -> tuple[Any, Trace, Array]:
    """A block's iterations from the `first`, until it ends or they have taken `leapfrogs` steps."""

    def step(carried: tuple[Any, Trace, Array]) -> tuple[Any, Trace, Array]:
        state, trace, place = carried
        state, record = iterate(state, place)
        return (
            state,
            jax.tree.map(lambda own, new: own.at[place].set(new), trace, record),
            place + 1,
        )

    def unfinished(carried: tuple[Any, Trace, Array]) -> Array:
        return (carried[2] < BLOCK) & (carried[1].n_steps.sum() < leapfrogs)

    kinds = float, float, bool, int, bool
    blank = Trace(jnp.zeros((BLOCK, size)), *(jnp.zeros(BLOCK, kind) for kind in kinds))  # pyright: ignore
    return jax.lax.while_loop(unfinished, step, (state, blank, first))


def whole_block(
    advance: Callable[..., Any], state: Any, thin: int, pace: Pace, report: Callable[[int], None]
) -> tuple[Any, Trace]:
    """Call a compiled `iterate_block` until its block ends.

    Every `thin`th iteration is kept, marked as diverging if any since the last one was.
    """
    first, pieces = 0, []
    while first < BLOCK:
        state, trace, stop = advance(state, np.int64(first), np.int64(pace.steps))
        pieces.append(Trace(*(np.asarray(part)[first : int(stop)] for part in trace)))
        pace.took(pieces[-1].n_steps.sum())
        report(int(stop) - first)
        first = int(stop)
    trace = joined(np.concatenate, pieces)
    kept = Trace(*(part[thin - 1 :: thin].copy() for part in trace))
    return state, kept._replace(diverging=trace.diverging.reshape(-1, thin).any(1))


@compiled
def _advance(
    log_density: Partial,
    mixture: Mixture,
    covariance: Array,
    block: _Noise,
    acceptance: Array,
    state: tuple[_Position, tuple[Array, ...]],
    first: Array,
    leapfrogs: Array,
) -> tuple[Any, Trace, Array]:
    """`iterate_block` for one chain. The step size adapts toward `acceptance`, unless that is 0."""
    kinetic = hmc_util.euclidean_kinetic_energy
    potential = jax.jit(lambda point: -log_density(point))
    leapfrog = hmc_util.velocity_verlet(potential, kinetic)[1]

    def iterate(state: Any, place: Array) -> tuple[Any, Trace]:
        (here, tuner), noise = state, _Noise(*(own[place] for own in block))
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
        return (here, tuner), Trace(here.point, -here.potential, *record)

    return iterate_block(iterate, state, mixture.size, first, leapfrogs)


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
        def one_chain(chain: int, report: Callable[[int], None]) -> Trace:
            rng, pace, traces = self.rngs[chain], Pace(FIRST_LEAPFROGS), []
            for _ in range(blocks):
                noise = _Noise(
                    mixture.draw(rng, BLOCK),
                    -rng.standard_exponential(BLOCK),
                    times(shape.inverse_roots[0].T, rng.standard_normal((BLOCK, mixture.size))),
                    rng.integers(2**32, size=(BLOCK, 2), dtype=np.uint32),
                )
                advance = partial(_advance, *fixed, noise, np.float64(acceptance))
                self.states[chain], trace = whole_block(
                    advance, self.states[chain], thin, pace, report
                )
                traces.append(trace)
            return joined(np.concatenate, traces)

        with job("Sampling", "iterations") as sampled:
            chains = in_threads(partial(one_chain, report=sampled.advance), range(len(self.rngs)))
        return joined(np.stack, chains)


def joined(join: Callable[[Any], np.ndarray], traces: list[Trace]) -> Trace:
    return Trace(*map(join, zip(*traces, strict=True)))
