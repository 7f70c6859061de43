"""Handing draws to whichever ArviZ is installed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def to_arviz(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    coords: Mapping[str, Any],
    dims: Mapping[str, list[str]],
    sharing: Sequence[str] = (),
) -> Any:
    """A `DataTree` for ArviZ 1, or the `InferenceData` that earlier versions need.

    The observed variables in `sharing` have the same log-likelihood as the one that is given.
    """
    try:
        import arviz
        import arviz_base
    except ImportError as error:
        raise ImportError(
            'to_arviz() needs ArviZ. Install it with: pip install "rrbayes[arviz]"'
        ) from error
    tree = arviz_base.from_dict(groups, coords=coords, dims=dims)  # pyright: ignore
    if sharing:
        # `loo` needs a single variable and `loo_pit` looks up each name, which finds coordinates.
        logliks = tree["log_likelihood"].to_dataset()
        (joint,) = logliks.data_vars.values()
        tree["log_likelihood"] = logliks.assign_coords(dict.fromkeys(sharing, joint))
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree  # pyright: ignore
