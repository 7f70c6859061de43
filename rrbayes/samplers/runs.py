"""Running a sampler until its own checks pass, and saying so when they do not."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.errors import FitError, InputError, check_integer, check_option
from rrbayes.likelihood.chunks import padded
from rrbayes.notes import Concern, Note
from rrbayes.running.progress import job
from rrbayes.samplers.diagnostics import MOST_PARETO_K, mixing, pareto_smooth
from rrbayes.samplers.draws import map_draws
from rrbayes.samplers.nuts import Chains
from rrbayes.samplers.proposal import Mixture

SamplerName = Literal["nuts", "laplace", "variational"]

_MOST_DIVERGING = 0.002
_REFITS = 3


@dataclass(frozen=True)
class Settings:
    """What a user may choose. `draws` is for each chain."""

    method: SamplerName = "nuts"
    draws: int | None = None
    chains: int | None = None
    seed: int | None = None
    strict: bool = True

    def __post_init__(self) -> None:
        check_option("method", self.method, get_args(SamplerName))
        for name, limits in {"draws": (100, 10**6), "chains": (2, 64), "seed": (0, None)}.items():
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), *limits)
        if self.chains is not None and self.method != "nuts":
            raise InputError(f"method={self.method!r} runs no chains. Leave chains= out.")
        if not isinstance(self.strict, bool):
            raise InputError(f"strict={self.strict!r} must be True or False.")
        if self.seed is None:
            object.__setattr__(self, "seed", secrets.randbelow(2**31))

    @property
    def entropy(self) -> int:
        """The seed: the user's, or one that was drawn so that the run can be repeated."""
        return int(self.seed or 0)


@dataclass(frozen=True)
class Run:
    """Equally weighted draws [chains, draws, size], and how far they can be trusted."""

    method: SamplerName
    points: np.ndarray
    statistics: dict[str, np.ndarray]  # the sampler's record of each draw, by ArviZ's names
    diagnostics: dict[str, float]
    faults: list[str]
    modes: int

    @property
    def flat(self) -> np.ndarray:
        return self.points.reshape(-1, self.points.shape[-1])

    @property
    def index(self) -> pd.MultiIndex:
        ranges = [range(size) for size in self.points.shape[:2]]
        return pd.MultiIndex.from_product(ranges, names=["chain", "draw"])

    @property
    def status(self) -> str:
        return "failed" if self.faults else "converged"

    def facts(self) -> dict[str, str]:
        (chains, draws), found = self.points.shape[:2], self.diagnostics
        if self.method == "nuts":
            sampler = f"NUTS, {chains} chains of {draws:,} draws"
            checks = (
                f"R-hat {found['r_hat']:.3f}, ESS {found['ess_bulk']:,.0f} (tails "
                f"{found['ess_tail']:,.0f}), {found['divergences']:.0f} divergences"
            )
        else:
            sampler = f"{self.method} approximation, corrected by {draws:,} importance draws"
            checks = f"Pareto k {found['pareto_k']:.2f}, ESS {found['ess_bulk']:,.0f}"
        return {"sampler": sampler, "status": f"{self.status}: {checks}"}

    def notes(self) -> list[Note]:
        found = []
        if self.faults:
            found.append(Concern.FAILED_SAMPLER.note(f"DO NOT USE THESE NUMBERS. {self.complaint}"))
        if self.modes > 1:
            text = (
                f"The posterior has {self.modes} modes, each weighted by its mass. A mean may fall "
                "between them, so look at the draws."
            )
            found.append(Concern.SEVERAL_MODES.note(text))
        return found

    @property
    def complaint(self) -> str:
        fix = (
            "Raise draws=, give more informative priors=, or simplify the model."
            if self.method == "nuts"
            else "The posterior is too far from normal, so leave method= out to use NUTS."
        )
        return f"The sampler failed: {'; '.join(self.faults)}. {fix}"


