import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from numpy.testing import assert_allclose, assert_array_equal

from pacpair import Status, losses, models, pairs, sweep, train
from pacpair.sweeps import Sweep
from tests.sweeps import worker


def quiet(function, grid, **options):
    return sweep(function, grid, progress=False, **options)


def product(key, a):
    return {"twice": 2 * a, "powers": a ** jnp.arange(3)}


@pytest.fixture(scope="module")
def whole():
    chex.clear_trace_counter()
    return quiet(chex.assert_max_traces(worker.fit, n=1), worker.GRID, seeds=worker.SEEDS)


def test_sharded_runs_equal_single_runs(whole):
    assert jax.device_count() == 2
    single = jax.jit(worker.fit)
    runs = whole.to_frame()
    assert len(runs) == whole["w"].size
    for row in runs.itertuples():
        alone = single(jax.random.key(row.seed), row.step_size, row.sign)
        assert row.w == pytest.approx(float(alone["w"]), rel=1e-5)
    assert whole["w"].shape == (20, 2, worker.SEEDS)
    assert whole["w"].min() < -2 < 2 < whole["w"].max()


def test_a_killed_sweep_resumes_to_the_same_results(whole, tmp_path, capsys):
    killed = subprocess.run([sys.executable, worker.__file__, tmp_path, "kill"], timeout=200)
    assert killed.returncode == -9
    [saved] = tmp_path.glob("chunk-*.npz")
    written = saved.stat().st_mtime_ns
    with pytest.warns(UserWarning, match="holds 240 of 560 runs"):
        part = Sweep.load(tmp_path)
    is_done = part["status"] == Status.OK
    assert is_done.sum() == 240
    assert_array_equal(part["risks"], np.where(is_done[..., None], whole["risks"], np.nan))

    resumed = sweep(worker.fit, worker.GRID, seeds=worker.SEEDS, directory=tmp_path)
    assert saved.stat().st_mtime_ns == written
    assert "240/560" in (bar := capsys.readouterr().err)
    assert "560/560" in bar
    chex.assert_trees_all_equal(resumed.arrays, whole.arrays, Sweep.load(tmp_path).arrays)


