import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def survey():
    random, n = np.random.default_rng(0), 400
    trait = random.random(n) < 0.35
    said = np.where(random.random(n) < 0.8, trait, ~trait)
    return pd.DataFrame(
        {
            "answer": np.where(said, "yes", "no"),
            "city": random.choice(["Genève", "Zürich"], n),
            "age": random.integers(18, 70, n),
            "income": random.lognormal(10, 0.5, n).round(2),
        }
    )
