"""A density is saved whole: its masses on cells, and the factor of their covariance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Legendre

from rrbayes.density.approximant import Approximant, LegendreDensity
from rrbayes.density.cells import Cells
from rrbayes.density.check import Check
from rrbayes.density.distribution import Density
from rrbayes.density.family_fit import ParametricDensity
from rrbayes.density.family_posterior import PosteriorDensity
from rrbayes.plain_json import from_array, from_table, to_array, to_table


class _Description(str):
    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class _Checked:
    """Stands for the masked values, of which only the verdict on the estimate is saved."""

    n: int
    noise: _Description
    verdict: Check

    def check(self, estimate: Cells) -> Check:
        return self.verdict


def describe(density: Density) -> dict[str, Any]:
    errors = density._errors
    stored = {
        "name": density.name,
        "method": density.method,
        "n": density.n,
        "noise": repr(density._released.noise),
        "check": from_array([density.check.gap, density.check.p_value]),
        "notes": list(density._notes),
        "mean": from_array(density._mean),
        "left": from_array(density._cells.left),
        "right": from_array(density._cells.right),
        "masses": from_array(density._cells.masses),
        "smooth_masses": from_array(density._smooth.masses),
        "errors": from_array(_narrowed(errors) if errors.shape[1] > 100 else errors),
    }
    if isinstance(density, LegendreDensity):
        assert isinstance(density._smooth, Approximant)
        stored["legendre"] = {
            "order": density.order,
            "bounds": from_array(density.bounds),
            "polynomial": from_array(density.polynomial.coef),
            "scaled": from_array(density._smooth._shape.coef),
            "orders": from_table(density.orders),
        }
    elif isinstance(density, ParametricDensity):
        stored["parametric"] = {
            "loglik": density.loglik,
            "aic": density.aic,
            "names": list(density._names),
            "linked": from_array(density._linked),
            "linked_errors": from_array(density._linked_errors),
        }
    elif isinstance(density, PosteriorDensity):
        diagnostics = {name: from_array(own) for name, own in density.diagnostics.items()}
        stored["posterior"] = {"draws": from_table(density.draws), "diagnostics": diagnostics}
    return stored


def restore(stored: dict[str, Any]) -> Density:
    ends = to_array(stored["left"]), to_array(stored["right"])
    check = Check(*to_array(stored["check"]).tolist())
    fields: dict[str, Any] = {
        "method": stored["method"],
        "name": stored["name"],
        "_cells": Cells(*ends, to_array(stored["masses"])),
        "_smooth": Cells(*ends, to_array(stored["smooth_masses"])),
        "_errors": to_array(stored["errors"]),
        "_mean": tuple(to_array(stored["mean"])),
        "_released": _Checked(stored["n"], _Description(stored["noise"]), check),
        "_notes": tuple(stored["notes"]),
    }
    if own := stored.get("legendre"):
        low, high = to_array(own["bounds"]).tolist()
        raw, scaled = (
            Legendre(to_array(own[name]), (low, high)) for name in ("polynomial", "scaled")
        )
        fields["_smooth"] = Approximant(*ends, fields["_smooth"].masses, raw, scaled)
        orders = to_table(own["orders"])
        return LegendreDensity(
            **fields, order=own["order"], bounds=(low, high), polynomial=raw, orders=orders
        )
    if own := stored.get("parametric"):
        return ParametricDensity(
            **fields,
            loglik=own["loglik"],
            aic=own["aic"],
            _names=own["names"],
            _linked=to_array(own["linked"]),
            _linked_errors=to_array(own["linked_errors"]),
        )
    if own := stored.get("posterior"):
        diagnostics = {name: float(to_array(value)) for name, value in own["diagnostics"].items()}
        return PosteriorDensity(**fields, draws=to_table(own["draws"]), diagnostics=diagnostics)
    return Density(**fields)


def _narrowed(errors: np.ndarray) -> np.ndarray:
    """A factor of the same covariance, without the columns that add only rounding error."""
    if not np.isfinite(errors).all():
        return errors
    # Scaled by row, so that the small errors of the tails are kept as exactly as the rest.
    sizes = np.linalg.norm(errors, axis=1, keepdims=True)
    left, values, _ = np.linalg.svd(errors / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return sizes * (left * values)[:, values >= 1e-7 * values[0]]
