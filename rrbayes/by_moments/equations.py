"""Bourke's distribution-free estimators (eq. 2.1-2.5), as weighted means.

These functions take NumPy or JAX arrays. `states` holds each row's unbiased weights for the
hidden states, [states, rows]. Each estimate comes with every row's influence on it.
"""

from typing import Any, NamedTuple


class Influenced(NamedTuple):
    value: Any
    influence: Any  # on the last axis; its weighted mean is the estimate's first-order error
    loading: Any  # the influence's multiple of the state's weight, which the device makes random

    def variance(self, weight: Any) -> Any:
        n = weight.sum()
        return self.influence**2 @ weight / (n * (n - 1))


def state_shares(states: Any, weight: Any) -> Influenced:
    value = states @ weight / weight.sum()
    return Influenced(value, states - value[:, None], 1.0)


def state_means(values: Any, states: Any, weight: Any) -> Influenced:
    """E[values | state], for values [..., rows] or [..., states, rows] (eq. 2.1 and 2.4)."""
    share = state_shares(states, weight).value
    value = (values * states) @ weight / weight.sum() / share
    loading = (values - value[..., None]) / share[:, None]
    return Influenced(value, loading * states, loading)


def state_variances(values: Any, states: Any, weight: Any, answered: Any) -> Influenced:
    """Var[values | state] by eq. 2.5; `answered` marks each row's answer, [answers, rows]."""
    xp = states.__array_namespace__()
    # The paper's sample variances divide by one less than the number who gave each answer.
    sizes = answered @ weight
    centre = ((answered * values) @ weight / xp.maximum(sizes, 1)) @ answered
    correction = (values - centre) ** 2 / xp.maximum(sizes @ answered - 1, 1)
    mean = state_means(values, states, weight).value
    return state_means((values - mean[:, None]) ** 2 + correction, states, weight)
