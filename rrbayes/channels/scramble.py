"""The one class behind every design for a scrambled amount."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from rrbayes.channels.probabilities import Unknown, checked
from rrbayes.errors import InputError
from rrbayes.noise import Noise, as_noise, uniform_mixture
from rrbayes.noise.affine import Affine, MeanAndSd, mean_and_sd


@dataclass(frozen=True, kw_only=True, eq=False)
class Scramble:
    """Report y with chance `p_truth`, else `multiplier`·(`keep`·y + `shift`) + `addend`.

    The three laws are independent of each other and of y. With `keep=0` the addend replaces y,
    and it may be `rb.unknown()` if `p_truth` is a column with two or more values.
    """

    p_truth: float | str = 0.0
    multiplier: Any = 1.0
    keep: float = 1.0
    shift: Any = 0.0
    addend: Any = 0.0

    def __post_init__(self) -> None:
        if isinstance(checked("p_truth", self.p_truth), Unknown):
            raise InputError("p_truth must be known. Give a number or the name of a column.")
        if not (isinstance(self.keep, Real) and np.isfinite(self.keep)):
            raise InputError(f"keep={self.keep!r} must be a number.")
        replaces = self.keep == 0 and self._laws[1] == (0, 0) and isinstance(self.p_truth, str)
        if self.has_unknown_mask and not (replaces and self.addend.formula == "1"):
            raise InputError(
                "An unknown law needs Eriksson's design with p_truth as a column: "
                "eriksson(p_truth='p', replacement=rb.unknown())."
            )
        self.moments(0.5 if isinstance(self.p_truth, str) else self.p_truth)

    @property
    def has_unknown_mask(self) -> bool:
        return isinstance(self.addend, Unknown)

    @cached_property
    def _laws(self) -> list[MeanAndSd]:
        addend = 0.0 if self.has_unknown_mask else self.addend
        given = {"multiplier": self.multiplier, "shift": self.shift, "addend": addend}
        return [mean_and_sd(law, name) for name, law in given.items()]

    def moments(self, p_truth: Any) -> Affine:
        (w, u, s), p, q = self._laws, p_truth, 1 - p_truth
        found = Affine(
            a=p + q * self.keep * w.mean,
            b=q * (w.mean * u.mean + s.mean),
            aa=p + q * self.keep**2 * w.square,
            ab=q * self.keep * (w.square * u.mean + w.mean * s.mean),
            bb=q * (w.square * u.square + 2 * w.mean * u.mean * s.mean + s.square),
        )
        if np.any(np.abs(found.a) < 1e-12) and not self.has_unknown_mask:
            raise InputError(
                "Under this design the mean report does not depend on the true amount, so it "
                "identifies nothing. Check p_truth and the multiplier's mean."
            )
        return found

    @property
    def noise(self) -> Noise:
        """The law of A in a purely multiplicative design, for `rb.unmask`."""
        additive = self.has_unknown_mask or any(law != (0, 0) for law in self._laws[1:])
        if additive or self.keep != 1 or isinstance(self.p_truth, str):
            raise InputError("Only z = A·y, with p_truth a number, can be unmasked as a density.")
        if isinstance(self.multiplier, MeanAndSd):
            raise InputError("A density needs the multiplier's whole law, not its mean and sd.")
        law = as_noise(self.multiplier)
        if not self.p_truth:
            return law
        values, weights = law.atoms
        order = np.argsort(values)
        cuts = np.interp(np.linspace(1e-6, 1 - 1e-6, 1025), weights[order].cumsum(), values[order])
        shares = np.append(np.full(1024, (1 - self.p_truth) / 1024), self.p_truth)
        return uniform_mixture(shares, np.append(cuts[:-1], 1), np.append(cuts[1:], 1))

    @property
    def description(self) -> str:
        w, u, s = (f"({law.mean:.4g} ± {law.sd:.4g})" for law in self._laws)
        inner = " + ".join([f"{self.keep:g}·y"] * bool(self.keep) + [u] * (self._laws[1] != (0, 0)))
        terms = [inner if self._laws[0] == (1, 0) else f"{w}·({inner})"] * bool(inner)
        terms += ["unknown"] if self.has_unknown_mask else [s] * (self._laws[2] != (0, 0))
        return f"y with chance {self.p_truth!r}, else " * bool(self.p_truth) + " + ".join(terms)

    def __repr__(self) -> str:
        return f"Scramble: z = {self.description}"
