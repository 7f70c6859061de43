"""The rows that a result is averaged over: the respondents or new data, perhaps in groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from rrbayes.assembly.grouping import groups_of
from rrbayes.assembly.prepared import Prepared
from rrbayes.data import columns
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.chunks import padded
from rrbayes.likelihood.problem import Problem
from rrbayes.numerics.arrays import Leaf, is_traced

MAX_GROUPS = 2000


@dataclass(frozen=True)
class Population:
    """The rows to average over, in groups."""

    problem: Problem
    groups: pd.Index | None = None
    is_sample: bool = True  # whether these are the fitted respondents, a sample of the population
    new_effects: int = 0  # how many random effects of groups without respondents they need

    @property
    def count(self) -> int:
        return 1 if self.groups is None else len(self.groups)

    @property
    def capacity(self) -> int:
        """`count` rounded up, so that like groupings share a program."""
        return 1 if self.groups is None else -(-self.count // 8) * 8

    def members(self, group: int, rows: int) -> np.ndarray:
        """Marks those of the first `rows` that are in a group."""
        codes = self.problem.rows.group
        return np.ones(rows, bool) if codes is None else codes[:rows] == group

    def totals(self, values: Leaf) -> Leaf:
        """Weighted totals [groups, k] of `values` [k, rows]."""
        rows = self.problem.rows
        if rows.group is None:
            return (values @ rows.weight)[None]
        return np.array(
            [np.bincount(rows.group, own * rows.weight, self.count) for own in values]
        ).T

    def tally(self, settings: int = 1) -> Leaf:
        """Each group's size in each setting, [groups, settings]."""
        rows = self.problem.rows
        if settings == 1 and rows.group is None:
            return rows.weight.sum().reshape(1, 1)
        if is_traced(rows):
            return jax.ops.segment_sum(rows.weight, rows.setting, settings)[None]
        cell = rows.setting % settings + (0 if rows.group is None else rows.group * settings)
        return np.bincount(cell, rows.weight, self.count * settings).reshape(-1, settings)

    def index(self, names: Sequence[str]) -> pd.Index:
        if self.groups is None or list(names) == ["prevalence"]:
            return pd.Index(names) if self.groups is None else self.groups
        keys = self.groups.repeat(len(names)).to_frame(index=False)
        keys.insert(keys.shape[1], "quantity", np.tile(names, self.count), allow_duplicates=True)
        return pd.MultiIndex.from_frame(keys)


