"""A single file is written whole, and spreadsheets find no formula in a table.

tests/workflows/test_output_folder.py has the folders of results.
"""

import csv
import errno
import io
import itertools
import os

import numpy as np
import pandas as pd
import pytest

from pacpair._apps._output import as_csv, write_file


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_full_disk_leaves_a_file_as_it_was(tmp_path, monkeypatch, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_file(tmp_path / "model.json", "old")
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match="No space"):
        write_file(tmp_path / "model.json", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model.json": "old"}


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


def test_numbers_and_blanks_read_back_exactly_under_any_index():
    rng = np.random.default_rng(0)
    floats = np.append(rng.normal(size=97) * 10.0 ** rng.integers(-9, 20, 97), [1, np.nan, -np.inf])
    words = ["plain", "a,b", 'say "hi"', "two\nlines", None]
    columns = {"float": floats, "rank": pd.array([1, None] * 50, "Int64"), "text": words * 20}
    table = pd.DataFrame(columns).assign(flag=floats > 0)
    text = io.StringIO(as_csv(table.set_axis([7] * 100)))
    found = pd.read_csv(text, dtype={"float": object, "rank": "Int64"}).astype({"float": float})
    assert found["text"].fillna("").tolist() == table["text"].fillna("").tolist()
    assert found.drop(columns="text").equals(table.drop(columns="text"))
    assert as_csv(table[:0]) == "float,rank,text,flag\n"
