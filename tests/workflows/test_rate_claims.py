"""`rate` reads what a file settles, asks what it does not, and claims no more than it knows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit
from scipy.stats import kendalltau

from experiments.leaderboard import designs
from pacpair import workflows
from pacpair.cli import main

pytestmark = pytest.mark.usefixtures("no_plots")

CASES = Path(__file__).parents[1] / "cases"
RNG = np.random.default_rng


def rate(data, **flags):
    return workflows.rate(data, on_progress=lambda *_: None, **flags)


def ratings(data, **flags):
    return rate(data, penalty=0, **flags).ratings.set_index("name")["rating"]


def file_of(sides, y, **columns):
    table = pd.DataFrame(np.array([*"ABCDEFGHIJKL"])[sides], columns=["left", "right"])
    return table.assign(winner=np.where(y, "left", "right"), **columns)


def tallies(*rows):
    return pd.DataFrame(rows, columns=["player_1", "player_2", "wins_1", "wins_2"])


def strong_leader(count=600):
    draw = designs.played(RNG(0), np.array([2.0, 0, 0]), designs.random_sides(RNG(1), 3, count))
    return file_of(*draw.arguments.values())


def test_a_judge_counts_as_one_voter_and_its_disagreement_is_shown():
    result, votes = rate(CASES / "judge.csv"), pd.read_csv(CASES / "judge.csv")
    assert result.summary["result"].endswith("but llm, with 91% of the votes, puts B first.")
    weights = result.suspect_voters.set_index("voter")["weight"]
    assert (weights.drop("llm") == 1).all()
    assert weights["llm"] * 3000 == pytest.approx(10, abs=0.01)
    by_voter = (votes.winner == "model_a").groupby(votes.judge).mean()
    assert expit(result.model.predict([("A", "B")])) == pytest.approx(by_voter.mean(), abs=0.003)
    shared = votes.query("judge != 'llm'").merge(votes.query("judge == 'llm'"), on="question_id")
    [judge] = result.summary["judges"]
    assert judge["agreement"] == pytest.approx((shared.winner_x == shared.winner_y).mean())
    assert "rating, llm alone" in result.report


def test_rows_without_a_voter_are_no_judge():
    votes = strong_leader()
    result = rate(votes.assign(voter=np.where(votes.index < 30, votes.index.astype(str), "")))
    assert result.summary["judges"] == []
    np.testing.assert_allclose(result.ratings["rating"], rate(votes).ratings["rating"], atol=1e-5)


def test_blocs_are_sought_only_with_repair():
    sides = designs.random_sides(RNG(0), 12, 2000)
    y = designs.outcomes(RNG(1), sides @ [0.25, -0.25])
    voter = np.arange(2000) % 40
    y = np.where((voter < 10) & (sides == 6).any(axis=1), sides[:, 0] == 6, y)
    plain, repaired = (rate(file_of(sides, y, voter=voter), repair=on) for on in (False, True))
    assert (plain.summary["blocs"], plain.summary["warnings"]) == ([], [])
    assert ("blocs</h2>" in plain.report.lower(), "blocs</h2>" in repaired.report) == (False, True)
    assert [bloc["name"] for bloc in repaired.summary["blocs"]] == ["G"]


def test_a_position_is_found_and_left_out_of_predictions_unless_given():
    votes = file_of(*designs.older_first(RNG(0)).arguments.values())
    result = rate(votes)
    assert result.summary["advantage"] == pytest.approx(0.6, abs=0.1)
    pd.testing.assert_frame_equal(result.ratings, rate(votes, home=True).ratings)
    assert rate(votes, home=False).summary["advantage"] is None
    neutral, first = (
        workflows.predict(result.model, v) for v in (votes, votes.assign(advantage=1))
    )
    assert "neither item has the advantage" in neutral.notes[-1]
    np.testing.assert_allclose(
        first.scores.score - neutral.scores.score, result.summary["advantage"]
    )


def test_counts_under_another_name_are_used():
    result = rate(CASES / "frequencies.csv")
    assert result.summary["result"].startswith("Fir leads 3 items after 166 votes")


def test_the_next_pairs_go_to_the_open_ranks():
    pairs = rate(CASES / "open-pair.csv").next_pairs
    assert pairs[["first", "second"]].to_numpy().tolist() == [["B", "C"]] * 20


def test_zero_is_unranked_unless_places_count_from_it():
    found = ratings(CASES / "zero-is-unranked.csv")
    assert found[["Ash", "Cedar", "Elm"]].tolist() == pytest.approx([1.40, 0.53, -1.25], abs=0.01)
    ballots = pd.read_csv(CASES / "zero-is-unranked.csv").query("rank > 0")
    pd.testing.assert_series_equal(ratings(ballots.assign(rank=ballots["rank"] - 1)), found)
    shared_win = ballots.assign(rank=(ballots["rank"] - 1 - (ballots.ballot == 1)).clip(0))
    with pytest.raises(ValueError, match=r"0 may be the best place or none.*`skip='0'`"):
        rate(shared_win)
    times = pd.DataFrame({"race": [1, 1, 2, 2], "name": [*"abab"], "time": [9.8, 0, 9.9, 10.1]})
    with pytest.raises(ValueError, match="0 may be the best place or none"):
        rate(times, place="time")
    assert ratings(shared_win, best="lowest").index[0] == "Ash"


def test_points_need_the_end_that_wins(tmp_path):
    command = ["rate", str(CASES / "tied-scores.csv"), "--place", "score", "--out", str(tmp_path)]
    asked = CliRunner().invoke(main, command)
    assert (asked.exit_code, "--best 'highest'" in asked.stderr) == (2, True)
    assert "Ash leads" in CliRunner().invoke(main, [*command, "--best", "highest"]).stdout
    found = ratings(CASES / "tied-scores.csv", place="score", best="highest")
    assert found[["Ash", "Fir"]].tolist() == pytest.approx([0.95, -1.02], abs=0.01)


def test_ballots_of_the_top_few_ask_what_omission_means():
    draw = designs.top_few(RNG(0))
    ballots = draw.arguments["X"].query("place <= 3").rename(columns={"race": "ballot"})
    with pytest.raises(ValueError, match=r"`unranked='last'`.*`unranked='absent'`"):
        rate(ballots)
    result = rate(ballots, unranked="last")
    found = result.ratings.set_index(result.ratings["name"].astype(int)).sort_index()
    np.testing.assert_allclose(found["rating"], draw.board().score_items(range(10)), atol=1e-5)
    assert kendalltau(found["rating"], np.bincount(ballots["name"]))[0] > 0.95
    assert len(result.suspects) == len(rate(ballots, unranked="absent").suspects) == 3000


@pytest.mark.parametrize(
    ("column", "items"), [("round", 10), ("race", 10), ("race", 5), ("race", 60)]
)
def test_ballots_of_the_top_few_ask_under_any_name(column, items):
    ballots = designs.top_few(RNG(0), items, 500).arguments["X"].query("place <= 3")
    with pytest.raises(ValueError, match="`unranked='last'`"):
        rate(ballots.rename(columns={"race": column}), ranking=column)


def test_uneven_participation_that_is_unrelated_to_skill_asks_nothing():
    rng, truth = RNG(0), np.linspace(1.5, -1.5, 10)
    chances = np.array([1, 3, 2, 1, 3, 3, 1, 2, 3, 1]) / 20
    names = np.ravel([rng.choice(10, 4, replace=False, p=chances) for _ in range(300)])
    places = -truth[names] - rng.gumbel(size=1200)
    rows = pd.DataFrame({"ballot": np.arange(1200) // 4, "name": names, "place": places})
    found = rate(rows).ratings
    np.testing.assert_allclose(found["rating"], truth[found["name"].astype(int)], atol=0.45)


def test_ballots_on_random_subsets_ask_nothing():
    rows = designs.races(RNG(0), items=10, count=500, size=3).arguments["X"]
    assert rate(rows.rename(columns={"race": "ballot"})).summary["items"] == 10


CYCLE = tallies(("A", "B", 850, 150), ("B", "C", 85, 15), ("C", "A", 17, 3))
EQUALS = tallies(("A", "B", 500, 500), ("A", "C", 950, 50), ("B", "C", 600, 400))
APART = tallies(("A", "B", 90, 10), ("A", "C", 90, 10), ("D", "E", 60, 40))
SHARED = tallies(("A", "C", 90, 10), ("B", "C", 90, 10))
LUCKY = tallies(("A", "B", 90, 10), ("C", "B", 3, 0))
A_FIRST = file_of(np.tile([0, 1], (400, 1)), np.arange(400) % 10 < 7)


@pytest.mark.parametrize(
    ("votes", "flags", "ending"),
    [
        (strong_leader(), {}, "the lead is clear"),
        (CYCLE, {}, "but A beats B beats C beats A, so no order holds"),
        (EQUALS, {}, "but head to head, A does not beat B as it should"),
        (APART, {}, "the groups cannot be compared"),
        (SHARED, {}, "no other could be first"),
        (LUCKY, {"min_votes": 9}, "the lead is clear among the items with enough votes"),
        (strong_leader().assign(judge="llm"), {}, "the lead is clear for this voter"),
        (strong_leader().assign(prompt="hello"), {}, "the lead is clear on this one prompt"),
        (A_FIRST, {}, "unless it comes from its position, which hardly varies"),
        (A_FIRST, {"home": False}, "the lead is clear"),
        (pd.DataFrame({"race": 1, "name": [*"ABC"], "place": [1, 2, 3]}), {}, "could be first"),
    ],
)
def test_a_lead_is_clear_only_as_far_as_the_votes_show(votes, flags, ending):
    assert rate(votes, **flags).summary["result"].endswith(f"{ending}.")


@pytest.mark.parametrize("column", ["id", "instruction", "match_id", "annotator", "user_id"])
def test_votes_that_repeat_one_opinion_make_no_clear_lead(column):
    opinions = np.arange(20) < 12
    sides = RNG(0).permuted(np.tile([0, 1], (400, 1)), axis=1)
    votes = file_of(sides, opinions.repeat(20) ^ sides[:, 0].astype(bool))
    assert rate(votes).summary["result"].endswith("the lead is clear.")
    result = rate(votes.assign(**{column: np.arange(20).repeat(20)}))
    assert result.summary["result"].endswith("1 other could be first.")


@pytest.mark.parametrize(
    ("other", "count"), [("", 1), ("", 300), ("GPT", 1), ("bob", 10), ("bob", 150)]
)
def test_a_few_other_votes_make_no_judge(other, count):
    votes = file_of(*designs.uniform(RNG(0), 6, 3000).arguments.values())
    result = rate(votes.assign(judge=np.where(votes.index < count, other, "gpt")))
    assert result.summary["judges"] == []
    pd.testing.assert_frame_equal(result.ratings, rate(votes).ratings)


def test_a_busy_voter_whose_taste_clearly_differs_is_a_judge_without_a_crowd():
    votes = strong_leader(3000)
    is_bob = votes.index < 150
    votes.loc[is_bob, ["left", "right"]] = votes.loc[is_bob, ["right", "left"]].to_numpy()
    result = rate(votes.assign(judge=np.where(is_bob, "bob", "gpt")))
    assert [judge["voter"] for judge in result.summary["judges"]] == ["gpt"]
    assert abs(result.ratings["rating"]).max() < 0.3


def test_an_advantage_that_could_be_the_winner_written_first_is_asked_about():
    draw = designs.older_first(RNG(0), share=0.8, advantage=2.8)
    votes = file_of(*draw.arguments.values())
    with pytest.raises(ValueError, match=r"`home=True`.*`home=False`"):
        rate(votes)
    with pytest.raises(ValueError, match="Add a third column"):
        draw.board()
    result = rate(votes, home=True)
    assert result.summary["advantage"] == pytest.approx(2.8, abs=0.15)
    assert result.ratings["name"][0] in "HIJ"


@pytest.mark.parametrize("column", ["orders", "uptime", "survival_time", "seconds_held"])
def test_only_a_whole_name_says_that_the_lowest_wins(column):
    rows = pd.DataFrame({"heat": [1, 1, 2, 2], "name": [*"abab"], column: [31, 12, 27, 15]})
    with pytest.raises(ValueError, match="say which end wins"):
        rate(rows, place=column)
    assert rate(rows, place=column, best="highest").ratings["name"][0] == "a"
    assert (
        rate(rows.rename(columns={column: "Lap time"}), place="Lap time").ratings["name"][0] == "b"
    )
