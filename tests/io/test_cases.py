"""Made-up files of kinds that people have, and the right values for each."""

import html
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit, logit

from pacpair import workflows
from pacpair._apps.tables import (
    Roles,
    Spellings,
    VoteColumns,
    read_dataset,
    read_frame,
    read_table,
    read_votes,
)
from pacpair.cli import main

CASES = Path(__file__).parents[1] / "cases"
FT = {"first": "Team 1", "second": "Team 2", "winner": "FT"}
TALLIED = {"Birch": 0.650, "Ash": 0.045, "Cedar": -0.694}
SCORED = {"Ash": 0.863, "Birch": 0.367, "Cedar": -0.566, "Damson": -0.664}
WALKED = {"Ash": 1.287, "Fir": -1.619}


def rate(data, **flags):
    data = CASES / data if isinstance(data, str) else data
    return workflows.rate(data, on_progress=lambda *_: None, **flags)


def said(data, **layout):
    """What reading the votes says. It is far quicker than rating them and drawing the report."""
    table = read_table([CASES / data]) if isinstance(data, str) else read_frame(data)
    read_votes(table, VoteColumns(**layout), Spellings())
    return " ".join(table.log.notes() + table.log.warnings())


@pytest.mark.parametrize(
    ("file", "flags", "expected"),
    [
        ("tallies.csv", {}, TALLIED),
        ("tallies.csv", {"scores": ("wins_1", "wins_2")}, TALLIED),
        ("win-matrix.csv", {}, {"Ash": 0.944, "Birch": -0.160, "Cedar": -0.783}),
        ("crosstab.csv", {}, {"Ash": 1.758, "Birch": 0.484, "Elm": -2.031}),
        ("score-in-one-cell.csv", FT, SCORED),
        ("score-in-one-cell.csv", {}, SCORED),
        ("chances.csv", {"winner": "chance_first"}, {"Ash": 0.594, "Damson": -0.496}),
        ("winner-name.csv", {"penalty": 1}, {"Ash": 1.150, "Cedar": 0.796, "Fir": -1.477}),
        ("winner-venue.csv", {}, {"Ash": 1.559, "Fir": -1.455}),
        ("votes.csv.gz", {}, {"Ash": 1.771, "Fir": -1.595}),
        ("walkover-minus-one.csv", {"home": False}, WALKED),
        ("walkover-minus-one.csv", {"home": False, "skip": -1}, WALKED),
        ("walkover-words.csv", {"home": False, "skip": ["W", "FF"]}, WALKED),
    ],
)
def test_ratings_are_those_of_an_independent_fit(file, flags, expected):
    result = rate(file, **{"penalty": 0} | flags)
    ratings = result.ratings.set_index("name")["rating"]
    np.testing.assert_allclose(ratings[[*expected]], [*expected.values()], atol=2e-3)
    assert all(name in result.report for name in expected)


def test_ordinals_rate_as_their_numbers_do():
    races = pd.read_csv(CASES / "ordinals.csv")
    numbered = races.assign(position=races["position"].str[0].astype(int))
    found = rate("ordinals.csv").ratings
    pd.testing.assert_frame_equal(found, rate(numbered).ratings)
    assert found["name"].tolist() == [
        *numbered.groupby("player")["position"].mean().sort_values().index
    ]


def test_a_preference_from_1_to_2_is_the_second_models_chance():
    """Every model meets only Ash, so its gap to Ash is the log-odds of its win rate."""
    votes = pd.read_json(CASES / "preference-one-to-two.json")
    win_rates = (votes["preference"].replace(0, 1.5) - 1).groupby(votes["generator_2"]).mean()
    ratings = rate("preference-one-to-two.json", penalty=0).ratings.set_index("name")["rating"]
    np.testing.assert_allclose(
        ratings[win_rates.index] - ratings["Ash"], logit(win_rates), atol=2e-3
    )


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("tallies.csv", "first wins 198, second wins 102"),
        (
            "crosstab.csv",
            "4 items in 'first', 'second', with the outcome in 'winner': first wins 60,",
        ),
        ("one-hot-winner.csv", "first wins 31, second wins 23, ties 6"),
        ("walkover-minus-one.csv", "Both scores are -1 in 16 rows"),
        ("doubles.csv", "the same members, but are kept apart"),
    ],
)
def test_rate_says_what_it_found(file, words):
    assert words in said(file)


