"""Whether answers are rarer or commoner than the device allows at any prevalence."""

import numpy as np
from scipy import special

from rrbayes.survey.devices.design import Design
from rrbayes.survey.respondents import Respondents

_SIGNIFICANCE = 0.01


def contradictions(
    respondents: Respondents, design: Design, rows: np.ndarray | None = None, who: str = ""
) -> list[str]:
    """One sentence for each state whose unconstrained share is significantly below 0.

    `rows` [states, respondents] narrows each state's test to some respondents, called `who`.
    """
    if (unbiased := respondents.unbiased) is None:
        return []
    states, _, answers = unbiased.shape
    known, found = respondents.chances[:, 0], []
    # Were state s empty, the mean of its weight would be 0, with at most this variance.
    squares = np.einsum("sga,tga->stg", unbiased**2, known)
    variance = np.where(np.eye(states, dtype=bool)[..., None], 0, squares).max(1)
    for s, label in enumerate(design.states):
        tally = respondents.tally if rows is None else respondents.tally_of(rows[s])
        n, total = tally.sum(), (tally * unbiased[s]).sum()
        if total >= 0:
            continue
        squares = respondents.tally_of(slice(None) if rows is None else rows[s], squared=True)
        if (spread := np.sqrt(squares.sum(1) @ variance[s])) < 1e-9:
            continue
        p_value = special.ndtr(total / spread)
        if p_value * (states - 1) > _SIGNIFICANCE:
            continue
        name, value, edge = f"share of state {label!r}", total / n, "below 0"
        if design.states == (0, 1):
            name, value, edge = "prevalence", *((value, edge) if s else (1 - value, "above 1"))
        detail = ""
        if states == answers == 2:
            seen, forced = tally[:, 1].sum() / n, tally.sum(1) @ known[1 - s, :, 1] / n
            detail = (
                f" {seen:.1%} answered {design.answer_labels[1]!r}, where the device alone gives "
                f"{forced:.1%}."
            )
        found.append(
            f"The answers{who} contradict the design: the unconstrained {name} is {value:.3f}, "
            f"{-total / spread:.1f} standard errors {edge} (p = {p_value:.2g}).{detail} Check the "
            "coding and the probabilities; if they are right, some respondents ignored the device."
        )
    return found