def population(
    prepared: Prepared,
    by: str | Sequence[str] | None = None,
    data: Any = None,
    counts: str | None = None,
    *,
    unknowns: bool = False,
    sampled_effects: bool = False,
) -> Population:
    """For the traits, or the design's `unknowns`. A posterior has `sampled_effects` of groups."""
    names = [] if by is None else [by] if isinstance(by, str) else list(by)
    spec = prepared.spec
    of_traits = (term for term in spec.random_columns if term.trait is not None)
    random = {name for term in of_traits for name in spec.groupings[term.group]}
    new_effects = 0
    if not sampled_effects and random & set(names):
        raise InputError(
            f"A fit averages over the random effects of {listing(random & set(names))}. For each "
            "group's own prevalence use model.sample; see also group_effects()."
        )
    if data is None:
        if counts is not None:
            raise InputError("counts= belongs to new data. Pass data= too, or leave it out.")
        if not names:
            return Population(prepared.problem)
        problem, keys = (
            prepared.by_respondent,
            [prepared.respondents.column(name) for name in names],
        )
        sides = [prepared.parts[factor.parts[0]].terms for factor in spec.traits]
        for terms in spec.unknown_terms.values() if unknowns else sides:
            if absent := [name for name in names if name not in {*terms.variables, *random}]:
                raise InputError(
                    f"{listing(absent)} is not in the formula '~ {terms.text}', so the model "
                    "cannot show how its groups differ. Add it there."
                )
        if (sample := prepared.respondents.sample) is not None:
            cells = columns.distinct_rows([columns.categories(key) for key in keys], len(keys[0]))
            labels = pd.concat(keys, axis=1).iloc[cells[1]].astype(str).agg(", ".join, axis=1)
            sample.check_levels({", ".join(names): pd.Categorical(labels.to_numpy()[cells[0]])})
        if random & set(names):
            problem, new_effects = _with_seen(problem, prepared, pd.concat(keys, axis=1))
    else:
        frame = columns.as_frame(data)
        problem, usable = prepared.for_new_rows(frame)
        if not usable.all():
            raise InputError(
                f"Row {listing([frame.index[np.argmin(usable)]])} of the new data lacks a value "
                "that the model needs. Fill or drop such rows."
            )
        if counts is not None:
            series = columns.column(frame, counts)
            if (bad := ~((weight := columns.numbers(series)) >= 0)).any() or not weight.any():
                columns.refuse_cell(series, bad, "but counts must be 0 or more, and not all 0.")
            problem = problem.with_rows(weight=padded(weight, len(problem.rows.weight)))
        if sampled_effects and random & set(frame.columns):
            problem, new_effects = _with_seen(problem, prepared, frame)
        keys = [columns.column(frame, name) for name in names]
        if not keys:
            return Population(problem, None, False, new_effects)
    group, groups = in_groups(keys)
    problem = problem.with_rows(group=padded(group, len(problem.rows.weight)))
    return Population(problem, groups, data is None, new_effects)


def in_groups(keys: list[pd.Series]) -> tuple[np.ndarray, pd.Index]:
    """Each row's group by these columns, and the groups' labels."""
    levels = pd.DataFrame({key.name: columns.categories(key) for key in keys})
    grouped = levels.groupby(list(levels), observed=True, dropna=False)
    if grouped.ngroups > MAX_GROUPS:
        raise InputError(
            f"by={listing(levels)} makes {grouped.ngroups:,} groups, and the limit is "
            f"{MAX_GROUPS:,}. Use predict() for single rows."
        )
    return grouped.ngroup().to_numpy(np.int32), grouped.size().index


def _with_seen(problem: Problem, prepared: Prepared, frame: pd.DataFrame) -> tuple[Problem, int]:
    """Mark each row's random effects, and count those of new groups, which follow the fitted ones.

    A group that the frame does not name is marked -1, and is averaged over.
    """
    spec, fitted = prepared.spec, len(prepared.problem.cluster_weights)  # pyright: ignore
    seen, start, new = np.zeros((len(spec.random_columns), len(problem.rows.weight)), int), 0, 0
    for own, term in zip(seen, spec.random_columns, strict=True):
        levels, names = prepared.groups(term.group).categories, spec.groupings[term.group]
        own[: len(frame)] = -1
        if set(names) <= set(frame.columns):
            read = {name: columns.categories(columns.column(frame, name)) for name in names}
            groups = groups_of(names, read)
            known = levels.get_indexer(groups.categories)
            if (known < 0).all() and len(names) == 1 and _looks_miscoded(groups.categories, levels):
                raise InputError(
                    f"Column {term.group!r} holds {listing(groups.categories, 3)}, and so none of "
                    f"the groups {listing(levels)}. Code the groups as in the fitted data."
                )
            places = np.where(known < 0, fitted + new + np.cumsum(known < 0) - 1, start + known)
            own[: len(frame)] = np.append(places, -1)[groups.codes]
            new += int((known < 0).sum())
        start += len(levels)
    return problem.with_rows(seen=seen), new


def _looks_miscoded(new: pd.Index, fitted: pd.Index) -> bool:
    """Whether labels that match none of the fitted ones are of another type, or respelled."""
    if pd.api.types.is_numeric_dtype(new) != pd.api.types.is_numeric_dtype(fitted):
        return True
    return bool(new.astype(str).str.casefold().isin(fitted.astype(str).str.casefold()).any())
