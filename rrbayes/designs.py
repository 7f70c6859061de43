"""Named randomized-response designs.

A probability is a number, the name of a column that holds one for each row, or `rb.unknown()`.
State 1 has the trait, and answer 1 is "yes" unless a design says otherwise.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrbayes.channels.answers import YES_NO, Coding
from rrbayes.channels.composites import Arms, Joint, Noncompliance, check_design
from rrbayes.channels.design import MAX_STATES, Design, Device, DirectQuestion
from rrbayes.channels.probabilities import Probability, unknown
from rrbayes.errors import InputError, check_integer, check_option, listing

__all__ = [
    "Design",
    "Device",
    "arms",
    "binary",
    "christofides",
    "crosswise",
    "direct",
    "disguised",
    "forced_categories",
    "forced_response",
    "from_matrix",
    "joint",
    "k_ary",
    "kuk",
    "mangat",
    "mangat_singh",
    "mangat_singh_singh",
    "noncompliance",
    "singh_joarder",
    "sum_score",
    "triangular",
    "two_stage_unrelated",
    "unrelated_question",
    "warner",
]

Categories = int | Sequence[Hashable]


def _yes_rates(
    name: str, rates: Callable[..., Any], answers: Coding = YES_NO, **given: Probability
) -> Design:
    """A design whose `rates` give P(answer 1) without the trait and with it."""

    def rule(**values: np.ndarray) -> list[list[Any]]:
        return [[1 - yes, yes] for yes in rates(*values.values())]

    return Device(name, rule, given, answers=answers)


def binary(*, p_yes_if_trait: Probability, p_yes_if_not: Probability) -> Design:
    """Any yes/no design, by its two yes-rates."""
    return _yes_rates(
        "binary", lambda b, a: (a, b), p_yes_if_trait=p_yes_if_trait, p_yes_if_not=p_yes_if_not
    )


def direct(*, categories: Categories = 2, p_denies: Probability | None = None) -> Design:
    """No randomization. `categories` is their number, coded from 0, or their labels.

    `p_denies` is the share of carriers who say no. Beside a randomized arm it can be unknown.
    """
    labels = _labels(categories)
    if p_denies is not None:
        if labels != (0, 1):
            raise InputError("p_denies applies to a yes/no question. Leave categories= out.")
        return DirectQuestion(
            "direct", lambda p_denies: [[1, 0], [p_denies, 1 - p_denies]], {"p_denies": p_denies}
        )
    return DirectQuestion("direct", lambda: np.eye(len(labels)), {}, states=labels, answers=labels)


def warner(*, p_statement: Probability) -> Design:
    """The device shows the statement with chance `p_statement`, and otherwise its negation."""
    return _yes_rates("warner", lambda p: (1 - p, p), p_statement=p_statement)


def crosswise(*, p_unrelated_yes: Probability) -> Design:
    """Say if the sensitive and an unrelated answer are the "same" (1) or "different" (0)."""
    answers = Coding((0, 1), (("different",), ("same",)))
    return _yes_rates("crosswise", lambda q: (1 - q, q), answers, p_unrelated_yes=p_unrelated_yes)


def triangular(*, p_unrelated_yes: Probability) -> Design:
    """Answer 1 if the sensitive or an unrelated answer is yes."""
    return _yes_rates("triangular", lambda q: (q, 1), p_unrelated_yes=p_unrelated_yes)


def unrelated_question(*, p_sensitive: Probability, p_unrelated_yes: Probability) -> Design:
    """The device picks the sensitive question with chance `p_sensitive`, else an unrelated one."""
    return _yes_rates(
        "unrelated_question",
        lambda p, q: ((1 - p) * q, p + (1 - p) * q),
        p_sensitive=p_sensitive,
        p_unrelated_yes=p_unrelated_yes,
    )


def forced_response(*, p_forced_yes: Probability, p_forced_no: Probability) -> Design:
    """The device forces a yes or a no with these overall chances, and otherwise asks the truth."""

    def rates(yes: np.ndarray, no: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (bad := yes + no > 1 + 1e-9).any():
            raise InputError(
                f"p_forced_yes={yes[bad][0]:g} and p_forced_no={no[bad][0]:g} add up to more than "
                "1. Each is a share of all respondents, and the rest answer truthfully."
            )
        return yes, 1 - no

    return _yes_rates("forced_response", rates, p_forced_yes=p_forced_yes, p_forced_no=p_forced_no)


def mangat(*, p_truth_if_not: Probability) -> Design:
    """Carriers say yes. Others say no with chance `p_truth_if_not`, and otherwise yes."""
    return _yes_rates("mangat", lambda p: (1 - p, 1), p_truth_if_not=p_truth_if_not)


def disguised(*, p_yes_if_trait: Probability) -> Design:
    """Kuk's two decks, each the mirror of the other."""
    return _yes_rates("disguised", lambda p: (1 - p, p), p_yes_if_trait=p_yes_if_trait)


