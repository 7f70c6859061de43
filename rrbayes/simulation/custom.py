"""A user's JAX function as an estimator. It sees one entry per respondent, however we drew them."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from rrbayes.data import columns
from rrbayes.errors import InputError
from rrbayes.numerics.arrays import STATIC
from rrbayes.quantities.intervals import Estimates
from rrbayes.running.pickling import HoldsFunctions
from rrbayes.running.programs import fingerprint
from rrbayes.simulation.estimators import Context, Estimator, Result
from rrbayes.simulation.surveys import Drawn
from rrbayes.tables import critical_value

Function = Callable[[dict[str, Array]], Mapping[str, Any]]


def custom(function: Function, context: Context) -> Estimator:
    spec = context.prepared.spec
    codings = spec.design.codings
    codes = np.indices([len(coding.values) for coding in codings]).reshape(len(codings), -1)
    answers = {
        name: np.array(coding.values)[own] if pd.Series(coding.values).dtype.kind in "if" else own
        for name, coding, own in zip(spec.responses, codings, codes, strict=True)
    }
    covariates = {
        str(name): own.to_numpy(float)
        if own.dtype.kind in "biuf"
        else columns.categories(own).codes
        for name, own in context.frame.items()
    }
    every = [*answers, *covariates, *filter(None, [spec.outcome])]
    dtypes = {name: values.dtype for name, values in (answers | covariates).items()}
    blank = {name: jax.ShapeDtypeStruct((context.n,), dtypes.get(name, float)) for name in every}
    try:
        # JAX would sort a plain dict's names.
        names = tuple(jax.eval_shape(lambda data: OrderedDict(_checked(function, data)), blank))
    except (KeyError, jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"The estimator {getattr(function, '__name__', function)!r} cannot be compiled "
            f"({type(error).__name__}: {str(error).splitlines()[0]}). Write it with jax.numpy, "
            f"without branching on values, from the columns {every}."
        ) from error
    z, code = critical_value(context.level), fingerprint(partial(_checked, function), blank)
    run = _Custom(
        function, code, names, tuple(spec.channels), spec.outcome, context.n, answers, covariates, z
    )
    return Estimator(names, run, always=names)


def _checked(function: Function, data: dict[str, Array]) -> dict[str, Array]:
    found = function(data)
    if not (isinstance(found, Mapping) and found and all(isinstance(key, str) for key in found)):
        raise InputError("An estimator must return a dict, such as {'prevalence': estimate}.")
    rows = {name: jnp.atleast_1d(jnp.asarray(value, float)) for name, value in found.items()}
    for name, row in rows.items():
        if row.shape not in [(1,), (2,), (4,)]:
            raise InputError(
                f"An estimator returned shape {row.shape} for {name!r}. Return an estimate, "
                "(estimate, se), or (estimate, se, lower, upper)."
            )
    return rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Custom(HoldsFunctions):
    function: Function = field(metadata=STATIC)
    code: str = field(metadata=STATIC)
    names: tuple[str, ...] = field(metadata=STATIC)
    reports: tuple[str, ...] = field(metadata=STATIC)
    outcome: str | None = field(metadata=STATIC)
    n: int = field(metadata=STATIC)
    answers: dict[str, Any]  # each answer column's value in each answer pattern
    covariates: dict[str, Any]
    z: float

    def __call__(self, sample: Drawn) -> Result:
        rows, who = sample.problem.rows, jnp.arange(len(sample.source))
        if len(who) != self.n:
            who = jnp.repeat(who, rows.weight.astype(int), total_repeat_length=self.n)
            who = jax.random.permutation(sample.key, who)
        data = {name: values[rows.answer[who]] for name, values in self.answers.items()}
        data |= {name: values[sample.source[who]] for name, values in self.covariates.items()}
        data |= {name: rows.reports[k, who] for k, name in enumerate(self.reports)}  # pyright: ignore
        if self.outcome is not None and rows.outcome is not None:
            data[self.outcome] = rows.outcome[who]
        found = _checked(self.function, data)
        return Result(Estimates(*jnp.stack([self._filled(found[name]) for name in self.names], 1)))

    def _filled(self, row: Array) -> Array:
        se = row[1] if len(row) > 1 else jnp.nan
        wald = jnp.stack([row[0], se, row[0] - self.z * se, row[0] + self.z * se])
        return row if len(row) == 4 else wald