def sample(
    log_density: Partial,
    mixture: Mixture,
    settings: Settings,
    watch: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Run:
    """Draws from `log_density`, given a rough picture of it such as `modes.find_modes` makes.

    `watch` maps points [chains, draws, size] to the quantities whose mixing is judged.
    """
    rng = np.random.default_rng(settings.seed)
    if settings.method == "nuts":
        run = _by_nuts(
            Chains(log_density, mixture, settings.chains or 4, rng), settings.draws or 2000, watch
        )
    else:
        run = _by_importance(log_density, mixture, settings, rng)
    return _accepted(run, settings)


def sample_with_effects(
    log_density: Partial, start: np.ndarray, effects: int, settings: Settings
) -> Run:
    """Draws where the parameters of `start` are followed by many standardised random effects."""
    from rrbayes.samplers.variational import fit_with_effects

    rng, size = np.random.default_rng(settings.seed), len(start)
    law = fit_with_effects(log_density, start, effects, rng)
    if settings.method == "nuts":
        chains = Chains(log_density, law.as_mixture(), settings.chains or 4, rng)
        run = _by_nuts(chains, settings.draws or 1000, lambda points: points[..., :size])
    else:
        points = law.points(rng.standard_normal((settings.draws or 4000, size + effects)))
        run = _resampled(Partial(_log_ratio, log_density, law), points, settings, rng)
    return _accepted(run, settings)


def _accepted(run: Run, settings: Settings) -> Run:
    if run.faults and settings.strict:
        raise FitError(f"{run.complaint} To inspect the failed run, pass strict=False.")
    return run


@job("Sampling", "iterations")
def _by_nuts(chains: Chains, draws: int, watch: Callable[[np.ndarray], np.ndarray]) -> Run:
    def attempt(acceptance: float, effort: int, thin: int) -> Run:
        chains.warm_up(acceptance, effort)
        trace = chains.draw(draws, thin)
        r_hat, bulk, tail = mixing(np.dstack([watch(trace.point), trace.lp]))
        found = {
            "r_hat": r_hat.max(),
            "ess_bulk": bulk.min(),
            "ess_tail": tail.min(),
            "divergences": trace.diverging.sum(),
        }
        total, ess = trace.lp.size, np.minimum(bulk, tail).min()
        # R-hat's own noise exceeds 0.01 in short chains.
        limit = 1 + max(0.01, 5 / draws)
        checks = {
            f"R-hat is {r_hat.max():.3f}, above {limit:.3g}": r_hat.max() <= limit,
            f"only {ess:.0f} of {total:,} draws are effective": ess >= _least_ess(total),
            f"{found['divergences']:,} trajectories diverged": (
                found["divergences"] <= _MOST_DIVERGING * total
            ),
        }
        record = {name: getattr(trace, name) for name in ("lp", "energy", "diverging", "n_steps")}
        return _judged("nuts", trace.point, record, found, checks, chains.mixture.modes)

    run = attempt(0.8, effort=1, thin=1)
    # A run that is quick is repeated at any sign of trouble, and not only when its checks fail.
    patient = not chains.mixture.has_effects
    # Slow tails mark a funnel, which is worth more care even where the checks pass.
    slow = run.diagnostics["ess_tail"] < len(run.flat) / 6
    if run.faults or (patient and (run.diagnostics["divergences"] or slow)):
        run = attempt(0.95, effort=1, thin=2)
    if run.faults or (patient and run.diagnostics["divergences"]):
        run = attempt(0.99, effort=2, thin=5)
    return run


def _log_ratio(log_density: Partial, proposal: Any, point: Array) -> tuple[Array, Array]:
    value = log_density(point)
    return value, value - proposal.log_density(point)


def _by_importance(
    log_density: Partial, mixture: Mixture, settings: Settings, rng: np.random.Generator
) -> Run:
    if settings.method == "variational":
        from rrbayes.samplers.variational import fit_each_mode

        mixture = fit_each_mode(log_density, mixture, rng)
    draws, refits = settings.draws or 4000, 0
    while True:
        ratio = Partial(_log_ratio, log_density, mixture.padded())
        run = _resampled(ratio, padded(mixture.draw(rng, draws), mixture.width), settings, rng)
        run = replace(run, points=run.points[..., : mixture.size], modes=mixture.modes)
        if refits == _REFITS or (not run.faults and run.diagnostics["ess_bulk"] > draws / 2):
            return run
        mixture, refits = mixture.refitted(run.flat), refits + 1


def _resampled(
    log_ratio: Partial, points: np.ndarray, settings: Settings, rng: np.random.Generator
) -> Run:
    """A proposal's draws, corrected by Pareto-smoothed importance weights."""
    (lp, ratios), draws = map_draws(log_ratio, points), len(points)
    log_weights, (k,) = pareto_smooth(np.where(np.isfinite(ratios), ratios, -np.inf)[None])
    weights = np.exp(log_weights[0])
    # Systematic resampling adds the least noise; shuffling lets any subset stand for all.
    marks = (np.arange(draws) + rng.random()) / draws * weights.sum()
    kept = rng.permutation(np.searchsorted(np.cumsum(weights)[:-1], marks))[None]
    ess = 1 / np.square(weights).sum()
    checks = {
        f"Pareto k is {k:.2f}, above {MOST_PARETO_K}": k <= MOST_PARETO_K,
        f"only {ess:.0f} of {draws:,} draws are effective": ess >= _least_ess(draws),
    }
    found = {"pareto_k": k, "ess_bulk": ess}
    return _judged(settings.method, points[kept], {"lp": lp[kept]}, found, checks, 1)


def _least_ess(total: int) -> float:
    return min(400, total / 5)


def _judged(
    method: SamplerName,
    points: np.ndarray,
    record: dict[str, np.ndarray],
    found: dict[str, float],
    checks: dict[str, bool],
    modes: int,
) -> Run:
    faults = [fault for fault, passed in checks.items() if not passed]
    return Run(method, points, record, {k: float(v) for k, v in found.items()}, faults, modes)
