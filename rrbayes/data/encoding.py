"""The columns that a formula makes of a table, and the same columns on other rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec

from rrbayes.data.columns import Column, in_use
from rrbayes.data.formulas import Terms
from rrbayes.errors import FitError, InputError, RRBayesError, listing

MAX_TERMS = 500
_TRIAL_ROWS = 1000
# Counts are scaled down to about this many rows, which moves a mean by about a millionth.
_MOST_EXPANDED = 1_000_000


@dataclass(frozen=True)
class Encoding:
    """How a formula turns variables into columns, fixed by the data that it was fitted to."""

    terms: Terms
    variants: Mapping[str, Column]  # the values that hidden traits take in each variant
    levels: Mapping[str, pd.Index]
    text: frozenset[str]  # the variables that came as categories, whatever their labels
    spec: ModelSpec | None
    learnt: dict[str, dict[str, Any]]  # what transforms such as scale() found, for each factor
    names: list[str]
    owners: list[str]  # each column's term

    @classmethod
    def learn(
        cls,
        terms: Terms,
        variants: Mapping[str, Column],
        data: Mapping[str, Column],
        counts: np.ndarray,
    ) -> tuple["Encoding", list[np.ndarray]]:
        """The encoding, and its columns on `data`, each [variants or 1, rows or 1].

        Each row stands for `counts` people, and a mean, a spread or a knot is that of the people.
        """
        rows = len(counts)
        read = {name: data[name] for name in terms.variables if name not in variants}
        levels = {}
        for name, values in read.items():
            if isinstance(values, pd.Categorical):
                read[name] = values = in_use(values)
                levels[name] = values.categories
            elif name in terms.declared_categories:
                levels[name] = pd.Index(pd.unique(values))
        _check_levels(terms, levels)
        text = frozenset(name for name in read if isinstance(read[name], pd.Categorical))
        blank = cls(terms, variants, levels, text, None, {}, [], [])
        # What a computed term makes is unknown until it runs, so a few rows try it first.
        if not terms.by_row and rows > 4 * _TRIAL_ROWS:
            few, tried = np.linspace(0, rows - 1, _TRIAL_ROWS).astype(int), []
            with suppress(RRBayesError):
                tried = blank._encode({k: v[few] for k, v in read.items()}, len(few))[1]
            _check_width(terms, len(tried))
        if terms.by_row or (counts == 1).all():
            encoding, built = blank._encode(read, rows)
        else:
            copies = np.ceil(counts * min(1, _MOST_EXPANDED / counts.sum())).astype(int)
            people, first = np.repeat(np.arange(rows), copies), copies.cumsum() - copies
            encoding, built = blank._encode({k: v[people] for k, v in read.items()}, len(people))
            built = [values[:, first] if values.shape[1] > 1 else values for values in built]
        _check_width(terms, len(built))
        return encoding, built

    def columns(self, data: Mapping[str, Column], rows: int) -> list[np.ndarray]:
        """The same columns on other data."""
        read = {name: data[name] for name in self.terms.variables if name not in self.variants}
        for name, values in read.items():
            text = isinstance(values, pd.Categorical)
            if name not in self.levels:
                if text:
                    raise InputError(f"Column {name!r} was numeric in the fit. Give it as numbers.")
                continue
            if isinstance(values, pd.Categorical):
                codes = self.levels[name].get_indexer(values.categories)[values.codes]
            else:
                codes = self.levels[name].get_indexer(values)
            if (codes < 0).any():
                raise InputError(
                    f"Column {name!r} holds {listing(pd.unique(np.asarray(values)[codes < 0]))}, "
                    f"which the fit did not see. Its levels are {listing(self.levels[name])}."
                )
            as_fitted = pd.Categorical.from_codes(codes, self.levels[name])
            read[name] = self.levels[name].to_numpy()[codes] if name not in self.text else as_fitted
        return self._encode(read, rows)[1]

    def reference(self, variable: str) -> Any:
        """The level that C() compares a variable's others with, or None without C()."""
        codings = {} if self.spec is None else self.spec.factor_contrasts
        for factor, coding in codings.items():
            expression = self.terms.expressions[factor.expr]
            if expression.is_category and expression.variables == (variable,):
                is_zero = ~np.asarray(coding.get_coding_matrix()).any(1)
                return coding.levels[int(np.argmax(is_zero))]
        return None

    def _encode(self, read: Mapping[str, Column], rows: int) -> tuple["Encoding", list[np.ndarray]]:
        # A bare numeric variable is its own column, which spares formulaic's copies of it.
        bare = {
            name: values[None] for name, values in read.items() if isinstance(values, np.ndarray)
        }
        bare |= {
            n: values[:, None]
            for n, values in self.variants.items()
            if isinstance(values, np.ndarray)
        }
        built = {
            term: {name: bare[name]} for term, name in self.terms.alone.items() if name in bare
        }
        rest: Any = [term for term in self.terms.terms if term not in built]
        spec: Any = self.spec
        learnt = {} if spec is None else self.learnt
        if any(term.degree for term in rest):
            spec = spec or ModelSpec.from_spec(rest, output="numpy", na_action="ignore")
            needed = {name for term in rest for name in self.terms.variables_of(term)}
            values, spec = self._evaluate(spec, learnt, {n: read.get(n) for n in needed}, rows)
            for term, indices in spec.term_indices.items():
                built[term] = {
                    spec.column_names[j]: values[:, j].reshape(-1, rows) for j in indices
                }
        elif rest:
            built[rest[0]] = {"Intercept": np.ones((1, 1))}
        found = [(str(t), *each) for t in self.terms.terms for each in built[t].items()]
        if lost := [str(term) for term in self.terms.terms if not built[term]]:
            raise FitError(f"The term {lost[0]!r} has only one level in these data. Remove it.")
        owners, names, columns = map(list, zip(*found, strict=True))
        return replace(self, spec=spec, learnt=learnt, names=names, owners=owners), columns

    def _evaluate(
        self, spec: ModelSpec, learnt: dict[str, Any], read: Mapping[str, Column | None], rows: int
    ) -> tuple[np.ndarray, ModelSpec]:
        """Run formulaic on one copy of the rows for each variant, so that all share its coding."""
        copies = self.variant_count if any(name in self.variants for name in read) else 1
        frame = {}
        for name, values in read.items():
            if values is None:
                values = self.variants[name].repeat(rows)
            elif copies > 1:
                values = values[np.tile(np.arange(rows), copies)]
            whole = name in self.terms.declared_categories and isinstance(values, np.ndarray)
            frame[name] = (
                values.astype(np.int64) if whole and not (np.asarray(values) % 1).any() else values
            )
        try:
            with np.errstate(all="ignore"):
                table = pd.DataFrame(frame, index=range(rows * copies))
                computed = {
                    label: factor.evaluate(table, learnt.setdefault(label, {}))
                    for label, factor in self.terms.expressions.items()
                    if not factor.is_column
                }
                _check_known(computed, spec)
                matrix = spec.get_model_matrix(table, context=computed)
                _check_known(computed, matrix.model_spec)
            values = np.asarray(matrix, float)
        except Exception as error:  # a term is the user's own Python, which may raise anything
            raise InputError(f"The formula '~ {self.terms.text}' fails: {error}") from None
        spec = matrix.model_spec  # pyright: ignore[reportAssignmentType]
        if not (finite := np.isfinite(values)).all():
            row, j = map(int, np.argwhere(~finite)[0])
            at = ", ".join(f"{name} = {listing([frame[name][row]])}" for name in sorted(frame))
            raise InputError(
                f"The term {spec.column_names[j]!r} is {values[row, j]} where {at}. Change the "
                "term or remove those rows."
            )
        return values, spec

    @property
    def variant_count(self) -> int:
        return max(map(len, self.variants.values()), default=1)


