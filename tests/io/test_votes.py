"""Every layout of the same three votes reads alike."""

from pathlib import Path

import pandas as pd
import pytest

from pacpair._apps.tables import Spellings, VoteColumns, read_table, read_votes
from pacpair._apps.tables._layouts import LAYOUTS

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"
PAIRS = [["NA", "007"], ["007", "7"], ["7", "NA"]]


def votes(header, *outcomes):
    rows = (f"{a},{b},{outcome}\n" for (a, b), outcome in zip(PAIRS, outcomes, strict=True))
    return f"{header}\n{''.join(rows)}"


@pytest.fixture
def read(tmp_path):
    def read(text, spellings=(), **layout):
        (path := tmp_path / "votes.csv").write_text(text, "utf-8")
        table = read_table([path])
        return read_votes(table, VoteColumns(**layout), Spellings(*spellings)), " ".join(
            table.log.notes() + table.log.warnings()
        )

    return read


@pytest.mark.parametrize(
    ("text", "flags", "advantage"),
    [
        (votes("model_a,model_b,winner", "model_a", "model_b", "tie (bothbad)"), {}, 0),
        (votes("Model A , MODEL_B,Winner", " Model A", "MODEL_B ", "both_bad"), {}, 0),
        (votes("left,right,winner", "Left", "right", "TIE"), {}, 0),
        (votes("left,right,label", "NA", "7", "tie"), {}, 0),
        (votes("", "left", "right", "tie"), {}, 0),
        (votes("home_team,away_team,home_score,away_score", "10,9", "0,1", "2,2"), {}, 1),
        (votes("HomeTeam,AwayTeam,FTHG,FTAG", "1,0", "0,1", "2,2"), {}, 1),
        (
            votes("a,b,p,q", "1,0", "0,1", "0,0"),
            {"first": "A", "second": "b", "scores": ("p", "q")},
            0,
        ),
        (
            votes("white,black,result", "white", "black", "draw"),
            {"first": "white", "second": "black", "winner": "result", "home": True},
            1,
        ),
        (votes("left,right,winner", "1", "2.0", "0"), {"spellings": (["1"], ["2"], ["0"])}, 0),
    ],
)
def test_layouts_read_alike(read, text, flags, advantage):
    found, _ = read(text, **flags)
    assert found.x.to_numpy().tolist() == [[*pair, advantage] for pair in PAIRS]
    assert found.y.tolist() == [1, 0, 0.5]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_known_layout_is_read_without_flags_and_is_in_the_manual(read, name):
    layout, words = LAYOUTS[name], LAYOUTS[name].spellings
    columns = {layout.first: ["Ash", "Elm"], layout.second: ["Elm", "Fir"]}
    if numbers := layout.scores or layout.wins:
        columns |= {numbers[0]: [1, 0], numbers[1]: [0, 1]}
    elif layout.winner not in columns:
        columns[layout.winner] = [[*words.first_wins, "Ash"][0], [*words.second_wins, "Fir"][0]]
    found, _ = read(pd.DataFrame(columns).to_csv(index=False))
    assert found.x[["first", "second"]].to_numpy().tolist() == [["Ash", "Elm"], ["Elm", "Fir"]]
    assert found.y.tolist() == {layout.first: [1, 1], layout.second: [0, 0]}.get(
        layout.winner, [1, 0]
    )
    assert f"\n| {name} |" in MANUAL.read_text("utf-8"), "add it to the table of layouts"


def test_a_number_between_the_codes_1_and_2_is_a_chance(read):
    alpaca = "generator_1,generator_2,preference"
    assert read(votes(alpaca, "1.250", "2.000", "0"))[0].y.tolist() == [0.75, 0, 0.5]
    assert read(votes(alpaca, "0.25", "1", "0"))[0].y.tolist() == [0.25, 1, 0]
    coded = votes("left,right,winner", "1", "1.5", "1.75")
    assert read(coded, (["1"], ["2"]))[0].y.tolist() == [1, 0.5, 0.25]


GAMES = pd.DataFrame({"winner": [*"aaabbcca"], "loser": [*"bbcacabb"]})


@pytest.mark.parametrize("sides", [["winner", "loser"], ["loser", "winner"]])
@pytest.mark.parametrize("name", ["All", "Summe"])
@pytest.mark.parametrize(("rows", "columns"), [(4, 4), (3, 4), (4, 3), (3, 3)])
def test_the_totals_of_a_matrix_are_no_item(read, sides, name, rows, columns):
    matrix = pd.crosstab(*(GAMES[side] for side in sides), margins=True, margins_name=name)
    found, _ = read(matrix.iloc[:rows, :columns].to_csv())
    pairs = found.x[["first", "second"]].to_numpy()
    wins = {
        tuple(pair if y else pair[::-1]): count
        for pair, y, count in zip(pairs, found.y, found.counts, strict=True)
    }
    assert wins == GAMES.value_counts().to_dict()


