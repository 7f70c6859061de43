import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rrbayes as rb
from rrbayes.papers import lin
from rrbayes.papers.reproduce import reproduce

NOISE = rb.noise.uniform(low=0.5, high=1.5)
LAW = stats.gamma(4, scale=10)


def test_a_replicate_equals_unmask_and_scipys_distances():
    methods = {
        "naive": {"method": "naive"},
        "lin": {"method": "legendre", "order": [4, 6], "bounds": "sample"},
    }
    study = rb.simulate_masking(LAW, NOISE, 512, 3, methods, against="sample")
    table = study.replicates().query("replicate == 2").set_index(["estimator", "quantity"])
    true, masked = study.data(2).to_numpy().T
    density = rb.unmask(masked, NOISE, method="legendre", order=6, bounds=(true.min(), true.max()))
    expected = {
        ("naive", "ks"): stats.ks_2samp(masked, true).statistic,
        ("naive", "wasserstein"): stats.wasserstein_distance(masked, true),
        ("lin, order 6", "ks"): stats.kstest(true, density.cdf).statistic,
        ("lin, order 6", "quantile[0.5]"): density.quantile(0.5),
        ("lin, order 4", "order"): 4,
    }
    np.testing.assert_allclose(table.loc[list(expected), "estimate"], list(expected.values()))
    assert table.loc[("naive", "mean"), "truth"] == pytest.approx(true.mean())


@pytest.mark.parametrize(
    "population",
    [LAW, lambda rng, size: rng.gamma(4, 10, size), LAW.ppf((np.arange(9999) + 0.5) / 9999)],
    ids=["scipy", "function", "values"],
)
def test_the_mean_has_its_closed_form_error(population):
    noises = {"mild": NOISE, "strong": rb.noise.lognormal(sigma=0.6)}
    table = rb.simulate_masking(population, noises, 200, 150, "naive").summary()
    rows = table.query("quantity == 'mean'")
    sd = np.sqrt((2000 * np.array([13 / 12, np.exp(0.36)]) - 1600) / 200)
    assert (np.abs(rows["sd"] - sd) < 4 * rows["sd_mcse"]).all()
    assert (np.abs(rows["bias"]) < 4 * rows["bias_mcse"]).all()
    np.testing.assert_allclose(table["truth"][:4], [40, *LAW.ppf([0.25, 0.5, 0.75])], rtol=2e-3)


def test_a_masking_study_resumes(tmp_path):
    def run(replicates, population=LAW, **options):
        return rb.simulate_masking(population, NOISE, 50, replicates, "naive", **options)

    run(15, checkpoint=tmp_path)
    pd.testing.assert_frame_equal(run(40, checkpoint=tmp_path).replicates(), run(40).replicates())
    with pytest.raises(rb.InputError, match="different study"):
        run(40, stats.gamma(5), checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": "kernel"}, "method='kernel'"),
        ({"methods": {"a": {"degree": 3}}}, "'degree'"),
        ({"methods": {"a": {"method": "naive", "order": 3}}}, "no options"),
        ({"population": lambda rng, size: [1.0, 2.0]}, "returned 2 values"),
        ({"against": "truth"}, "against='truth'"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(rb.InputError, match=message):
        rb.simulate_masking(**{"population": LAW, "noise": NOISE, "n": 50} | changes)


def test_the_bias_of_section_3_needs_the_square():
    table = lin.moment_bias(np.random.default_rng(0))
    assert table.loc[1, "corrected"] == pytest.approx(44 * 32.553**2 / 115**2 / 100, rel=1e-3)
    assert (np.abs(table["simulated"] - table["corrected"]) < 4 * table["mcse"]).all()
    assert (table["simulated"] - table["printed formula"] > 20 * table["mcse"]).all()


def test_reproduce_refuses_what_it_would_ignore(tmp_path):
    with pytest.raises(rb.InputError, match="samples has no use"):
        reproduce(paper="bourke", samples=5)
    with pytest.raises(rb.InputError, match="no file"):
        reproduce(eia=tmp_path / "absent.csv")


@pytest.mark.slow
def test_reproduce_finds_bourkes_simple_rows_and_not_his_em_rows():
    tables = pd.concat(reproduce(paper="bourke").tables.values())["printed sd is"]
    assert set(tables.xs("simple", level="estimator")) == {"agrees"}
    assert tables[3000, "EM"].tolist()[1:] == ["below the bound"] * 2


@pytest.mark.slow
def test_reproduce_matches_lins_correlations_and_data(shared):
    found = reproduce(paper="lin", samples=10, eia=shared / "masking" / "data" / "EIA.csv")
    first, _, orders, third, _ = found.tables.values()
    # The printed figures are of one sample, smoothed by another package. Their pattern must hold.
    ours = first["cor"].xs("ours", level=1)
    assert ours[["K = 10", "K = 11"]].min() > ours[["K = 5", "K = 15"]].max()
    assert orders.loc["C", "min"] < orders.loc["C", "max"]
    for row in ("all, y", "subset, y"):
        np.testing.assert_allclose(third.loc[row, "ours"], third.loc[row, "printed"], rtol=1e-3)
