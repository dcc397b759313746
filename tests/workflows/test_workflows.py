"""The Python calls give on a DataFrame what the commands give on its file."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from pacpair import workflows
from pacpair.cli import main
from pacpair.estimators import Leaderboard

pytestmark = pytest.mark.usefixtures("no_plots")

ROOT = Path(__file__).parents[2]
EXAMPLES, MODELS = ROOT / "examples", ROOT / "tests/io/version_1"

ROWS = pd.DataFrame({"age": [1, 2, 3], "label": [0, 1, 0]})
APART = pd.DataFrame({"left": [*"ac"], "right": [*"bd"], "winner": "tie"})


def run(*arguments, status=0):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def example(name):
    """With an index that is neither the position nor the line."""
    frame = pd.read_csv(EXAMPLES / name, dtype={"judge": str})
    return frame.set_axis(frame.index[::-1] + 5000)


def assert_same_results(result, python, command):
    """A DataFrame has no line for its header, and its notes name keywords."""
    result.write(python)
    names = {path.name for path in command.iterdir()}
    assert {path.name for path in python.iterdir()} == names
    for name in names - {"report.html", "summary.json", "suspects.csv"}:
        assert (python / name).read_bytes() == (command / name).read_bytes()
    found, expected = (pd.read_csv(folder / "suspects.csv") for folder in (python, command))
    pd.testing.assert_frame_equal(found.assign(line=found["line"] + 1), expected)
    found, expected = (json.loads((f / "summary.json").read_bytes()) for f in (python, command))
    assert found.pop("sha256").keys() == expected.pop("sha256").keys()
    assert found == result.summary
    for summary in (found, expected):
        del summary["read"]["files"], summary["read"]["notes"]
    assert found == expected


def test_fit_gives_what_the_command_gives(tmp_path):
    flags = "--group traveller --model linear --nu inf --delta 0.1"
    run("fit", EXAMPLES / "trips.csv", "--out", tmp_path / "command", *flags.split())
    trips = example("trips.csv")
    result = workflows.fit(
        trips, group="traveller", model="linear", nu=np.inf, delta=0.1, seed=np.int64(0)
    )
    assert_same_results(result, tmp_path / "python", tmp_path / "command")
    assert result.certificate.bound == result.summary["certificate"]["bound"]
    assert result.certificate.delta == 0.1
    trained = trips.loc[result.suspects.index]
    assert trained["traveller"].astype(str).tolist() == result.suspects["group"].tolist()
    np.testing.assert_allclose(result.model.predict(trained), result.suspects["score"], atol=1e-6)


def test_rate_gives_what_the_command_gives(tmp_path):
    flags = "--nu inf --elo --home --skip tie"
    run("rate", EXAMPLES / "votes.csv", "--out", tmp_path / "command", *flags.split())
    votes = example("votes.csv")
    result = workflows.rate(votes, nu=np.inf, elo=True, home=True, skip="tie")
    assert_same_results(result, tmp_path / "python", tmp_path / "command")
    assert result.ratings["rating"].mean() == pytest.approx(1000)
    assert len(result.suspects) == (votes["winner"] != "tie").sum() < len(votes)
    assert votes["left"][result.suspects.index].tolist() == result.suspects["first"].tolist()


@pytest.mark.parametrize("name", ["loans", "trips", "matches"])
def test_predict_gives_what_the_command_gives(tmp_path, name):
    frame, model = example(f"{name}.csv"), MODELS / f"{name}.json"
    printed = run("predict", model, EXAMPLES / f"{name}.csv")
    result = workflows.predict(model, frame)
    assert result.scores.index.equals(frame.index)
    assert result.notes == printed.stderr.splitlines()
    result.scores["line"] += 1
    result.write(tmp_path / "scores.csv")
    assert (tmp_path / "scores.csv").read_bytes() == printed.stdout_bytes


@pytest.mark.parametrize("name", sorted(main.commands))
def test_keywords_mirror_the_flags_and_their_defaults(name):
    keywords = inspect.signature(getattr(workflows, name)).parameters
    defaults = {k: p.default for k, p in keywords.items() if p.kind is p.KEYWORD_ONLY}
    for python_only in ("on_progress", "embeddings"):
        defaults.pop(python_only, None)
    command = main.commands[name]
    flags = {p.opts[0][2:].replace("-", "_") for p in command.params if p.opts[0][:2] == "--"}
    assert flags - {"json"} == set(defaults)  # a result's `summary` is that JSON
    required = {"certify": "a --score c", "predict": "a b", "reproduce": "--out a"}
    words = required.get(name, "a --out b").split()
    parsed = command.make_context(name, words).params
    for flag in flags - {"out", "json"} - {k for k, p in keywords.items() if p.default is p.empty}:
        assert parsed[flag] == defaults[flag] or (parsed[flag], defaults[flag]) == ([], ())


def test_warnings_go_to_the_caller_or_else_to_on_progress(recwarn):
    workflows.rate(APART, nu=np.inf)
    [warning] = [each for each in recwarn if "2 disconnected groups" in str(each.message)]
    assert warning.filename == __file__
    recwarn.clear()
    said = []
    result = workflows.rate(APART, nu=np.inf, on_progress=lambda *line: said.append(line))
    assert not recwarn
    assert said[0] == ("stage", "reading")
    assert [text for kind, text in said if kind == "note"] == result.summary["read"]["notes"]
    assert [text for kind, text in said if kind == "warning"] == [str(warning.message)]


def test_a_failure_of_training_is_not_bad_input(tmp_path, monkeypatch):
    def diverge(*_, **__):
        raise RuntimeError("it diverged")

    monkeypatch.setattr(Leaderboard, "fit", diverge)
    with pytest.raises(RuntimeError, match="training failed: it diverged"):
        workflows.rate(APART)
    result = run("rate", EXAMPLES / "votes.csv", "--out", tmp_path, status=1)
    assert result.stderr == "Error: training failed: it diverged\n"


def test_results_never_replace_their_input(tmp_path):
    APART.to_csv(file := tmp_path / "ratings.csv", index=False)
    before = file.read_bytes()
    result = workflows.rate(file, nu=np.inf, on_progress=lambda *_: None)
    with pytest.raises(ValueError, match=r"would replace .*ratings.csv; choose another `out`"):
        result.write(tmp_path)
    with pytest.raises(ValueError, match="would replace"):
        workflows.predict(result.model, file).write(file)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    result.write(folder := tmp_path / "results")
    for model in (folder, folder / "model.json"):
        with pytest.raises(ValueError, match="would replace"):
            workflows.predict(model, file).write(folder / "model.json")


@pytest.mark.parametrize(
    ("content", "flags", "keywords", "in_shell", "in_python"),
    [
        ("--label,b\n1,2\n", "", {}, "--label with one of '--label'", "`label` with one of '--l"),
        ("a,a\nx,y\n", "", {}, "give --header 0 if", "give `header=0` if"),
        ("x;label\n1.234;1\n2;0\n", "", {}, "give --decimal ',' or", "give `decimal=','` or"),
        ("x,y\n1,0\n", "--tie 0", {"tie": 0}, "--options x y", r"`options=\('x', 'y'\)`"),
        ("left,right,winner\na,b,left\n", "", {}, "use pacpair rate;", "use `workflows.rate`;"),
    ],
)
def test_messages_use_the_callers_syntax(tmp_path, content, flags, keywords, in_shell, in_python):
    (file := tmp_path / "input").write_text(content)
    assert in_shell in run("fit", file, "--out", tmp_path, *flags.split(), status=2).stderr
    with pytest.raises(ValueError, match=in_python):
        workflows.fit(file, **keywords)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        *(("fit", {"holdout": value}) for value in (1, -0.1, np.nan, "half")),
        *(("fit", {"hidden": value}) for value in (0, [4, 2.5])),
        *(("rate", {"nu": value}) for value in (0, np.nan, "warm")),
        *(("fit", {"seed": value}) for value in (-1, None)),
        ("fit", {"delta": 1}),
        ("fit", {"label": 1}),
        ("fit", {"ignore": ["age", 0]}),
        ("fit", {"options": "ab"}),
        ("fit", {"header": -1}),
        ("fit", {"separator": "tab"}),
        ("fit", {"decimal": ";"}),
        ("fit", {"encoding": "hex"}),
        ("rate", {"scores": ["age"]}),
        ("rate", {"home": "home_team"}),
    ],
    ids=str,
)
def test_bad_arguments_are_refused_by_name(name, keywords):
    with pytest.raises(ValueError, match=f"`{next(iter(keywords))}` must be"):
        getattr(workflows, name)(ROWS, **keywords)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: workflows.fit(ROWS.to_numpy()), TypeError, "a DataFrame, a path .* got ndarray"),
        (lambda: workflows.fit([ROWS, ROWS]), TypeError, "or a list of paths"),
        (lambda: workflows.fit([]), TypeError, "or a list of paths"),
        (lambda: workflows.fit(ROWS[:0]), ValueError, "the DataFrame: there are no rows"),
        (lambda: workflows.fit(ROWS.assign(z=1j)), ValueError, "column 'z': complex128 cannot"),
        (lambda: workflows.fit(ROWS, header=0), ValueError, "`header` is for files"),
        (lambda: workflows.predict(Leaderboard(), ROWS), TypeError, "got Leaderboard"),
        (lambda: workflows.reproduce(trials=1), ValueError, "`trials` must be"),
    ],
)
def test_other_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pandas_own_types_are_read_as_their_values():
    plain, model = example("applicants.csv"), MODELS / "loans.json"
    types = {"housing": "category", "years_employed": "Int64", "debt_ratio": pd.SparseDtype(float)}
    found, expected = (workflows.predict(model, f).scores for f in (plain.astype(types), plain))
    pd.testing.assert_frame_equal(found, expected)


def test_bad_input_is_refused_before_the_slow_imports():
    program = (
        "import sys; from pacpair import workflows\n"
        "for call in (workflows.fit, workflows.rate, workflows.audit):\n"
        "    try: call(sys.argv[1])\n"
        "    except ValueError: print('refused')\n"
        "print(*{'jax', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, EXAMPLES / "applicants.csv"])
    assert output.split() == [b"refused"] * 3


@pytest.mark.slow
def test_reproduce_gives_what_the_command_gives(tmp_path):
    run("reproduce", "--out", tmp_path / "command", "--trials", "2", "--seed", "7")
    result = workflows.reproduce(trials=2, seed=7)
    result.write(tmp_path / "python")
    found, expected = (
        {path.name: path.suffix == ".pdf" or path.read_bytes() for path in folder.iterdir()}
        for folder in (tmp_path / "python", tmp_path / "command")
    )
    for files in (found, expected):  # the PDFs are dated, and so their hashes differ
        files["settings.json"] = json.loads(files["settings.json"]) | {"sha256": None}
    assert found == expected
    assert result.learning_curves.equals(pd.read_csv(tmp_path / "command/learning_curves.csv"))
    assert result.settings["seed"] == 7


def test_the_rival_of_a_large_fit_learns_from_a_sample_and_the_report_says_so(monkeypatch):
    x = np.random.default_rng(0).normal(size=(3000, 2))
    frame = pd.DataFrame({"a": x[:, 0], "label": x[:, 0] > x[:, 1]})
    small = workflows.fit(frame, model="linear", nu=2)
    assert small.summary["rival"]["training_rows"] == small.summary["training_rows"]
    assert "handicap" not in small.report

    monkeypatch.setattr("pacpair._apps.defaults.MOST_VALIDATED", 1000)
    monkeypatch.setattr("pacpair.workflows._fit._FEWEST_RIVAL_ROWS", 600)
    large = workflows.fit(frame, model="linear", nu=2)
    assert 400 < (rows := large.summary["rival"]["training_rows"]) < 700
    assert f"handicap of learning from {rows} rows" in large.report
    assert large.summary["rival"]["held_out"] == pytest.approx(large.summary["held_out"])


@pytest.mark.parametrize("has_one_source", [True, False])
def test_a_leak_draws_one_warning_which_names_its_column_if_it_can(has_one_source):
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    margins = a if has_one_source else a + b
    rows = pd.DataFrame({"a": a, "b": b, "label": margins > 0})[abs(margins) > 0.3]
    with pytest.warns(UserWarning, match="orders 100.0%"):
        result = workflows.fit(rows, model="linear", nu=np.inf)
    [warning] = result.summary["warnings"]
    assert warning.startswith("'a' alone orders" if has_one_source else "the model orders")
