"""A model on its data as a NumPyro model, to run alone or inside a larger one."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import ImproperUniform, constraints

from rrbayes.bayes.target import Target
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.joint import log_joint, marginalise
from rrbayes.likelihood.problem import linear_predictors
from rrbayes.quantities.estimands import StateShares, evaluate
from rrbayes.running.precision import numpy_rules


@dataclass(frozen=True, eq=False, repr=False)
class NumPyroModel:
    """Call it inside a NumPyro model, or give it to a NumPyro sampler as the whole model.

    It computes in the caller's precision. For several surveys in one model, wrap each call in
    `numpyro.handlers.scope`.
    """

    target: Target

    @property
    def names(self) -> list[str]:
        """The coefficients, in order."""
        return self.target.prepared.coefficient_names

    @property
    def rows(self) -> np.ndarray:
        """The positions in the data of the rows in use: those without blanks."""
        respondents = self.target.prepared.respondents
        return np.arange(len(respondents.frame))[respondents.units.kept]

    @numpy_rules()
    def __call__(self, coefficients: Any = None, *, offset: Any = None) -> Array:
        """Add the likelihood to the model, and return the coefficients.

        Parameters
        ----------
        coefficients
            The caller's own, in the order of `names`. By default they are sampled from the priors
            of `Model.sample`, and recorded as "coefficients".
        offset
            Added to the trait's linear predictor: one value for each row of the data, blank rows
            included. Without one, "prevalence" is recorded too.
        """
        prepared = self.target.prepared
        problem = _in_current_precision(
            prepared.problem if offset is None else prepared.by_respondent
        )
        theta = self._theta(coefficients, problem)
        trait, *others = linear_predictors(theta, problem)
        if offset is None:
            events = prepared.spec.states.prevalences()
            shares = _in_current_precision(StateShares(events.members, events.given))
            numpyro.deterministic("prevalence", evaluate(theta, problem, shares).squeeze())
        else:
            trait += self._offset(offset, trait.shape)
        logliks = marginalise(log_joint((trait, *others), problem))[0]
        numpyro.factor("likelihood", problem.rows.weight @ logliks)
        if coefficients is not None:
            return jnp.asarray(coefficients)
        found = _in_current_precision(prepared.to_coefficients) @ theta
        return jnp.asarray(numpyro.deterministic("coefficients", found))

    def _theta(self, coefficients: Any, problem: Any) -> Array:
        size = len(self.names)
        if coefficients is None:
            point = numpyro.sample("unconstrained", ImproperUniform(constraints.real, (), (size,)))
            theta, log_prior = _in_current_precision(self.target.located[0]).unpack(point, problem)
            numpyro.factor("prior", log_prior)
            return theta
        if self.target.priors.own:
            raise InputError("With your own coefficients, priors= has no effect. Leave one out.")
        if (values := jnp.atleast_1d(jnp.asarray(coefficients))).shape != (size,):
            raise InputError(
                f"coefficients has shape {values.shape}, but it needs one value for each of "
                f"{listing(self.names)}."
            )
        return _in_current_precision(np.linalg.inv(self.target.prepared.to_coefficients)) @ values

    def _offset(self, offset: Any, shape: tuple[int, ...]) -> Array:
        prepared, values = self.target.prepared, jnp.asarray(offset)
        if len(prepared.spec.traits) > 1 or shape[1] > 1:
            raise InputError("offset= needs one trait with one predictor: binary or ordinal.")
        if values.shape != (rows := len(prepared.respondents.frame),):
            raise InputError(
                f"offset has shape {values.shape}, but it needs one value for each of the data's "
                f"{rows:,} rows."
            )
        return values[np.resize(self.rows, shape[-1])]

    def __repr__(self) -> str:
        return f"NumPyro model with the coefficients {listing(self.names)}"


def _in_current_precision(arrays: Any) -> Any:
    # JAX ties a captured NumPy array to the first precision that it meets, so it gets a copy.
    return jax.tree.map(lambda array: jnp.asarray(np.array(array)), arrays)
