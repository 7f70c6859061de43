"""What each plot draws is what the tables say."""

import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

import rrbayes as rb

DESIGN = rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)
MODEL = rb.Model("steals ~ age + pay", DESIGN, outcome="years ~ steals", family="poisson")
NOISE = rb.noise.uniform(0.5, 1.5)
PAY = ["$1 to $5^", "_more"]  # as mathematics the first is an error; legends skip the second


@pytest.fixture
def ax():
    """Axes that must render afterwards, with matplotlib's settings unchanged."""
    before, axes = dict.copy(mpl.rcParams), Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()
    assert dict.copy(mpl.rcParams) == before


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.integers(18, 70, 2000), "pay": rng.choice(PAY, 2000)})
    truth = rng.logistic(size=2000) < 0.5 - 0.03 * data["age"]
    return data.assign(
        steals=DESIGN.randomize(truth, seed=1),
        years=rng.poisson(np.where(truth, 2, 3)),
        score=rng.normal(10 + 0.1 * data["age"] - 2 * truth),
    )


@pytest.fixture(scope="module")
def fit(survey):
    return MODEL.fit(survey)


@pytest.fixture(scope="module")
def income():
    rng = np.random.default_rng(0)
    return pd.Series(rng.lognormal(3, 0.4, 3000) * (rng.random(3000) > 0.3), name=PAY[0])


def bars(ax):
    return np.array([[bar.get_height() for bar in group] for group in ax.containers])


def limits(collection, axis=1):
    return np.array(collection.get_segments())[:, :, axis]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_counts_follow_the_fitted_family(fit, ax):
    assert rb.plots.by_state(fit, ax=ax) is ax
    values = [int(label.get_text()) for label in ax.get_xticklabels()]
    means = fit.by_state().iloc[:2]
    assert_allclose(bars(ax), stats.poisson.pmf(values, means[["estimate"]]))
    assert legend(ax)[1] == "yes: mean {0:.2f} ({2:.2f} to {3:.2f})".format(*means.iloc[1])


def test_a_density_averages_over_each_states_own_covariates(survey, ax):
    model = rb.Model("steals ~ age", DESIGN, outcome="score ~ steals + age", family="normal")
    fit = model.fit(survey.assign(n=1 + (survey["age"] > 40)), counts="n")
    rb.plots.by_state(fit, ax=ax)
    beta, chance = fit.coefficients["estimate"], fit.predict()["estimate"]
    for state, line in enumerate(ax.lines):
        x, height = line.get_data()
        centre = beta["outcome"]["Intercept"] + beta["outcome"]["age"] * survey["age"]
        centre += state * beta["outcome"]["steals"]
        each = stats.norm.pdf(x[:, None], centre, np.exp(beta["scale"]["Intercept"]))
        weights = (chance if state else 1 - chance) * (1 + (survey["age"] > 40))
        assert_allclose(height, np.average(each, 1, weights))
    assert len(ax.lines) == 2


def test_a_posterior_is_drawn_near_the_fit(survey, fit, ax):
    posterior = MODEL.sample(survey, method="laplace", seed=0)
    expected = bars(rb.plots.by_state(fit, ax=Figure().subplots()))
    assert_allclose(bars(rb.plots.by_state(posterior, ax=ax)), expected, atol=0.005)


@pytest.mark.parametrize("variable", ["pay", "years"])
def test_moments_show_their_shares(survey, variable, ax):
    rb.plots.by_state(rb.moments(survey, "steals", DESIGN, variable), level=0.8, ax=ax)
    table = rb.moments(survey, "steals", DESIGN, variable, categorical=True).by_state(level=0.8)
    assert_allclose(bars(ax).ravel(), table["estimate"])
    assert_allclose(limits(ax.collections[0]), table[["lower", "upper"]])


def test_classes_hold_the_values_that_their_labels_name(survey, ax):
    rb.plots.by_state(rb.moments(survey, "steals", DESIGN, "age"), ax=ax)
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert labels[:2] + labels[-1:] == ["< 20", "[20, 25)", "≥ 65"]
    inside = survey.assign(inside=survey["age"].between(20, 24).astype(float))
    expected = rb.moments(inside, "steals", DESIGN, "inside").by_state()["estimate"][:2]
    assert_allclose(bars(ax)[:, 1], expected)
    assert_allclose(bars(ax).sum(1), 1)


