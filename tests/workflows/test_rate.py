"""What `rate` makes of clusters, covariates, time, categories and rankings."""

import base64
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from experiments.leaderboard import designs
from pacpair import workflows
from pacpair.cli import main
from pacpair.estimators import Leaderboard
from pacpair.io import load_model, save_model

TESTS = Path(__file__).parents[1]
CASES = TESTS / "cases"
NAMES = np.array(["<script>", "=1+1", "$x_$", "_hidden", "東京"], object)


def rate(data, **flags):
    return workflows.rate(data, on_progress=lambda *_: None, **flags)


def battles(count=600):
    rng = np.random.default_rng(0)
    sides, lengths = designs.random_sides(rng, 5, count), rng.integers(1, 99, (count, 2))
    y = designs.outcomes(rng, sides @ [-0.5, 0.5] + lengths @ [1, -1] / lengths.sum(axis=1))
    return pd.DataFrame(NAMES[sides], columns=["model_a", "model_b"]).assign(
        winner=np.where(y, "model_a", "model_b"),
        length_b=lengths[:, 1],
        length_a=lengths[:, 0],
        topic=rng.choice(["<b>", "code"], count),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=count), "D"),
    )


@pytest.mark.usefixtures("no_plots")
def test_a_question_in_both_orders_is_one_cluster():
    result = rate(CASES / "both-orders.csv")
    ash, birch = result.ratings.head(2).itertuples()
    assert (ash.name, birch.name) == ("Ash", "Birch")
    assert ash.upper - ash.rating == pytest.approx(0.28, abs=0.015)
    assert ash.lower < birch.upper
    assert any("share their 'question_id'" in note for note in result.summary["read"]["notes"])
    alone = rate(CASES / "both-orders.csv", cluster="").ratings.iloc[0]
    assert alone.upper - alone.rating == pytest.approx(0.2, abs=0.01)


@pytest.mark.usefixtures("no_plots")
def test_a_baseline_that_is_always_first_has_no_advantage():
    result = rate(CASES / "one-baseline.csv", home=True)
    assert "advantage cannot be told from the ratings" in result.summary["warnings"][0]
    assert result.ratings["name"][:2].tolist() == ["Ash", "Birch"]


@pytest.mark.usefixtures("no_plots")
def test_races_and_ballots_are_rankings():
    races = rate(CASES / "races.csv")
    assert races.summary["result"].startswith("Ash leads 6 items after 60 rankings")
    assert races.ratings["name"][1] == "Birch"
    ballots = rate(CASES / "ballots.soc", penalty=0)
    assert ballots.ratings["name"].tolist() == ["Birch", "Cedar", "Ash"]
    np.testing.assert_allclose(ballots.ratings["rating"], [0.695, -0.269, -0.426], atol=1e-3)
    assert ballots.ratings["votes"].tolist() == [92] * 3
    pair = pd.DataFrame({"first": ["Birch"], "second": ["Ash"]})
    assert ballots.model.predict(pair) == pytest.approx(0.695 + 0.426, abs=2e-3)


@pytest.mark.usefixtures("no_plots")
def test_ballots_may_tie_and_leave_items_out(tmp_path):
    (path := tmp_path / "votes.toi").write_text("# TITLE: x\n6: 1, {2, 3}\n2: 3,1\n1: 2\n")
    pairs = [("1", "2"), ("1", "3"), ("2", "3"), ("3", "1")]
    expected = Leaderboard().fit(pairs, [1, 1, 0.5, 1], sample_weight=[6, 6, 6, 2]).ratings_
    np.testing.assert_allclose(rate(path).ratings["rating"], expected["rating"], atol=1e-6)


def test_everything_at_once_matches_the_estimator_and_keeps_text_as_text(tmp_path):
    (votes := battles()).to_csv(tmp_path / "in.csv", index=False)
    flags = "--covariate length --time day --half-life 40 --by topic --home --penalty 0.5"
    printed = CliRunner().invoke(
        main, ["rate", str(tmp_path / "in.csv"), "--out", str(tmp_path), *flags.split()]
    )
    assert printed.exit_code == 0, printed.output
    assert "One unit of length is worth" in printed.stdout
    assert "counts half at an age of 40 days" in printed.stdout

    def expected(rows):
        x = rows[["model_a", "model_b"]].assign(home=1)
        length = (rows.length_a - rows.length_b) / (rows.length_a + rows.length_b)
        board = Leaderboard(half_life=40, penalty=0.5)
        board.fit(x, rows.winner == "model_a", time=rows.day, covariates=length)
        return board, board.decision_function(x, covariates=length)

    board, margins = expected(votes)
    np.testing.assert_allclose(load_model(tmp_path).predict(votes), margins, atol=1e-9)
    effects = pd.DataFrame(json.loads((tmp_path / "summary.json").read_bytes())["effects"])
    np.testing.assert_allclose(effects[["effect", "lower", "upper"]], board.effects_)
    assert effects.lower[1] < 1 < effects.upper[1]
    code = pd.read_csv(tmp_path / "ratings_by_category.csv").query("category == 'code'")
    alone = expected(votes[votes.topic == "code"])[0].ratings_
    np.testing.assert_allclose(code[alone.columns], alone, atol=1e-6)
    latest = pd.read_csv(tmp_path / "ratings_over_time.csv").tail(5)
    np.testing.assert_allclose(latest["rating"], board.ratings_["rating"], atol=1e-6)
    assert "'=1+1" in latest["name"].tolist()

    page = (tmp_path / "report.html").read_text("utf-8")
    titles = re.findall("<h2>(.*?)</h2>", page)
    assert titles[:2] == ["Leaderboard", "Head to head"]
    assert not re.search("<script>|<b>", page)
    plots = [ElementTree.XML(base64.b64decode(svg)) for svg in re.findall('base64,(.*?)"', page)]
    assert {*NAMES} <= {*plots[0].itertext()} & {*plots[-1].itertext()}


