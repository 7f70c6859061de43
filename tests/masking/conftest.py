import pandas as pd
import pytest


@pytest.fixture(scope="session")
def eia(shared):
    return pd.read_csv(shared / "masking" / "data" / "EIA.csv")["OTHREVENUE"].astype(float)
