import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rrbayes as rb
from rrbayes import designs

N = 40_000


def coin(rng, p):
    return rng.random(N) < p


def by_warner(rng, s, p):
    return np.where(coin(rng, p), s, 1 - s)


def by_unrelated(rng, s, p, q):
    return np.where(coin(rng, p), s, coin(rng, q))


def by_forcing(rng, s, chances):
    card = rng.choice(len(chances) + 1, N, p=[*chances, 1 - sum(chances)])
    return np.where(card == len(chances), s, card)


# Each design beside its respondents' instructions, acted out.
STORIES = [
    (designs.direct(), lambda r, s: s),
    (designs.direct(p_denies=0.3), lambda r, s: s * ~coin(r, 0.3)),
    (designs.warner(p_statement=0.7), lambda r, s: by_warner(r, s, 0.7)),
    (designs.crosswise(p_unrelated_yes=0.2), lambda r, s: s == coin(r, 0.2)),
    (designs.triangular(p_unrelated_yes=0.25), lambda r, s: s | coin(r, 0.25)),
    (
        designs.unrelated_question(p_sensitive=0.6, p_unrelated_yes=0.3),
        lambda r, s: by_unrelated(r, s, 0.6, 0.3),
    ),
    (
        designs.forced_response(p_forced_yes=0.2, p_forced_no=0.1),
        lambda r, s: by_forcing(r, s, [0.1, 0.2]),
    ),
    (designs.mangat(p_truth_if_not=0.7), lambda r, s: s | ~coin(r, 0.7)),
    (designs.disguised(p_yes_if_trait=0.8), lambda r, s: coin(r, np.where(s, 0.8, 0.2))),
    (
        designs.mangat_singh(p_direct=0.3, p_statement=0.7),
        lambda r, s: np.where(coin(r, 0.3), s, by_warner(r, s, 0.7)),
    ),
    (
        designs.two_stage_unrelated(p_direct=0.3, p_sensitive=0.6, p_unrelated_yes=0.4),
        lambda r, s: np.where(coin(r, 0.3), s, by_unrelated(r, s, 0.6, 0.4)),
    ),
    (
        designs.mangat_singh_singh(p_sensitive=0.6, p_unrelated_yes=0.4),
        lambda r, s: s | by_unrelated(r, s, 0.6, 0.4),
    ),
    (
        designs.singh_joarder(p_statement=0.7),
        lambda r, s: by_warner(r, s, 0.7) | (s & coin(r, 0.7)),
    ),
    (
        designs.kuk(p_red_if_trait=0.8, p_red_if_not=0.3, draws=3),
        lambda r, s: sum(coin(r, np.where(s, 0.8, 0.3)) * 1 for _ in range(3)),
    ),
    (
        designs.christofides(p_cards=[0.5, 0.3, 0.2]),
        lambda r, s: np.abs(4 * s - r.choice([1, 2, 3], N, p=[0.5, 0.3, 0.2])),
    ),
    (
        designs.forced_categories(p_forced=[0.05, 0.1, 0.15]),
        lambda r, s: by_forcing(r, s, [0.05, 0.1, 0.15]),
    ),
    (
        designs.k_ary(categories=3, epsilon=np.log(4)),
        lambda r, s: (s + r.choice(3, N, p=[4 / 6, 1 / 6, 1 / 6])) % 3,
    ),
    (
        designs.noncompliance(designs.warner(p_statement=0.7), answer="no", share=0.2),
        lambda r, s: by_warner(r, s, 0.7) * ~coin(r, 0.2),
    ),
    (
        designs.noncompliance(designs.direct(), answer="random", share=0.2),
        lambda r, s: by_unrelated(r, s, 0.8, 0.5),
    ),
]


@pytest.mark.parametrize(("design", "story"), STORIES, ids=[d.description for d, _ in STORIES])
def test_matrix_and_randomizer_follow_the_story(design, story):
    rng, values = np.random.default_rng(0), design.codings[0].values
    for state, chances in design.matrix().iterrows():
        truth = np.full(N, state)
        for answers in (story(rng, truth), design.randomize(truth, seed=1)):
            seen = (answers[:, None] == np.array(values)).mean(0)
            assert (np.abs(seen - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / N)).all()


