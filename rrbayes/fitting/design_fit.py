"""Whether one set of prevalences explains the answers in all of the device's settings.

The test needs only the answers' own model, so every engine can report it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.assembly.prepare import prepare_respondents
from rrbayes.assembly.prepared import Prepared
from rrbayes.assembly.respondents import Respondents
from rrbayes.data.sampling_designs import SamplingDesign
from rrbayes.errors import RRBayesError
from rrbayes.fitting.search import accelerated_search
from rrbayes.likelihood.joint import state_chances
from rrbayes.notes import Concern, Note
from rrbayes.numerics.arrays import Leaf
from rrbayes.numerics.newton import Optimum
from rrbayes.quantities.covariance import scores_of
from rrbayes.running.programs import compiled
from rrbayes.solvers.verdict import VANISHED
from rrbayes.student import TOLERATED_SIZE

_SIGNIFICANCE = 0.05
# With fewer respondents expected in the average cell, a statistic is no longer chi-square.
_LEAST_EXPECTED = 5
# Pooled tables of more cells than this are not tested where that needs their covariance.
_MOST_CELLS = 512
# A contrast of the settings is a degree of freedom if the model leaves it this much variance.
_LEAST_LEFT, _LEAST_LEFT_AT_BOUNDARY = 0.3, 0.05
_STEP = 1e-5
_chances = compiled(state_chances)


class FitTest(NamedTuple):
    statistic: float
    df: int
    p_value: float
    mean_expected: float

    def __str__(self) -> str:
        return f"G² = {self.statistic:.2f} on {self.df} df, p = {self.p_value:.2g}"


def misfit_notes(test: FitTest | None) -> list[Note]:
    if test is None or not test.p_value < _SIGNIFICANCE:
        return []
    text = (
        f"Misfit: no prevalence explains all the answers under this design ({test}). Some "
        "respondents may not comply (see rb.designs.noncompliance), or the groups may differ."
    )
    return [Concern.MISFITTING_ANSWERS.note(text)]


def misfit_facts(test: FitTest | None) -> dict[str, str]:
    return {} if test is None or np.isnan(test.p_value) else {"fit of the design": str(test)}


def design_test(prepared: Prepared, optimum: Optimum | None = None) -> FitTest | None:
    """G² of the answers pooled by setting, or None if the model leaves nothing to test.

    `optimum` is the maximum of `prepared`'s likelihood, if that is at hand.
    """
    people, spec = prepared.respondents.complete or prepared.respondents, prepared.spec
    intercepts = sum(max(factor.value) for factor in prepared.problem.structure.hidden)
    spare = free_rates(people, people.setting) - intercepts
    is_plain = spec.outcome is None and not spec.random_terms
    at_boundary = is_plain and optimum is not None and optimum.flat.any()
    if spare <= 0 and len(people.tally) == 1 and (people.variables or not at_boundary):
        return None
    design = replace(prepared, respondents=people).clustering
    design = design and design.with_replacement()
    if (
        spec.channels
        or people.skipped is not None
        or (model := of_complete_answers(prepared, optimum)) is None
    ):
        return None
    prepared, optimum = model
    observed, expected = pool(prepared, answer_chances(prepared, optimum.theta), people.setting)
    if not prepared.spec.covariates and design is None:
        df = spare + intercepts - int((~optimum.flat).sum())
        return deviance_test(observed, expected, df) if df > 0 else None
    if expected.size > _MOST_CELLS or _mean_expected(expected) < _LEAST_EXPECTED:
        return None
    return _pooled_test(prepared, optimum, observed, expected, design)


def of_complete_answers(
    prepared: Prepared, optimum: Optimum | None
) -> tuple[Prepared, Optimum] | None:
    """The answers' own model on those who skipped no question, and its maximum, if it has one."""
    people, spec = prepared.respondents.complete or prepared.respondents, prepared.spec
    if spec.outcome is not None or spec.random_terms or people is not prepared.respondents:
        plain = spec.of_answers_alone()
        variables = {name: people.variables[name] for name in plain.covariates}
        try:
            prepared, optimum = (
                prepare_respondents(plain, replace(people, variables=variables)),
                None,
            )
        except RRBayesError:  # such as a level that only those who skipped have
            return None
    optimum = (
        optimum
        or accelerated_search(replace(prepared, setup=prepared.setup._replace(prior=None))).optimum
    )
    return (prepared, optimum) if optimum.converged else None