@pytest.mark.filterwarnings("ignore::rrbayes.DesignWarning")
def test_an_empty_state_is_named_and_not_drawn(ax):
    cells = pd.DataFrame({"a": [0, 1] * 4, "y": np.repeat(range(4), 2), "n": [90, 10] * 4})
    fit = rb.Model("a ~ 1", DESIGN, outcome="y ~ a", family="poisson").fit(cells, counts="n")
    rb.plots.by_state(fit, ax=ax)
    assert np.isnan(bars(ax)[1]).all()
    assert legend(ax)[1] == "yes: not identified"
    other = rb.plots.coefficients(fit, intercepts=True, ax=Figure().subplots())
    assert other.texts[0].get_text().startswith("-∞")


def test_coefficients_leave_out_intercepts(fit, ax):
    rb.plots.coefficients(fit, level=0.9, ax=ax)
    table = fit.coefficient_table(level=0.9).drop("Intercept", level="term")
    assert_allclose(ax.lines[0].get_xdata(), table["estimate"])
    assert_allclose(limits(ax.collections[0], 0), table[["lower", "upper"]])
    assert ax.get_yticklabels()[0].get_text() == "trait: age"


def test_tables_are_matched_by_row_name(fit, ax):
    table = fit.prevalence(by="pay")
    rb.plots.estimates({"both": table, "last": table.iloc[1:]}, ax=ax)
    assert_allclose(ax.lines[1].get_xydata(), [[table["estimate"].iloc[1], 1.15]])


def test_prevalence_curves_are_predictions(fit, ax):
    rb.plots.prevalence(fit, "age", by="pay", ax=ax)
    for pay, line, band in zip(PAY, ax.lines, ax.collections, strict=True):
        expected = fit.predict({"age": line.get_xdata(), "pay": pay})
        assert_allclose(line.get_ydata(), expected["estimate"])
        edge = band.get_paths()[0].vertices[:, 1]
        assert_allclose(np.unique(edge), np.unique(expected[["lower", "upper"]]))
    assert legend(ax) == [r"\$1 to \$5^", " _more"]


@pytest.mark.parametrize("at", [None, {"age": 20}])
def test_other_covariates_are_held_where_the_title_says(fit, survey, at, ax):
    rb.plots.prevalence(fit, "pay", at=at, ax=ax)
    age = at["age"] if at else survey["age"].quantile(0.5, "lower")
    assert ax.get_title() == f"at age = {age}"
    assert_allclose(ax.lines[0].get_ydata(), fit.predict({"age": age, "pay": PAY})["estimate"])


def test_trace(survey, ax):
    fit = MODEL.fit(survey, method="em")
    rb.plots.trace(fit, ax=ax)
    rb.plots.trace(fit, ["mean[0]", "mean[1]"], ax=ax)
    drawn = np.transpose([line.get_ydata() for line in ax.lines])
    assert_allclose(drawn, fit.trace[["loglik", "mean[0]", "mean[1]"]])


def test_estimators_get_a_line_for_each_point_of_the_grid(ax):
    model, truth = rb.Model("a ~ 1", DESIGN), {"prevalence": [0.1, 0.3]}
    study = rb.simulate(model, truth, [400, 100], 200, "moments", level=0.9)
    table = study.summary().query("prevalence == 0.3").sort_values("n")
    rb.plots.estimators(study, measure="sd", ax=ax)
    assert legend(ax)[1:] == ["moments, prevalence = 0.3", "Cramér-Rao bound"]
    assert_allclose(ax.lines[1].get_xydata(), table[["n", "sd"]])
    assert_allclose(ax.lines[3].get_xydata(), table[["n", "bound"]])
    assert_allclose(np.ptp(limits(ax.collections[1]), 1), 3.92 * table["sd_mcse"], rtol=1e-4)

    ax.clear()
    rb.plots.estimators(study, measure="coverage", over="prevalence", where={"n": 100}, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), study.summary().query("n == 100")["coverage"])
    assert ax.lines[1].get_ydata()[0] == 0.9
    with pytest.raises(rb.InputError, match="n=7"):
        rb.plots.estimators(study, where={"n": 7}, ax=ax)


