"""From named true values, on any scale and perhaps drawn from a prior, to a model's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from rrbayes.errors import InputError, listing
from rrbayes.likelihood.factors import Amount
from rrbayes.likelihood.problem import Problem
from rrbayes.numerics.arrays import STATIC, Leaf
from rrbayes.numerics.roots import find_root
from rrbayes.quantities.catalogue import Catalogue, all_values
from rrbayes.running.programs import compiled

# A share of 0 or 1 has no finite parameter, so it is moved this far inside.
EDGE = 1e-13
PILOT_DRAWS = 1024
_LOG_SCALE = "scale: Intercept"


class DrawnTruth(NamedTuple):
    theta: Array
    values: Array  # of every quantity
    reached: Array  # whether `theta` gives the values asked for
    jacobian: Array  # of those


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Truth:
    """Each of `names` is a number or a NumPyro distribution in `given`."""

    names: tuple[str, ...] = field(metadata=STATIC)
    given: tuple[Any, ...]
    catalogue: Catalogue
    people: Problem
    real: Leaf  # which parameters are in the outcome's units

    def draw(self, key: Array) -> DrawnTruth:
        """Solve for the parameters by Newton's method, which serves every model and scale."""
        keys = jax.random.split(key, len(self.given))
        wanted = jnp.stack(
            [v.sample(k) if is_prior(v) else v for v, k in zip(self.given, keys, strict=True)]
        )
        chosen = np.array([self.catalogue.names.index(name) for name in self.names])
        goal = self._straighten(wanted)

        def gap(theta: Array) -> Array:
            return self._straighten(all_values(theta, self.people, self.catalogue)[chosen]) - goal

        theta, jacobian, _ = find_root(gap, jnp.zeros(len(self.real)), 1e-9, ~self.real)
        values = all_values(theta, self.people, self.catalogue)
        reached = jnp.allclose(values[chosen], wanted, rtol=1e-7, atol=1e-10)
        return DrawnTruth(theta, values.at[chosen].set(wanted), reached, jacobian)

    def _straighten(self, values: Array) -> Array:
        """The values on scales that are nearly linear in the parameters."""
        scales = {
            "share": lambda v: logit(v * (1 - EDGE) + EDGE / 2),
            "positive": lambda v: jnp.log(v + EDGE),
            "real": lambda v: v,
        }
        return jnp.stack([scales[self.kind(n)](v) for n, v in zip(self.names, values, strict=True)])

    def kind(self, name: str) -> str:
        outcome = self.people.structure.outcome
        if name in self.catalogue.coefficient_names:
            return "real"
        if name in self.catalogue.shares.names or not isinstance(outcome, Amount):
            return "share"
        layout: Any = self.catalogue.outcome
        is_mean = layout.names.index(name) < len(layout.states.names)
        return "real" if is_mean and outcome.family.support == "real" else "positive"

    @property
    def is_drawn(self) -> bool:
        return any(map(is_prior, self.given))


def is_prior(value: object) -> bool:
    return hasattr(value, "sample") and hasattr(value, "batch_shape")


def shown(value: Any) -> str:
    if not is_prior(value):
        return f"{value:.12g}"
    given = (f"{name}={getattr(value, name)}" for name in value.arg_constraints)
    return f"{type(value).__name__}({', '.join(given)})"


@compiled
def _pilot(truth: Truth, keys: Array) -> DrawnTruth:
    return jax.lax.map(truth.draw, keys)


def by_coefficient(given: Mapping[str, Any], catalogue: Catalogue) -> dict[str, Any]:
    """`given` with "scale", which names a prior too, turned into the log that the model holds."""
    scales = [name for name in catalogue.coefficient_names if name.startswith("scale: ")]
    if "scale" not in given or scales != [_LOG_SCALE] or _LOG_SCALE in given:
        return dict(given)
    scale = given["scale"]
    if is_prior(scale):
        from numpyro.distributions import TransformedDistribution, transforms

        logged = TransformedDistribution(scale, transforms.ExpTransform().inv)
    elif _is_number(scale) and scale > 0:
        logged = np.log(scale)
    else:
        raise InputError(f"truth['scale']={scale!r} must be a number above 0.")
    return {
        _LOG_SCALE if k == "scale" else k: logged if k == "scale" else v for k, v in given.items()
    }


def read_truth(
    given: Mapping[str, Any], catalogue: Catalogue, people: Problem
) -> tuple[Truth, np.ndarray, np.ndarray]:
    """The checked truth, with its parameters and catalogue: one row, or pilot draws of a prior."""
    given = by_coefficient(given, catalogue)
    options = f"This model's quantities are {listing(catalogue.names, 40)}."
    for name, value in given.items():
        if name not in catalogue.names:
            raise InputError(f"truth= names {name!r}, which the model lacks. {options}")
        if not (value.shape() == () if is_prior(value) else _is_number(value)):
            raise InputError(
                f"truth[{name!r}]={value!r} must be a finite number, a list of numbers, or a "
                "NumPyro distribution of one number."
            )
    outcome, real = people.structure.outcome, np.zeros(len(catalogue.coefficient_names), bool)
    if isinstance(outcome, Amount) and outcome.family.support == "real":
        real[people.part_slices[outcome.part]] = True
    values = tuple(value if is_prior(value) else float(value) for value in given.values())
    truth = Truth(tuple(given), values, catalogue, people, np.asarray(real))
    keys = jax.random.split(jax.random.key(0), PILOT_DRAWS if truth.is_drawn else 1)
    theta, found, reached, jacobian = map(np.array, _pilot(truth, keys))
    wanted = found[:, [catalogue.names.index(name) for name in given]]

    for name, own in zip(given, wanted.T, strict=True):
        low, high = {"share": (0, 1), "positive": (0, np.inf)}.get(truth.kind(name), (-np.inf,) * 2)
        if low == 0 and (bad := (own < low) | (own > high)).any():
            raise InputError(f"truth[{name!r}] is {own[bad][0]:g}, outside {low} to {high}.")
    lengths = np.linalg.norm(jacobian[0], axis=1, keepdims=True)
    if np.linalg.matrix_rank(np.nan_to_num(jacobian[0] / (lengths + 1e-300))) < len(real):
        raise InputError(
            f"truth= gives {listing(given)}, which does not fix all {len(real)} of the model's "
            f"parameters. Add the rest, on either scale. {options}"
        )
    if not reached.all():
        asked = dict(zip(given, wanted[~reached][0].round(6).tolist(), strict=True))
        raise InputError(
            f"No parameters of the model give the truth {asked}. Check that shares sum to 1 and "
            "that the formulas and family allow these values together."
        )
    return truth, theta, found


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))