def _pooled_test(
    prepared: Prepared,
    optimum: Optimum,
    observed: np.ndarray,
    expected: np.ndarray,
    design: SamplingDesign | None,
) -> FitTest | None:
    """Rao and Scott's test, which matches two moments of a weighted sum of chi-squares."""
    people, theta = prepared.respondents, optimum.theta
    chances = answer_chances(prepared, theta)
    # How each respondent's chances follow each parameter, per standard error of that parameter.
    root = optimum.root[:, ~optimum.flat]
    moves = ((answer_chances(prepared, theta + _STEP * own) - chances) / _STEP for own in root.T)
    slopes = [pool(prepared, move, people.setting)[1].ravel() for move in moves]
    scores: list[Leaf] = (
        [] if design is None else list(root.T @ scores_of(prepared, theta) * people.weights)
    )
    for move, score in _past_the_boundary(prepared, theta, chances) if optimum.flat.any() else ():
        slopes.append(pool(prepared, move, people.setting)[1].ravel())
        scores.append(score)
        expected = np.maximum(expected + slopes[-1].reshape(expected.shape) * score.sum(), 0)
    slopes = np.reshape(slopes, (-1, expected.size))

    scale = 1 / np.sqrt(np.maximum(expected.ravel(), 1e-9))
    left = np.linalg.eigvalsh(_multinomial(prepared, chances, scale) - _square(slopes * scale))
    left, stuck = left.clip(0, 1), _unknowns_at_the_boundary(prepared, optimum)
    if not (df := int((left > (_LEAST_LEFT_AT_BOUNDARY if stuck else _LEAST_LEFT)).sum())):
        return None
    if design is not None:
        if design.df < df or _has_lonely_setting(people.setting, design):
            return None
        residuals = (people.answer[:, None] == np.arange(chances.shape[1])) - chances
        in_setting = np.arange(len(expected))[:, None, None] == people.setting
        pulls = (in_setting * residuals.T * people.weights).reshape(expected.size, -1)
        pulls -= slopes.T @ np.reshape(scores, (len(slopes), pulls.shape[1]))
        clustered = np.linalg.eigvalsh(_square(design.deviations(pulls).T * scale)).clip(0)
        # The device's noise is independent, so a smaller variance than that is itself chance.
        left = clustered if clustered.sum() > left.sum() else left
    statistic, size = deviance(observed, expected), left @ left / left.sum()
    # Unknowns end on the boundary because their answers stray one way, so each costs a degree.
    matched = left.sum() / size + max(stuck - 1, 0)
    p_value = special.chdtrc(matched, max(statistic, 0) / size)
    if design is not None and np.isfinite(design.df):
        p_value = special.fdtrc(matched, matched * design.df, max(statistic, 0) / size / matched)
    return FitTest(statistic, df, float(p_value), _mean_expected(expected))


