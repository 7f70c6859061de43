"""A prepared model's stand-in for `estimate` on other samples, which can be traced."""

from dataclasses import dataclass, field, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rrbayes.assembly.prepared import Prepared
from rrbayes.channels.inversion import device_variance
from rrbayes.data.units import Units
from rrbayes.likelihood.padding import Padding
from rrbayes.likelihood.problem import Problem
from rrbayes.likelihood.starts import Setup
from rrbayes.numerics.arrays import STATIC, Leaf


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outline:
    """All that `estimate` and the delta method read of a `Prepared`, under the same names."""

    problem: Any
    setup: Setup
    continuous: Leaf
    to_coefficients: Leaf
    may_step: bool = field(metadata=STATIC)
    is_saturated: bool = field(metadata=STATIC)
    is_alike: bool = field(metadata=STATIC)
    has_moments: bool = field(metadata=STATIC)
    can_overfit: bool = field(metadata=STATIC)
    padding, clustering = Padding(), None
    run = Prepared.run

    @classmethod
    def of(cls, prepared: Prepared) -> "Outline":
        """Without a problem as yet."""
        exact = prepared.exact
        return cls(None, *(getattr(exact, each.name) for each in fields(cls)[1:]))

    @property
    def on_device(self) -> Problem:
        return self.problem

    @property
    def units(self) -> Units:
        return Units(self.problem.rows.weight)

    def device_variance(self, members: Leaf) -> Leaf:
        if not self.has_moments:
            return np.zeros((2, len(members), 1))
        return device_variance(members, self.setup.unbiased, jnp.exp(self.problem.log_device))
