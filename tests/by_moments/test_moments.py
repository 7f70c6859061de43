import numpy as np
import pandas as pd
import pytest
from reference_cases import cases, design_of, read
from stories import bourke_survey, jacobian

import rrbayes as rb

DESIGN = rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)


def bourke_section_2(data):
    """The paper's equations as printed. Index 0 is its group 1, with the trait."""
    p, beta, yes = 0.7, 0.5, data["y"].mean()
    pi = (yes - (1 - p) * beta) / p
    matrix = np.array(
        [
            [(p + (1 - p) * beta) * pi / yes, (1 - p) * beta * (1 - pi) / yes],
            [
                (1 - p) * (1 - beta) * pi / (1 - yes),
                (p + (1 - p) * (1 - beta)) * (1 - pi) / (1 - yes),
            ],
        ]
    )
    groups = data.groupby("y")["years"]
    seen_means, seen_variances = groups.mean().to_numpy()[::-1], groups.var().to_numpy()[::-1]
    means = np.linalg.solve(matrix, seen_means)
    between = (matrix * (means - seen_means[:, None]) ** 2).sum(1)
    shares = pd.crosstab(data["y"], data["years"], normalize="index").to_numpy()[::-1]
    return (
        pi,
        means,
        np.linalg.solve(matrix, seen_variances - between),
        np.linalg.solve(matrix, shares),
    )


def test_equations_2_1_to_2_5():
    data = bourke_survey(0, 800, prevalence=0.3)
    pi, means, variances, shares = bourke_section_2(data)
    simple = rb.moments(data, "y", DESIGN, variable="years")
    assert simple.prevalence().loc["prevalence", "estimate"] == pytest.approx(pi)
    rows = ["mean[1]", "mean[0]", "variance[1]", "variance[0]"]
    np.testing.assert_allclose(simple.by_state().loc[rows, "estimate"], [*means, *variances])
    table = rb.moments(data, "y", DESIGN, "years", categorical=True).by_state()
    np.testing.assert_allclose(table["estimate"], shares[::-1].ravel(), atol=1e-12)
    assert table.index[1] == "share[0, 1]"


def test_errors_match_the_spread_between_samples():
    tables = np.array(
        [
            rb.moments(bourke_survey(seed, 3000, 0.3), "y", DESIGN, "years").by_state()
            for seed in range(400)
        ]
    )
    np.testing.assert_allclose(tables[..., 1].mean(0), tables[..., 0].std(0), rtol=0.12)
    truth = np.array([3, 2, 3, 2])
    coverage = ((tables[..., 2] < truth) & (truth < tables[..., 3])).mean(0)
    np.testing.assert_allclose(coverage, 0.95, atol=0.035)


def test_three_states_and_a_count_table():
    rng = np.random.default_rng(1)
    design = rb.designs.k_ary(categories=["low", "mid", "high"], epsilon=2)
    state = rng.choice(3, 30_000, p=[0.5, 0.3, 0.2])
    data = pd.DataFrame(
        {"y": design.randomize(np.array(design.states)[state], seed=2), "k": rng.poisson(1 + state)}
    )
    rows = rb.moments(data, "y", design, "k")
    table = pd.concat([rows.prevalence(), rows.by_state()])
    assert (np.abs(table["estimate"] - [0.5, 0.3, 0.2, 1, 2, 3, 1, 2, 3]) < 4 * table["se"]).all()
    counted = rb.moments(data.value_counts().reset_index(), "y", design, "k", counts="count")
    pd.testing.assert_frame_equal(counted.summary().tables["k by hidden state"], rows.by_state())


def test_estimates_outside_their_range_are_flagged_and_not_clipped():
    data = pd.DataFrame({"y": [1] * 20 + [0] * 80, "years": [0] * 20 + [5, 6] * 40})
    simple = rb.moments(data, "y", DESIGN, "years")
    assert simple.by_state().loc["mean[1]", "estimate"] < 0
    assert any("mean[1]" in note and "outside" in note for note in simple.notes)
    empty = rb.moments(data.iloc[8:], "y", DESIGN, "years")
    assert empty.prevalence()["estimate"].item() < 0
    assert empty.by_state().loc["mean[1]"].isna().all()


@pytest.mark.parametrize("case", cases("correlation"))
def test_reference_correlations(case):
    designs = {name: design_of(d) for name, d in case["design"].items() if d != "direct"}
    table = rb.correlation(read(case["data"]), designs, "outcome")
    target = np.array(case["independent"]["correlation"])[np.triu_indices(3, 1)]
    np.testing.assert_allclose(table["estimate"], target, atol=1e-10)


def test_correlation_and_its_error_by_the_delta_method():
    data = bourke_survey(3, 5000, 0.4)
    r, x = (data["y"] - 0.15) / 0.7, data["years"]
    terms = np.column_stack([r, x, x**2, r * x])

    def of_means(m):
        return (m[3] - m[0] * m[1]) / np.sqrt(m[0] * (1 - m[0]) * (m[2] - m[1] ** 2))

    slope = jacobian(of_means, terms.mean(0))
    found = rb.correlation(data, {"y": DESIGN}, "years").loc["y", "years"]
    assert found["estimate"] == pytest.approx(of_means(terms.mean(0)))
    assert found["se"] == pytest.approx(np.sqrt(slope @ np.cov(terms.T) @ slope / len(data)))