def _past_the_boundary(
    prepared: Prepared, theta: np.ndarray, chances: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One more parameter for each state, which lets its share go below 0 wherever it has vanished.

    Those groups were picked by straying one way, which is no misfit of the settings. For a standard
    error of that parameter, this gives the change in each row's chances, and each row's score.
    """
    people, rows = prepared.respondents, np.arange(len(chances))
    states = _state_chances(prepared, theta).reshape(
        -1, prepared.spec.states.event_outcomes, len(chances)
    )
    for own, table in zip(states.sum(1), people.chances, strict=True):
        if (vanished := own < VANISHED).any():
            if_in_state = np.einsum("cn,cna->na", states.sum(0), table[:, people.setting])
            move = (if_in_state - chances) * vanished[:, None]
            relative = move / np.maximum(chances, 1e-9)
            se = (people.weights @ (move * relative).sum(1)) ** -0.5
            yield move * se, relative[rows, people.answer] * people.weights * se


def _unknowns_at_the_boundary(prepared: Prepared, optimum: Optimum) -> int:
    first = prepared.problem.part_slices[len(prepared.spec.trait_parts) - 1].stop
    return round(float(np.square(optimum.directions[first:] * optimum.flat).sum()))


def _has_lonely_setting(setting: np.ndarray, design: SamplingDesign) -> bool:
    """Whether a setting lies in one cluster, so that nothing shows how its answers would vary."""
    return bool((pd.Series(design.unit).groupby(setting).nunique() < 2).any())


def _square(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows


def _multinomial(prepared: Prepared, chances: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The covariance of the pooled table given the covariates, with each cell times `scale`."""
    people, answers = prepared.respondents, chances.shape[1]
    covariance = np.zeros((len(scale), len(scale)))
    for setting in range(len(scale) // answers):
        here, cells = people.setting == setting, slice(setting * answers, (setting + 1) * answers)
        weighted = chances[here] * people.weights[here, None]
        covariance[cells, cells] = np.diag(weighted.sum(0)) - weighted.T @ chances[here]
    return covariance * np.outer(scale, scale)


def _state_chances(prepared: Prepared, theta: np.ndarray) -> np.ndarray:
    return prepared.per_respondent(prepared.run(_chances, theta))


def answer_chances(prepared: Prepared, theta: Leaf) -> np.ndarray:
    """Each respondent's P(answer | covariates), [respondents, answers]."""
    people = prepared.respondents
    chances = people.chances.reshape(-1, *people.chances.shape[2:])
    states = _state_chances(prepared, theta)
    return sum(
        own[:, None] * table[people.setting] for own, table in zip(states, chances, strict=True)
    )  # pyright: ignore


def pool(
    prepared: Prepared, chances: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The observed and the expected answers of each group, [groups, answers]."""
    people, shape = prepared.respondents, (group.max() + 1, chances.shape[1])
    observed = np.bincount(group * shape[1] + people.answer, people.weights, shape[0] * shape[1])
    expected = [np.bincount(group, own * people.weights) for own in chances.T]
    return observed.reshape(shape), np.transpose(expected)


def free_rates(people: Respondents, group: np.ndarray) -> int:
    """The free answer rates of groups that each lie within one setting."""
    setting = np.zeros(group.max() + 1, int)
    setting[group] = people.setting
    return int((people.chances.any((0, 1)).sum(1) - 1)[setting].sum())


def deviance(observed: np.ndarray, expected: np.ndarray) -> float:
    return float(2 * special.rel_entr(observed, expected).sum())


def pearson_test(observed: np.ndarray, expected: np.ndarray, df: int) -> FitTest:
    statistic = float(((observed - expected) ** 2 / np.maximum(expected, 1e-300)).sum())
    return _chi_square(statistic, df, expected)


def deviance_test(observed: np.ndarray, expected: np.ndarray, df: int) -> FitTest:
    """In many small cells G² runs high, and is then divided by Williams's (1976) factor."""
    inverse = np.where(expected > 1e-9, 1 / np.maximum(expected, 1), 0)
    rates = max(np.count_nonzero(inverse) - len(expected), 1)
    excess = (inverse.sum() - (1 / expected.sum(1)).sum()) / 6 / rates
    matters = special.chdtrc(df, special.chdtri(df, 0.05) / (1 + excess)) > TOLERATED_SIZE
    return _chi_square(deviance(observed, expected), df, expected, 1 + excess if matters else 1)


def _chi_square(statistic: float, df: int, expected: np.ndarray, factor: float = 1) -> FitTest:
    mean = _mean_expected(expected)
    p_value = special.chdtrc(df, max(statistic, 0) / factor) if mean >= _LEAST_EXPECTED else np.nan
    return FitTest(statistic, df, float(p_value), mean)


def _mean_expected(expected: np.ndarray) -> float:
    return float(expected[expected > 0].mean())
