"""The commands' cache of compiled code may cost time, and nothing else."""

import os
import stat
import subprocess
import sys
import warnings

import pandas as pd
import platformdirs
import pytest

from pacpair import workflows
from pacpair.cli._cache import keeping_compiled_code
from pacpair.estimators import Leaderboard

# Prints a result, and how many programs came from the cache. With an argument, no file can grow
# past 200 bytes, as on a disk that fills up.
PROGRAM = """
import resource, sys
from pacpair.cli._cache import keeping_compiled_code
with keeping_compiled_code():
    import jax, numpy as np
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    if sys.argv[1:]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
    print(jax.jit(lambda x: (x**2).sum())(np.arange(4)))
    print(events.count("/jax/compilation_cache/cache_hits"))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("PACPAIR_NO_CACHE", "JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE"):
        monkeypatch.delenv(name, raising=False)
    return platformdirs.user_cache_path("pacpair") / "compiled"


def hits_in_a_new_process(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    result, hits = map(int, done.stdout.split())
    assert result == 14
    return hits


def folder_given_to_jax():
    with keeping_compiled_code():
        return os.environ.get("JAX_COMPILATION_CACHE_DIR")


@pytest.mark.slow
def test_code_is_reused_and_damaged_code_is_compiled_again(folder):
    assert [hits_in_a_new_process(), hits_in_a_new_process()] == [0, 1]
    (entry,) = folder.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:-20] + bytes(20))
    assert [hits_in_a_new_process(), hits_in_a_new_process()] == [0, 1]


def test_the_folder_is_private_and_the_environment_is_restored(folder):
    before = dict(os.environ)
    assert folder_given_to_jax() == str(folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert dict(os.environ) == before


def test_code_that_others_could_have_written_is_not_run(folder):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    assert folder_given_to_jax() is None


def test_it_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv("PACPAIR_NO_CACHE", "1")
    assert folder_given_to_jax() is None
    assert not folder.exists()


def test_the_users_own_cache_is_left_alone(folder, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "mine")
    assert folder_given_to_jax() == os.environ["JAX_COMPILATION_CACHE_DIR"] == "mine"
    assert not folder.exists()


def test_a_folder_that_cannot_be_made_means_no_cache(folder):
    folder.parent.parent.mkdir(parents=True)
    folder.parent.write_text("a file is in the way")
    assert folder_given_to_jax() is None


@pytest.mark.slow
def test_a_full_disk_leaves_no_bad_entry(folder):
    assert hits_in_a_new_process("full") == 0
    assert not list(folder.glob("*-cache"))
    assert [hits_in_a_new_process(), hits_in_a_new_process()] == [0, 1]


@pytest.mark.slow
def test_an_entry_that_a_kill_cut_short_does_not_block_others(folder):
    folder.mkdir(mode=0o700, parents=True)
    (folder / "another-cache").write_bytes(b"co")
    # Some releases of JAX stumble on it in the first run, and so cache nothing until the second.
    first, _, third = (hits_in_a_new_process() for _ in range(3))
    assert (first, third) == (0, 1)


@pytest.mark.slow
def test_old_entries_go_when_it_is_full(folder):
    folder.mkdir(mode=0o700, parents=True)
    with (folder / "old-cache").open("wb") as entry:
        entry.truncate(100_000_000)
    (folder / "old-atime").write_bytes(bytes(8))
    assert [hits_in_a_new_process(), hits_in_a_new_process()] == [0, 1]
    assert not (folder / "old-cache").exists()


def test_trouble_during_training_empties_the_cache_and_is_not_reported(folder, monkeypatch):
    def fit(*arguments, real=Leaderboard.fit, **options):
        (folder / "cut-cache").write_bytes(b"co")
        warnings.warn("Error writing persistent compilation cache entry", stacklevel=1)
        return real(*arguments, **options)

    monkeypatch.setattr(Leaderboard, "fit", fit)
    votes = pd.DataFrame({"winner": [*"aab"], "loser": [*"bba"]})
    with pytest.warns(UserWarning) as shown, keeping_compiled_code():  # noqa: PT030, PT031
        result = workflows.rate(votes)
        warnings.warn("any other", stacklevel=1)
    assert not list(folder.iterdir())
    assert not result.summary["warnings"]
    assert [str(each.message) for each in shown] == ["any other"]
