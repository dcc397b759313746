"""The audit of labelled rows, choices and votes, on data with a known truth."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import make_blobs
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from pacpair import workflows
from pacpair._apps import audit as parts
from pacpair._apps.audit import _classes

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = np.array(["owl", "Cat", "emu", "dog"])


def audit(data, **settings):
    return workflows.audit(data, on_progress=lambda *_: None, **settings)


def animals(wrong=0.1, count=300):
    x, truth = make_blobs(count, 5, centers=4, cluster_std=1.5, random_state=0)
    rng = np.random.default_rng(1)
    is_wrong = rng.random(count) < wrong
    labels = (truth + is_wrong * rng.integers(1, 4, count)) % 4
    return pd.DataFrame(x).add_prefix("x").assign(label=NAMES[labels]), truth, is_wrong


def test_wrong_classes_are_flagged_with_the_true_one_and_the_rows_that_disagree(monkeypatch):
    monkeypatch.undo()  # so that one report is rendered
    frame, truth, is_wrong = animals()
    result = audit(frame)
    rows = result.suspects.sort_index()
    assert result.suspects["suspicion"].is_monotonic_decreasing
    assert (rows["flagged"] == is_wrong).mean() > 0.99
    assert (rows["suggested"] == NAMES[truth]).mean() > 0.99
    top = result.suspects.iloc[0]
    cited = int(top["reason"].rpartition("line ")[2])
    assert frame["label"][cited - 1] == top["suggested"]
    is_dropped = rows["flagged"] & ~rows["held_out"]
    pd.testing.assert_frame_equal(result.flagged, frame[is_dropped])
    pd.testing.assert_frame_equal(result.kept, frame[~is_dropped])


def test_clean_classes_draw_no_flag_and_noise_is_called_weak():
    frame = animals(wrong=0)[0]
    assert audit(frame).summary["flagged_rows"] <= 3
    summary = audit(
        frame.assign(label=np.random.default_rng(0).permutation(frame["label"]))
    ).summary
    assert summary["is_weak"]
    assert "too weak" in summary["result"]
    assert summary["flagged_rows"] <= 3


def test_a_rare_class_that_is_hard_to_tell_is_not_flagged_whole():
    rng = np.random.default_rng(0)
    y = np.arange(1000) < 40
    frame = pd.DataFrame(rng.normal(size=(1000, 3)) + 0.5 * y[:, None]).add_prefix("x")
    rows = audit(frame.assign(label=y), holdout=0).suspects.sort_index()
    assert rows["flagged"][y].mean() < 0.25


def test_the_ridge_leaves_each_row_out(monkeypatch):
    rng = np.random.default_rng(0)
    x, targets = rng.normal(size=(30, 4)), np.eye(2)[rng.integers(2, size=30)]
    monkeypatch.setattr(_classes, "_PENALTIES", np.array([0.5]))
    peer = cross_val_predict(Ridge(0.5 * x.var(axis=0).sum()), x, targets, cv=LeaveOneOut())
    np.testing.assert_allclose(_classes._ridge(x, targets)[1], peer)


def test_many_numbers_are_classes_unless_the_features_follow_their_order():
    x, y = make_blobs(600, 8, centers=20, random_state=0)
    frame = pd.DataFrame(x).add_prefix("x")
    assert audit(frame.assign(label=y), holdout=0).summary["task"] == "classes"
    assert parts.look_ordered(x, x[:, 0].round())


def test_probabilities_are_matched_to_classes_by_name_or_in_sorted_order():
    frame, truth, is_wrong = animals()
    chances = softmax(4 * np.eye(4)[truth] + np.random.default_rng(0).normal(size=(300, 4)), axis=1)
    named = pd.DataFrame(chances, columns=NAMES).add_prefix("p_")
    labels = frame[["label"]]
    results = [
        audit(labels, score=chances[:, np.argsort(NAMES)]),
        audit(labels, score=named),
        audit(labels.join(named), score=[*named.columns[::-1]]),
    ]
    first, *others = (result.suspects.sort_index()["suspicion"] for result in results)
    assert average_precision_score(is_wrong, first) > 0.95
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-4)
    with pytest.raises(ValueError, match="no column of its own for 'dog'"):
        audit(labels, score=named.iloc[:, :3])
    with pytest.raises(ValueError, match="one score cannot judge 4 classes"):
        audit(labels, score=chances[:, 0])
    odd = audit(labels, score=named.assign(p_owl=0.0, p_yak=0.01)).summary["warnings"]
    assert odd == ["the class 'owl' always has probability 0", "no row has the class of 'p_yak'"]


def test_embeddings_judge_a_row_by_the_rows_like_it():
    frame, _, is_wrong = animals()
    rows = audit(frame[["label"]], embeddings=frame.drop(columns="label")).suspects.sort_index()
    assert average_precision_score(is_wrong, rows["suspicion"]) > 0.95


def test_a_score_is_never_turned_round_and_rows_without_one_are_kept():
    frame = pd.read_csv(EXAMPLES / "scores.csv")
    result = audit(frame, label="repaid", score="new", ignore="old")
    assert len(result.suspects) == frame["new"].count() < len(frame)
    assert len(result.kept) + len(result.flagged) == len(frame)
    scored = frame.dropna()
    auc = roc_auc_score(scored["repaid"] == "yes", scored["new"])
    assert result.summary["auc"] == pytest.approx(auc)
    summary = audit(frame[["repaid"]], label="repaid", score=-frame["new"]).summary
    assert summary["auc"] == pytest.approx(1 - auc)
    assert summary["is_weak"]
    assert "run against the labels" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score": np.zeros(3)}, "has 3 rows, but the data has 300"),
        ({"score": pd.Series(np.zeros(300), range(1, 301))}, "another index"),
        ({"score": np.full(300, np.inf)}, "infinite in row 1"),
        ({"score": "x0", "embeddings": np.zeros((300, 2))}, "not both"),
        ({"encoder": "any"}, "needs a column of texts"),
        ({"encoder": "any", "score": "x0"}, "not both"),
        ({"first": "x0"}, "give both"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        audit(animals()[0], **settings)


def test_duplicates_with_two_labels_are_listed():
    frame = animals(wrong=0)[0]
    copies = frame.iloc[[3, 7]].assign(label=[frame["label"][3], "yak"])
    conflicts = audit(pd.concat([frame, copies])).conflicts
    assert conflicts[["kind", "set", "line"]].to_numpy().tolist() == [
        ["duplicate", 1, 8],
        ["duplicate", 1, 302],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["groups", "quantity", "choices"])
def test_errors_are_found_in_ordered_labels_and_choices(kind):
    rng = np.random.default_rng(0)
    x, is_wrong = rng.normal(size=(800, 4)), rng.random(800) < 0.05
    frame = pd.DataFrame(x, columns=["u_a", "v_a", "u_b", "v_b"])
    merit = x @ [2, 1, -2, -1] + 0.3 * rng.normal(size=800)
    merit = np.where(is_wrong, -merit, merit)
    columns = {
        "groups": {"label": np.digitize(merit, [-1, 1]), "qid": np.arange(800) // 10},
        "quantity": {"label": merit},
        "choices": {"choice": np.where(merit > 0, "a", "b")},
    }
    rows = audit(frame.assign(**columns[kind])).suspects.sort_index()
    is_clear = is_wrong & (abs(merit) > 1.5)
    assert roc_auc_score(is_clear, rows["suspicion"]) > 0.98
    assert is_wrong[rows["flagged"]].mean() > 0.6
    assert rows["flagged"][is_clear & ~rows["held_out"]].mean() > 0.7


def test_voters_who_reverse_their_votes_are_named():
    result = audit(EXAMPLES / "votes.csv")
    voters = result.suspect_voters
    assert {*voters["voter"][voters["flagged"]]} == {"07", "11"}
    assert len(result.suspects) == 600


def test_a_position_bias_is_the_share_of_first_wins():
    rng = np.random.default_rng(0)
    sides = np.array([rng.choice(6, 2, replace=False) for _ in range(400)])
    is_first = rng.random(400) < expit(sides @ [1, -1] + 1)
    frame = pd.DataFrame(sides.astype(str), columns=["left", "right"]).radd("item ")
    bias = audit(frame.assign(winner=np.where(is_first, "left", "right"))).summary["biases"][
        "first"
    ]
    assert 0.5 < bias["lower"] < bias["share"] == is_first.mean()


def test_weak_evidence_flags_nothing_and_tallies_are_refused():
    votes = pd.read_csv(EXAMPLES / "votes.csv")
    summary = audit(votes).summary
    assert summary["is_weak"]
    assert summary["flagged_rows"] == 0
    with pytest.raises(ValueError, match="one vote in each row"):
        audit(votes.assign(count=3))


@pytest.mark.parametrize("names", [[1, 2, 10, 20], ["1", "2", "10", "20"]])
def test_unnamed_probabilities_are_in_scikit_learns_order_for_numbers_and_for_text(names):
    frame, truth, _ = animals(wrong=0)
    x, labels = frame.drop(columns="label"), np.array(names)[truth]
    chances = GaussianNB().fit(x, labels).predict_proba(x)
    rows = audit(x.assign(label=labels), score=chances).suspects.sort_index()
    assert (rows["suggested"] == labels.astype(str)).mean() > 0.95
    assert rows["suspicion"].median() < 0.1


def test_votes_without_a_score_are_counted():
    votes = pd.read_csv(EXAMPLES / "votes.csv")
    scores = np.where(votes.index < 7, np.nan, np.where(votes["winner"] == "left", 0.8, 0.3))
    summary = audit(votes, score=scores).summary
    assert "Skipped 7 rows with no score." in summary["read"]["notes"]


def test_a_sides_record_leaves_out_the_row_itself_and_counts_a_tie_as_half():
    first, second = np.array([[0, 1], [0, 2], [2, 0], [1, 2], [2, 1], [1, 3]]).T
    y, doubted = np.array([1, 0.5, 1, 1, 0, 0]), SimpleNamespace(suggested=np.zeros(6))
    known = np.ones(6, bool)
    one, another = parts.record_reasons(np.array([0, 3]), doubted, first, second, y, known)
    assert one == "in their other comparisons the first won 0.5 of 2, and the second 2 of 3"
    assert another.endswith("the first won 1 of 3, and the second 1.5 of 3")
    # The last row's second side was never met elsewhere.
    doubted = SimpleNamespace(suggested=np.ones(6))
    assert parts.record_reasons(np.array([5]), doubted, first, second, y, known) == [None]
