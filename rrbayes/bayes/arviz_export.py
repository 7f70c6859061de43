"""Handing draws to whichever ArviZ is installed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.prepared import Prepared
from rrbayes.bayes import predictive
from rrbayes.bayes.at_draws import pointwise_logliks
from rrbayes.errors import InputError, check_integer, listing
from rrbayes.samplers.runs import Run


def to_arviz(
    prepared: Prepared,
    run: Run,
    draws: pd.DataFrame,
    theta: np.ndarray,
    seed: int,
    has_data: bool,
    pointwise: bool,
    thin: int,
) -> Any:
    check_integer("thin", thin, most=run.points.shape[1])

    def by_chain(values: Any) -> np.ndarray:
        values = np.asarray(values)
        return values.reshape(len(run.points), -1, *values.shape[1:])

    kept = np.arange(run.points.shape[1]) % thin == 0
    every = np.tile(kept, len(run.points))
    draws, theta = draws.loc[every], theta[every]
    names = prepared.coefficient_names
    stems: dict[str, list[str]] = {}
    for name in draws.columns.drop(names):
        stems.setdefault(name.split("[")[0], []).append(name)
    variables = {"coefficients": by_chain(draws[names])}
    coords: dict[str, Any] = {"coefficient": names}
    dims = {"coefficients": ["coefficient"]}
    for stem, own in stems.items():
        variables[stem] = by_chain(draws[stem if own == [stem] else own])
        if own != [stem]:
            dims[stem] = [dim := "state" if stem in ("mean", "variance") else f"{stem}_of"]
            coords[dim] = [name[len(stem) + 1 : -1] for name in own]

    main, stats = ("posterior", "sample_stats") if has_data else ("prior", "sample_stats_prior")
    groups = {main: variables, stats: {name: own[:, kept] for name, own in run.statistics.items()}}
    sharing = []
    if pointwise:
        predictive.check_fits_in_memory(prepared, len(theta), "Pass thin=, or pointwise=False.")
        who = predictive.respondent_rows(prepared)
        survey = predictive.replicated(prepared, theta, seed)
        drawn = predictive.as_columns(prepared, survey, labelled=False)
        groups[f"{main}_predictive"] = {name: by_chain(own) for name, own in drawn.items()}
        groups["observed_data"] = predictive.as_columns(
            prepared, predictive.observed(prepared, who), False
        )
        if has_data:
            # One variable for all that a respondent gave, as LOO leaves out whole respondents.
            logliks = pointwise_logliks(prepared, theta)[:, who]
            groups["log_likelihood"] = {prepared.spec.responses[0]: by_chain(logliks)}
            sharing = list(drawn)[1:]
        if clash := drawn.keys() & {*variables, *coords, "respondent", "chain", "draw"}:
            raise InputError(
                f"ArviZ needs the name {listing(clash)} for itself. Rename that column."
            )
        index = prepared.respondents.index[who]
        coords["respondent"] = (
            index.to_numpy() if index.is_unique and index.nlevels == 1 else np.arange(len(who))
        )
        dims |= {name: ["respondent"] for name in drawn}
    return _as_installed(groups, coords, dims, sharing)


def _as_installed(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    coords: Mapping[str, Any],
    dims: Mapping[str, list[str]],
    sharing: Sequence[str],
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
