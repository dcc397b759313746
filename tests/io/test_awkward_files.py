"""Files as other programs save them give the commands' results for the clean rows."""

import csv
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pacpair import workflows
from pacpair._apps.tables import read_table
from pacpair._apps.tables._dates import read_times

CASES = Path(__file__).parents[1] / "cases"


def ratings(data):
    return workflows.rate(data).ratings.set_index("name")["rating"]


def misranking(file, score, **flags):
    return workflows.certify(CASES / file, label="label", score=score, **flags).certificate.estimate


@pytest.mark.filterwarnings("ignore:.*orders 100.0%")
@pytest.mark.parametrize(("file", "mark"), [("thousands.csv", "."), ("thousands-german.csv", ",")])
def test_an_unused_column_does_not_set_the_decimal_mark(file, mark):
    with pytest.raises(ValueError, match=r"column 'points'.*may be a decimal or thousands"):
        misranking(file, "points")
    assert misranking(file, "points", decimal=mark) == 0


@pytest.mark.parametrize("file", ["footer-sum.csv", "footer-two.csv"])
def test_footers_are_no_rows(file):
    rows = pd.read_csv(CASES / file, nrows=80)
    assert misranking(file, "score") == pytest.approx(
        1 - roc_auc_score(rows["label"], rows["score"])
    )


@pytest.mark.parametrize(
    ("file", "dialect"),
    [
        ("two-exports.csv", {"skiprows": [13]}),
        ("leading-quote.tsv", {"sep": "\t", "quoting": csv.QUOTE_NONE}),
        ("backslash-quotes.csv", {"escapechar": "\\"}),
        ("twin-columns.csv", {"usecols": ["winner", "loser"]}),
    ],
)
def test_votes_are_those_that_pandas_reads_when_told_how(file, dialect):
    expected = ratings(pd.read_csv(CASES / file, **dialect))
    pd.testing.assert_series_equal(ratings(CASES / file), expected)


def test_votes_from_rs_write_table(tmp_path):
    votes = pd.read_csv(CASES / "backslash-quotes.csv", escapechar="\\")
    rows = votes.set_axis([str(k + 1) for k in votes.index]).to_csv(
        sep=" ", header=False, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"
    )
    (path := tmp_path / "votes.txt").write_text('"winner" "loser"\n' + rows)
    pd.testing.assert_series_equal(ratings(path), ratings(votes))


def test_pandas_default_json_is_refused_with_the_way_to_save_it():
    with pytest.raises(ValueError, match=r"to_json\(orient='records'\)"):
        ratings(CASES / "pandas-columns.json")


def written(tmp_path, name, lines):
    (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return read_table([tmp_path / name])


@pytest.mark.parametrize(
    ("separator", "thousands", "typo"), [(",", ",", "12,50"), (";", ".", "12.50")]
)
def test_one_mistyped_number_does_not_rescale_its_column(tmp_path, separator, thousands, typo):
    incomes = [f"{40 + k}{thousands}210" for k in range(30)]
    rows = [f'{k % 2}{separator}"{income}"' for k, income in enumerate([*incomes, typo])]
    table = written(tmp_path, "a.csv", [f"label{separator}income", *rows])
    with pytest.raises(ValueError, match="may be a decimal or thousands"):
        table.numbers("income")


def test_a_few_numbers_below_one_settle_the_usual_mark(tmp_path):
    rows = [f"{k % 2};{k + 1},125" for k in range(30)]
    assert written(tmp_path, "a.csv", ["label;x", "1;0,125", *rows]).numbers("x")[1] == 1.125


def test_dates_in_other_forms_take_one_order_or_are_refused(tmp_path):
    table = written(tmp_path, "a.csv", ["n,when", "1,Thu 01/02/2024", "2,Sun 25/02/2024"])
    assert read_times(table, "when", None).dt.month.tolist() == [2, 2]
    for day in ("10:00 01/02/2024", "01 02 2024"):
        table = written(tmp_path, "a.csv", ["n,when", f"1,{day}", "2,25 Feb 2024"])
        with pytest.raises(ValueError, match=r"line 2.*the day or the month"):
            read_times(table, "when", None)


def test_two_stray_quotes_swallow_no_rows(tmp_path):
    texts = ["plain", '"it starts', "between", 'it ends"', "last"]
    rows = [("label", "text", "n"), *((str(k % 2), t, str(k)) for k, t in enumerate(texts))]
    assert written(tmp_path, "a.tsv", map("\t".join, rows)).text("text").tolist() == texts
    with pytest.raises(ValueError, match="line 3: a quote is out of place"):
        written(tmp_path, "a.csv", map(",".join, rows))


def test_only_a_backslash_before_a_quote_is_dropped(tmp_path):
    table = written(tmp_path, "a.csv", ["n,path,said", r'1,C:\new,"a \"b\" c\d"', "2,x,y"])
    assert [table.text(name)[0] for name in ("path", "said")] == [r"C:\new", r'a "b" c\d']


def test_a_percent_sign_within_an_arff_value_starts_no_comment(tmp_path):
    head = ["@relation r", "@attribute n numeric", "@attribute offer string", "@data"]
    table = written(tmp_path, "a.arff", [*head, "1,10%off", "2,10%up % a comment"])
    assert table.text("offer").tolist() == ["10%off", "10%up"]


@pytest.mark.parametrize(("last", "rows"), [("Summe;72;6", 12), ("Eva;72;1", 13)])
def test_sums_are_a_footer_under_any_name(tmp_path, last, rows):
    lines = ["name;score;label", *(f"N{k};{k},5;{k % 2}" for k in range(12)), last]
    assert len(written(tmp_path, "a.csv", lines)) == rows


@pytest.mark.parametrize(
    "lines",
    [
        ["age", "10", "20", "30", "60"],
        ["credit", *["0"] * 10, "0.5", "0.5", "1"],
        ["a,b", "1,2", "2,1", "3,3", "6,6"],
        ["name,size,label", *(f"N{k},{2**k},{int(k > 9)}" for k in range(12))],
    ],
    ids=["one column", "partial credit", "few rows", "doubling sizes"],
)
def test_a_last_row_that_adds_up_by_chance_is_data(tmp_path, lines):
    assert len(written(tmp_path, "a.csv", lines)) == len(lines) - 1


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("width", [3, 4, 22])
def test_the_numbers_that_pandas_gives_to_columns_are_their_names(tmp_path, width, has_index):
    frame = pd.DataFrame([[k % 2, *[k + j / 32 for j in range(1, width)]] for k in range(8)])
    table = written(tmp_path, "a.csv", frame.to_csv(index=has_index).splitlines())
    assert [table.numbers(str(name)).tolist() for name in frame] == frame.T.to_numpy().tolist()


@pytest.mark.parametrize("lines", [["0,1", "0.5,0", "0.7,1"], ["0,1,2", "1,2,0", "0,2,1"]])
def test_a_first_row_that_may_be_such_names_or_data_is_a_question(tmp_path, lines):
    with pytest.raises(ValueError, match=r"line 1: this line may be data.*header"):
        written(tmp_path, "a.csv", lines)