@pytest.mark.parametrize(("file", "rows"), [("long-cells.csv", 12), ("far-cell.xlsx", 40)])
def test_odd_cells_add_no_rows(file, rows):
    assert len(read_table([CASES / file])) == rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "file",
    [
        "one-hot-winner.csv",
        "long-cells.csv",
        "far-cell.xlsx",
        "doubles.csv",
        "trademark.csv",
        "ballots.soc",
        "ordinals.csv",
        "preference-one-to-two.json",
    ],
)
def test_the_report_of_an_awkward_file_has_its_leader_and_its_notes(file):
    result = rate(file)
    page = html.unescape(result.report)
    assert result.ratings["name"][0][:20] in page
    assert all(note in page for note in result.summary["read"]["notes"])


@pytest.mark.usefixtures("no_plots")
def test_a_venue_gives_the_advantage_and_is_saved():
    result, games = rate("winner-venue.csv", penalty=0), pd.read_csv(CASES / "winner-venue.csv")
    assert result.summary["advantage"] == pytest.approx(0.764, abs=2e-3)
    scores = result.model.predict(games.iloc[[0, 0, 0]].assign(wloc=[*"HNA"]))
    np.testing.assert_allclose(np.diff(scores), -result.summary["advantage"])
    assert rate("winner-venue.csv", home=False).summary["advantage"] is None
    named = rate(games.rename(columns={"wloc": "at"}), venue="at", penalty=0)
    assert named.summary["advantage"] == result.summary["advantage"]


def test_valid_utf8_stays_so():
    assert "Fizz™" in rate("trademark.csv").ratings["name"].tolist()


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("error-cell.xlsx", r"line \d+, column '\w+_team': the cell is empty"),
        ("walkover-words.csv", "line 152.*'W' is not a finite number.*`skip`"),
    ],
)
def test_rate_asks(file, message):
    with pytest.raises(ValueError, match=message):
        rate(file)


@pytest.mark.parametrize("name", ["fit", "rate", "certify"])
def test_no_flag_for_one_column_may_be_repeated(name):
    single = [
        p for p in main.commands[name].params if "COL" in (p.metavar or "") and not p.multiple
    ]
    assert single
    for flag in single:
        words = [flag.opts[0], *"ab"[: flag.nargs], flag.opts[0], *"cd"[: flag.nargs]]
        result = CliRunner().invoke(main, [name, str(CASES / "item-in-two-columns.csv"), *words])
        assert result.exit_code == 2
        assert f"'{flag.opts[0]}': give it once" in result.stderr


