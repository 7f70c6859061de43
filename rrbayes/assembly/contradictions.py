"""Whether answers are rarer or commoner than the device allows at any prevalence."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from rrbayes.assembly.respondents import Respondents
from rrbayes.channels.design import Design
from rrbayes.data import columns
from rrbayes.data.formulas import Terms
from rrbayes.errors import listing
from rrbayes.notes import Concern, Note

# The chance of a false alarm about everyone, and of any about groups.
_SIGNIFICANCE, _GROUP_SIGNIFICANCE = 0.01, 0.005


def contradictions(
    respondents: Respondents, design: Design, sides: Sequence[Terms] = ()
) -> list[Note]:
    """One sentence for each state whose unconstrained share is significantly below 0.

    If everyone's answers pass, those of the groups that the terms in `sides` make are tested too.
    """
    if respondents.unbiased is None:
        return []
    states = range(len(design.states))
    # With two states only one share can be negative.
    tests = len(states) - 1
    variances = _variances_if_empty(respondents)
    found = [
        _describe(respondents, design, state, slice(None), "", z, tests * special.ndtr(z))
        for state in states
        if tests * special.ndtr(z := _z(respondents, state, variances, slice(None))) < _SIGNIFICANCE
    ]
    if found:
        return found
    groupings = dict(_groupings(respondents, sides))
    for names, (group, first) in groupings.items():
        for state in states:
            z = _z_by_group(respondents, state, variances, group)
            p_value, worst = _group_test(z)
            if (p_value := p_value * tests * len(groupings)) < _GROUP_SIGNIFICANCE:
                rows, who = np.isin(group, worst), _who(respondents, names, first[worst])
                pooled = _z(respondents, state, variances, rows)
                return [_describe(respondents, design, state, rows, who, pooled, p_value)]
    return []


def _variances_if_empty(respondents: Respondents) -> np.ndarray:
    """The most that each state's weight can vary if nobody is in it, [states, settings]."""
    assert respondents.unbiased is not None
    squares = np.einsum("sga,tga->stg", respondents.unbiased**2, respondents.chances[:, 0])
    return np.where(np.eye(len(squares), dtype=bool)[..., None], 0, squares).max(1)


def _standardised(total: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.where(variance > 1e-18, total / np.sqrt(np.maximum(variance, 1e-18)), 0)


def _z(people: Respondents, state: int, variances: np.ndarray, rows: np.ndarray | slice) -> float:
    assert people.unbiased is not None
    tally = people.tally if isinstance(rows, slice) else people.tally_of(rows)
    if (total := (tally * people.unbiased[state]).sum()) >= 0:
        return 0.0
    return float(
        _standardised(total, people.tally_of(rows, squared=True).sum(1) @ variances[state])
    )


def _z_by_group(
    people: Respondents, state: int, variances: np.ndarray, group: np.ndarray
) -> np.ndarray:
    assert people.unbiased is not None
    squares = people.weights if people.sample is None else people.weights**2
    totals = np.bincount(
        group, people.weights * people.unbiased[state][people.setting, people.answer]
    )
    return _standardised(totals, np.bincount(group, squares * variances[state][people.setting]))


def _group_test(z: np.ndarray) -> tuple[float, np.ndarray]:
    """The p-value of the lowest group or of all the low ones together, and those groups.

    Were every share 0, half of the groups would come out negative, which the test allows for.
    """
    count, low = len(z), np.flatnonzero(z < 0)
    alone = count * special.ndtr(z.min())
    negative = np.arange(1, count + 1)
    chances = -np.diff(special.bdtrc(np.arange(count + 1) - 1, count, 0.5), append=0)[1:]
    together = chances @ special.chdtrc(negative, z[low] @ z[low])
    return 2 * min(alone, together), np.array([z.argmin()]) if alone <= together else low


def _groupings(
    respondents: Respondents, sides: Sequence[Terms]
) -> Iterator[tuple[tuple[str, ...], tuple[np.ndarray, np.ndarray]]]:
    """For each term of categories: each row's group, and each group's first row."""
    variables: Mapping[str, columns.Column] = respondents.variables
    for terms in sides:
        for term in terms.terms:
            names = tuple(sorted(terms.variables_of(term) & variables.keys()))
            if names and all(
                name in terms.declared_categories or columns.as_levels(variables[name]) is not None
                for name in names
            ):
                values = [variables[name] for name in names]
                yield names, columns.distinct_rows(values, len(respondents.counts))


def _who(respondents: Respondents, names: Sequence[str], rows: np.ndarray) -> str:
    values = (respondents.column(name).iloc[rows] for name in names)
    labels = [own[0] if len(own) == 1 else own for own in zip(*values, strict=True)]
    return f" where {', '.join(names)} = {listing(labels, 6)}"


def _describe(
    respondents: Respondents,
    design: Design,
    state: int,
    rows: np.ndarray | slice,
    who: str,
    z: float,
    p_value: float,
) -> Note:
    assert respondents.unbiased is not None
    tally = respondents.tally_of(rows)
    n = tally.sum()
    name, value = f"share of state {design.states[state]!r}", (tally * respondents.unbiased[state])
    value, edge = value.sum() / n, "below 0"
    if design.states == (0, 1):
        name, value, edge = "prevalence", *((value, edge) if state else (1 - value, "above 1"))
    detail = ""
    if len(design.states) == design.answer_count == 2:
        seen = tally[:, 1].sum() / n
        forced = tally.sum(1) @ respondents.chances[1 - state, 0, :, 1] / n
        detail = (
            f" {seen:.1%} answered {design.answer_labels[1]!r}, where the device alone gives "
            f"{forced:.1%}."
        )
    return Concern.CONTRADICTED_DESIGN.note(
        f"The answers{who} contradict the design: the unconstrained {name} is {value:.3f}, "
        f"{-z:.1f} standard errors {edge} (p = {p_value:.2g}).{detail} Check the coding and the "
        "probabilities; if they are right, some respondents ignored the device."
    )
