"""Formulas mean what they mean in R, whatever the columns are called."""

import numpy as np
import pandas as pd
import pytest
from stories import regression_survey

import rrbayes as rb
from rrbayes.data import formulas

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
DATA = regression_survey(0, 2000).assign(z=np.random.default_rng(1).normal(size=2000))
DATA = DATA.assign(tall=DATA["z"] > 0, Sum=DATA["z"] - DATA["x"])


def fitted(formula, data=DATA):
    return rb.Model(formula, FORCED).fit(data)


@pytest.mark.parametrize(
    ("term", "by_hand"),
    [
        ("I((x > 0) + (z > 0))", lambda d: 1 * (d.x > 0) + 1 * (d.z > 0)),
        ("I((x > 0) - (z > 0))", lambda d: 1 * (d.x > 0) - 1 * (d.z > 0)),
        (
            "I(g.isin(['a', ')']) + (z > 0) + (x > 1))",
            lambda d: 1 * (d.g == "a") + (d.z > 0) + (d.x > 1),
        ),
        ("I(-(x > 0))", lambda d: -1 * (d.x > 0)),
        ("I((x > 0) | (z > 0))", lambda d: 1 * ((d.x > 0) | (d.z > 0))),
        ("I(g.str.startswith('a') * x.values.round())", lambda d: (d.g == "a") * d.x.round()),
        ("I(~tall & (x > 0))", lambda d: 1 * (~d.tall & (d.x > 0))),
        ("I((Sum > 0).astype(int))", lambda d: 1 * (d.Sum > 0)),
        ("I(x^2 + z)", lambda d: d.x**2 + d.z),
        ("{x * 1e-1 + z}", lambda d: d.x / 10 + d.z),
        ("np.abs(Q('x'))", lambda d: d.x.abs()),
    ],
)
def test_a_computed_term_is_its_column(term, by_hand):
    ours, theirs = fitted(f"y ~ {term}"), fitted("y ~ t", DATA.assign(t=by_hand))
    np.testing.assert_allclose(ours.coefficients, theirs.coefficients, rtol=1e-8)


@pytest.mark.parametrize(
    ("text", "fixed", "groups"),
    [
        ("y ~ (1 | a/b/c)", ["1"], [("1", "a"), ("1", "a:b"), ("1", "a:b:c")]),
        ("y ~ (x || `a b`) - 1 + z", ["z"], [("1", "a b"), ("x", "a b")]),
        ("y ~ x + (0 + scale(x) | a:b)", ["1", "x"], [("scale(x)", "a:b")]),
        ("y ~ I((x > 0) | z) + (1|g.1)", ["1", "I((x > 0) | z)"], [("1", "g.1")]),
        ("y ~ (a + b)^2 - a", ["1", "b", "a:b"], []),
        ("y ~ center( `x` ) + center(x) + log(a.b)", ["1", "center(x)", "log(`a.b`)"], []),
    ],
)
def test_terms_and_groups(text, fixed, groups):
    parsed = formulas.parse(text, "formula", groups=True)
    assert list(map(str, parsed.terms.terms)) == fixed
    assert [(str(t), each.group) for each in parsed.groups for t in each.terms.terms] == groups


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x + offset(z)", r"no offset, so offset\(z\)"),
        ("y ~ np.log(x)^2", r"Write I\(np.log\(x\)\^2\)"),
        ("y ~ x * (1 | g)", "a term of its own"),
        ("y ~ x | g", "a term of its own"),
        ("y ~ (1 | scale(x))", "groups must be columns"),
        ("y ~ (1 | g) + (x | g)", "twice"),
        ("y ~ C(class)", "backticks"),
        ("y ~ (x + z", "never closed"),
        ("y ~ x z", "cannot be read"),
        ("y ~ x +", "cannot be read"),
        ("y ~ .", "Name each column"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(rb.InputError, match=message):
        rb.Model(text, FORCED)


@pytest.mark.parametrize("term", ["C(g, Treatment('b'))", "C(g, levels=['b', 'c', 'a'])"])
def test_effects_compare_with_the_chosen_reference(term):
    effects, plain = fitted(f"y ~ x + {term}").effects("g"), fitted("y ~ x + g")
    assert list(effects.index) == ["g: a vs b", "g: c vs b"]
    by_hand = [plain.contrast({"g": level}, {"g": "b"}) for level in "ac"]
    np.testing.assert_allclose(effects, pd.concat(by_hand), atol=1e-7)


def test_nested_groups_are_those_of_a_combined_column():
    data = DATA[:360].assign(school=np.arange(360) // 60, room=np.arange(360) % 3)
    data["both"] = data["school"].astype(str) + ":" + data["room"].astype(str)
    options = {"seed": 1, "draws": 100, "chains": 2, "strict": False}
    nested = rb.Model("y ~ (1 | school/room)", FORCED).sample(data, **options)
    plain = rb.Model("y ~ (1 | school) + (1 | both)", FORCED).sample(data, **options)
    assert list(nested.group_sd().index) == ["school", "school:room"]
    np.testing.assert_allclose(nested.group_effects(), plain.group_effects())
    np.testing.assert_allclose(
        nested.prevalence(by=["school", "room"]), plain.prevalence(by=["school", "both"])
    )
