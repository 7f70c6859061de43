"""Surveys with any mix of a model's features, drawn in NumPy from known coefficients."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.scipy import stats
from stories import forced, unrelated

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
UNKNOWN = rb.designs.unrelated_question(p_sensitive="p", p_unrelated_yes=rb.unknown(name="rate"))
DIAL = rb.Channel(
    "dial",
    log_evidence=lambda report, truth: stats.norm.logpdf(report, 2 * truth),
    draw=lambda key, truth: 2 * truth + jax.random.normal(key, truth.shape),
)


class Features(NamedTuple):
    channel: bool
    weights: bool
    random: bool
    unknown: bool
    several: bool
    outcome: bool

    def __str__(self):
        return "+".join(name for name, on in self._asdict().items() if on) or "plain"

    @property
    def questions(self):
        """A channel has no rate to leave unknown, so with one they are two questions."""
        kinds = [kind for kind, on in ((DIAL, self.channel), (UNKNOWN, self.unknown)) if on]
        return [*kinds, FORCED, FORCED][: max(len(kinds), 1 + self.several)]

    @property
    def survey(self):
        return rb.Survey(weights="w", clusters="school") if self.weights else None

    def model(self):
        group, questions = " + (1 | school)" * self.random, self.questions
        # The random effect goes to the outcome if there is one, and otherwise to the last trait.
        formulas = ["a ~ x", "b ~ a"][: len(questions)]
        formulas[-1] += "" if self.outcome else group
        options = {"outcome": f"z ~ a{group}", "family": "normal"} if self.outcome else {}
        return rb.Model(formulas, questions if questions[1:] else questions[0], **options)

    def truth(self):
        two = len(self.questions) > 1
        first = "a" if two else "trait"
        found = {f"{first}: Intercept": -0.5, f"{first}: x": 0.8}
        found |= {"b: Intercept": -0.6, "b: a": 0.9} if two else {}
        if self.random:
            owner = "outcome: " if self.outcome else "b: " if two else ""
            found[f"log_sd[{owner}school]: Intercept"] = np.log(40 if self.outcome else 0.8)
        if self.outcome:
            found |= {"outcome: Intercept": 500, "outcome: a": 70, "scale: Intercept": np.log(50)}
        return found | ({"rate: Intercept": 0.0} if self.unknown else {})

    def data(self, seed, schools=150, size=20):
        """A tenth skip each of two questions."""
        rng, n, school = (
            np.random.default_rng(seed),
            schools * size,
            np.arange(schools).repeat(size),
        )
        data = pd.DataFrame({"school": school, "x": rng.normal(size=n), "w": rng.uniform(1, 3, n)})
        data["p"], questions = rng.choice([0.9, 0.4], n), self.questions
        effect = rng.normal(size=schools)[school] * self.random
        shift = 0 if self.outcome else 0.8 * effect
        a = rng.logistic(size=n) < -0.5 + 0.8 * data["x"] + (0 if questions[1:] else shift)
        b = rng.logistic(size=n) < -0.6 + 0.9 * a + shift
        for name, trait, design in zip("ab", (a, b), questions, strict=False):
            data[name] = {
                DIAL: rng.normal(2 * trait),
                UNKNOWN: unrelated(rng, trait, data["p"]),
                FORCED: forced(rng, trait),
            }[design]
            data[name] = data[name].mask(rng.random(n) < 0.1 * len(questions[1:]))
        return data.assign(z=rng.normal(500 + 70 * a + 40 * effect, 50))
