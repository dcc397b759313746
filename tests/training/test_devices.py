"""One run on several devices is the run on one, and each device does a part of it."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import chex
import jax
import pytest

from pacpair import models, pairs, sweep, train
from tests.training.on_devices import ITEMS, X, fit, numbers, rows_of_products


def assert_same(found, case):
    chex.assert_trees_all_close(found, numbers(fit(case)), atol=2e-4, rtol=1e-3)


def in_processes(folder, cases, *groups):
    command = [sys.executable, "-m", "tests.training.on_devices", folder, cases]
    # The processes talk on loopback, and must not ask a proxy for it.
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    root = Path(__file__).parents[2]
    workers = [subprocess.Popen([*command, *each], cwd=root, env=direct) for each in groups]
    try:
        assert [worker.wait(300) for worker in workers] == [0] * len(workers)
    finally:
        for worker in workers:
            worker.kill()
    return [pickle.loads((folder / f"{k}.pickle").read_bytes()) for k in range(len(workers))]


def test_two_devices_give_the_run_of_one():
    run = fit("pairs", devices=jax.devices())
    assert_same(numbers(run), "pairs")
    assert len(run.risk.devices()) == 2
    assert pickle.loads(pickle.dumps(run.trainer)).devices is None


@pytest.mark.slow
def test_two_devices_each_embed_half_of_the_pairs_and_of_the_items():
    assert rows_of_products("pairs") - {8} == {24 // 2, ITEMS // 2}  # 8 are evaluated


@pytest.mark.slow
def test_four_devices_give_the_run_of_one_and_each_embeds_a_quarter(tmp_path):
    (found,) = in_processes(tmp_path, "uneven,matched,anchors", ())
    assert found["devices"] == 4
    for case in ("uneven", "matched", "anchors"):
        assert_same(found[case], case)
    assert found["rows"] - {8} == {24 // 4, ITEMS // 4}


@pytest.mark.slow
def test_two_processes_give_the_run_of_one_whose_checkpoint_resumes_anywhere(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    first, second = in_processes(tmp_path, "anchors", (port, "0"), (port, "1"))
    assert first["devices"] == 4
    chex.assert_trees_all_equal(first, second)
    for found in (first["anchors"], *first["resumed"]):
        assert_same(found, "anchors")
    assert_same(numbers(fit("anchors", checkpoint=tmp_path / "0.npz")), "anchors")


@pytest.mark.slow
def test_shared_runs_can_be_mapped_and_differentiated():
    def risk(rate, devices):
        settings = {"epochs": 2, "steps": 2, "batch_size": 4, "devices": devices}
        source = pairs.ranked(X, X[:, 0])
        return train(jax.random.key(0), models.Linear(5), source, step_size=rate, **settings).risk

    slopes = jax.vmap(jax.value_and_grad(risk), (0, None))
    rates = jax.numpy.array([0.1, 0.2])
    chex.assert_trees_all_close(slopes(rates, jax.devices()), slopes(rates, None), rtol=1e-4)


def test_a_sweep_refuses_shared_runs():
    def trial(key, rate):
        settings = {"epochs": 1, "steps": 1, "batch_size": 2, "devices": jax.devices()}
        return train(key, models.Linear(5), pairs.ranked(X, X[:, 0]), step_size=rate, **settings)

    with pytest.raises(ValueError, match="leave `devices` out"):
        sweep(trial, {"rate": [0.1]}, progress=False)


@pytest.mark.parametrize(
    ("devices", "size", "message"),
    [
        (lambda: 2, 2, "list of devices"),
        (list, 2, "list of devices"),
        (lambda: jax.devices() * 2, 2, "twice"),
        (jax.devices, 1, "give batch_size"),
    ],
)
def test_bad_devices_are_named(devices, size, message, key):
    settings = {"epochs": 1, "steps": 1, "step_size": 0.1, "batch_size": size}
    with pytest.raises((TypeError, ValueError), match=message):
        train(key, models.Linear(5), pairs.ranked(X, X[:, 0]), devices=devices(), **settings)
