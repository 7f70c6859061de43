import numpy as np
import pandas as pd
import pytest
from reference_cases import assert_matches, cases, data_and_design

import rrbayes as rb


def in_order(fit, part, names):
    """A part's coefficients in the order of R's names for them."""
    table = fit.coefficients.loc[part]
    plain = table.index.str.replace("**", "^").str.replace(r"\[T\.|[]` ]", "", regex=True)
    return table.set_axis(plain).loc[[name.replace("(Intercept)", "Intercept") for name in names]]


def unknown_rates(fit):
    return [fit.unknowns()] if fit.prepared.spec.design.unknowns else []


@pytest.mark.parametrize("case", cases("prevalence"))
def test_prevalence(case):
    data, design = data_and_design(case)
    fit, target = rb.Model(case["formula"], design).fit(data), case["tight_optimum"]
    table = pd.concat([fit.prevalence(), *unknown_rates(fit)])
    if case["design"]["type"] == "cdm":
        table = fit.compliance().loc[["complies, trait", "complies, no trait", "does not comply"]]
    if target.get("on_boundary"):
        assert fit.status == "boundary"
        assert fit.loglik == pytest.approx(target["loglik"], abs=1e-6, rel=0)
        np.testing.assert_allclose(table["estimate"], target["estimate"], atol=1e-6)
        assert (table["upper"] > table["estimate"] + 0.02).all()
    else:
        assert_matches(table, fit.loglik, fit.n, target)
    if "moment_estimate" in target:
        simple = rb.moments(data, case["formula"].split(" ~")[0], design).prevalence()
        np.testing.assert_allclose(simple["estimate"], target["moment_estimate"], atol=1e-12)
        np.testing.assert_allclose(simple["se"], target["moment_se_n_minus_1"], rtol=1e-10)


@pytest.mark.parametrize("case", cases("regression"))
def test_regression(case):
    data, design = data_and_design(case)
    fit = rb.Model(case["formula"], design, link=case["link"]).fit(data)
    target = case["tight_optimum"]
    names = target["names"][: len(fit.coefficients.loc["trait"])]
    table = pd.concat([in_order(fit, "trait", names), *unknown_rates(fit)])
    assert_matches(table, fit.loglik, fit.n, target)
    assert fit.prevalence()["estimate"].item() == pytest.approx(target["mean_fitted_prevalence"])
    if "lr_chi2" in target:
        np.testing.assert_allclose(fit.lr_tests()["statistic"], target["lr_chi2"][1:], atol=1e-6)


@pytest.mark.parametrize("case", cases("rr_predictor"))
def test_hidden_predictor(case):
    data, design = data_and_design(case)
    item, family = case["rr_item"], case["outcome_family"]
    target = case["tight_optimum"].get("joint_with_nuisance_free", case["tight_optimum"])
    if family == "bernoulli":
        trait = f"{item} ~ " + case["formula"].split("~")[1].removesuffix(f"+ {item}")
        fit = rb.Model(trait, design, outcome=case["formula"], family=family).fit(data)
        table = fit.coefficients
    else:
        fit = rb.Model(f"{item} ~ 1", design, outcome=case["formula"], family=family).fit(data)
        log_sd = fit.coefficients.loc["scale"]
        sd = np.exp(log_sd["estimate"])
        natural = pd.DataFrame({"estimate": sd, "se": sd * log_sd["se"]})
        table = pd.concat(
            [fit.coefficients.loc["outcome"], natural, fit.prevalence(), *unknown_rates(fit)]
        )
    assert_matches(table, fit.loglik, fit.n, target)
