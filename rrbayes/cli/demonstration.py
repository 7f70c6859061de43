"""Two simulated stories whose truth is known, told with the public interface."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import rrbayes as rb
from rrbayes.errors import check_integer

_WIDTH = 88


def survey_story(seed: int) -> str:
    """Shoplifting and years in the job, from answers that reveal nobody's own habit."""
    check_integer("seed", seed, least=0)
    n, prevalence, years = 3000, 0.15, (6.0, 3.0)
    random = np.random.default_rng(seed)
    shoplifts = random.random(n) < prevalence
    sensitive, heads = random.random(n) < 0.7, random.random(n) < 0.5
    data = pd.DataFrame(
        {
            "shoplifts": np.where(sensitive, shoplifts, heads),
            "years": random.poisson(np.where(shoplifts, years[1], years[0])),
        }
    )

    design = rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)
    fit = rb.Model("shoplifts ~ 1", design, outcome="years ~ shoplifts", family="poisson").fit(data)

    table = pd.concat([fit.prevalence(), fit.by_state()]).loc[["prevalence", "mean[1]", "mean[0]"]]
    table.index = ["share who shoplift", "mean years, shoplifters", "mean years, others"]
    said_yes = data["shoplifts"]
    naive = [said_yes.mean(), data["years"][said_yes].mean(), data["years"][~said_yes].mean()]
    return _story(
        "1. A sensitive question, asked by randomized response",
        f'{n:,} employees each draw a card in private. 70% of the cards ask "Have you ever '
        'shoplifted?" and the rest "Did your coin land heads?", so no single yes gives anyone '
        "away. They also state their years in the job.",
        _beside_truth(table, [prevalence, years[1], years[0]], naive, "{:.3f}"),
        "design = rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)\n"
        'model = rb.Model("shoplifts ~ 1", design, outcome="years ~ shoplifts", family="poisson")\n'
        "model.fit(data)",
    )


def masking_story(seed: int) -> str:
    """The distribution of incomes, from values that were each multiplied by secret noise."""
    n, median, spread, high = 10_000, 40_000, 0.4, 80_000
    income = np.random.default_rng(seed).lognormal(np.log(median), spread, n)

    noise = rb.noise.uniform_mixture(weights=[0.5, 0.5], lows=[0.4, 1.2], highs=[0.8, 1.6])
    masked = rb.mask(income, noise, seed=seed)
    density = rb.unmask(masked, noise)

    shares = np.array([0.1, 0.5, 0.9])
    quantiles, tail = density.quantile_intervals(shares), density.tail_share(above=high) * 100
    table = pd.concat([quantiles, tail])
    table.index = ["10th percentile", "median", "90th percentile", f"% above {high:,}"]
    truth = [*median * np.exp(spread * special.ndtri(shares))]
    truth.append(100 * special.ndtr(np.log(median / high) / spread))
    naive = [*np.quantile(masked, shares), 100 * np.mean(masked > high)]
    return _story(
        "2. Confidential incomes, published under multiplied noise",
        f"An agency multiplies each of {n:,} incomes by its own secret number, so that every "
        "published value is 20% to 60% too high or too low. It also publishes the law of the "
        "noise, which is all that an analyst needs.",
        _beside_truth(table, truth, naive, "{:,.1f}"),
        "noise = rb.noise.uniform_mixture(weights=[0.5, 0.5], lows=[0.4, 1.2], highs=[0.8, 1.6])\n"
        "rb.unmask(masked, noise)",
    )


def _beside_truth(table: pd.DataFrame, truth: list[float], naive: list[Any], form: str) -> str:
    def text(value: float) -> str:
        return f"{value:,.0f}" if value >= 1000 else form.format(value)

    limits = zip(table["lower"], table["upper"], strict=True)
    columns = {
        "truth": truth,
        "rrbayes": table["estimate"],
        "95% interval": [f"{text(lower)} to {text(upper)}" for lower, upper in limits],
        "ignoring the noise": naive,
    }
    widths = [8, 9, 18, 20]
    return pd.DataFrame(columns, table.index).to_string(float_format=text, col_space=widths)


def _story(title: str, setting: str, table: str, code: str) -> str:
    lines = "\n".join(f"  {line}" for line in code.splitlines())
    return f"{title}\n{'=' * len(title)}\n{fill(setting, _WIDTH)}\n\n{table}\n\nIn Python:\n{lines}"
