"""`pacpair certify` and `workflows.certify`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from pacpair import theory, workflows
from pacpair.cli import main


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.4
    old, new = np.outer([0.5, 3], labels) + rng.normal(size=(2, 200))
    return pd.DataFrame({"y": 1 * labels, "old": old, "new": new, "shop": np.arange(200) % 20})


@pytest.fixture
def certify(tmp_path):
    def run(table, flags, status=0):
        table.to_csv(tmp_path / "scores.csv", index=False)
        arguments = ["certify", str(tmp_path / "scores.csv"), "--label", "y", *flags.split()]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in flags else result

    return run


def test_one_model_gets_a_sentence_an_interval_and_the_assumption(table, certify):
    expected = theory.certify_ranking(table["new"], table["y"])
    claim, measured, interval, assumption = certify(table, "--score new").stdout.splitlines()
    percent = np.ceil(1000 * expected.bound) / 10
    assert claim.startswith(f"With 95% confidence, 'new' puts at most {percent}% of new pairs")
    assert f"{1 - roc_auc_score(table['y'], table['new']):.1%}" in measured
    assert interval.startswith("Asymptotic interval, which is no guarantee")
    assert assumption.endswith(expected.assumption)

    found = certify(table, "--score new --json --two-sided --delta 0.1")
    sides = theory.certify_ranking(table["new"], table["y"], delta=0.1, two_sided=True)
    normal = theory.asymptotic_interval(table["new"], table["y"], delta=0.1, two_sided=True)
    assert [found["certificate"][end] for end in ("lower", "bound")] == [sides.lower, sides.bound]
    assert found["asymptotic"] == pytest.approx(
        {"lower": normal.lower, "upper": normal.bound, "is_guarantee": False}
    )


def test_two_models_are_compared_on_the_rows_that_both_scored(table, certify):
    table.loc[:4, "old"] = table.loc[3:9, "new"] = np.nan
    table["y"] = table["y"].where(table.index != 50)
    found, both = certify(table, "--score old --score new --json"), table.dropna()
    expected = theory.compare_rankings(both["old"], both["new"], both["y"])
    assert found["difference"] == expected._asdict() | {"better": "new"}
    assert found["rows"] == 189
    assert found["skipped"] == {"no_label": 1, "no_score": {"old": 5, "new": 7}}
    result = certify(table, "--score new --score old")
    assert "'new' is better than 'old'" in result.stdout
    assert "points, among the rows that both score." in result.stdout
    assert "Skipped 7 rows with no 'new'" in result.stderr


def test_equal_models_are_not_called_equal(table, certify):
    said = certify(table.assign(copy=table["old"]), "--score old --score copy").stdout
    assert said.startswith("Neither is shown to be better, nor are they shown to be equal.")


def test_a_backward_score_is_not_flipped(table, certify):
    found = certify(table.assign(new=-table["new"]), "--score new --json")
    assert found["certificate"]["bound"] > found["errors"]["new"] > 0.9
    assert "does not show that it is any better" in found["result"]
    assert "no score is ever flipped" in " ".join(found["read"]["notes"])


def test_only_a_declared_pair_of_labels_gets_the_auc_design(table):
    def assumption(labels, **settings):
        found = workflows.certify(table.assign(y=labels), label="y", score="new", **settings)
        return found.certificate.assumption

    words = table["y"].map({0: "low", 1: "mid"})
    assert "AUC" in assumption(table["y"] == 1) == assumption(words, order=["low", "mid"])
    assert "AUC" not in assumption(table["y"]) == assumption(words, order=["low", "mid", "high"])


def test_groups_are_used_when_named_or_usual_and_shared_ids_are_clusters(table):
    expected = theory.certify_ranking(table["new"], table["y"], groups=table["shop"])
    named = workflows.certify(table, label="y", score="new", group="shop")
    usual = table.rename(columns={"shop": "qid"})
    assert named.certificate == pytest.approx(expected)
    assert str(workflows.certify(usual, label="y", score="new")) == str(named).replace(
        "shop", "qid"
    )
    assert "in a new group" in repr(named)
    assert (
        workflows.certify(usual, label="y", score="new", group="").summary["read"]["group"] is None
    )
    users = workflows.certify(table.rename(columns={"shop": "user_id"}), label="y", score="new")
    assert users.certificate == theory.certify_ranking(table.new, table.y, clusters=table.shop)


def test_two_rows_show_nothing(certify):
    found = certify(pd.DataFrame({"y": [0, 1], "s": [0.1, 0.2]}), "--score s --json")
    assert found["certificate"]["bound"] >= 0.95
    assert found["asymptotic"] is None


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"y": 1}, "--score new", "one class only"),
        ({"new": lambda t: t["new"].where(t["y"] == 1)}, "--score new", "are of one class"),
        ({"new": np.nan}, "--score new", "no labelled row has a score in 'new'"),
        ({"shop": lambda t: t["shop"] % 4}, "--score new --group shop", "too few groups: 'shop'"),
        ({"shop": lambda t: t["y"]}, "--score new --group shop", "no group in 'shop' has two"),
        ({"new": "high"}, "--score new", "line 2, column 'new': 'high' is not a finite number"),
        ({}, "--score nwe", "the nearest: 'new'"),
        ({}, "--score y", "'y' is given twice"),
        ({}, "--score old --score new --score shop", "two to compare"),
        ({}, "--score new --label old", "give it once"),
    ],
)
def test_bad_input_is_named(table, certify, change, flags, message):
    assert message in certify(table.assign(**change), flags, status=2).stderr


@pytest.mark.slow
def test_fit_certifies_the_auc_of_a_declared_pair_of_labels(table):
    found = workflows.fit(table, label="y", order=[0, 1], nu=np.inf)
    assert "1 - AUC" in found.certificate.assumption
    assert 1 - found.certificate.estimate == pytest.approx(found.summary["held_out"]["auc"])


@pytest.mark.parametrize("negative", ["({})", "{}-"])
def test_scores_may_have_an_accountants_sign(table, certify, negative):
    written = [negative.format(-v) if v < 0 else str(v) for v in table["new"].round(2)]
    found = certify(table.assign(new=written), "--score new --json")
    assert 1 - found["errors"]["new"] == pytest.approx(
        roc_auc_score(table["y"], table["new"].round(2))
    )


def test_a_value_cannot_have_two_places_in_the_order(table, certify):
    assert "--order lists '0' twice" in certify(table, "--score new --order 0,1,0", 2).stderr


CLASSES = Path(__file__).parent.parent / "cases" / "classes.csv"


@pytest.mark.parametrize("spelling", [int, "intent {}".format, "{:.3e}".format])
def test_predicted_classes_are_a_question_whose_answer_may_be_accuracy(spelling, certify):
    rows = pd.read_csv(CLASSES).map(spelling).rename(columns={"intent": "y"})
    assert "give --categorical 'y'" in certify(rows, "--score old --score new", 2).stderr
    rows["y_id"] = rows["y"]  # the classes by another name are no cluster
    found = certify(rows, "--score old --score new --categorical y --json")
    assert found["errors"] == pytest.approx({"old": 0.093, "new": 0.2}, abs=1e-3)
    assert found["difference"]["better"] == "old"
    assert found["difference"]["effective_size"] == 3000
    expected = theory.certify_mean(rows["old"] != rows["y"])
    assert (
        certify(rows, "--score old --categorical y --json")["certificate"]["bound"] == expected[1]
    )


def test_classes_are_compared_by_value():
    rows = pd.DataFrame({"y": [1, 0, 17, 1] * 20, "s": ["1.0e0", "0", "1.7e1", "0.000"] * 20})
    assert workflows.certify(rows, label="y", categorical="y", score="s").certificate[0] == 0.25


def test_predicted_grades_are_ranked_on_request(table, certify):
    rows = table.assign(new=1 * (table["new"] > 1.5))
    assert "look like predicted classes" in certify(rows, "--score new", 2).stderr
    words = rows.replace({"y": {0: "low", 1: "high"}, "new": {0: "low", 1: "high"}})
    for data, flag in (
        (rows, "--best highest"),
        (rows, "--order 0,1"),
        (words, "--order low,high"),
    ):
        found = certify(data, f"--score new {flag} --json")
        assert 1 - found["errors"]["new"] == pytest.approx(roc_auc_score(rows["y"], rows["new"]))


@pytest.fixture
def results():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.random(600) < 0.6, "b": rng.beta(8, 2, 600)})


def test_results_need_no_label_and_higher_is_better_unless_told(results):
    found = workflows.certify(results, score=["a", "b"])
    assert found.difference == theory.compare_means(results["a"], results["b"])
    assert "'b' is better than 'a': its mean on new rows is higher" in str(found)
    assert found.summary["means"] == pytest.approx(results.mean().to_dict())
    lowest = workflows.certify(results, score=["a", "b"], best="lowest")
    assert "'a' is better than 'b': its mean on new rows is lower" in str(lowest)
    for each in (found, lowest):
        normal = each.summary["asymptotic"]
        assert each.difference.lower < normal["lower"] < normal["upper"] < each.difference.upper
    queries = workflows.certify(results.assign(qid=np.arange(600) // 6), score="b")
    assert queries.certificate == theory.certify_mean(results["b"], clusters=np.arange(600) // 6)


def test_an_undecided_comparison_of_results_says_which_way_each_end_lies(results):
    rows = results.assign(b=results["a"] | (results.index < 5))
    found = workflows.certify(rows, score=["a", "b"])
    below, above = (np.ceil(1000 * abs(end)) / 10 for end in found.difference[1:3])
    assert below < above
    assert f"of 'b' is between {below} percentage points below that of 'a' and {above}" in str(
        found
    )


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"b": 4}, {}, "line 1, column 'b': '4' is not a result from 0 to 1"),
        ({"label": lambda t: t["b"] > 0.8}, {}, "follow 'label'. If they predict it"),
        ({}, {"group": "a"}, "give `cluster='a'`"),
        ({}, {"categorical": "a"}, "must name the column of `label`"),
        ({}, {"cluster": "a"}, "too few clusters: 'a' has 2"),
        ({"part": ["test", "Train"] * 300}, {}, "line 2, column 'part': 'Train' marks a row"),
        (
            {"b": np.linspace(1, 0, 600), "day": pd.date_range("2024-01-01", periods=600)},
            {},
            "clearly worse on the latest rows by 'day'",
        ),
    ],
)
def test_results_that_would_mislead_are_refused(results, change, settings, message):
    with pytest.raises(ValueError, match=message):
        workflows.certify(results.assign(**change), score="b", **settings)


def test_a_distance_does_not_lose_for_running_backwards(table, certify):
    rows = table.assign(new=-table["new"])
    assert "if it were read the other way" in certify(rows, "--score old --score new", 2).stderr
    assert "'old' is better" in certify(rows, "--score old --score new --best highest").stdout


def test_a_table_of_counts_is_not_certified_as_single_rows(certify):
    counts = [90, 50, 10, 5, 40, 100]
    rows = pd.DataFrame({"y": [0, 0, 0, 1, 1, 1], "s": [0.1, 0.5, 0.9] * 2, "count": counts})
    assert "as many cases as 'count' says" in certify(rows, "--score s", 2).stderr


def test_a_tiny_delta_is_not_printed_as_certainty(table, certify):
    assert certify(table, "--score new --delta 1e-9").stdout.startswith("With 99.9999999% conf")


@pytest.mark.parametrize("label", ["y_true", "repaid"])
def test_chances_are_not_taken_for_results_when_the_label_is_forgotten(table, label):
    rows = pd.DataFrame({label: table["y"], "good": expit(table["new"] - 2), "useless": 0.9})
    with pytest.raises(ValueError, match=f"give `label='{label}'`"):
        workflows.certify(rows, score=["good", "useless"])


def test_a_model_does_not_win_by_leaving_its_hard_rows_blank(certify):
    rows = pd.DataFrame({"y": [*"ab"] * 100, "old": [*"ab"] * 95 + [*"ba"] * 5})
    rows["new"] = rows["y"].where(rows.index >= 80)
    assert (
        "blank or NA counts" in certify(rows, "--score old --score new --categorical y", 2).stderr
    )
