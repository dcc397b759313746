"""Results are written whole, and spreadsheets find no formula in them."""

import csv
import io
import itertools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pacpair._apps import _swap
from pacpair._apps.tables._output import as_csv, write_all

NEW = {"a": "new", "added": "new", "stale": None, "b": "new"}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    write_all(tmp_path, dict.fromkeys(["a", "b", "stale", "mine"], "old"))
    return tmp_path


def unsupported(*_):
    raise OSError("not supported")


@pytest.fixture(params=["links", "no links"])
def file_system(request, monkeypatch):
    if request.param == "no links":
        monkeypatch.setattr(Path, "symlink_to", unsupported)
        monkeypatch.setattr(Path, "hardlink_to", unsupported)


@pytest.mark.usefixtures("file_system")
def test_only_the_named_files_change(folder):
    write_all(folder, NEW)
    assert contents(folder) == {"a": "new", "added": "new", "b": "new", "mine": "old"}
    assert not any(path.is_symlink() for path in folder.iterdir())


@pytest.mark.usefixtures("file_system")
@pytest.mark.parametrize("failure", [KeyboardInterrupt, PermissionError])
@pytest.mark.parametrize("step", [(os, "fsync"), (Path, "replace")], ids=["writing", "renaming"])
def test_a_failure_at_the_last_file_leaves_the_earlier_results(folder, monkeypatch, step, failure):
    before, real, calls = contents(folder), getattr(*step), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise failure
        return real(*arguments)

    monkeypatch.setattr(*step, failing)
    with pytest.raises(failure):
        write_all(folder, NEW)
    assert contents(folder) == before


def test_a_kill_at_any_step_leaves_one_whole_set_and_the_next_run_tidies_up(
    folder, tmp_path_factory, monkeypatch
):
    """A copy of the folder before each call to the system is what a kill there would leave."""
    before, copies, remains = contents(folder), tmp_path_factory.mktemp("kills"), []

    def copying(real):
        def call(*arguments, **options):
            with monkeypatch.context() as pause:
                for name, each in reals.items():
                    pause.setattr(os, name, each)
                remains.append(shutil.copytree(folder, copies / str(len(remains)), symlinks=True))
            return real(*arguments, **options)

        return call

    names = ("mkdir", "fsync", "link", "symlink", "replace", "unlink", "rmdir")
    reals = {name: getattr(os, name) for name in names}
    with monkeypatch.context() as patch:
        for name, real in reals.items():
            patch.setattr(os, name, copying(real))
        write_all(folder, NEW)
    after, seen = contents(folder), []
    for left in remains:
        seen.append({path.name: path.read_text() for path in left.iterdir() if path.is_file()})
        write_all(left, {"next": "run"})
        assert contents(left) == seen[-1] | {"next": "run"}
        assert not any(path.is_symlink() for path in left.iterdir())
    assert [state for state, _ in itertools.groupby(seen)] == [before, after]


@pytest.mark.parametrize("has_locks", [True, False])
def test_writers_take_turns(tmp_path, monkeypatch, has_locks):
    if not has_locks:
        monkeypatch.setitem(sys.modules, "fcntl", None)

    def write(number):
        write_all(tmp_path, dict.fromkeys("abcdef", str(number)))
        with _swap.take_turn(tmp_path):
            return {(tmp_path / name).read_text() for name in "abcdef"}

    with ThreadPoolExecutor(4) as pool:
        assert [len(found) for found in pool.map(write, range(12))] == [1] * 12
    assert sorted(contents(tmp_path)) == [*"abcdef"]


def test_a_folder_that_stays_locked_is_an_error(folder, monkeypatch):
    monkeypatch.setattr(_swap, "_PATIENCE", 0)
    before = contents(folder)
    with _swap.take_turn(folder), pytest.raises(TimeoutError, match="another program"):
        write_all(folder, NEW)
    assert contents(folder) == before


def test_only_the_hidden_folders_of_killed_runs_are_removed(tmp_path):
    killed = ".pacpair-k3x_9qzt/new/model.json"
    mine = [".pacpair-settings/notes", ".pacpair-backup/old/model.json", ".pacpair-12345678"]
    for name in (killed, *mine):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    write_all(tmp_path, NEW)
    assert not (tmp_path / killed).parents[1].exists()
    assert all((tmp_path / name).exists() for name in mine)


FORMULAS = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "＝1+1", "＋A1", "－A1", "＠A1", "\u3000=1"]
INSIDE = {
    "a;=1+1": "a;'=1+1",
    "a; ＝1;@b": "a; '＝1;'@b",
    'a;"=1': "a;\"'=1",
    "a\t+A1": "a\t'+A1",
    "\t=1": "'\t'=1",
    "a\r=1": "a\n'=1",
    "a\r\nb": "a\nb",
}
PLAIN = ["-1", "+1.5e3", "-1,000.5", "007", "NA", "<script>", 'a,"b"\nc', "a;b=c", "a-b", "Zoë"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_are_marked_as_text_and_nothing_else_changes(dtype):
    expected = {cell: f"'{cell}" for cell in FORMULAS} | INSIDE | {cell: cell for cell in PLAIN}
    text = as_csv(pd.DataFrame({"=name": pd.Series([*expected], dtype=dtype), "score": -1.5}))
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    assert header == ["'=name", "score"]
    assert rows == [[cell, "-1.5"] for cell in expected.values()]


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_begins_a_formula_whatever_separates_the_cells(separator):
    names = ["".join(parts) + "1+1" for parts in itertools.product('a,;\t\r" =＝', repeat=3)]
    text = as_csv(pd.DataFrame({"line": 1, "name": names}))
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(("=", "＝"))]


def test_csv_is_what_pandas_writes_where_there_is_no_formula():
    rng = np.random.default_rng(0)
    edges = [0.0, -0.0, 1.0, 1e-4, 9.9e-5, 999_999.5, 1e6, 1e16, np.nan, np.inf, -np.inf]
    floats = np.append(rng.normal(size=489) * 10.0 ** rng.integers(-9, 20, 489), edges)
    words = ["plain", "a,b", 'say "hi"', "two\nlines", " spaced ", "", None, "é"]
    table = pd.DataFrame(
        {
            "float": floats,
            "rounded, too": floats.round(6),
            "single": floats.astype(np.float32),
            "whole": rng.integers(-(10**12), 10**12, 500),
            "rank": pd.array([1, None] * 250, "Int64"),
            "flag": floats > 0,
            "text": rng.choice(np.array(words, object), 500),
        }
    )
    for part in (table, table[:0], table[["text"]]):
        assert as_csv(part) == part.to_csv(index=False, lineterminator="\n")