def mangat_singh(*, p_direct: Probability, p_statement: Probability) -> Design:
    """Answer directly with chance `p_direct`, and otherwise by Warner's device."""
    return _yes_rates(
        "mangat_singh",
        lambda t, p: ((1 - t) * (1 - p), t + (1 - t) * p),
        p_direct=p_direct,
        p_statement=p_statement,
    )


def two_stage_unrelated(
    *, p_direct: Probability, p_sensitive: Probability, p_unrelated_yes: Probability
) -> Design:
    """Answer directly with chance `p_direct`, and otherwise by the unrelated-question device."""
    return _yes_rates(
        "two_stage_unrelated",
        lambda t, p, q: ((1 - t) * (1 - p) * q, t + (1 - t) * (p + (1 - p) * q)),
        p_direct=p_direct,
        p_sensitive=p_sensitive,
        p_unrelated_yes=p_unrelated_yes,
    )


def mangat_singh_singh(*, p_sensitive: Probability, p_unrelated_yes: Probability) -> Design:
    """Carriers say yes, and others use the unrelated-question device."""
    return _yes_rates(
        "mangat_singh_singh",
        lambda p, q: ((1 - p) * q, 1),
        p_sensitive=p_sensitive,
        p_unrelated_yes=p_unrelated_yes,
    )


def singh_joarder(*, p_statement: Probability) -> Design:
    """Warner's device, with a second draw for carriers who would have to say no."""
    return _yes_rates("singh_joarder", lambda p: (1 - p, p + p * (1 - p)), p_statement=p_statement)


def kuk(*, p_red_if_trait: Probability, p_red_if_not: Probability, draws: int = 1) -> Design:
    """Draw with replacement from one's own state's deck, and report the number of red cards."""
    check_integer("draws", draws, most=1000)

    def rule(p_red_if_trait: np.ndarray, p_red_if_not: np.ndarray) -> list[list[np.ndarray]]:
        return [
            [float(math.comb(draws, j)) * p**j * (1 - p) ** (draws - j) for j in range(draws + 1)]
            for p in (p_red_if_not, p_red_if_trait)
        ]

    given = {"p_red_if_trait": p_red_if_trait, "p_red_if_not": p_red_if_not}
    return Device("kuk", rule, given, answers=range(draws + 1))


def christofides(*, p_cards: Sequence[Probability]) -> Design:
    """Draw card j of 1 to m. Report j without the trait, and m + 1 - j with it."""
    cards = {f"p_cards[{j}]": p for j, p in enumerate(_several("p_cards", p_cards), 1)}
    return Device(
        "christofides",
        lambda **p: [list(p.values()), list(p.values())[::-1]],
        cards,
        answers=range(1, len(cards) + 1),
    )


def forced_categories(
    *, p_forced: Sequence[Probability] | Mapping[Hashable, Probability]
) -> Design:
    """Each category is forced with its own chance, and otherwise the true one is given.

    A dict names the categories; a list codes them from 0.
    """
    forced = (
        p_forced
        if isinstance(p_forced, Mapping)
        else dict(enumerate(_several("p_forced", p_forced)))
    )

    def rule(**chances: np.ndarray) -> list[list[np.ndarray]]:
        truth = 1 - np.sum(list(chances.values()), axis=0)
        if (truth < -1e-9).any():
            raise InputError("p_forced adds up to more than 1. Leave a share for the true answer.")
        return [[p + truth * (j == s) for j, p in chances.items()] for s in chances]

    given = {f"p_forced[{label}]": p for label, p in forced.items()}
    return Device("forced_categories", rule, given, states=list(forced), answers=list(forced))