@pytest.mark.usefixtures("no_plots")
def test_items_with_few_votes_are_marked_or_left_out():
    lucky = pd.DataFrame({"model_a": ["lucky"] * 3, "model_b": NAMES[0], "winner": "model_a"})
    votes = pd.concat([battles().iloc[:, :3], lucky])
    result = rate(votes, min_votes=10)
    last = result.ratings.iloc[-1]
    assert (last["name"], last["provisional"], last["rank"]) == ("lucky", True, pd.NA)
    assert last["rating"] == result.ratings["rating"].max()
    assert result.summary["result"].startswith(f"{NAMES[0]} leads 5 items")
    hidden = rate(votes, min_votes=10, hide_provisional=True)
    pd.testing.assert_frame_equal(hidden.ratings, result.ratings.head(5))


def test_predict_marks_scores_across_groups(tmp_path):
    with pytest.warns(UserWarning, match="disconnected"):
        save_model(Leaderboard().fit([("a", "b"), ("c", "d")], [0.7, 0.6]), tmp_path)
    pairs = pd.DataFrame({"first": ["a", "a", "a", "x"], "second": ["b", "c", "x", "y"]})
    result = workflows.predict(tmp_path, pairs)
    assert list(result.scores)[-4:] == ["known", "score", "chance_of_first", "comparable"]
    assert result.scores["comparable"].tolist() == [True, False, False, False]
    assert result.scores["chance_of_first"].isna().tolist() == [False, True, True, True]
    assert result.scores["score"][1:].tolist() == [0, 0, 0]
    assert "In 1 row, there is no chance" in result.notes[-1]
    old = TESTS / "io" / "version_1"
    scores = workflows.predict(old / "matches.json", old / "matches.txt").scores
    assert scores["comparable"].isna().tolist() == scores["known"].tolist()


RACE = pd.DataFrame({"race": [1, 1, 2, 2], "name": [*"abab"], "place": [1, 2, 2, 1]})


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (battles(9), {"half_life": 3}, "`half_life` needs `time`"),
        (battles(9), {"penalty": -1}, "`penalty` must be"),
        (battles(9), {"repair": True}, "needs a column of voters"),
        (battles(9), {"hide_provisional": True}, "needs `min_votes`"),
        (battles(9), {"min_votes": 99}, "leaves no item"),
        (battles(9), {"covariate": "topic"}, "is not a finite number"),
        (battles(9), {"covariate": "lenght"}, "the nearest: 'length_"),
        (battles(9), {"covariate": "winner"}, "not a covariate"),
        (battles(9), {"best": "most"}, "`best` must be 'lowest' or 'highest'"),
        (battles(9).assign(n=range(2, 20, 2), model_a="a", model_b="b"), {}, "`count='n'`"),
        (RACE, {"home": True}, "`home` is for votes on pairs"),
        (RACE.assign(name=[*"aaab"]), {}, "line 2.*appears twice in one 'race'"),
        (RACE.assign(place=[1, "DNF", 2, 1]), {}, "'DNF' is not a finite number.*`skip`"),
        (RACE.assign(count=[1, 2, 1, 1]), {}, "differs from an earlier count"),
        (RACE.assign(race=range(4)), {}, "no ranking has two items"),
    ],
)
def test_bad_input_is_named(data, flags, message):
    with pytest.raises(ValueError, match=message):
        rate(data, **flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n1,Ash\n", "line 1: '3' is not a count and an order"),
        ("# ALTERNATIVE NAME 1: Ash\n2: 1,2\n", "line 2: alternative 2 has no name"),
        ("2: 1,2,1\n", "appears twice"),
        ("# TITLE: x\n", "no rows"),
    ],
)
def test_bad_ballots_are_named(tmp_path, text, message):
    (path := tmp_path / "votes.soi").write_text(text)
    with pytest.raises(ValueError, match=message):
        rate(path)


@pytest.mark.usefixtures("no_plots")
def test_many_small_categories_do_not_crowd_out_the_warning_of_one_with_no_order():
    swept = [(f"c{k}", "a", "b") for k in range(6)] * 2
    apart = [("z", *pair) for pair in ("ab", "ba", "cd", "dc")]
    votes = pd.DataFrame(swept + apart, columns=["topic", "winner", "loser"])
    said = workflows.rate(votes, by="topic", on_progress=lambda *_: None).summary["warnings"]
    in_full = [warning.split("'")[1] for warning in said if warning.startswith("in '")]
    assert in_full == ["c0", "c1", "c2", "z"]
    assert "3 more categories have other warnings: 'c3', 'c4', 'c5'" in said
    assert any(warning.startswith("in 'z', the items form 2 disconnected") for warning in said)
