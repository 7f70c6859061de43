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
    found, everyone = [], np.ones(len(respondents.answer), bool)
    for state in states:
        if (respondents.tally * respondents.unbiased[state]).sum() < 0:
            z = _z_by_group(respondents, state, everyone)[1]
            if (p_value := tests * special.ndtr(z)) < _SIGNIFICANCE:
                found.append(_describe(respondents, design, state, everyone, "", p_value))
    # The weights of those who skipped a question hold for the whole sample only.
    if found or respondents.skipped is not None:
        return found
    groupings = dict(_groupings(respondents, sides))
    for names, (group, first) in groupings.items():
        for state in states:
            p_value, worst = _group_test(_z_by_group(respondents, state, group))
            if (p_value := p_value * tests * len(groupings)) < _GROUP_SIGNIFICANCE:
                rows, who = np.isin(group, worst), _who(respondents, names, first[worst])
                return [_describe(respondents, design, state, rows, who, p_value)]
    return []


def _z_by_group(people: Respondents, state: int, group: np.ndarray) -> np.ndarray:
    """Each group's share of a state, over the most error that it can have if nobody is in it."""
    assert people.unbiased is not None
    weights, others = people.unbiased[state], np.delete(people.chances[:, 0], state, 0)
    variances = (weights**2 * others).sum(2).max(0)[people.setting]
    totals = np.bincount(group, people.weights * weights[people.setting, people.answer])
    variance = np.bincount(group, people.weights**2 / people.counts * variances)
    return np.where(variance > 1e-18, totals / np.sqrt(np.maximum(variance, 1e-18)), 0)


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
    people: Respondents, design: Design, state: int, rows: np.ndarray, who: str, p_value: float
) -> Note:
    assert people.unbiased is not None
    share, z = people.weights * rows / (people.weights @ rows), _z_by_group(people, state, rows)[1]
    name, edge = f"share of state {design.states[state]!r}", "below 0"
    value = people.unbiased[state, people.setting, people.answer] @ share
    if design.states == (0, 1):
        name, value, edge = "prevalence", *((value, edge) if state else (1 - value, "above 1"))
    detail = ""
    if len(design.states) == design.answer_count == 2:
        seen, forced = (
            people.answer @ share,
            people.chances[1 - state, 0, people.setting, 1] @ share,
        )
        detail = (
            f" {seen:.1%} answered {design.answer_labels[1]!r}, where the device alone gives "
            f"{forced:.1%}."
        )
    return Concern.CONTRADICTED_DESIGN.note(
        f"The answers{who} contradict the design: the unconstrained {name} is {value:.3f}, "
        f"{-z:.1f} standard errors {edge} (p = {p_value:.2g}).{detail} Check the coding and the "
        "probabilities; if they are right, some respondents ignored the device."
    )
