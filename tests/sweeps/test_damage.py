"""A sweep's directory gives the numbers that were computed, or says why it cannot."""

import functools
import shutil
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

from pacpair import sweeps
from pacpair.sweeps import Sweep

sweep = functools.partial(sweeps.sweep, progress=False)

VERSION_1 = Path(__file__).parent / "version-1"
RELEASE_0_2_0 = Path(__file__).parents[1] / "releases" / "0.2.0" / "sweep"
CHUNK = "chunk-000000000.npz"
GRID = {"a": [2, 3]}


def twice(key, a):
    return 2 * a


def numbers(results):
    return {name: array.tolist() for name, array in (results.axes | results.arrays).items()}


def hide_the_last_arrays(content):
    """One bit, in the length of the comment on the first entry of the zip file's directory."""
    damaged = bytearray(content)
    damaged[content.index(b"PK\x01\x02") + 33] ^= 0x10
    return bytes(damaged)


@pytest.mark.parametrize("name", [CHUNK, "sweep.npz"])
@pytest.mark.parametrize("stride", [41, pytest.param(3, marks=pytest.mark.slow)])
def test_no_flipped_bit_changes_the_numbers_of_release_0_1_0(tmp_path, name, stride):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    expected, content, errors = numbers(Sweep.load(tmp_path)), (tmp_path / name).read_bytes(), []
    for bit in range(0, 8 * len(content), stride):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        (tmp_path / name).write_bytes(damaged)
        try:
            assert numbers(Sweep.load(tmp_path)) == expected, bit  # a date, say, may change
        except ValueError as error:
            errors.append(str(error))
    assert errors
    assert all(name in error and "damaged" in error for error in errors)


@pytest.mark.parametrize("damage", [hide_the_last_arrays, lambda content: content[:100]])
def test_a_damaged_chunk_is_kept_aside_and_computed_again(tmp_path, damage):
    sweep(twice, GRID, directory=tmp_path)
    (tmp_path / "chunk-notes.npz").write_text("mine")
    (tmp_path / CHUNK).write_bytes(damaged := damage((tmp_path / CHUNK).read_bytes()))
    with pytest.raises(ValueError, match=f"holds 0 of 2 runs; {CHUNK} is damaged; call `sweep`"):
        Sweep.load(tmp_path)
    with pytest.warns(UserWarning, match=f"{CHUNK} is damaged.*computed again"):
        assert sweep(twice, GRID, directory=tmp_path)["result"].tolist() == [[4], [6]]
    assert Sweep.load(tmp_path)["result"].tolist() == [[4], [6]]
    assert (tmp_path / f"{CHUNK}.rejected-1").read_bytes() == damaged
    assert (tmp_path / "chunk-notes.npz").read_text() == "mine"


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_an_unfinished_sweep_of_release_0_2_0_gives_its_runs_and_nan_for_the_rest(tmp_path, lose):
    shutil.copytree(RELEASE_0_2_0, tmp_path, dirs_exist_ok=True)
    lose(tmp_path / "chunk-000000002.npz")
    with pytest.warns(UserWarning, match="holds 6 of 8 runs"):
        part = Sweep.load(tmp_path)
    for name, expected in Sweep.load(RELEASE_0_2_0).arrays.items():
        expected = expected.astype(float)
        expected[0, 1] = np.nan
        np.testing.assert_array_equal(part[name], expected)
    assert part.to_frame()["status"].tolist() == 2 * ["OK"] + 2 * ["MISSING"] + 4 * ["OK"]
    assert part.to_frame("powers").query("status == 'MISSING'")["powers"].isna().sum() == 4


def test_a_missing_integer_of_release_0_1_0_does_not_look_like_a_result(tmp_path):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    with np.load(tmp_path / CHUNK) as chunk:
        first_run = {name: array[:1] for name, array in chunk.items()}
    np.savez(tmp_path / CHUNK, **first_run)
    with pytest.warns(UserWarning, match="holds 1 of 2 runs"):
        part = Sweep.load(tmp_path)
    np.testing.assert_array_equal(part["powers"][:, 0], [[1, 2, 4], 3 * [np.nan]])
    np.testing.assert_array_equal(part["status"][:, 0], [0, np.nan])


def test_a_chunk_of_another_sweep_is_computed_again(tmp_path):
    mine, other = tmp_path / "mine", tmp_path / "other"
    sweep(twice, GRID, directory=mine)
    sweep(twice, {"a": [5, 6]}, directory=other)
    for source in (other, VERSION_1):
        shutil.copy(source / CHUNK, mine)
        with pytest.warns(UserWarning, match="belongs to another sweep"):
            assert sweep(twice, GRID, directory=mine)["result"].tolist() == [[4], [6]]


@pytest.mark.parametrize("runs", [[1], [1, 2]])
def test_a_chunk_that_does_not_fit_a_directory_of_release_0_1_0_is_left_out(tmp_path, runs):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    with np.load(tmp_path / CHUNK) as chunk:
        zeros = {name: 0 * array for name, array in chunk.items()}
    np.savez(tmp_path / "chunk-000000001.npz", **zeros | {"runs": runs})
    assert numbers(Sweep.load(tmp_path)) == numbers(Sweep.load(VERSION_1))


def test_a_changed_callback_is_refused_and_an_unchanged_one_is_not(tmp_path):
    table = np.array([0, 0, 20, 30], np.float32)

    @jax.jit
    def look_up(key, a):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return jax.pure_callback(lambda a: table[a], shape, a, vmap_method="expand_dims")

    sweep(look_up, GRID, directory=tmp_path)
    with pytest.warns(UserWarning, match="computed again and compared"):
        assert sweep(look_up, GRID, directory=tmp_path)["result"].tolist() == [[20], [30]]
    table[3] = 31
    with (
        pytest.warns(UserWarning, match="callback"),
        pytest.raises(ValueError, match="its callback now gives another 'result'"),
    ):
        sweep(look_up, GRID, directory=tmp_path)
    assert Sweep.load(tmp_path)["result"].tolist() == [[20], [30]]


def test_a_callback_that_only_logs_does_not_stop_resuming(tmp_path):
    log = []

    def logged(key, a):
        io_callback(log.append, None, a)
        return a

    sweep(logged, GRID, directory=tmp_path)
    with warnings.catch_warnings(action="error"):
        sweep(logged, GRID, directory=tmp_path)
    assert sorted(map(int, log)) == [2, 3]
