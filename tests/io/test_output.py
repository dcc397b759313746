"""Results are written whole, and spreadsheets find no formula in them."""

import csv
import io
import os
from pathlib import Path

import pandas as pd
import pytest

from pacpair.io._output import as_csv, write_all

NEW = {"a": "new", "added": "new", "stale": None, "b": "new"}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    write_all(tmp_path, dict.fromkeys(["a", "b", "stale", "mine"], "old"))
    return tmp_path


def test_only_the_named_files_change(folder):
    write_all(folder, NEW)
    assert contents(folder) == {"a": "new", "added": "new", "b": "new", "mine": "old"}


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


def test_formulas_are_marked_as_text_and_nothing_else_changes():
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1"]
    plain = ["-1", "+1", "007", "NA", "<script>", 'a,"b"\nc']
    text = as_csv(pd.DataFrame({"name": [*formulas, *plain, "a\r=1"], "score": -1.5}))
    rows = list(csv.reader(io.StringIO(text, newline="")))[1:]
    assert [name for name, _ in rows] == [*(f"'{f}" for f in formulas), *plain, "a\n=1"]
    assert {score for _, score in rows} == {"-1.5"}