@pytest.mark.parametrize(
    "text", ["x,a,b,c\na,,1,1\nb,1,,1\nc,1,1,\n", "x,a,b,c\na,,1,4\nb,2,,1\nc,1,3,5\n"]
)
def test_an_item_with_one_sign_of_totals_is_still_an_item(read, text):
    assert read(text)[0].x["first"].nunique() == 3


def test_ordinals_are_places_whatever_their_column_is_called(read):
    text = "race,name,score\n1,a,2nd\n1,b,1ST\n1,c,11th\n2,a,3\n2,b,DNF\n2,c,1st\n"
    assert read(text, ([], [], [], ["DNF"]), place="score")[0].y.tolist() == [2, 1, 11, 3, 1]
    with pytest.raises(ValueError, match=r"line 6.*'DNF' is not a place; see `skip`"):
        read(text, place="score")


def test_unplayed_matches_are_skipped_and_neutral_ground_has_no_advantage(read):
    found, notes = read(
        "home_team,away_team,home_score,away_score,neutral\n"
        "a,b,1,0,FALSE\nb,c,NA,NA,TRUE\nc,c,1,1,TRUE\nc,a,0,3,True\n,,,,TRUE\n"
    )
    assert found.rows.to_numpy().tolist() == [[2, "a", "b", "first"], [5, "c", "a", "second"]]
    assert found.x["advantage"].tolist() == [1, 0]
    assert "2 rows with no result" in notes
    assert "1 row of an item against itself" in notes


def test_voters_and_counts(read):
    text = votes("left,right,winner,Worker,n", "left,01,3", "left,1,1", "tie,01,2")
    found, _ = read(text, counts="n")
    assert (found.voters.tolist(), found.counts.tolist()) == (["01", "1", "01"], [3, 1, 2])
    assert read(text, voter="")[0].voters is None


def test_an_item_named_like_a_side(read):
    assert read("left,right,winner\nright,b,right\nb,c,left\n")[0].y.tolist() == [0, 1]
    assert read("left,right,label\nright,b,right\nb,c,c\n")[0].y.tolist() == [1, 0]


def test_names_that_look_alike_are_pointed_out(read):
    _, notes = read("left,right,winner\nPu'er,C,left\npu’er,C++,tie\n")
    assert "kept apart: 'Pu'er', 'pu’er'. `merge_alike=True`" in notes


def test_names_that_look_alike_are_merged_on_request(read):
    text = "left,right,winner,voter\nco  co,v1.1,CO CO,U1\nv11,Co Co.,v11,u1\nv11,Co Co.,tie,u1\n"
    found, notes = read(text + "co co,CO CO,tie,\n", merge_alike=True)
    assert found.x["first"].tolist() == ["Co Co.", "v11", "v11"]
    assert found.x["second"].tolist() == ["v1.1", "Co Co.", "Co Co."]
    assert (found.y.tolist(), found.voters.tolist()) == ([1, 1, 0.5], ["u1"] * 3)
    assert "1 row of an item against itself" in notes
    assert "kept apart: 'u1', 'U1'" in read(text)[1]


def test_a_column_named_count_is_used_and_others_are_pointed_out(read):
    text = votes("left,right,winner,Count,person", "left,30,x", "right,1,y", "tie,2,x")
    found, notes = read(text)
    assert found.counts.tolist() == found.rows["count"].tolist() == [30, 1, 2]
    assert "first wins 30, second wins 1, ties 2" in notes
    assert "Not used: 'person'; see `voter`" in notes
    assert read(text, counts="")[0].counts is None


def test_skipped_answers_and_nameless_voters(read):
    found, notes = read(
        votes("left,right,winner,voter", "left,", "No idea,a", "right,a"), ([], [], [], ["no idea"])
    )
    assert (found.y.tolist(), found.voters.tolist()) == ([1, 0], ["", "a"])
    assert "1 row with no result" in notes
    assert "No voter is named in 1 row" in notes


def test_winners_and_losers(read):
    assert read("winner,loser\nleft,right\nright,left\ndraw,left\n")[0].y.tolist() == [1, 1, 1]


def test_a_winner_may_be_spelled_unlike_its_side(read):
    assert read("left,right,winner\nOak,St Marys,St. Mary's\n")[0].y.tolist() == [0]