@pytest.mark.usefixtures("no_plots")
def test_seasons_may_differ_in_unused_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Home,Away,HG,AG,Res\nAsh,Elm,2,0,H\nElm,Ash,1,1,D\n")
    (tmp_path / "b.csv").write_text("Odds,Away,Home,AG,HG\n1.5,Ash,Elm,3,0\n")
    result = rate([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert "first wins 1, second wins 1, ties 1" in " ".join(result.summary["read"]["notes"])
    assert result.summary["read"]["home"]
    (tmp_path / "b.csv").write_text("Home,Away,HG,AG,neutral\nElm,Ash,0,3,true\n")
    with pytest.raises(ValueError, match=r"a\.csv: it lacks the column 'neutral'"):
        rate([tmp_path / "a.csv", tmp_path / "b.csv"])


@pytest.mark.usefixtures("no_plots")
def test_other_shapes_of_tallies_and_outcomes():
    sides = {"item_a": ["Ash", "Ash"], "item_b": ["Elm", "Fir"]}
    tallies = pd.DataFrame(sides | {"votes_a": [5, 0], "votes_b": [1, 3], "ties": [2, 0]})
    assert "first wins 5, second wins 4, ties 2" in said(tallies)
    unnamed = pd.DataFrame(sides | {"p": [51, 9], "q": [49, 30]})
    flags = {"first": "item_a", "second": "item_b"}
    assert "first wins 1, second wins 1" in said(unnamed, scores=("p", "q"), **flags)
    with pytest.raises(ValueError, match=r"give `wins=\('votes_a', 'votes_b'\)`.*`count=''`"):
        said(pd.concat([tallies] * 2), scores=("votes_a", "votes_b"))
    assert "first wins 60, second wins 79" in said(unnamed, wins=("p", "q"), **flags)
    chess = pd.DataFrame({"white": [*"aab"], "black": [*"bba"], "result": ["1-0", "½-½", "0:1"]})
    assert "first wins 1, second wins 1, ties 1" in said(chess)
    second = pd.DataFrame({"first": ["a"], "second": ["b"], "p_second": [0.8]})
    model = rate(second, winner="p_second", penalty=0).model
    assert expit(model.predict(second)) == pytest.approx(0.2, abs=1e-4)
    summed = pd.DataFrame({"winner": [*"abac"], "loser": [*"baca"], "n": [30, 2, 7, 9]})
    assert "first wins 48" in said(summed)


def test_merged_cells_and_formulas_without_results_are_named(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["left", "right", "winner"], ["Ash", "Elm", "left"], [None, "Fir", "right"]):
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    book.save(path := tmp_path / "votes.xlsx")
    assert read_table([path]).text("left").tolist() == ["Ash", "Ash"]
    sheet["B3"] = '=CONCAT("F", "ir")'
    book.save(path)
    with pytest.raises(
        ValueError, match=r"line 3.*empty.*no result is saved for 1 formula, from B3"
    ):
        rate(path)
    sheet.merge_cells("B2:C2")
    book.save(path)
    assert (
        "merged cells are empty but for their first: 'B2:C2'"
        in read_table([path]).log.warnings()[0]
    )


def test_a_lone_surrogate_does_no_harm(tmp_path):
    row = {"left": "Ash", "right": "Elm", "winner": "left", "talk\ud83d": "cut \ud83d"}
    (path := tmp_path / "votes.jsonl").write_text(json.dumps(row))
    assert rate(path).ratings["name"].tolist() == ["Ash", "Elm"]


def read(file, **roles):
    table = read_table([CASES / file])
    return read_dataset(table, Roles(**roles), 0.25, 0), " ".join(
        table.log.notes() + table.log.warnings()
    )


@pytest.mark.parametrize(
    ("file", "roles", "features", "group", "words"),
    [
        ("row-counter.csv", {}, ["age", "spend"], None, "they number the rows: 'rownames'"),
        ("long-choices.csv", {}, ["price", "quality"], "choice_id", "one row is chosen"),
        ("table.arff", {}, ["girth", "shade"], None, "'yes'"),
        ("percent.csv", {}, ["clicks", "ctr"], None, "'ctr' is read as shares of 1"),
        ("mixed-codes.csv", {}, ["x"], None, "Set aside 'ticket'"),
        ("blanks.csv", {}, ["x", "past_rating", "past_rating is blank"], None, "A blank in"),
    ],
)
def test_fit_finds_the_features(file, roles, features, group, words):
    dataset, notes = read(file, **roles)
    assert (dataset.encoder.features, dataset.roles.group) == (features, group)
    assert words in notes


@pytest.mark.parametrize(
    ("file", "roles"),
    [("repeats-by-chance.csv", {}), ("bus-or-car.csv", {"options": ("bus", "car")})],
)
def test_rows_that_repeat_by_chance_are_no_copies(file, roles):
    assert "copies" not in read(file, **roles)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "low", "high"),
    [
        ("row-counter.csv", 0.5, 0.7),
        ("long-choices.csv", 0.74, 0.86),
        ("percent.csv", 0.95, 1),
        ("blanks.csv", 0.81, 0.91),
    ],
)
def test_fit_reaches_the_honest_result(file, low, high):
    result = workflows.fit(CASES / file, model="linear", nu=np.inf)
    print(file, result.summary["held_out"])
    assert low < result.summary["held_out"]["pairs_in_order"] < high


def winners_and_losers():
    """The winner's log-odds are the difference in height, less twice that in age."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2, 2))
    is_swapped = (x[:, 0] - x[:, 1]) @ [1, -2] + rng.logistic(size=1500) < 0
    x[is_swapped] = x[is_swapped, ::-1]
    names = ["winner_height", "winner_age", "loser_height", "loser_age"]
    return pd.DataFrame(x.reshape(-1, 4), columns=names)


@pytest.mark.usefixtures("no_plots")
def test_fit_learns_from_winners_and_losers_with_no_label():
    quick = {"model": "linear", "nu": np.inf, "penalty": 1e-4}
    result = workflows.fit(winners_and_losers(), options=("winner", "loser"), **quick)
    found = {each["name"]: each["estimate"] for each in result.summary["coefficients"]}
    assert found == pytest.approx({"height": 1, "age": -2}, abs=0.25)
    assert 0.8 < result.summary["held_out"]["accuracy"] < 0.9
    assert result.certificate.bound < 0.25
    assert "None" not in result.report


@pytest.mark.slow
def test_an_audit_finds_a_winner_and_loser_that_were_swapped():
    rows = winners_and_losers()
    rows.loc[7] = [-3, 3, 3, -3]
    result = workflows.audit(rows, options=("winner", "loser"), holdout=0)
    assert result.suspects.index[0] == 7


@pytest.mark.slow
def test_fit_puts_the_winners_of_races_first():
    result = workflows.fit(CASES / "races.csv", group="race", label="position", model="linear")
    players = pd.read_csv(CASES / "races.csv").drop_duplicates("player")
    leaders = players["player"].iloc[np.argsort(-result.model.predict(players))[:2]]
    assert set(leaders) == {"Ash", "Birch"}
