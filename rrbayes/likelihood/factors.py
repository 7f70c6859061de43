"""The factors of the joint law of one respondent: hidden variables and the outcome.

Rows lie on the last axis of every array, and no function mixes rows except `start`. A part's
predictors have shape [variants, columns, rows]: a formula that names a hidden trait has one
variant per value of the trait, and a multinomial has one column per category but the first.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.families import Family
from rrbayes.likelihood.links import Link

Predictors = tuple[Array, ...]


def by_state(values: Array, index: tuple[int, ...]) -> Array:
    """`values[index]`, without a gather where the index changes nothing."""
    return values if index == tuple(range(len(values))) else values[np.array(index)]


@dataclass(frozen=True)
class Hidden:
    """A hidden categorical variable. In joint state s it has `value[s]`, under `variant[s]`."""

    parts: tuple[int, ...]  # of several, all but the last supply one of the link's predictors
    link: Link
    variant: tuple[int, ...]
    value: tuple[int, ...]

    def log_probability(self, predictors: Predictors) -> Array:
        table = self.link.log_probabilities(self._joined(predictors))
        size = table.shape[1]
        cells = tuple(v * size + k for v, k in zip(self.variant, self.value, strict=True))
        return by_state(table.reshape(-1, table.shape[-1]), cells)

    def start(self, state_shares: Array) -> dict[int, Array]:
        shares = np.eye(max(self.value) + 1)[list(self.value)].T @ state_shares
        shares = jnp.maximum(shares, 0.1 / len(shares))
        return self._split(self.link.predictors((shares / shares.sum())[None, :, None]))

    def pull_inside(self, predictors: Predictors, least: float) -> dict[int, Array]:
        pulled = self._split(self.link.pull_inside(self._joined(predictors), least))
        return {part: own[: len(predictors[part])] for part, own in pulled.items()}

    def _joined(self, predictors: Predictors) -> Array:
        own = [predictors[part] for part in self.parts]
        return jnp.concatenate([jnp.broadcast_to(p, (len(own[0]), *p.shape[1:])) for p in own], 1)

    def _split(self, joined: Array) -> dict[int, Array]:
        pieces = jnp.split(joined, list(range(1, len(self.parts))), axis=1)
        return dict(zip(self.parts, pieces, strict=True))


@dataclass(frozen=True)
class Amount:
    """A numeric outcome. Joint state s uses the predictors of `variant[s]`."""

    part: int
    scale_part: int | None
    family: Family
    variant: tuple[int, ...]

    def parameters(self, predictors: Predictors) -> tuple[Array, Array]:
        """Location and log scale, each [variants, rows]."""
        location = predictors[self.part][:, 0]
        log_scale = 0.0 if self.scale_part is None else predictors[self.scale_part][:, 0]
        shape = (max(self.variant) + 1, location.shape[-1])
        return jnp.broadcast_to(location, shape), jnp.broadcast_to(log_scale, shape)

    def log_probability(self, predictors: Predictors, outcome: Array) -> Array:
        density = self.family.log_density(outcome, *self.parameters(predictors))
        return by_state(density, self.variant)

    def draw(self, key: Array, predictors: Predictors, state: Array) -> Array:
        variant = jnp.array(self.variant)[state][None]
        own = (jnp.take_along_axis(p, variant, 0)[0] for p in self.parameters(predictors))
        return self.family.draw(key, *own).astype(float)

    def expectations(self, predictors: Predictors, centre: Array) -> Array:
        """First and second moment about `centre`, [states, 2, rows]."""
        mean, variance = self.family.moments(*self.parameters(predictors))
        offset = mean - centre
        return by_state(jnp.stack([offset, variance + offset**2], axis=1), self.variant)

    def start(self, outcome: Array, weight: Array, state_weights: Array) -> dict[int, Array]:
        pooled = weight @ outcome
        variance = weight @ (outcome - pooled) ** 2
        shift = _shift_by_variant((outcome - pooled)[None], state_weights, self.variant)
        mean = pooled + jnp.clip(shift, -1.5 * jnp.sqrt(variance), 1.5 * jnp.sqrt(variance))
        if self.family.support != "real":
            mean = jnp.maximum(mean, pooled / 4)
        location, log_scale = self.family.match(mean, jnp.full_like(mean, variance))
        scale = {} if self.scale_part is None else {self.scale_part: log_scale[..., None]}
        return {self.part: location[..., None], **scale}

    def pull_inside(self, predictors: Predictors, least: float) -> dict[int, Array]:
        # Only a count's mean and dispersion can reach zero at a finite likelihood.
        if self.family.support != "count":
            return {}
        pulled = {self.part: jnp.maximum(predictors[self.part], np.log(least))}
        if self.scale_part is not None:
            floor = np.log(least) - jnp.maximum(predictors[self.part].max(0), 0)
            pulled[self.scale_part] = jnp.maximum(predictors[self.scale_part], floor)
        return pulled


@dataclass(frozen=True)
class Category:
    """An outcome coded 0 to `size` - 1. Joint state s uses the predictors of `variant[s]`."""

    part: int
    link: Link
    size: int
    variant: tuple[int, ...]

    def log_probability(self, predictors: Predictors, outcome: Array) -> Array:
        table = self.link.log_probabilities(predictors[self.part])
        return by_state((table * self._indicators(outcome)).sum(1), self.variant)

    def draw(self, key: Array, predictors: Predictors, state: Array) -> Array:
        variant = jnp.array(self.variant)[state][None, None]
        own = jnp.take_along_axis(predictors[self.part], variant, 0, mode="clip")
        return draw_category(key, jnp.exp(self.link.log_probabilities(own)[0])).astype(float)

    def expectations(self, predictors: Predictors, centre: Array) -> Array:
        """Each category's probability, [states, size, rows]."""
        return by_state(jnp.exp(self.link.log_probabilities(predictors[self.part])), self.variant)

    def start(self, outcome: Array, weight: Array, state_weights: Array) -> dict[int, Array]:
        indicators = self._indicators(outcome)
        pooled = indicators @ weight
        shift = _shift_by_variant(indicators - pooled[:, None], state_weights, self.variant)
        shares = jnp.maximum(pooled + shift, pooled / 4 + 1e-6)
        return {self.part: self.link.predictors((shares / shares.sum(1, keepdims=True))[..., None])}

    def pull_inside(self, predictors: Predictors, least: float) -> dict[int, Array]:
        return {self.part: self.link.pull_inside(predictors[self.part], least)}

    def _indicators(self, outcome: Array) -> Array:
        return (outcome == jnp.arange(self.size)[:, None]).astype(float)


def draw_category(key: Array, probabilities: Array) -> Array:
    """One category per row from probabilities [categories, rows], by inverting the CDF."""
    uniform = jax.random.uniform(key, probabilities.shape[1:])
    return (uniform >= jnp.cumsum(probabilities[:-1], axis=0)).sum(0, dtype=jnp.int32)


def _shift_by_variant(centred: Array, state_weights: Array, variant: tuple[int, ...]) -> Array:
    """Moment estimates of each variant's mean of `centred`, damped where the variant is rare."""
    weights = np.eye(max(variant) + 1)[list(variant)].T @ state_weights
    return weights @ centred.T / jnp.maximum(weights.sum(1, keepdims=True), 0.2 / len(weights))