def test_a_column_with_a_role_does_not_become_the_count_or_id(read):
    text = votes("id,b,count,other", "0,3", "2,1", "1,1")
    found, _ = read(text, first="id", second="b", scores=("count", "other"))
    assert (found.counts, found.layout.id, found.y.tolist()) == (None, None, [0, 1, 0.5])


def test_two_times_need_the_end_that_wins(read):
    text = votes("first,second,time_1,time_2", "9.8,10.1", "11,10", "9,9")
    with pytest.raises(ValueError, match="say which end wins"):
        read(text, scores=("time_1", "time_2"))
    for best, y in {"lowest": [1, 0, 0.5], "highest": [0, 1, 0.5]}.items():
        assert read(text, scores=("time_1", "time_2"), best=best)[0].y.tolist() == y


def test_a_lone_negative_score_may_be_a_game_that_was_not_played(read):
    text = "team_1,team_2,score_1,score_2\na,b,-1,0\n" + "a,b,2,1\n" * 4
    with pytest.raises(ValueError, match=r"`skip='-1'`.*`skip=''`"):
        read(text)
    assert read(text, ([], [], [], ["-1"]))[0].y.tolist() == [1] * 4
    assert read(text, ([], [], [], [""]))[0].y.tolist() == [0] + [1] * 4


def test_what_may_be_the_first_sides_venue_is_a_question(read):
    text = votes("left,right,winner,at", "left,H", "right,A", "tie,N")
    with pytest.raises(ValueError, match=r"`venue='at'`.*`home=False`"):
        read(text)
    assert read(text, advantage="at")[0].x["advantage"].tolist() == [1, -1, 0]
    assert read(text, home=False)[0].x["advantage"].tolist() == [0, 0, 0]


def test_copies_are_pointed_out_only_where_an_id_shows_them(read):
    rows = "1,a,b,left\n1,a,b,left\n2,a,b,left\n"
    assert "1 exact copy" in read("id,left,right,winner\n" + rows)[1]
    assert "exact cop" not in read("round,left,right,winner\n" + rows)[1]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (
            votes("left,right,winner", "left", "error", "left"),
            {},
            "line 3, column 'winner': 'error' is an unknown outcome; .* are 'left', 'error'",
        ),
        (votes("left,right,winner", "0", "1", "2"), {}, "values found are '0', '1', '2'"),
        (votes("left,right,label", "NA", "7", "007"), {}, "line 4.*names neither item"),
        (votes("left,right,winner", "", "", ""), {}, "no row has a result"),
        (votes("left,right,winner", "1", "1", "1"), {"spellings": (["1"], ["1"])}, "both sides"),
        ("left,right,winner\na,b,left\na,,left\n", {}, "line 3, column 'right': the cell is empty"),
        ("winner,loser\na,b\n", {"home": True}, "neither side can be at home"),
        ("winner,loser\na,b\n", {"spellings": ([], [], ["a"])}, "need a column of outcomes"),
        (votes("generator_1,generator_2,preference", "0", "1", "1"), {}, "unknown outcome"),
        (
            votes("generator_1,generator_2,preference", "1", "2", "1.5"),
            {"first": "generator_2", "second": "generator_1"},
            "unknown outcome",
        ),
        (votes("left,right,winner", "1.2", "1.9", "1.5"), {}, "unknown outcome"),
        ("x,a,b,c\na,,0.6,0.7\nb,,,0.2\nc,,,\n", {}, "half of the matrix is empty"),
        ("x,a,b\na,,2-1\nb,0-0,\nc,1-0,3-1\n", {}, "fit no known layout"),
        ("a,b,c\nx,y,left\n", {}, "fit no known layout"),
        ("a,b,c\nx,y,left\n", {"first": "a", "second": "b"}, "; name the outcome with `winner`"),
        ("left,right,winner\na,b,left\n", {"winner": "winer"}, "the nearest: 'winner'"),
        ("left,right,winner,n\na,b,left,-1\n", {"counts": "n"}, "'-1' is not a count"),
    ],
)
def test_unusable_votes_are_refused(read, text, flags, message):
    with pytest.raises(ValueError, match=message):
        read(text, **flags)


def test_reading_votes_leaves_the_table_as_it_was(tmp_path):
    (path := tmp_path / "votes.csv").write_text("winner,loser\nAyr,Bray\n,Bray\nBray,ayr\n")
    table = read_table([path])
    votes = read_votes(table, VoteColumns(merge_alike=True), Spellings())
    assert votes.x["second"].tolist() == ["Bray", "Ayr"]
    assert table.text("loser").tolist() == ["Bray", "Bray", "ayr"]
    assert "Skipped 1 row with no result." in table.log.notes()
