"""`fit`, `predict` and `rate` from a file to their results."""

import base64
import contextlib
import hashlib
import io
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import rel_entr
from sklearn.metrics import roc_auc_score

from pacpair.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
HOSTILE = ["<script>", "=1+1", "$x_$"]


def run(*arguments, status=0):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def csv(source):
    source = io.StringIO(source.stdout) if hasattr(source, "stdout") else source
    return pd.read_csv(source, dtype={"id": str, "voter": str})


def summary_of(out):
    return json.loads((out / "summary.json").read_bytes(), parse_constant=pytest.fail)


def assert_names_stay_text(out):
    page = (out / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert not re.search(r'(?:src|href)="(?!data:)', page)
    plots = (base64.b64decode(plot) for plot in re.findall('base64,([^"]*)', page))
    assert {*HOSTILE} <= {text for svg in plots for text in ElementTree.XML(svg).itertext()}
    for table in out.glob("*.csv"):
        assert not re.search(r'(?m)(^|,)"?=', table.read_text("utf-8"))


@pytest.fixture(scope="module")
def loans(tmp_path_factory):
    """The example, with hostile names, as a German Excel saves it."""
    out, table = tmp_path_factory.mktemp("loans"), csv(EXAMPLES / "loans.csv")
    table.columns = ["id", *HOSTILE, *table.columns[4:]]
    table["id"] = "=<script>é" + table["id"]
    table.to_csv(out / "input", sep=";", decimal=",", encoding="cp1252", index=False)
    return out, table, run("fit", out / "input", "--out", out, "--label", "Repaid ")


def test_fit_says_what_it_read(loans):
    out, table, result = loans
    yes, empty = (table["repaid"] == "yes").sum(), table["<script>"].isna().sum()
    for said in ("1,000 rows and 7 columns", f"'yes' ({yes} rows) ranks above", f"{empty} cells"):
        assert said in result.stdout
        assert said in " ".join(summary_of(out)["read"]["notes"])
    assert_names_stay_text(out)


def test_suspects_are_the_flipped_rows_with_their_lines(loans):
    out, table, _ = loans
    suspects = csv(out / "suspects.csv")
    assert suspects["suspicion"].is_monotonic_decreasing
    assert suspects["id"].tolist() == ("'" + table["id"].iloc[suspects["line"] - 2]).tolist()
    assert suspects["id"].head(15).str.endswith("x").mean() > 0.7


def test_the_certificate_is_that_of_the_saved_model_on_unseen_rows(loans):
    out, table, _ = loans
    summary, scores = summary_of(out), csv(run("predict", out, out / "input"))
    is_held = ~scores["line"].isin(csv(out / "suspects.csv")["line"])
    labels = table["repaid"][is_held] == "yes"
    error = 1 - roc_auc_score(labels, scores["score"][is_held])
    certificate = summary["certificate"]
    bound, size = certificate["bound"], labels.value_counts().min()
    assert is_held.sum() == summary["held_out_rows"]
    assert error == pytest.approx(certificate["estimate"]) == 1 - summary["held_out"]["auc"]
    assert error < bound < 0.25
    assert "AUC" not in certificate["assumption"]  # "yes" and "no" do not rule out a "maybe"
    assert rel_entr([error, 1 - error], [bound, 1 - bound]).sum() < np.log(20) / size  # Chernoff
    assert summary["model_sha256"] == hashlib.sha256((out / "model.json").read_bytes()).hexdigest()
    assert (summary["nu"] == "inf") != (summary["rival"]["nu"] == "inf")


def test_a_new_process_predicts_alike_by_name_without_a_label_or_jax(loans, tmp_path):
    out, table, _ = loans
    table.iloc[::-1, 5::-1].rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    program = "import sys; sys.modules['jax'] = None; from pacpair.cli import main; main()"
    output = subprocess.check_output(
        [sys.executable, "-c", program, "predict", out, tmp_path / "new.csv"]
    )
    scores = csv(io.BytesIO(output))["score"].tolist()
    expected = csv(run("predict", out, out / "input"))["score"]
    np.testing.assert_allclose(scores[::-1], expected, atol=1e-12)  # sums in another order
    trained = csv(out / "suspects.csv")
    np.testing.assert_allclose(np.array(scores)[1 - trained["line"]], trained["score"], atol=1e-6)


@pytest.mark.usefixtures("no_plots")
def test_without_a_header_predict_takes_all_columns_or_only_the_features(tmp_path):
    table = csv(EXAMPLES / "loans.csv").iloc[:, ::-1]
    for name, part in {
        "all": table,
        "features": table.iloc[:, 1:-1],
        "some": table.iloc[:, 1:],
    }.items():
        part.to_csv(tmp_path / name, index=False, header=False)
    flags = ["--id", "7", "--holdout", "0", "--model", "linear"]
    result = run("fit", tmp_path / "all", "--out", tmp_path, *flags)
    assert "no certificate, because no rows were held out" in result.stdout
    assert len(csv(tmp_path / "suspects.csv")) == len(table)
    whole, bare = (csv(run("predict", tmp_path, tmp_path / name)) for name in ("all", "features"))
    assert whole["score"].equals(bare["score"])
    assert whole["id"].equals(table["id"])
    assert "but it has 6" in run("predict", tmp_path, tmp_path / "some", status=2).stderr


@pytest.mark.usefixtures("no_plots")
def test_preferences_hold_out_whole_respondents(tmp_path):
    file = EXAMPLES / "trips.csv"
    run("fit", file, "--out", tmp_path, "--group", "traveller", "--nu", "inf")
    table, scores = csv(file), csv(run("predict", tmp_path, file))
    is_held = ~table["traveller"].isin(csv(tmp_path / "suspects.csv")["group"])
    accuracy = ((scores["chance_of_first"] > 0.5) == (table["choice"] == "a"))[is_held].mean()
    summary = summary_of(tmp_path)
    assert is_held.sum() == summary["held_out_rows"]
    assert 0.7 < accuracy == pytest.approx(summary["held_out"]["accuracy"])
    assert summary["certificate"]["estimate"] == pytest.approx(1 - accuracy)
    assert summary["certificate"]["effective_size"] == is_held.sum() / 4


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--nu", "1"], ["--hidden", "4"]])
def test_letor_files_rank_within_queries(tmp_path, flags):
    run("fit", EXAMPLES / "search.txt", "--out", tmp_path, *flags)
    summary, suspects = summary_of(tmp_path), csv(tmp_path / "suspects.csv")
    assert min(summary["held_out"]["ndcg_at_10"], summary["rival"]["held_out"]["ndcg_at_10"]) > 0.9
    assert (suspects.groupby("group").size() == 6).all()
    scores = csv(run("predict", tmp_path, EXAMPLES / "search.txt")).set_index("id")["score"]
    np.testing.assert_allclose(scores[suspects["id"]], suspects["score"], atol=1e-6)


def test_rate_finds_the_order_and_the_confused_voters(tmp_path):
    votes = csv(EXAMPLES / "votes.csv").replace(["Oolong", "Assam", "Mint"], HOSTILE)
    votes.to_csv(tmp_path / "input", index=False)
    result = run("rate", tmp_path / "input", "--out", tmp_path, "--repair")
    ratings = csv(tmp_path / "ratings.csv")
    assert ",".join(ratings).startswith("name,rating,lower,upper,votes,rank,")
    assert ratings["name"].iloc[[0, 2, 7]].tolist() == ["<script>", "'=1+1", "$x_$"]
    assert ratings["votes"].sum() == 2 * len(votes)
    assert re.search(r"(?m)^ +3 .*  =1\+1$", result.stdout)
    voters = csv(tmp_path / "suspect_voters.csv").set_index("voter")
    assert set(voters.index[:2]) == {"7", "11"}
    assert f"vote of {(voters['weight'] < 0.5).sum()} of {len(voters)} voters" in result.stdout
    outcomes = votes["winner"].map({"left": 1, "right": 0, "tie": 0.5})
    shares = outcomes.groupby(votes["judge"].astype(str)).mean()
    np.testing.assert_allclose(voters["chose_first"], shares[voters.index], atol=1e-6)
    assert_names_stay_text(tmp_path)

    (tmp_path / "new").write_text("Right,Left\n$x_$,<script>\nstranger,<script>\n")
    result = run("predict", tmp_path, tmp_path / "new")
    best, worst = ratings["rating"].iloc[[0, -1]]
    np.testing.assert_allclose(csv(result)["score"], [best - worst, 0], atol=1e-5)
    assert "1 unknown name: 'stranger'" in result.stderr
    assert csv(result)["known"].tolist() == [True, False]
    assert csv(result)["chance_of_first"].isna().tolist() == [False, True]


@pytest.mark.usefixtures("no_plots")
def test_merged_names_stay_merged_in_prediction(tmp_path):
    (tmp_path / "old").write_text("winner,loser\n" + "Ayr,Bray\n" * 4)
    (tmp_path / "more").write_text("loser,winner\nbray,ayr\nAYR,Bray\n")
    run("rate", tmp_path / "old", tmp_path / "more", "--out", tmp_path, "--merge-alike")
    ratings = csv(tmp_path / "ratings.csv").set_index("name")
    assert ratings["votes"].to_dict() == {"Ayr": 6, "Bray": 6}
    (tmp_path / "new").write_text("id,first,second\n007,bRAY,aYR.\n")
    [row] = csv(run("predict", tmp_path, tmp_path / "new")).itertuples()
    assert (row.id, row.known) == ("007", True)
    assert row.score == pytest.approx(ratings["rating"].diff().iloc[1], abs=1e-5)


def test_rate_learns_home_advantage_and_predicts_unplayed_matches(tmp_path):
    (tmp_path / "suspect_voters.csv").write_text("my own list")
    result = run("rate", EXAMPLES / "matches.csv", "--out", tmp_path, "--elo")
    assert "Skipped 3 rows with no result" in result.stdout
    assert (tmp_path / "suspect_voters.csv").read_text() == "my own list"
    advantage = summary_of(tmp_path)["advantage"]
    elo = csv(tmp_path / "ratings.csv").set_index("name")["rating"]
    last = csv(run("predict", tmp_path, EXAMPLES / "matches.csv")).iloc[-1]
    lead = elo[last["first"]] - elo[last["second"]] + advantage
    assert advantage > 20
    assert last["chance_of_first"] == pytest.approx(1 / (1 + 10 ** (-lead / 400)))


def test_an_estimators_warning_reaches_the_user_and_the_report(tmp_path):
    (tmp_path / "input").write_text(
        "left,right,winner\n" + "a,b,left\nc,d,tie\nc,e,left\nd,e,tie\n" * 3
    )
    assert "2 disconnected groups" in run("rate", tmp_path / "input", "--out", tmp_path).stderr
    assert "2 disconnected groups" in (tmp_path / "report.html").read_text("utf-8")
    assert summary_of(tmp_path)["result"].startswith("c leads 3 items, in one of 2 groups")


@pytest.mark.usefixtures("no_plots")
def test_the_commands_print_to_a_stream_of_text(tmp_path):
    (file := tmp_path / "input").write_text("winner,loser\nZoë,Ash\nAsh,Zoë\nZoë,Ash\n", "utf-8")
    with contextlib.redirect_stdout(printed := io.StringIO()):
        main(["rate", str(file), "--out", str(tmp_path)], standalone_mode=False)
        main(["predict", str(tmp_path), str(file)], standalone_mode=False)
    assert "Zoë leads 2 items" in printed.getvalue()
    assert printed.getvalue().endswith(run("predict", tmp_path, file).stdout)


GOOD = "age,label\n1,0\n2,1\n3,0\n"


@pytest.mark.parametrize(
    ("command", "content", "cause"),
    [
        ("fit absent --out out", GOOD, "absent: No such file"),
        ("fit . --out out", GOOD, "a folder"),
        ("fit input --out out", "", "input: the file is empty"),
        ("fit input --out out --label lable", GOOD, "no column 'lable'; the nearest: 'label'"),
        ("fit input --out out --group query", GOOD, "no column 'query'"),
        ("fit input --out out", "age,label\n1,1\n2,1\n", "one class only"),
        ("fit input --out out", GOOD + '"old\n\x1b",1\n', r"line 5, column 'age': 'old\n\x1b'"),
        ("fit input --out out", GOOD + "4\n", "line 5: a ragged row"),
        ("fit input --out out", "1 1:1\n0 1000000000000:1\n", "line 2: the index 1,000,000,0"),
        ("fit input --out input/below", GOOD, "input/below: "),
        ("fit out/suspects.csv --out out", GOOD, "would replace"),
        ("rate input --out out", "left,right,winner\na,b,both\n", "values found are 'both'"),
        ("fit input --out out", "left,right,winner\na,b,left\nb,c,right\n", "use pacpair rate"),
        ("predict out input", GOOD, "model.json: No such file"),
        ("predict input input", GOOD, "not a saved model"),
        ("predict model.json input", GOOD, "no column 'income'"),
        ("predict model.json input", "1 1:1\n", "fitted to a table"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    tmp_path, monkeypatch, command, content, cause
):
    monkeypatch.chdir(tmp_path)
    Path("input").write_text(content)
    Path("model.json").write_bytes((EXAMPLES.parent / "tests/io/version_1/loans.json").read_bytes())
    Path("out").mkdir()
    Path("out/suspects.csv").write_text("earlier")
    result = run(*command.split(), status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert cause in result.stderr.replace(r"input\below", "input/below")
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "flag", ["--nu=0", "--nu=nan", "--nu=warm", "--separator=ab", "--encoding=hex", "--delta=nan"]
)
def test_bad_flags_are_refused(tmp_path, flag):
    result = run("fit", EXAMPLES / "loans.csv", "--out", tmp_path, flag, status=2)
    assert flag.partition("=")[0] in result.stderr


def test_help_and_version_import_nothing_heavy():
    program = (
        "import sys; from pacpair.cli import main\n"
        "for words in ('--version', '--help', 'fit --help', 'predict --help', 'rate --help'):\n"
        "    main(words.split(), standalone_mode=False)\n"
        "assert not {'jax', 'numpy', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).count(b"Usage:") == 4


@pytest.mark.slow
def test_the_examples_are_what_their_script_makes(tmp_path):
    runpy.run_path(str(EXAMPLES / "make.py"))["main"](tmp_path)
    made = {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()}
    assert made == {name: (EXAMPLES / name).read_text("utf-8") for name in made}
    assert {*made} == {path.name for path in EXAMPLES.glob("*.*")} - {"make.py"}
