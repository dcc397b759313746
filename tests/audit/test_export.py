"""The kept and the flagged rows are the input's own, whatever its format."""

import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner

from pacpair import workflows
from pacpair.cli import main

WRONG = [0, 3, 59]
SCORES = np.linspace(-3, 3, 60).round(2) + np.sign(np.arange(60) - 29.5)
ROWS = pd.DataFrame(
    {
        "id": [f"{k:03}" for k in range(60)],
        "note": ['=1+1; "Zoë",\n<script>alert(1)</script>', " spaced "] * 30,
        "label": ((SCORES > 0) ^ np.isin(range(60), WRONG)).astype(int),
        "score": SCORES,
    }
)
TEXT = {"dtype": str, "keep_default_na": False}
FORMATS = {
    "csv": (lambda p: ROWS.to_csv(p, index=False), lambda p: pd.read_csv(p, **TEXT)),
    "csv.gz": (lambda p: ROWS.to_csv(p, index=False), lambda p: pd.read_csv(p, **TEXT)),
    "tsv": (
        lambda p: ROWS.to_csv(p, sep="\t", encoding="utf-16", lineterminator="\r\n"),
        lambda p: pd.read_csv(p, sep="\t", encoding="utf-16", **TEXT),
    ),
    "txt": (
        lambda p: ROWS.to_csv(p, sep=";", decimal=",", encoding="cp1252", index=False),
        lambda p: pd.read_csv(p, sep=";", encoding="cp1252", **TEXT),
    ),
    "jsonl": (
        lambda p: ROWS.to_json(p, orient="records", lines=True),
        lambda p: pd.read_json(p, lines=True, dtype=False),
    ),
    "json": (
        lambda p: ROWS.to_json(p, orient="records", indent=1),
        lambda p: pd.DataFrame(json.loads(p.read_bytes())),
    ),
    "parquet": (ROWS.to_parquet, pd.read_parquet),
}


def audit(*files, out, status=0):
    arguments = ["audit", *files, "--out", out, "--score", "score", "--holdout", 0]
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize("ending", FORMATS)
def test_every_field_is_intact(tmp_path, ending):
    write, read = FORMATS[ending]
    write(file := tmp_path / f"rows.{ending}")
    before = file.read_bytes()
    assert "3 of 60 rows are worth checking" in audit(file, out=tmp_path / "out")
    whole = read(file)
    for name, part in (("kept", whole.drop(index=WRONG)), ("flagged", whole.loc[WRONG])):
        found = read(tmp_path / f"out/{name}.{ending}")
        pd.testing.assert_frame_equal(found, part.reset_index(drop=True))
    assert file.read_bytes() == before
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_a_workbook_keeps_its_titles_formats_and_text(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Export"], [], [*ROWS], *ROWS.to_numpy().tolist()]:
        book.active.append(row)
    for note, _, score in book.active["B4:D63"]:
        note.data_type, score.number_format = "s", "0.000"
    book.save(file := tmp_path / "rows.xlsx")
    audit(file, out=tmp_path / "out")
    sheet = openpyxl.load_workbook(tmp_path / "out/flagged.xlsx").active
    assert [*map(list, sheet.values)][2:] == [[*ROWS], *ROWS.loc[WRONG].to_numpy().tolist()]
    assert (sheet["A1"].value, sheet["B4"].data_type) == ("Export", "s")
    assert sheet["D4"].number_format == "0.000"


def test_titles_and_unlabelled_rows_stay_and_totals_and_repeated_headers_go(tmp_path):
    header, *lines = ROWS.drop(columns="note").to_csv(index=False).splitlines(keepends=True)
    head = ["\ufeffExport\n", header]
    (file := tmp_path / "a.csv").write_text(
        "".join([*head, *lines[:9], header, *lines[9:], "x,,1.5\n", "Total,,0\n", "Max,,4"]),
        "utf-8",
    )
    audit(file, out=tmp_path / "out")
    kept = [line for k, line in enumerate(lines) if k not in WRONG]
    assert (tmp_path / "out/kept.csv").read_text("utf-8") == "".join([*head, *kept, "x,,1.5\n"])


def test_a_side_file_of_group_sizes_follows_its_rows(tmp_path):
    order = np.random.default_rng(0).permutation(60)
    lines = [f"{label} 1:{score} # d\n" for label, score in ROWS[["label", "score"]].values[order]]
    (file := tmp_path / "a.txt").write_text("".join(lines))
    (tmp_path / "a.txt.query").write_text("20\n20\n20\n")
    workflows.audit(file, score=SCORES[order], holdout=0, out=tmp_path / "out")
    is_kept = ~np.isin(order, WRONG)
    assert (tmp_path / "out/kept.txt").read_text() == "".join(np.array(lines)[is_kept])
    sizes = np.loadtxt(tmp_path / "out/kept.txt.query")
    assert sizes.tolist() == is_kept.reshape(3, -1).sum(axis=1).tolist()


def test_several_files_are_numbered_and_no_input_is_replaced(tmp_path):
    ROWS[:30].to_csv(first := tmp_path / "a.csv", index=False)
    ROWS[30:].to_json(second := tmp_path / "b.jsonl.gz", orient="records", lines=True)
    audit(first, second, out=(out := tmp_path / "out"))
    assert json.loads(gzip.decompress((out / "flagged-2.jsonl.gz").read_bytes()))["id"] == "059"
    assert pd.read_csv(out / "flagged-1.csv")["id"].tolist() == WRONG[:2]
    assert "would replace" in audit(out / "kept-1.csv", out=out, status=2)
    audit(first, out=out)
    assert {path.name for path in out.glob("kept*")} == {"kept.csv"}
