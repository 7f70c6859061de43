"""A replicate depends on the seed and its number: not on chunks, devices, hosts or restarts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rrbayes as rb

MODEL = rb.Model("y ~ 1", rb.designs.warner(p_statement=0.7))
STUDY = """
import sys, jax, numpy as np
{prelude}
import rrbayes as rb
from rrbayes.papers import bourke
assert jax.device_count() == {devices}
study = rb.simulate(bourke.MODEL, bourke.TRUTH, 150, 500, ["moments", "ml"], 1, chunk={chunk})
table = study.replicates()
assert set(table["status"]) >= {{"converged", "boundary"}}
np.save(sys.argv[1], table[["estimate", "se", "lower", "upper"]].assign(s=table.status.cat.codes))
"""


def run(replicates=3000, prevalence=0.2, estimators="moments", **options):
    options = {"seed": 1, "chunk": 8} | options
    study = rb.simulate(
        MODEL, {"prevalence": prevalence}, [50, 90], replicates, estimators, **options
    )
    return study.replicates()


def test_chunks_and_the_number_of_replicates_change_nothing():
    many, few = run(), run(100, chunk=33)
    pd.testing.assert_frame_equal(
        many.query("replicate < 100").reset_index(drop=True), few, rtol=0, atol=1e-10
    )
    assert not np.allclose(run(100, seed=2)["estimate"], few["estimate"])


def test_a_checkpoint_resumes_extends_and_is_really_read(tmp_path):
    run(700, checkpoint=tmp_path)
    pd.testing.assert_frame_equal(run(checkpoint=tmp_path), run())
    pd.testing.assert_frame_equal(run(10, checkpoint=tmp_path), run(10))
    with np.load(path := tmp_path / "block-0-0.npz") as archive:
        stored = dict(archive)
    stored["table"][9, 0, 0] = 7
    np.savez(path, **stored)
    assert run(checkpoint=tmp_path)["estimate"][9] == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 2}, "its seed is 1, and here it is 2"),
        ({"prevalence": 0.2000001}, "its truth is"),
        ({"level": 0.9}, "its intervals"),
        ({"estimators": {"other": "moments"}}, "its grid"),
        ({"estimators": {"moments": lambda data: {"prevalence": 0.2}}}, "first replicates differ"),
    ],
)
def test_a_checkpoint_of_other_settings_is_refused_and_kept(tmp_path, change, message):
    run(50, checkpoint=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(rb.InputError, match=message):
        run(100, checkpoint=tmp_path, **change)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_damaged_or_newer_checkpoint_is_refused(tmp_path):
    run(50, checkpoint=tmp_path)
    (tmp_path / "block-1-0.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(rb.InputError, match="block-1-0.npz.*Delete"):
        run(50, checkpoint=tmp_path)
    header = tmp_path / "study.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format": 2}))
    with pytest.raises(rb.InputError, match="its format is 2"):
        run(50, checkpoint=tmp_path)


@pytest.mark.slow
def test_a_killed_study_resumes(tmp_path):
    code = (
        "import sys, rrbayes as rb; model = rb.Model('y ~ 1', rb.designs.warner(p_statement=0.7));"
        "rb.simulate(model, {'prevalence': 0.2}, [50, 90], 10**6, 'moments', 1, chunk=2, "
        "checkpoint=sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path]) as child:
        while child.poll() is None and len(list(tmp_path.glob("block-*.npz"))) < 3:
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.02)
        child.kill()
    pd.testing.assert_frame_equal(run(30_000, checkpoint=tmp_path), run(30_000))


@pytest.mark.slow
def test_two_devices_and_two_processes_equal_one_device(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    join = "jax.distributed.initialize({0!r}, 2, {1}, coordinator_bind_address={0!r})"
    setups = [
        ("", 1, 64),
        ("jax.config.update('jax_num_cpu_devices', 2)", 2, 48),
        *((join.format(address, process), 2, 32) for process in (0, 1)),
    ]
    children = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                STUDY.format(prelude=prelude, devices=devices, chunk=chunk),
                tmp_path / f"{number}.npy",
            ],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
        )
        for number, (prelude, devices, chunk) in enumerate(setups)
    ]
    try:
        assert [child.wait(600) for child in children] == [0] * 4
    finally:
        for child in children:
            child.kill()
    one, *others = (np.load(tmp_path / f"{number}.npy") for number in range(4))
    for other in others:
        np.testing.assert_allclose(other, one, rtol=1e-10, atol=1e-10)


def stored_study(tmp_path, name, estimators, replicates):
    """A study on a copy of a checkpoint that rrbayes 0.1.0 wrote, with what that holds."""
    folder = shutil.copytree(Path(__file__).parent / "checkpoints_v1" / name, tmp_path / name)
    stored = np.load(folder / "block-0-0.npz")["table"]
    options = {"seed": 1, "chunk": 8, "checkpoint": folder}
    return rb.simulate(MODEL, {"prevalence": 0.02}, 200, replicates, estimators, **options), stored


def test_a_first_edition_checkpoint_resumes_with_todays_intervals(tmp_path):
    resumed, stored = stored_study(tmp_path, "plain", ["moments", "ml"], 20)
    fresh = rb.simulate(MODEL, {"prevalence": 0.02}, 200, 20, ["moments", "ml"], 1, chunk=8)
    assert (stored[:, 0, 0] < stored[:, 0, 2]).any()
    pd.testing.assert_frame_equal(resumed.replicates(), fresh.replicates(), atol=1e-8)


def test_a_checkpoint_under_the_first_priors_opens_whole_and_takes_no_more(tmp_path):
    study, stored = stored_study(tmp_path, "bayes", ["ml", "bayes"], 12)
    rows = study.replicates().query("estimator == 'bayes'")
    np.testing.assert_array_equal(rows[["estimate", "se", "lower", "upper"]], stored[:, 1])
    assert "rrbayes 0.1" in study.facts["results"]
    with pytest.raises(rb.InputError, match="has 12 replicates"):
        stored_study(tmp_path / "again", "bayes", ["ml", "bayes"], 13)
