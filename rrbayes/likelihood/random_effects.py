"""Normal shifts of linear predictors, each shared by a cluster of rows."""

from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.factors import Predictors


@dataclass(frozen=True)
class RandomEffects:
    """Term j shifts the part `targets[j]`, and its log standard deviation is the part `sds[j]`.

    In `correlations`, (j, k, part) ties it to an earlier term k: for a single pair, that part's
    predictor a gives the correlation a / √(1 + a²).
    """

    targets: tuple[int, ...]
    sds: tuple[int, ...]
    correlations: tuple[tuple[int, int, int], ...]
    # For a term in a real outcome's units, the part that holds the outcome's own log sd.
    units: tuple[int | None, ...]
    nodes: int  # of the quadrature, for each term

    @property
    def parts(self) -> tuple[int, ...]:
        return (*self.sds, *(part for _, _, part in self.correlations))

    def root(self, predictors: Predictors) -> Array:
        """The Cholesky factor of the terms' covariance, [terms, terms, rows]."""
        sds = jnp.exp(jnp.concatenate([predictors[part][0] for part in self.sds]))
        root = jnp.eye(len(sds))[..., None] * jnp.ones_like(sds)
        for j, k, part in self.correlations:
            root = root.at[j, k].set(predictors[part][0, 0])
        if self.correlations:
            root /= jnp.linalg.norm(root, axis=1, keepdims=True)
        return sds[:, None] * root

    def spreads(self, part: int, predictors: Predictors, loading: Array | None) -> Array:
        """What each standardised effect adds to a part's predictor, [terms, rows]."""
        root = self.root(predictors)
        root = root if loading is None else root * loading[:, None]
        return reduce(jnp.add, (root[j] for j, own in enumerate(self.targets) if own == part))

    def start(self, others: dict[int, Array]) -> dict[int, Array]:
        """From the other parts' starting predictors."""
        starts = dict.fromkeys(self.parts, jnp.zeros((1, 1, 1)))
        pairs = zip(self.sds, self.units, strict=True)
        return starts | {sd: others[unit][:1] - 1 for sd, unit in pairs if unit is not None}

    def pull_inside(self, predictors: Predictors, least: float) -> dict[int, Array]:
        units = (0 if unit is None else predictors[unit].min(0) for unit in self.units)
        pairs = zip(self.sds, units, strict=True)
        return {sd: jnp.maximum(predictors[sd], np.log(least) / 2 + unit) for sd, unit in pairs}
