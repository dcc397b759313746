"""Files as people save them give the table of the clean file, or a message that says why not."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from pacpair._apps.tables import _limits
from pacpair._apps.tables.formats._files import Dialect, read_table

NAMES = ["Curaçao", "NA", "007", "São Tomé", "O'Neil"] * 2
PRICES = [1234.5, -0.25, 3.0, np.nan, 0.001] * 2
CLEAN = (
    "name,price,label\n" + "Curaçao,1234.5,1\nNA,-0.25,0\n007,3,1\nSão Tomé,,0\nO'Neil,1e-3,1\n" * 2
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = CLEAN.replace("São Tomé,", '"São Tomé",NA').replace(",", "   ").replace("\n", " \n")
HEADER, _, BODY = CLEAN.partition("\n")


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", **dialect):
        (path := tmp_path / name).write_bytes(content.encode() if type(content) is str else content)
        return read_table([path], Dialect(**dialect))

    return read


def assert_clean(table):
    name, price, label = table.columns
    assert table.text(name).tolist() == NAMES
    np.testing.assert_array_equal(table.numbers(price), PRICES)
    assert table.numbers(label).tolist() == [1, 0, 1, 0, 1] * 2


SAVED = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5"),
    "thousands spaces": EUROPEAN.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-0", "−0"),
    "missing as a word": CLEAN.replace(",,", ",n/a,"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": SPACED,
    "stray spaces": CLEAN.replace(",", " , "),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "European Excel": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ç", "c\u0327"),
    "NUL padding": CLEAN.replace("007", "007\0\0"),
    "empty rows": "\n" + CLEAN.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n",
    "title": "Prices, as of May\n\n" + CLEAN,
    "spaces and a title": "Prices as of last May\n" + SPACED,
    "padded title": "Prices;;\nExported;2024;\n" + EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,2474.5,6\n",
    "no header": BODY,
    "title and no header": "Prices\n" + BODY,
    "no header, decimal commas": EUROPEAN.partition("\n")[2],
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_table(read, way):
    table = read(SAVED[way])
    assert_clean(table)
    assert table.columns == (["1", "2", "3"] if "no header" in way else HEADER.split(","))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Müller", "Åland", "5 €", "l’été", "ÉCOLE", "Peña", "ß"])
def test_one_accent_in_a_long_file_is_decoded(read, name, encoding):
    text = "name,x\n" + "plain,1.5\n" * 777 + f"{name},2\n" + "plain,1.5\n" * 2000
    assert read(text.encode(encoding)).text("name")[777] == name


def test_typed_formats_give_the_clean_table(read, tmp_path):
    frame = pd.DataFrame({"name": NAMES, "price": PRICES, "label": [1, 0, 1, 0, 1] * 2})
    frame.set_axis(range(0, 30, 3)).sample(frac=1).sort_index().to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    assert_clean(read_table([tmp_path / "a.parquet"]))
    assert_clean(sheet := read_table([tmp_path / "a.XLSX"]))
    assert sheet.locations()["line"].tolist() == list(range(4, 14))
    assert_clean(read(frame.to_json(orient="records", lines=True), "a.jsonl"))
    assert_clean(read(frame.to_json(orient="records", indent=2), "a.json"))


def test_json_rows_may_lack_keys_and_nest(read):
    rows = [{"a": 1}, {"b": "x", "talk": [{"role": "user"}]}, {"b": None, "a": 2.5}]
    table = read("\n".join(map(json.dumps, rows)), "a.jsonl")
    np.testing.assert_array_equal(table.numbers("a"), [1, np.nan, 2.5])
    assert table.text("b").tolist() == ["", "x", ""]


def test_the_longest_sheet_is_read_unless_one_is_named(tmp_path):
    book = openpyxl.Workbook()
    for sheet, count in ((book.active, 1), (book.create_sheet("Data"), 3)):
        for row in [["x", "y"]] + [[count, 1.5]] * count:
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert len(table := read_table([path])) == 3
    assert "'Data'; see `sheet`" in table.notes[0]
    assert len(read_table([path], Dialect(sheet=["sheet"]))) == 1
    both = read_table([path], Dialect(sheet=["Data", "Sheet", "data"]))
    assert both.locations()["file"].tolist() == [f"{path} (Data)"] * 3 + [f"{path} (Sheet)"]
    with pytest.raises(ValueError, match="no sheet 'Date'; it has 'Sheet', 'Data'"):
        read_table([path], Dialect(sheet=["Date"]))


def test_lines_count_titles_blanks_and_breaks_inside_cells(read):
    table = read('Title\n\nname,x,y\n"two\nlines",1,1\n\nb,2,1\n')
    assert table.locations()["line"].tolist() == [4, 7]


def test_pandas_default_header_is_a_header(read):
    assert len(read("0,1,2,3\n1,0.5,2,3\n-1,0.25,2,3\n")) == 2


def test_columns_match_in_any_case_and_spacing(read):
    table = read(" Home Team ,PRICE\na,1\n")
    assert table.column("home_team") == "Home Team"
    with pytest.raises(ValueError, match="no column 'prize'; the nearest: 'PRICE'"):
        table.column("prize")


@pytest.mark.parametrize(
    ("content", "message", "dialect", "value"),
    [
        ("y;x\n1;1.234\n", "'1.234' may be .*`decimal=','`", {"decimal": ","}, 1234),
        ("y\tx\n1\t1,234\n", "'1,234' may be .*`decimal=','`", {"decimal": ","}, 1.234),
        ("y,x,2020,2021,2022\n1,2,3,4,5\n", "give `header=1`", {"header": 1}, 2),
        ("y~x\n1~2\n", "no column 'x'", {"separator": "~"}, 2),
        ("y,x\nЃ,2\n".encode("cp1251"), "see `encoding`", {"encoding": "cp1251"}, 2),
    ],
)
def test_a_flag_settles_each_ambiguity(read, content, message, dialect, value):
    def first_x(**dialect):
        table = read(content, **dialect)
        return table.numbers(table.column("x"))[0]

    with pytest.raises(ValueError, match=message):
        first_x()
    assert first_x(**dialect) == value


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "the file is empty"),
        ("a.csv", "\n \n", "the file is empty"),
        ("a.csv", "a,b\n", "no rows of data"),
        ("a.csv", "a,b,c\n1,2,3\n1,2\n4,5,6\n", "line 3: a ragged row, with 2 fields"),
        ("a.csv", "a,b,c\n1,2,3\n4,5,6\n1,2,3,4\n", "line 4: a ragged row, with 4 fields"),
        ("a.csv", 'a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is out of place"),
        ("a.csv", "a,A \n1,2\n", "two columns are named 'A'"),
        ("a.csv", "1," * 10_000 + "1\n", "10,001 columns are past the limit"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "line 2, character 6: this is not JSON"),
        ("a.jsonl", '{"a": 1}\n3\n', "line 2: a row must be an object"),
        ("a.jsonl", "{}", "no rows of data"),
        ("a.svm", "1:0.5 1:1\n", "line 1: '1:0.5' is not a label"),
        ("a.xlsx", "a,b\n1,2\n", "not a readable Excel workbook"),
        ("a.parquet", "PAR1 and no more", "not a readable Parquet file"),
        ("a.xls", "x", "save as CSV or .xlsx"),
        ("a.svm", "1 1:1\n0 1000000000000:1\n", "line 2: the index 1,000,000,000,000 is past"),
        ("a.svm", "1 1:1\n0 1:1 2:high\n", "line 2: '2:high' is not an svmlight feature"),
        ("a.svm", "1 1:1\n0 2:1 2:3\n", "line 2: a feature's index appears twice"),
        ("a.svm", "1 1:1\n0 2:1e999\n", "line 2: a value is too large"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_refused(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_limits_hold(read, monkeypatch):
    monkeypatch.setattr(_limits, "MOST_CELLS", 29)
    with pytest.raises(ValueError, match="past the limit of 29 values"):
        read(CLEAN)
    monkeypatch.setattr(_limits, "LARGEST_FILE", 99)
    with pytest.raises(ValueError, match="bytes are past the limit of 99"):
        read(CLEAN)


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_agrees_with_scikit_learn(tmp_path, zero_based):
    rng, path = np.random.default_rng(0), tmp_path / "rows"
    x = rng.normal(size=(40, 6)) * (rng.random((40, 6)) < 0.4)
    y, qid = rng.integers(3, size=40), np.arange(40) // 5
    dump_svmlight_file(x, y, str(path), query_id=qid, zero_based=zero_based, comment="made up")
    expected = load_svmlight_file(path, zero_based=True)[0].toarray()
    table = read_table([path])
    np.testing.assert_array_equal(table.sparse[:, : expected.shape[1]].toarray(), expected)
    assert (table.numbers("label") == y).all()
    assert (table.numbers("qid") == qid).all()


def test_letor_comments_give_ids_and_indices_come_in_any_order(read):
    table = read("2 qid:a 3:1 1:2 #docid = GX-1 inc = 1\n0\tqid:a\t1:5 # docid=GX-2\n", "a.txt")
    assert table.text("id").tolist() == ["GX-1", "GX-2"]
    assert table.sparse[:, :4].toarray().tolist() == [[0, 2, 0, 1], [0, 5, 0, 0]]


def test_side_files_give_groups_that_stay_apart(tmp_path):
    for path in (paths := [tmp_path / "a", tmp_path / "b"]):
        path.write_text("1 1:1\n0 1:2\n1 1:3\n")
        (side := path.with_suffix(".query")).write_text("2\r\n1\r\n")
    assert pd.factorize(read_table(paths).text("qid"))[0].tolist() == [0, 0, 1, 2, 2, 3]
    side.write_text("2\n2\n")
    with pytest.raises(ValueError, match="its groups hold 4 rows, but there are 3"):
        read_table(paths)


def test_several_tables_join_by_column_name(tmp_path):
    a, b, c = (tmp_path / f"{name}.csv" for name in "abc")
    a.write_text("x,y\n1,2\n")
    b.write_text("Y;X\n4;3\n")
    c.write_text("x,z\n1,2\n")
    table = read_table([a, b])
    assert table.numbers("x").tolist() == [1, 3]
    assert table.locations().to_numpy().tolist() == [[str(a), 2], [str(b), 2]]
    table = read_table([a, c])
    assert "not in every file: " in table.notes[0]
    assert table.columns == ["x"]
    with pytest.raises(ValueError, match=r"c\.csv: it lacks the column 'y'"):
        table.column("y")
    with pytest.raises(ValueError, match="given twice"):
        read_table([a, a])


def test_a_file_whose_later_lines_are_far_shorter_keeps_every_number(tmp_path):
    long, short = 300, 500_000  # the first block then foretells too few rows
    rows = [f"0.5,{'w' * 8000}"] * long + [f"{k % 7}.5,w" for k in range(short)] + [",w"]
    (path := tmp_path / "rows.csv").write_text("\n".join(["x,note", *rows]))
    expected = np.r_[[0.5] * long, np.arange(short) % 7 + 0.5, np.nan]
    table = read_table([path])
    np.testing.assert_array_equal(table.numbers("x"), expected)
    assert np.flatnonzero(table.is_missing("x")).tolist() == [long + short]