def k_ary(*, categories: Categories, epsilon: float) -> Design:
    """The true category is exp(`epsilon`) times as likely as each other one."""
    if not (isinstance(epsilon, Real) and epsilon > 0):
        raise InputError(f"epsilon={epsilon!r} must be a number above 0.")
    labels, odds = _labels(categories), math.exp(-epsilon)
    other = odds / (1 + (len(labels) - 1) * odds)

    def rule(p_other: np.ndarray) -> np.ndarray:
        return p_other + np.eye(len(labels))[..., None] * (1 - len(labels) * p_other)

    return Device("k_ary", rule, {"p_other": other}, states=labels, answers=labels)


def from_matrix(
    matrix: ArrayLike | pd.DataFrame,
    *,
    rows: Literal["state", "answer"],
    states: Sequence[Hashable] | None = None,
    answers: Sequence[Hashable] | None = None,
) -> Design:
    """Any matrix of P(answer | state); `rows` says what each of its rows stands for.

    States and answers are coded from 0, unless named here or by a DataFrame's labels. Labels
    that are named here as well are matched by name, in any order.
    """
    check_option("rows", rows, ["state", "answer"])
    try:
        table = pd.DataFrame(matrix).astype(float)
    except (TypeError, ValueError):
        table = pd.DataFrame([[np.nan]])
    if np.isnan(table.to_numpy()).any():
        raise InputError("The matrix must be a full table of numbers, with rows of equal length.")
    table = table if rows == "state" else table.T
    table = _labelled(_labelled(table, states, "states").T, answers, "answers").T
    chances = table.to_numpy(copy=True)
    return Device(
        "from_matrix", lambda: chances, {}, states=list(table.index), answers=list(table.columns)
    )


def _labelled(table: pd.DataFrame, names: Sequence[Hashable] | None, argument: str) -> pd.DataFrame:
    """The rows under `names`: by label if the table has those labels, and otherwise in order."""
    if names is None:
        return table
    own = set() if isinstance(table.index, pd.RangeIndex) else set(table.index)
    if own == set(names) and len(own) == len(table):
        return table.loc[list(names)]
    if own & set(names) or len(names) != len(table):
        raise InputError(
            f"{argument}= names {listing(names)}, but the matrix has {listing(table.index)}. Name "
            "those, in any order, or as many new ones."
        )
    return table.set_axis(pd.Index(list(names), dtype=object, tupleize_cols=False))


def arms(column: str, designs: Mapping[Hashable, Design]) -> Design:
    """A survey whose rows used different designs: `designs` maps each value of `column` to one."""
    return Arms(column, designs)


def joint(
    designs: Sequence[Design], *, states: Mapping[Hashable, Sequence[Hashable]] | None = None
) -> Design:
    """Several questions to each respondent, randomized independently.

    Every combination of true states is possible, unless `states` names those that are, as in
    ``{"never": (0, 0), "former": (1, 0), "last year": (1, 1)}``.
    """
    return Joint(designs, states)


def sum_score(design: Design, *, items: int) -> Design:
    """Only the number of yes answers to `items` questions, each under the yes/no `design`.

    The state is the number of traits. Where the single answers are recorded, `joint` uses more.
    """
    check_integer("items", items, least=2, most=MAX_STATES - 1)
    if check_design(design).column_names or design.unknowns or design.matrix().shape != (2, 2):
        raise InputError("sum_score needs a yes/no design whose probabilities are numbers.")
    without, with_trait = design.matrix().to_numpy()
    table = [
        reduce(np.convolve, [with_trait] * s + [without] * (items - s)) for s in range(items + 1)
    ]
    counts = range(items + 1)
    return Device(
        f"sum_score of {items} x {design.description}",
        lambda: table,
        {},
        states=counts,
        answers=counts,
    )


def noncompliance(design: Design, *, answer: Hashable, share: Probability | None = None) -> Design:
    """A share of respondents ignore `design` and give `answer` to all of its questions.

    `answer` is one of the design's, or "random". The share is unknown unless given.
    """
    return Noncompliance(design, answer, unknown() if share is None else share)


def _labels(categories: Categories) -> tuple[Hashable, ...]:
    if np.ndim(categories) == 0:
        check_integer("categories", categories, least=2, most=MAX_STATES)
        return tuple(range(int(categories)))  # pyright: ignore[reportArgumentType]
    return tuple(_several("categories", categories))


def _several(name: str, values: Any) -> list[Any]:
    if np.ndim(values) != 1:
        raise InputError(f"{name}={listing([values])} must be a list with one entry a category.")
    return list(values)
