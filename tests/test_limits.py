"""Past a stated limit the refusal comes before the memory is asked for."""

import json
import subprocess
import sys

import pytest

SETUP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
import numpy as np, pandas as pd, rrbayes as rb
from rrbayes import Model, masking
rng, n = np.random.default_rng(0), 100_000
d = pd.DataFrame({"y": rng.random(n) < 0.4, "x": rng.lognormal(size=n), "i": np.arange(n)})
d = d.assign(id="r" + d.i.astype(str), g=d.i % 400, h=d.i % 251)
coin, noise = rb.designs.warner(p_statement=0.8), rb.noise.uniform(0.5, 1.5)
plain = Model("y ~ 1", coin)

def message(call):
    try:
        eval(call)
    except Exception as error:
        return f"{type(error).__name__}: {error}"

print(json.dumps({call: message(call) for call in sys.argv[1:]}))
"""
REFUSALS = {
    "Model([f'q{k} ~ 1' for k in range(30)], [coin] * 30)": "256 states",
    "Model('y ~ id', coin).fit(d)": "'id' has 100,000 levels",
    "Model('y ~ C(i // 2)', coin).fit(d)": "limit is 500",
    "Model('y ~ C(g) * C(h)', coin).fit(d)": "limit is 500",
    "Model('y ~ C(g) + C(h)', coin).fit(d)": "limit is 500",
    "Model('y ~ bs(x, df=2000)', coin).fit(d)": "limit is 500",
    "Model('h ~ C(g)', rb.designs.k_ary(categories=251, epsilon=5)).fit(d.head(999))": "2,000",
    "rb.moments(d, 'y', coin, 'id').by_state()": "limit is 256",
    "plain.sample(d, draws=10**10)": "to 1000000",
    "plain.sample(d, chains=10**7)": "to 64",
    "rb.simulate(plain, {'prevalence': 0.1}, 100, 2 * 10**9)": "66 GB",
    "rb.simulate(Model('y ~ x', coin), {'prevalence': 0.1, 'trait: x': 0}, 10**9, covariates=d)": (
        "10,000,000"
    ),
    "rb.simulate_masking(d.x, noise, n=10**9)": "10,000,000",
    "rb.unmask(d.x, noise, method='legendre', order=10**5)": "to 100",
    "masking.raw_moments(d.x, noise, order=10**9)": "to 100",
    "masking.regression('x ~ id', d, {'x': noise})": "'id' has 100,000 levels",
    "masking.unmask_categories(d.i + 1, noise, range(n))": "limit is 256",
    "rb.mask(d.id.astype('category'), noise)": "id has 100,000 categories",
    "rb.disclosure_risk(d.id.astype('category'), noise)": "id has 100,000 categories",
}


@pytest.fixture(scope="module")
def messages():
    if sys.platform != "linux":
        pytest.skip("the cap on memory works on Linux only")
    run = subprocess.run([sys.executable, "-c", SETUP, *REFUSALS], capture_output=True, check=True)
    return json.loads(run.stdout)


def test_each_limit_is_refused_within_two_gigabytes(messages):
    for call, expected in REFUSALS.items():
        assert messages[call].startswith("InputError"), (call, messages[call])
        assert expected in messages[call], (call, messages[call])
