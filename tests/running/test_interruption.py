"""Long jobs run as short calls, with the same results. They show progress, and stop at Ctrl-C."""

import signal
import threading

import numpy as np
import pandas as pd
import pytest
from stories import bourke_survey, regression_survey

import rrbayes as rb
from rrbayes.fitting import search
from rrbayes.running import interruption, programs, progress

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
DATA = regression_survey(0, 250).assign(town=np.arange(250) % 10)
PLAIN, GROUPED = rb.Model("y ~ x", FORCED), rb.Model("y ~ x + (1 | town)", FORCED)
BOURKE = rb.Model(
    "y ~ 1",
    rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5),
    outcome="years ~ y",
    family="poisson",
)
JOBS = {
    "fit": lambda **own: PLAIN.fit(DATA, **own).coefficients,
    "restarts": lambda **own: PLAIN.fit(DATA[:25], prior="weak", **own).coefficients,
    "plain EM": lambda **own: BOURKE.fit(bourke_survey(1, 900), method="em", **own).trace,
    "random intercept": lambda **own: GROUPED.fit(DATA, prior="weak", **own).coefficients,
    "bootstrap": lambda **own: PLAIN.fit(DATA, **own).bootstrap(30, seed=1, **own).replicates,
    "posterior": lambda **own: PLAIN.sample(DATA, draws=400, seed=1, **own).coefficients,
    "random effects": lambda **own: (
        GROUPED.sample(DATA, draws=100, chains=2, seed=1, strict=False, **own).coefficients
    ),
    "variational": lambda **own: (
        PLAIN.sample(DATA, method="variational", seed=1, **own).coefficients
    ),
    "study": lambda **own: rb.simulate(
        BOURKE, TRUTH, 300, 64, ["moments"], chunk=4, **own
    ).summary(),
}
TRUTH = {"prevalence": 0.2, "mean[0]": 3, "mean[1]": 2}


@pytest.fixture
def shortest_calls(monkeypatch):
    def shorten():
        monkeypatch.setattr(interruption, "CALL_SECONDS", 0)
        monkeypatch.setattr(search, "_WORK_IN_A_CALL", 1)

    return shorten


@pytest.mark.parametrize("name", JOBS)
def test_pausing_changes_no_result(name, shortest_calls):
    expected = JOBS[name]()
    shortest_calls()
    # Draws must be the very same. A fit that can pause is another program, so it may round apart.
    is_drawn = name in ("posterior", "random effects", "variational", "study")
    pd.testing.assert_frame_equal(
        JOBS[name](), expected, check_exact=is_drawn, **({} if is_drawn else {"rtol": 1e-7})
    )


@pytest.fixture
def keyboard():
    """A process that was started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("name", JOBS)
def test_ctrl_c_leaves_no_work_running(name, shortest_calls, monkeypatch):
    shortest_calls()
    JOBS[name]()
    calls, find, stopped = [], programs._program, threading.Event()

    def interrupting(key):
        calls.append(key)
        if len(calls) == 4:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if len(calls) >= 4 and threading.current_thread() is not threading.main_thread():
            stopped.wait(10)
        return find(key)

    monkeypatch.setattr(programs, "_program", interrupting)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        JOBS[name]()
    stopped.set()
    for thread in (workers := set(threading.enumerate()) - before):
        thread.join()
    assert len(calls) <= 4 + len(workers)


@pytest.mark.parametrize("name", JOBS)
def test_only_a_long_job_shows_progress_and_only_if_wanted(name, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", np.inf)
    JOBS[name]()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "DELAY", -np.inf)
    JOBS[name]()
    label = {"bootstrap": "Bootstrapping", "study": "Simulating", "variational": "Approximating"}
    is_sampled = name in ("posterior", "random effects")
    assert label.get(name, "Sampling" if is_sampled else "Fitting") in capsys.readouterr().err
    JOBS[name](progress=False)
    assert not {"Fitting:", "Sampling:", *(f"{own}:" for own in label.values())} & {
        *capsys.readouterr().err.split()
    }