@pytest.mark.slow
def test_two_processes_get_the_single_process_results(whole, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    command = [sys.executable, worker.__file__, tmp_path / "runs", port]
    hosts = [subprocess.Popen([*command, number], env=direct) for number in "01"]
    try:
        assert [host.wait(timeout=200) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    for number in "01":
        assert_allclose(np.load(tmp_path / f"runs-{number}-of-4.npy"), whole["w"], rtol=1e-5)
    assert_allclose(Sweep.load(tmp_path / "runs")["risks"], whole["risks"], rtol=1e-5)


def test_a_directory_of_another_sweep_is_refused_and_left_alone(tmp_path):
    def scaled(data, power=1):
        return lambda key, a: (a * data) ** power

    quiet(scaled(np.ones(9)), {"a": [1, 2]}, directory=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for function, values, seeds in [
        (scaled(np.arange(9.0)), [1, 2], 1),
        (scaled(np.ones(9), 2), [1, 2], 1),
        (scaled(np.ones(9)), [1, 3], 1),
        (scaled(np.ones(9)), [1, 2], 2),
    ]:
        with pytest.raises(ValueError, match="made by a different sweep"):
            quiet(function, {"a": values}, seeds=seeds, directory=tmp_path)
    assert quiet(scaled(np.ones(9)), {"a": [1, 2]}, directory=tmp_path)["result"].sum() == 27
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_sweep_resumes_on_another_kind_of_machine(tmp_path, monkeypatch):
    def function(key, a):
        return jax.lax.platform_dependent(1.0 * a, cpu=jnp.sin, default=jnp.cos)

    quiet(function, {"a": [1, 2]}, directory=tmp_path)
    lower = jax.stages.Traced.lower

    def lower_for_a_gpu(traced, lowering_platforms=None, **options):
        return lower(traced, lowering_platforms=lowering_platforms or ("cuda",), **options)

    monkeypatch.setattr(jax.stages.Traced, "lower", lower_for_a_gpu)
    resumed = quiet(function, {"a": [1, 2]}, directory=tmp_path)
    assert_allclose(resumed["result"].ravel(), np.sin([1, 2]), rtol=1e-6)


def test_a_second_writer_is_refused_and_the_first_finishes(tmp_path):
    has_started, may_finish = threading.Event(), threading.Event()

    def wait():
        has_started.set()
        may_finish.wait(60)

    def slow(key, a):
        io_callback(wait, None)
        return a

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(quiet, slow, {"a": [1, 2]}, directory=tmp_path)
        try:
            assert has_started.wait(60)
            with pytest.raises(ValueError, match="another sweep is writing"):
                quiet(slow, {"a": [1, 2]}, directory=tmp_path)
        finally:
            may_finish.set()
    assert (
        first.result()["result"].tolist() == Sweep.load(tmp_path)["result"].tolist() == [[1], [2]]
    )


def test_a_directory_of_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ValueError, match="holds other files"):
        quiet(product, {"a": [1]}, directory=tmp_path)


def test_format_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    shutil.copytree(Path(__file__).parent / "version-1", tmp_path, dirs_exist_ok=True)
    saved = Sweep.load(tmp_path)
    assert saved.axes["a"].tolist() == [2, 3]
    assert saved["powers"].tolist() == [[[1, 2, 4]], [[1, 3, 9]]]
    np.savez(tmp_path / "sweep.npz", version=2)
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        Sweep.load(tmp_path)


def test_frames_are_tidy():
    results = quiet(product, {"a": [2, 3]}, seeds=2)
    assert results.to_frame().to_dict("list") == {
        "a": [2, 2, 3, 3], "seed": [0, 1, 0, 1], "status": 4 * ["OK"], "twice": [4, 4, 6, 6],
    }  # fmt: skip
    long = results.to_frame("powers")
    assert_array_equal(long["powers"], long["a"] ** long["index_0"])
    with pytest.raises(ValueError, match="one shape"):
        results.to_frame("powers", "twice")
    with pytest.raises(KeyError, match="there are powers, status, twice"):
        results["thrice"]


def test_failed_runs_are_reported_beside_the_rest():
    source = pairs.listed(np.array([[1.0], [0.0]]), [(0, 1)])

    def fit(key, step_size):
        settings = {"loss": losses.squared, "epochs": 2, "steps": 50}
        return train(key, models.Linear(1), source, step_size=step_size, **settings)

    with pytest.warns(RuntimeWarning, match="1 of 3 runs ended with DIVERGED"):
        results = quiet(fit, {"step_size": [0.1, 99, -1]})
    assert results.to_frame()["status"].tolist() == ["OK", "DIVERGED", "BAD_INPUT"]
    assert results["model.weights"][0] == pytest.approx(1)
    with pytest.warns(RuntimeWarning, match="DIVERGED"):
        results = quiet(lambda key, a: {"log": jnp.log(a), "status": 0}, {"a": [1.0, -1.0]})
    assert results["status"].ravel().tolist() == [Status.OK, Status.DIVERGED]
    with pytest.raises(ValueError, match="calls train but returns no 'status'"):
        quiet(lambda key: jax.jit(fit)(key, 0.1).risk, {})


def test_half_precision_results_survive_saving(tmp_path):
    quiet(lambda key, a: a.astype(jnp.bfloat16), {"a": [1.5]}, directory=tmp_path)
    assert Sweep.load(tmp_path)["result"] == 1.5


def test_chunks_shrink_to_fit_the_memory(tmp_path):
    def megabyte(key):
        return jax.random.uniform(key, (250_000,))

    def chunks(name, **options):
        results = quiet(megabyte, {}, seeds=24, directory=tmp_path / name, **options)
        return results["result"], len(list((tmp_path / name).glob("chunk-*")))

    (whole, one), (parts, several) = chunks("large"), chunks("small", memory=1e7)
    assert 1 == one < several < 12
    assert_array_equal(parts, whole)
    with pytest.raises(ValueError, match="one run needs"):
        quiet(megabyte, {}, memory=1000)


@pytest.mark.parametrize(
    ("function", "grid", "message"),
    [
        (product, {"a": "hinge"}, "a must be a list of numbers"),
        (product, {"a": []}, "a must be a list of numbers"),
        (product, {"a": 1.0}, "a must be a list of numbers"),
        (product, {"a": [np.nan]}, "must not be NaN"),
        (product, {"a": [2**40]}, "must fit int32"),
        (product, {"seed": [1]}, "may not be named"),
        (product, dict.fromkeys("abcde", range(100)), "past the limit"),
        (lambda key, a: {"a": a}, {"a": [1]}, "share its name"),
        (lambda key, a: {"z": {"c": a}, "z.c": a}, {"a": [1]}, "the same name"),
        (lambda key, a: None, {"a": [1]}, "must return arrays"),
    ],
)
def test_bad_input_names_its_cause(function, grid, message):
    with pytest.raises(ValueError, match=message):
        quiet(function, grid)


def test_a_directory_knows_items_on_the_host_by_their_contents(tmp_path):
    def run(*rows):
        source = pairs.listed(pairs.on_host(np.array(rows)), [(0, 1)])

        def fit(key, step_size):
            return train(key, models.Linear(1), source, step_size=step_size, epochs=1, steps=1)

        return quiet(fit, {"step_size": [1, 4]}, directory=tmp_path)["model.weights"].ravel()

    assert run([1.0], [0.0]).tolist() == run([1.0], [0.0]).tolist() == [0.5, 2]
    with pytest.raises(ValueError, match="made by a different sweep"):
        run([1.0], [0.5])


@pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])
def test_a_generator_that_vmap_changes_is_refused(generator):
    with jax.default_prng_impl(generator):
        keys = jax.vmap(jax.random.key)(jnp.arange(2))
        assert jax.vmap(jax.random.uniform)(keys)[1] != jax.random.uniform(keys[1])
        with pytest.raises(ValueError, match="jax_default_prng_impl"):
            quiet(jax.random.uniform, {}, seeds=2)


def test_the_manuals_slurm_recipe_uses_every_gpu(monkeypatch):
    """By JAX's own reading of each task's environment, which connects to nothing."""
    from jax._src.clusters import ClusterEnv

    page = (Path(__file__).parents[2] / "docs" / "sweeps.md").read_text(encoding="utf-8")
    [line] = re.findall(r"^#SBATCH (.*)", page, re.M)
    asked = {name: int(value) for name, value in re.findall(r"--([\w-]+)=(\d+)", line)}
    tasks, used = asked["ntasks-per-node"], []
    for task in range(tasks):
        job = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": asked["nodes"] * tasks}
        for name, value in (job | {"PROCID": task, "LOCALID": task}).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        used += ClusterEnv.auto_detect_unset_distributed_params(*[None] * 4, "slurm", None)[3]
    assert used == list(range(asked["gpus-per-node"]))
    assert len(used) > 1
