import numpy as np
import pytest
from bayes import integration
from bayes.models import BOURKE, REGRESSION


@pytest.fixture(scope="session")
def survey():
    return integration.bourke_survey(np.random.default_rng(0), 1000)


@pytest.fixture(scope="session")
def bourke(survey):
    return BOURKE.sample(survey, seed=0)


@pytest.fixture(scope="session")
def people():
    return integration.regression_survey(np.random.default_rng(0), 250)


@pytest.fixture(scope="session")
def regression(people):
    return REGRESSION.sample(people, seed=0)
