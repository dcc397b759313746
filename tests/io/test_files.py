"""Files as people save them give the table of the clean file, or a message that says why not."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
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
THIRDS = np.array_split(BODY.splitlines(keepends=True), 3)
ARFF = "@relation r\n@attribute x real\n@attribute y {no,yes}\n@data\n1,no\n"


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
    "spaces before quotes": CLEAN.replace(",", ", ").replace("1234.5", '"1,234.5"'),
    "three exports": "".join(f"\ufeff{HEADER}\n{''.join(part)}" for part in THIRDS),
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
    assert "'Data'; see `sheet`" in table.log.notes()[0]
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
        ("a.csv", 'a,b\n1,x\n2,"y\n3,"z"\n', "line 3: a quote is out of place"),
        ("a.csv", "id,x\n1,2,3\n2,5,6\n", "line 2: a ragged row"),
        ("a.csv", gzip.compress(b"a,b\n1,2\n", mtime=0), "the ending of its format, such as .gz"),
        ("a.csv", b"\xef\xbb\xbfa,b\n\xe9,2\n", "starts as UTF-8 text, but is damaged"),
        ("a.csv.gz", CLEAN, "damaged, or no .gz file"),
        ("a.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-9], "cannot be unpacked"),
        (
            "a.arff",
            ARFF + "2,100%s\n",
            "line 6: .* has a value that its attribute does not declare",
        ),
        ("a.arff", ARFF + "2\n", "line 6: '2' does not have one value for each attribute"),
        ("a.arff", ARFF.replace("yes}", "yes," * 99), "line 3: .* declares no numeric, nominal"),
        ("a.arff", ARFF.partition("@data")[0], "no @data follows"),
        (
            "a.soc",
            "# NUMBER VOTERS: 9\n3: 1,2\n4: 2,1\n",
            "declares 9 voters, but its orders have 7",
        ),
        ("a.json", '{"a": [1, 2], "b": [3, 4]}', "one object, not a row on each line"),
        ("a.json", '{\n "a": {\n  "0": 1\n }\n}', "one object, not a row on each line"),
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
    ids=lambda value: ascii(value[:30]),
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
    assert "not in every file: " in table.log.notes()[0]
    assert table.columns == ["x"]
    with pytest.raises(ValueError, match=r"c\.csv: it lacks the column 'y'"):
        table.column("y")
    with pytest.raises(ValueError, match="given twice"):
        read_table([a, a])


def test_rows_of_several_lengths_keep_their_order_and_lines(read):
    table = read('name,x,\n"a\nb",1\nc,2,\n\n"d,\n\ne",3,,""\r\nf,4,\n')
    assert table.text("name").tolist() == ["a\nb", "c", "d,\n\ne", "f"]
    assert table.numbers("x").tolist() == [1, 2, 3, 4]
    assert table.lines.tolist() == [2, 4, 6, 9]


@pytest.mark.parametrize(
    ("late", "name"),
    [
        ('"a, b",2', "a, b"),
        (' "a, b" , "2"', "a, b"),
        ('"a \\"b\\"",2', 'a "b"'),
        ('5" b,2', '5" b'),
    ],
)
def test_the_first_quote_may_come_late(read, late, name):
    table = read("name,x\n" + "plain,1\n" * 500 + late)
    assert (table.text("name")[-1], table.numbers("x")[-1]) == (name, 2)


def test_any_character_may_be_given_as_the_separator(read):
    assert read('a§b\n"x§y"§1\n', separator="§").text("a").tolist() == ["x§y"]


@pytest.mark.parametrize("name", ["a[1].csv", "a*.csv", "zip::a.csv", "memory:/a.csv", "~/a.csv"])
def test_a_path_is_only_ever_a_local_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for other in ("a.csv", "a1.csv"):
        Path(other).write_text("x\n0\n")
    try:
        (path := Path(name)).parent.mkdir(exist_ok=True)
        path.write_text(CLEAN, "utf-8")
    except OSError:
        pytest.skip("this system does not allow the name")
    assert_clean(read_table([path]))


def test_an_archive_holds_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/", "")
        archive.writestr("data/a.csv", CLEAN)
    assert_clean(read_table([path]))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(
        ValueError, match=r"must hold one file, but this has 'data/a\.csv', 'b\.csv'"
    ):
        read_table([path])


@pytest.mark.parametrize("order", ["le", "be"])
@pytest.mark.parametrize("text", [CLEAN, "имя,цена\nЯсень,2\n"], ids=["Latin", "Cyrillic"])
def test_utf16_without_a_mark_is_named(read, order, text):
    content = text.encode(encoding := f"utf-16-{order}")
    with pytest.raises(
        ValueError, match=f"without a byte order mark; give `encoding='{encoding}'`"
    ):
        read(content)
    assert read(content, encoding=encoding).columns == text.partition("\n")[0].split(",")


def test_arff_has_comments_dates_and_names(read):
    table = read(
        "@relation\ttrees % made up\n@attribute\tid\tinteger\n@attribute 'planted on' date "
        "'yyyy-MM-dd'\n@attribute class{no, yes, '5% so'} % the label\n@data\n"
        "007,2024-01-02,yes % checked\n% none\n\n8, ?, '5% so'%\n",
        "a.arff",
    )
    assert table.text("id").tolist() == ["007", "8"]
    assert table.text("planted on").tolist() == ["2024-01-02", ""]
    assert table.text("class").tolist() == ["yes", "5% so"]
    assert table.lines.tolist() == [6, 9]


def test_a_workbook_may_hold_numbers_as_text(tmp_path):
    frame = pd.DataFrame({"typed": ["0,5", "1.234"], "stored": [747, 1.253]})
    frame.to_excel(path := tmp_path / "book.xlsx", index=False)
    table = read_table([path])
    assert table.numbers("typed").tolist() == [0.5, 1234]
    assert table.numbers("stored").tolist() == [747, 1.253]


def test_hidden_rows_are_read_with_a_warning(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in [["x", "y"], [1, 2], [3, 4], [5, 6]]:
        sheet.append(row)
    for line in (3, 4, 9):
        sheet.row_dimensions[line].hidden = True
    book.save(path := tmp_path / "book.xlsx")
    table = read_table([path])
    assert table.numbers("x").tolist() == [1, 3, 5]
    assert "hidden rows are read like the others: 2 rows, from line 3 on" in table.log.warnings()[0]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("unused", ["a", "3.1", "1,2"])
def test_other_columns_never_change_a_number(read, separator, unused):
    def numbers(*column):
        content = pd.DataFrame({"x": column, "other": unused}).to_csv(sep=separator, index=False)
        return read(content, separator=separator).numbers("x").tolist()

    assert numbers("0,5", "1.234") == numbers("0.5", "1,234") == [0.5, 1234]
    assert numbers("0,5", "1,234") == numbers("0.5", "1.234") == [0.5, 1.234]
    for thousands in ("1.253", "1,253"):
        try:
            found = numbers("747", thousands)
        except ValueError as error:
            found = str(error)
        assert found == [747, 1253] or "may be a decimal or thousands" in found


def test_ordinary_files_with_three_digits_after_a_mark_need_no_flag(read):
    assert read("x,y\n1.234,1\n").numbers("x").tolist() == [1.234]
    assert read('pay,age\n"52,000",31.5\n').numbers("pay").tolist() == [52000]
    assert read("price;litres\n1,459;31,5\n").numbers("price").tolist() == [1.459]


def test_each_file_has_its_own_decimal_mark(tmp_path):
    (a := tmp_path / "a.csv").write_text("x;y\n0,5;1\n")
    (b := tmp_path / "b.csv").write_text("x,y\n1.234,1\n")
    assert read_table([a, b]).numbers("x").tolist() == [0.5, 1.234]


@pytest.mark.parametrize(
    ("ending", "rows"),
    [
        (",12,3", 4),
        ("-,12,3", 4),
        ("Total:,12,3", 4),
        ("Mean,3,0.75", 4),
        ("Count,4,4\nSum,12,3\nMax,5,1", 4),
        ("Mean,7,1", 5),
        ("Max,5,1", 5),
        ("Fir,12,3", 5),
        ("total,3,1\ntotal,2,0", 6),
        (",12,1", 5),
    ],
)
def test_only_rows_that_sum_up_the_others_are_footers(read, ending, rows):
    assert len(read("name,x,y\nAsh,1,1\nElm,2,0\nOak,4,1\nYew,5,1\n" + ending)) == rows


def test_a_vote_that_recurs_is_no_header(read):
    assert len(read("Ash,Elm\n" * 3 + "Elm,Ash\n")) == 4
    assert len(read("Ash,Elm\n" * 3)) == 3


def test_columns_of_one_name(read):
    table = read("id,y,id,y\n1,0,1,1\n2,1,2,1\n")
    assert table.columns == ["id", "y (column 2)", "y (column 4)"]
    assert table.numbers(table.column("y (column 2)")).tolist() == [0, 1]
    with pytest.raises(ValueError, match="several columns are named 'y', and they differ"):
        table.column("y")
