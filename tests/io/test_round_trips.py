"""Random tables come back from every format, and damage gives a result or a clear error."""

import bz2
import csv
import functools
import gzip
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from pacpair._apps.tables import (
    Roles,
    Spellings,
    VoteColumns,
    _limits,
    read_dataset,
    read_table,
    read_votes,
)
from pacpair._apps.tables._dates import read_days

NAMES = ["Ash", "NA", "007", "São Tomé", "Fizz™", "O'Neil", 'a "b"', "x, y; z", "two\nlines", "5 €"]


def random_table(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(12, 40)
    reals = rng.normal(size=count) * 10.0 ** rng.integers(-3, 6)
    columns = {
        "left": rng.choice(NAMES, count),
        "right": rng.choice(["3.1", "3.10", "4.0"], count),
        "winner": rng.choice(["left", "right", "tie"], count),
        "real": np.where(rng.random(count) < 0.2, np.nan, reals.round(7)),
        "whole": rng.integers(-9999, 9999, count),
        "flag": rng.random(count) < 0.5,
        "day": pd.to_datetime(rng.integers(20_000, size=count), unit="D"),
        "label": np.arange(count) % 2,
    }
    return pd.DataFrame(columns).iloc[:, rng.permutation(len(columns))]


def delimited(**dialect):
    return lambda frame, path: frame.to_csv(path, index=False, **dialect)


def packed(compress):
    return lambda frame, path: path.write_bytes(compress(frame.to_csv(index=False).encode()))


def as_json(**style):
    return lambda frame, path: frame.to_json(path, orient="records", date_format="iso", **style)


def as_arff(frame, path):
    kinds = {"winner": "{left,right,tie}", "day": "date yyyy-MM-dd", "real": "REAL"}
    head = "".join(f"@attribute '{name}' {kinds.get(name, 'string')}\n" for name in frame)
    style = {"quotechar": "'", "escapechar": "\\", "doublequote": False, "na_rep": "?"}
    rows = frame.to_csv(index=False, header=False, quoting=csv.QUOTE_NONNUMERIC, **style)
    path.write_text(f"% made up\n@RELATION r\n{head}@DATA\n{rows}", "utf-8")


WRITERS = {
    "plain.csv": delimited(),
    "quoted.csv": delimited(quoting=csv.QUOTE_ALL, encoding="utf-8-sig"),
    "european.csv": delimited(sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"),
    "tabs.txt": delimited(sep="\t", encoding="utf-16", na_rep="NA"),
    "bars.txt": delimited(sep="|"),
    "backslashes.csv": delimited(quoting=csv.QUOTE_NONNUMERIC, doublequote=False, escapechar="\\"),
    "spaces.txt": delimited(sep=" ", na_rep="?"),
    "a.csv.gz": packed(gzip.compress),
    "a.csv.bz2": packed(bz2.compress),
    "a.csv.xz": packed(lzma.compress),
    "a.csv.zst": packed(lambda data: pa.compress(data, "zstd", asbytes=True)),
    "a.csv.zip": delimited(),
    "a.jsonl.gz": as_json(lines=True),
    "a.json": as_json(force_ascii=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "a.arff": as_arff,
}


@pytest.mark.parametrize("name", WRITERS)
def test_random_tables_come_back(tmp_path, name):
    for seed in range(3):
        frame = random_table([seed, *name.encode()])
        frame = frame.replace("two\nlines", "one") if name == "a.arff" else frame
        WRITERS[name](frame, tmp_path / name)
        table = read_table([tmp_path / name])
        assert table.columns == [*frame]
        for column in ("left", "right", "winner"):
            assert table.text(column).tolist() == frame[column].tolist()
        for column in ("real", "whole", "flag"):
            np.testing.assert_allclose(table.numbers(column), frame[column] * 1.0, rtol=1e-14)
        days = (frame["day"] - pd.Timestamp(0)).dt.days
        assert read_days(table, "day", None)[0].tolist() == days.tolist()
        if name.endswith((".csv", ".txt")):
            heights = 1 + frame["left"].str.count("\n")
            assert table.lines.tolist() == (2 + heights.cumsum() - heights).tolist()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("trials", [4, pytest.param(60, marks=pytest.mark.slow)])
def test_damage_gives_a_result_or_an_error_that_names_the_file(tmp_path, name, trials):
    rng, path = np.random.default_rng([trials, *name.encode()]), tmp_path / name
    WRITERS[name](random_table(0).replace("two\nlines", "one")[:12], path)
    whole, errors = path.read_bytes(), []
    for trial in range(trials):
        at, noise = rng.integers(len(whole)), rng.bytes(rng.integers(1, 4))
        mark = bytes([rng.choice(list(b'",;\n\0{[\\'))])
        rest = [b"", noise + whole[at + len(noise) :], whole[at + 9 :], mark + whole[at:]]
        path.write_bytes(whole[:at] + rest[trial % 4])
        read = functools.cache(lambda: read_table([path]))
        for interpret in (
            lambda table: read_dataset(table, Roles(label="label"), 0.25, 0).training.y,
            lambda table: read_votes(table, VoteColumns(), Spellings()).y,
        ):
            try:
                assert np.isfinite(interpret(read())).all()
            except ValueError as error:
                errors.append(str(error))
    assert [error for error in errors if not error.startswith(str(path))] == []


def test_a_word_far_down_keeps_a_column_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n" + "1.50,2.5\n" * 5000 + "\nlow,3.5\n")
    table = read_table([path])
    assert (table.cells["x"].is_text, table.cells["y"].is_number) == (True, True)
    assert table.text("x").tolist() == ["1.50"] * 5000 + ["low"]
    with pytest.raises(ValueError, match="line 5003, column 'x': 'low'"):
        table.numbers("x")


@pytest.mark.parametrize("name", ["−1", "Fizz™", "€", "É", "日本"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, name):
    (path := tmp_path / "a.csv").write_text(f"name,x\nplain,1\n{name},2\n", "utf-8")
    assert read_table([path]).text("name")[1] == name


def test_limits_are_checked_before_the_work(tmp_path, monkeypatch):
    """Some of the files end in a fault, which a reader that went on would report instead."""
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD9"] = "x"
    book.save(tmp_path / "far.xlsx")
    keys = "".join(json.dumps({k: 1}) + "\n" for k in range(10_100))
    (tmp_path / "keys.jsonl").write_text(keys + "not JSON")
    (tmp_path / "line.csv").write_text("1," * 2**20)
    for name in ("far.xlsx", "keys.jsonl", "line.csv"):
        with pytest.raises(ValueError, match="columns are past the limit of 10,000"):
            read_table([tmp_path / name])
    monkeypatch.setattr(_limits, "MOST_CELLS", 1000)
    (tmp_path / "long.csv").write_text("a,b\n" + "1,2\n" * 501 + "ragged\n")
    with pytest.raises(ValueError, match="501 rows of 2 values are past the limit"):
        read_table([tmp_path / "long.csv"])
    monkeypatch.setattr(_limits, "LARGEST_FILE", 10_000)
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(10_001)))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet", bytes(10_001))
    for name in ("a.gz", "a.xlsx"):
        with pytest.raises(ValueError, match="10,001 bytes are past the limit"):
            read_table([tmp_path / name])


@pytest.mark.parametrize("longest", [1, 3 * 2**20])
def test_rows_keep_their_lines_throughout_a_file_of_several_megabytes(tmp_path, longest):
    rows = [f'{k},"two\nlines {"x" * 100}"{"," * (k % 7 == 6)}\n' for k in range(20_000)]
    (path := tmp_path / "a.csv").write_text(f"n,text\n{''.join(rows)}20000,{'x' * longest}\n")
    table = read_table([path])
    assert table.lines.tolist() == (2 + 2 * table.numbers("n")).tolist() == [*range(2, 40_003, 2)]
    assert len(table.written("text").iloc[-1]) == longest
