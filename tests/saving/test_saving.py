import sys
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import rrbayes as rb

DESIGN, NOISE = rb.designs.warner(p_statement=0.8), rb.noise.uniform(0.7, 1.3)
MODEL = rb.Model("answer ~ 1", DESIGN)
VERSION_1 = Path(__file__).parent / "results_v1"


@pytest.fixture
def reopened(tmp_path):
    def save_and_load(result):
        loaded = rb.load(rb.save(result, tmp_path / "result.json"))
        assert repr(loaded) == repr(result)
        return loaded

    return save_and_load


def test_a_fit_keeps_its_tables_and_no_rows(survey, reopened, tmp_path):
    fit = rb.Model("answer ~ income", DESIGN).fit(survey)
    loaded = reopened(fit)
    assert_frame_equal(loaded.covariance, fit.covariance, check_exact=True)
    assert_frame_equal(loaded.prevalence(), fit.prevalence(), check_exact=True)
    text = (tmp_path / "result.json").read_text()
    assert not any(str(income) in text for income in survey.income)
    for ask in (lambda: loaded.predict(), lambda: loaded.prevalence(level=0.9)):
        with pytest.raises(rb.InputError, match="needs a refit"):
            ask()


def test_a_boundary_keeps_its_infinities(reopened):
    fit = MODEL.fit(np.arange(100) < 18)
    assert_frame_equal(reopened(fit).coefficients, fit.coefficients)


def test_a_posterior_gives_any_level(survey, reopened):
    posterior = MODEL.sample(survey, method="laplace", seed=1)
    loaded = reopened(posterior)
    assert_frame_equal(loaded.draws, posterior.draws, check_exact=True)
    assert_frame_equal(loaded.prevalence(level=0.5), posterior.prevalence(level=0.5))


@pytest.mark.parametrize(
    "estimate",
    [
        lambda y: rb.unmask(y, NOISE),
        lambda y: rb.unmask(y, NOISE, method="legendre", order=6, bounds=(0, 2e5)),
        pytest.param(
            lambda y: rb.masking.fit_parametric(y, NOISE, "gamma"), marks=pytest.mark.slow
        ),
    ],
)
def test_a_density_is_saved_whole(estimate, survey, reopened):
    density = estimate(rb.mask(survey.income, NOISE, seed=1))
    loaded, x = reopened(density), np.linspace(0, 9e4, 50)
    assert_frame_equal(loaded.band(x), density.band(x))
    np.testing.assert_array_equal(loaded.cdf(x), density.cdf(x))
    np.testing.assert_array_equal(loaded.sample(9, seed=1), density.sample(9, seed=1))


def test_a_study_keeps_every_replicate(reopened):
    study = rb.simulate(MODEL, {"prevalence": [0.1, 0.3]}, 200, 20, "moments", 1)
    assert_frame_equal(reopened(study).replicates(), study.replicates(), check_exact=True)


def test_confidential_values_are_refused(survey, tmp_path):
    with pytest.raises(rb.InputError, match="confidential"):
        rb.save(rb.disclosure_risk(survey.city.astype("category"), NOISE), tmp_path / "a.json")


def test_version_1_files_still_open():
    """The surveys have 35 yes of 100 under Warner 0.8; the amounts are uniform from 10 to 20."""
    fit, posterior, density, study = (
        rb.load(VERSION_1 / f"{name}.json.gz") for name in ("fit", "posterior", "density", "study")
    )
    assert fit.prevalence().estimate.item() == pytest.approx((0.35 - 0.2) / 0.6)
    assert posterior.prevalence(level=0.5).estimate.item() == pytest.approx(0.25, abs=0.04)
    assert density.quantile(0.5) == pytest.approx(15, abs=0.5)
    assert study.summary()["mean"].item() == pytest.approx(0.25, abs=0.05)


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "a.json").write_text('{"format": "rrbayes-result", "version": 2}')
    with pytest.raises(rb.InputError, match="upgrade rrbayes"):
        rb.load(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
def test_any_damage_to_a_file_gets_a_clear_error(name, tmp_path):
    moments = rb.moments({"y": [0, 1, 1]}, "y", rb.designs.direct())
    content = rb.save(moments, path := tmp_path / name).read_bytes()
    for cut in range(10, len(content) - 30, 37):
        for damaged in (content[:cut], content[:cut] + b"\xff" * 20 + content[cut + 20 :]):
            path.write_bytes(damaged)
            with pytest.raises(rb.InputError, match="cannot be loaded"):
                rb.load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="its permissions are lists")
def test_files_get_the_usual_permissions_and_keep_their_own(tmp_path):
    moments = rb.moments({"y": [0, 1, 1]}, "y", rb.designs.direct())
    (usual := tmp_path / "usual").touch()
    path = rb.save(moments, tmp_path / "a.json")
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o600)
    (link := tmp_path / "link.json").symlink_to(path)
    rb.save(moments, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert len(list(tmp_path.iterdir())) == 3