def _check_known(computed: Mapping[str, Any], spec: Any) -> None:
    """formulaic only warns of a value outside a term's levels, and codes it as the reference."""
    for label, (_, state) in spec.encoder_state.items():
        if label in computed and "categories" in state:
            values = pd.Series(getattr(computed[label], "__wrapped__", computed[label])).unique()
            if new := [value for value in values if value not in set(state["categories"])]:
                raise ValueError(f"{label} has no level {listing(new)}")


def _check_levels(terms: Terms, levels: Mapping[str, pd.Index]) -> None:
    least = 0
    for term in terms.terms:
        sizes = [len(levels[name]) for name in terms.whole_variables(term) if name in levels]
        if (width := math.prod(sizes)) > MAX_TERMS:
            raise InputError(
                f"The term {str(term)!r} has {width:,} levels, and the limit is {MAX_TERMS}. If "
                "it is an id or free text, remove it; otherwise merge rare levels."
            )
        least += terms.by_row * math.prod(size - 1 for size in sizes)
    _check_width(terms, least)


def _check_width(terms: Terms, count: int) -> None:
    if count > MAX_TERMS:
        raise InputError(
            f"'~ {terms.text}' makes {count:,} columns or more, and the limit is {MAX_TERMS}. "
            "Remove terms, or merge rare levels."
        )