def test_privacy():
    assert designs.k_ary(categories=5, epsilon=1.3).epsilon() == pytest.approx(1.3)
    assert designs.warner(p_statement=0.75).epsilon() == pytest.approx(np.log(3))
    assert designs.triangular(p_unrelated_yes=0.3).epsilon() == np.inf
    revealed = designs.warner(p_statement=0.75).reveals(0.1)
    assert revealed.loc["yes", 1] == pytest.approx(0.075 / (0.075 + 0.225))
    assert "epsilon  1.099" in repr(designs.warner(p_statement=0.75))


def test_probabilities_by_row():
    design = designs.crosswise(p_unrelated_yes="p")
    data = pd.DataFrame({"p": [1, 0, 1, 0, np.nan], "s": [1, 1, 0, 0, 1]}, index=list("abcde"))
    answers = design.randomize(data["s"], data)
    pd.testing.assert_series_equal(answers, pd.Series([1, 0, 0, 1, np.nan], data.index, name="s"))
    assert design.matrix(p=0.2).loc[1, "same"] == pytest.approx(0.2)
    assert "depends on 'p'" in repr(design)


def test_answers_are_independent_of_states_drawn_with_the_same_seed():
    truth = np.random.default_rng(1).random(N) < 0.25
    answers = designs.warner(p_statement=0.7).randomize(truth, seed=1)
    assert answers[truth].mean() == pytest.approx(0.7, abs=0.02)


def test_unseeded_randomizing_differs():
    design, truth = designs.warner(p_statement=0.7), np.ones(200)
    assert (design.randomize(truth) != design.randomize(truth)).any()


def test_matrix_orientation_and_labels():
    table = pd.DataFrame([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]], ["low", "high"], ["a", "b", "c"])
    for design in (
        designs.from_matrix(table, rows="state"),
        designs.from_matrix(table.T, rows="answer"),
    ):
        np.testing.assert_allclose(design.matrix().loc["high", ["a", "c"]], [0.1, 0.8])
    rounded = designs.from_matrix([[0.8333, 0.1667], [0.3333, 0.6666]], rows="state")
    np.testing.assert_allclose(rounded.matrix().sum(axis=1), 1, atol=1e-15)
    with pytest.raises(TypeError):
        designs.from_matrix(table)


def test_arms_with_different_answers():
    kuk = designs.kuk(p_red_if_trait=0.8, p_red_if_not=0.3, draws=2)
    design = designs.arms("arm", {"direct": designs.direct(), "cards": kuk})
    np.testing.assert_allclose(design.matrix(arm="direct"), [[1, 0, 0], [0, 1, 0]])
    np.testing.assert_allclose(
        design.matrix(arm="Cards").loc[1], stats.binom.pmf([0, 1, 2], 2, 0.8)
    )


def test_a_user_defined_device():
    def rule(p_lie):
        return [[1 - p_lie, p_lie], [p_lie / 2, 1 - p_lie / 2]]

    design = designs.Device("lopsided", rule, {"p_lie": 0.2})
    fit = rb.Model("y ~ 1", design).fit({"y": [1, 0], "n": [41, 59]}, counts="n")
    assert fit.prevalence()["estimate"].item() == pytest.approx((0.41 - 0.2) / 0.7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: designs.warner(p_statement=0.5), "cannot identify"),
        (lambda: designs.warner(p_statement=70), "p_statement=70 is not a probability"),
        (lambda: designs.forced_response(p_forced_yes=0.6, p_forced_no=0.6), "more than 1"),
        (lambda: designs.from_matrix([[0.9, 0.3], [0.1, 0.7]], rows="state"), "which way round"),
        (lambda: designs.christofides(p_cards=[0.3, 0.4, 0.3]), "cannot identify"),
        (lambda: designs.k_ary(categories=["a", "A"], epsilon=1), "repeat"),
        (lambda: designs.direct().randomize([0, 1, 2]), "true states hold"),
        (lambda: designs.joint([designs.direct()] * 30), "limits are 256 states"),
        (lambda: designs.warner(p_statement="p").randomize([1], {"p": [70]}), "'p' holds 70"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(rb.InputError, match=message):
        make()
