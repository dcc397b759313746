"""Files as other programs save them give the commands' results for the clean rows."""

import csv
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pacpair import workflows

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
