"""A model's estimates beside the moment estimates, which assume no family."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from rrbayes.assembly.prepared import Prepared
from rrbayes.by_moments.hidden_states import Moments
from rrbayes.errors import listing
from rrbayes.likelihood.families import Family
from rrbayes.notes import Concern, Note


def has_unconstrained(prepared: Prepared) -> bool:
    return prepared.has_moments and not prepared.spec.random_terms and prepared.respondents.n > 1


def family_conflicts(
    prepared: Prepared, table: pd.DataFrame, prevalence: Callable[[], pd.DataFrame]
) -> list[Note]:
    """Whether a by-state `table`'s means, or the prevalence, are at odds with the moments'."""
    respondents, spec = prepared.respondents, prepared.spec
    if not isinstance(spec.family, Family) or not has_unconstrained(prepared):
        return []
    moments, means = (
        Moments(respondents, spec.design, spec.outcome),
        slice(len(spec.states.trait.labels)),
    )
    table, simple = table.iloc[means], moments.by_state().to_numpy()[means]
    if len(spec.responses) == 1:
        table = pd.concat([table, prevalence()])
        simple = np.vstack([simple, moments.prevalence().clip(0, 1)])
    fitted, se = table.to_numpy()[:, :2].T
    # Under the right family the fit is efficient, so the gap varies less than the moments do.
    gaps = np.nan_to_num(np.abs(fitted - simple[:, 0]) / (np.fmax(simple[:, 1], se) + 1e-300))
    if gaps.max() < 3:
        return []
    s = int(gaps.argmax())
    text = (
        f"The {spec.family.name} model of {spec.outcome!r} does not fit: {table.index[s]} = "
        f"{fitted[s]:.4g}, where moments give {simple[s, 0]:.4g} (se {simple[s, 1]:.2g}). "
    )
    return [Concern.MISFITTING_FAMILY.note(text + _causes_of_misfit(prepared))]


def _causes_of_misfit(prepared: Prepared) -> str:
    family = (
        "The hidden states absorb what a family misses, such as overdispersion, which biases "
        "their means and shares. Use a wider family, or rb.moments."
    )
    omitted = sorted(prepared.spec.outcome_covariates - set(prepared.spec.trait_covariates))
    if not omitted:
        return family
    return (
        f"The model takes the trait to be unrelated to {listing(omitted)}, so first add that to "
        f"the trait's formula. If the gap stays, the family may be too narrow. {family}"
    )