def test_power(ax):
    plan = rb.planning.prevalence(DESIGN, 0.05)
    exact = plan.curve([100, 500], "exact")
    rb.plots.power({"normal": plan, "exact": exact}, target=0.9, ax=ax)
    n, power = ax.lines[0].get_data()
    assert_allclose(power, plan.curve(n.tolist())["power"])
    assert_allclose(ax.lines[2].get_ydata(), exact["power"])
    assert legend(ax) == [f"normal: n = {plan.sample_size(0.9).n:,}", "exact"]


def test_frontier(ax):
    designs = {"ours": DESIGN, "open": rb.designs.triangular(p_unrelated_yes=0.25)}
    rb.plots.frontier(designs, 0.1, 1000, ax=ax)
    table = rb.planning.frontier(designs, 0.1, 1000)
    assert_allclose(ax.lines[1].get_xydata()[0], table.loc["ours", ["epsilon", "se"]].tolist())
    assert legend(ax)[2] == "open (ε = ∞)"
    epsilon, se = ax.lines[0].get_data()
    warner = np.exp(epsilon) / np.expm1(epsilon) ** 2
    assert_allclose(se, np.sqrt((0.09 + warner) / 1000))


def test_the_histogram_is_on_the_densitys_scale_despite_zeros(income, ax):
    density = rb.unmask(rb.mask(income, NOISE, seed=0), NOISE)
    rb.plots.density(density, truth=income, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), density.pdf(ax.lines[0].get_xdata()))
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx((income > 0).mean(), abs=0.01)


def test_approximants(income, ax):
    masked = rb.mask(income, NOISE, seed=0)
    rb.plots.approximants(masked, NOISE, [3, 8], bounds=(0, 90), ax=ax)
    eighth = rb.unmask(masked, NOISE, method="legendre", bounds=(0, 90), order=8)
    assert_allclose(ax.lines[1].get_ydata(), eighth.pdf(ax.lines[1].get_xdata()))
    assert legend(ax) == ["order 3", "order 8"]


def test_risk_against_utility(income, ax):
    table = rb.masking.compare_noise(income, {PAY[0]: NOISE}, replicates=1)
    rb.plots.risk_utility(table, "se_ratio", ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), table[["se_ratio", "risk"]])
    assert ax.lines[1].get_ydata()[0] == table["blind"].iloc[0]


def test_labels_stay_text_where_mathematics_is_off(fit, ax):
    with mpl.rc_context({"text.parse_math": False}):
        rb.plots.estimates(fit.prevalence(by="pay"), ax=ax)
    assert PAY[0] in [text.get_text() for text in ax.findobj(Text)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: rb.plots.prevalence(fit, "height"), "'age', 'pay'"),
        (lambda fit: rb.plots.prevalence(fit, "age", at={"age": 3}), "some of \\['pay'\\]"),
        (lambda fit: rb.plots.prevalence(fit, "pay", by="age"), "at="),
        (lambda fit: rb.plots.trace(fit), 'method="em"'),
        (lambda fit: rb.plots.by_state(fit.by_state()), "not a DataFrame"),
        (lambda fit: rb.plots.coefficients(fit.coefficients), "rb.plots.estimates"),
        (lambda fit: rb.plots.estimates(fit), "not this Fit"),
        (lambda fit: rb.plots.power(fit), "plan.curve"),
        (lambda fit: rb.plots.coefficients(fit, ax=Figure()), "not a Figure"),
    ],
)
def test_mistakes_name_the_fix(fit, call, message):
    with pytest.raises(rb.InputError, match=message):
        call(fit)


def test_matplotlib_is_needed_only_to_draw():
    script = """
import sys
sys.modules["matplotlib"] = None
import rrbayes as rb
plan = rb.planning.prevalence(rb.designs.warner(p_statement=0.8), 0.1)
try:
    rb.plots.power(plan)
except rb.RRBayesError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in run.stdout, run.stderr
