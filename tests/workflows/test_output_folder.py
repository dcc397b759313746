"""A folder holds one run's results, and keeps every file that pacpair did not write."""

import codecs
import contextlib
import dataclasses
import errno
import hashlib
import itertools
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import filelock
import pandas as pd
import pytest
from click.testing import CliRunner

from pacpair import workflows
from pacpair.cli import main
from pacpair.io import load_model
from pacpair.workflows._reproduce import _FIGURES

pytestmark = [pytest.mark.filterwarnings("error:.*is kept as"), pytest.mark.usefixtures("no_plots")]

VOTES = pd.DataFrame({"winner": ["Zoë", "Zoë", "Ash"], "loser": ["Ash", "Ash", "Zoë"]})
OF_FIT = {"model.json", "report.html", "summary.json", "suspects.csv"}


def contents(folder):
    """Less the lock, which stays."""
    paths = (path for path in folder.iterdir() if path.name != ".pacpair.lock")
    return {path.name: path.read_bytes() if path.is_file() else None for path in paths}


@pytest.fixture(scope="module")
def rated():
    return workflows.rate(VOTES, on_progress=lambda *_: None)


@pytest.fixture
def fitted():
    """Only its files matter here, so nothing is trained."""
    return workflows.FitResult(
        summary={"command": "fit"},
        suspects=pd.DataFrame({"line": [2], "suspicion": [0.5]}),
        report="<title>pacpair fit</title>",
        certificate=None,
        _model_json="{}",
        _inputs=[],
    )


def test_fit_removes_the_files_of_an_earlier_rate_and_no_others(rated, fitted, tmp_path):
    mine = {"notes.txt": b"mine", "suspect_voters.csv": b"voter,suspicion\n"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    rated.write(tmp_path)
    assert {"ratings.csv", "next_pairs.csv"} < contents(tmp_path).keys()
    fitted.write(tmp_path)
    assert contents(tmp_path).keys() == OF_FIT | mine.keys()
    assert mine.items() <= contents(tmp_path).items()


def test_an_edited_result_and_an_input_are_not_removed(rated, fitted, tmp_path):
    rated.write(tmp_path)
    with (tmp_path / "ratings.csv").open("a") as table:
        table.write("checked by hand\n")
    dataclasses.replace(fitted, _inputs=[tmp_path / "next_pairs.csv"]).write(tmp_path)
    assert contents(tmp_path).keys() == OF_FIT | {"ratings.csv", "next_pairs.csv"}


@pytest.mark.parametrize("name", sorted(OF_FIT))
def test_a_file_in_the_way_is_kept_under_another_name(fitted, tmp_path, name):
    stem, suffix = name.split(".")
    for number in (1, 2):  # first the user's own file, and then an edit of pacpair's
        with (tmp_path / name).open("a") as file:
            file.write("mine")
        before, kept = (tmp_path / name).read_bytes(), f"{stem}.kept-{number}.{suffix}"
        with pytest.warns(UserWarning, match=f"kept as {kept}"):
            fitted.write(tmp_path)
        assert (tmp_path / kept).read_bytes() == before
        assert b"mine" not in (tmp_path / name).read_bytes()
    assert len(contents(tmp_path)) == len(OF_FIT) + 2


def test_a_folder_in_the_way_changes_nothing(rated, fitted, tmp_path):
    fitted.write(tmp_path)
    before = contents(tmp_path)
    (tmp_path / "ratings.csv").mkdir()
    with pytest.raises(OSError, match=r"ratings\.csv"):
        rated.write(tmp_path)
    (tmp_path / "ratings.csv").rmdir()
    assert contents(tmp_path) == before


def test_the_summary_holds_the_hash_of_each_file(rated, tmp_path):
    rated.write(tmp_path)
    files = contents(tmp_path)
    summary = json.loads(files.pop("summary.json"))
    hashes = summary.pop("sha256")
    del hashes["summary.json"]
    assert hashes == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert summary == rated.summary
    assert files["report.html"].decode() == rated.report


@pytest.mark.parametrize("moved", ["report.html", "summary.json"])
def test_notes_in_suspects_are_kept_when_another_file_was_moved_away(rated, tmp_path, moved):
    rated.write(out := tmp_path / "out")
    before = contents(out)
    notes = before["suspects.csv"].replace(b"\n", b",checked\n")
    (out / "suspects.csv").write_bytes(notes)
    (out / moved).rename(tmp_path / moved)
    with pytest.warns(UserWarning, match="kept as suspects.kept-1.csv"):
        rated.write(out)
    assert contents(out) == before | {"suspects.kept-1.csv": notes}


def test_a_summary_that_was_edited_as_json_is_kept(fitted, tmp_path):
    fitted.write(tmp_path)
    edited = contents(tmp_path)["summary.json"].replace(b'"fit"', b'"fit, checked"')
    (tmp_path / "summary.json").write_bytes(edited)
    with pytest.warns(UserWarning, match="kept as summary.kept-1.json"):
        dataclasses.replace(fitted, report="another").write(tmp_path)
    assert contents(tmp_path).keys() == OF_FIT | {"summary.kept-1.json"}
    assert contents(tmp_path)["summary.kept-1.json"] == edited


@pytest.mark.parametrize(
    "summary", [b'{"pacpair": "0.2.0", "command": "rate"}', b"[]", b'{"sha256": 1}', b"\xff"]
)
def test_files_without_hashes_are_all_kept(fitted, tmp_path, summary):
    old = {"summary.json": summary, "report.html": b"<title>pacpair rate", "ratings.csv": b"name"}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    with pytest.warns(UserWarning, match="is kept as|not of this run") as said:
        fitted.write(tmp_path)
    assert {*old.values()} < {*contents(tmp_path).values()}
    assert any(str(each.message).endswith("not of this run: ratings.csv.") for each in said)


def test_the_model_of_an_unfinished_folder_is_refused(rated, tmp_path):
    rated.write(tmp_path)
    (tmp_path / "summary.json").rename(tmp_path / "summary.json.unfinished")
    for path in (tmp_path, tmp_path / "model.json"):
        with pytest.raises(ValueError, match="a run stopped while it wrote"):
            load_model(path)


def test_a_hash_vouches_for_no_file_outside_the_folder(fitted, tmp_path):
    (tmp_path / "mine").write_bytes(b"mine")
    (out := tmp_path / "out").mkdir()
    hashes = {"../mine": hashlib.sha256(b"mine").hexdigest()}
    (out / "summary.json").write_text(json.dumps({"sha256": hashes}))
    with pytest.warns(UserWarning, match="is kept as"):
        fitted.write(out)
    assert (tmp_path / "mine").exists()


def test_an_audits_export_and_its_groups_stay_when_fit_reads_them_into_that_folder(tmp_path):
    rows = [f"{k % 2} 1:{k % 2 + k / 50} 2:{k * 7 % 11}\n" for k in range(120)]
    (tmp_path / "rows.txt").write_text("".join(rows))
    (tmp_path / "rows.txt.query").write_text("4\n" * 30)
    quiet = {"out": (out := tmp_path / "out"), "on_progress": lambda *_: None}
    workflows.audit(tmp_path / "rows.txt", embeddings=[[k % 2, k] for k in range(120)], **quiet)
    kept = {name: contents(out)[name] for name in ("kept.txt", "kept.txt.query")}
    result = workflows.fit(out / "kept.txt", model="linear", nu=float("inf"), **quiet)
    assert contents(out).keys() == OF_FIT | kept.keys()
    result.write(out)
    assert kept.items() < contents(out).items()
    assert str(tmp_path) not in str(contents(out))  # the groups are called after their file


@contextlib.contextmanager
def before_each_step(act):
    """Call `act` before each call to the system that writes, renames or removes."""
    is_acting = False

    def watched(real):
        def call(*arguments, **options):
            nonlocal is_acting
            if not is_acting:
                is_acting = True
                act(real.__name__)
                is_acting = False
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mkdir", "fsync", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


def remains_of_kills(result, folder, copies):
    """A copy of the folder before each step is what a kill there would leave."""
    remains = []
    with before_each_step(
        lambda _: remains.append(shutil.copytree(folder, copies / str(len(remains))))
    ):
        result.write(folder)
    return remains


@pytest.fixture
def annotated(rated, tmp_path):
    """A folder of `rate`, with the user's notes in suspects.csv."""
    rated.write(folder := tmp_path / "out")
    (folder / "suspects.csv").write_bytes(b"notes")
    return folder


def assert_whole_or_marked(folder, *wholes):
    found = contents(folder)
    found.pop(".pacpair-staging", None)
    assert b"notes" in found.values()
    assert found in wholes or "summary.json.unfinished" in found
    if "summary.json" in found:  # then no file that it names is of another run, or is missing
        hashes = json.loads(found["summary.json"])["sha256"]
        for name in hashes.keys() - {"summary.json", "suspects.csv"}:
            assert hashlib.sha256(found[name]).hexdigest() == hashes[name]


@pytest.mark.usefixtures("recwarn")  # of the notes, in whichever run renames them
def test_a_kill_at_any_step_is_evident_and_the_next_run_mends_it(
    rated, fitted, annotated, tmp_path
):
    """The run that mends writes other files, and is killed in its turn."""
    before = contents(annotated)
    remains = remains_of_kills(fitted, annotated, tmp_path / "first")
    assert len(remains) > 15
    for left in remains:
        assert_whole_or_marked(left, before, contents(annotated))
    remains += remains_of_kills(rated, remains[-5], tmp_path / "second")
    last = dataclasses.replace(fitted, report="last", _model_json="[]")
    last.write(tmp_path / "fresh")
    for left in remains:
        last.write(left)
        assert contents(left) == contents(tmp_path / "fresh") | {"suspects.kept-1.csv": b"notes"}


@pytest.mark.usefixtures("recwarn")  # of the notes, in whichever run renames them
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_at_any_step_loses_nothing(
    fitted, annotated, tmp_path, failure
):
    before = contents(annotated)
    fitted.write(after := shutil.copytree(annotated, tmp_path / "after"))
    for failing in itertools.count():
        folder, steps = shutil.copytree(annotated, tmp_path / str(failing)), []

        def fail(step, steps=steps, failing=failing):
            steps.append(step)
            if len(steps) > failing:
                raise failure

        with contextlib.suppress(type(failure)), before_each_step(fail):
            fitted.write(folder)
        if len(steps) <= failing:
            break
        if steps[-1] == "fsync":  # the files did not fit
            assert contents(folder) == before
        assert_whole_or_marked(folder, before, contents(after))
        fitted.write(folder)
        assert contents(folder) == contents(after)
    assert failing > 15


def test_runs_at_once_take_turns(rated, fitted, tmp_path):
    results = [
        dataclasses.replace(each, report=str(k)) for k, each in enumerate([rated, fitted] * 6)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda result: result.write(tmp_path / "shared"), results))
    found = contents(tmp_path / "shared")
    results[int(found["report.html"])].write(tmp_path / "alone")
    assert found == contents(tmp_path / "alone")


def test_a_folder_that_stays_locked_is_an_error(fitted, annotated, monkeypatch):
    monkeypatch.setattr("pacpair._apps._output._PATIENCE", 0)
    before = contents(annotated)
    with filelock.FileLock(annotated / ".pacpair.lock"), pytest.raises(TimeoutError, match="lock"):
        fitted.write(annotated)
    assert contents(annotated) == before


def test_reproduce_replaces_only_its_own_files(tmp_path):
    def write(figure):
        files = dict.fromkeys(_FIGURES, figure)
        workflows.ReproduceResult(learning_curves=VOTES, settings={}, _files=files).write(tmp_path)

    (tmp_path / "figure1.png").write_text("mine")
    with pytest.warns(UserWarning, match="kept as figure1.kept-1.png"):
        write(b"first")
    write(b"second")
    found = {path.name: path.read_bytes() for path in tmp_path.glob("figure1*.png")}
    assert found == {"figure1.png": b"second", "figure1.kept-1.png": b"mine"}


def test_an_interrupted_reproduce_leaves_the_earlier_figures(tmp_path, monkeypatch):
    def draw(folder, *, trials, seed, say):
        for name in (*_FIGURES, "learning_curves.csv"):
            (folder / name).write_text(str(seed))
        if seed == 2:
            raise KeyboardInterrupt
        (folder / "settings.json").write_text("{}")

    monkeypatch.setattr("pacpair.workflows._reproduce.paper", SimpleNamespace(reproduce=draw))
    workflows.reproduce(out=tmp_path, seed=1)
    with pytest.raises(KeyboardInterrupt):
        workflows.reproduce(out=tmp_path, seed=2)
    found = contents(tmp_path)
    assert json.loads(found.pop("settings.json"))["sha256"].keys() >= found.keys()
    assert [*found.values()] == [b"1"] * 7


def test_the_commands_write_a_bom_on_request_and_say_what_they_renamed(rated, tmp_path):
    votes, out, plain = tmp_path / "votes.csv", tmp_path / "out", tmp_path / "plain"
    VOTES.to_csv(votes, index=False)
    out.mkdir()
    (out / "summary.json").write_text("mine")
    said = CliRunner().invoke(main, ["rate", str(votes), "--out", str(out), "--bom"]).stderr
    assert "kept as summary.kept-1.json" in said
    rated.write(plain)
    marked = {name for name, data in contents(out).items() if data.startswith(codecs.BOM_UTF8)}
    assert marked == {"ratings.csv", "suspects.csv", "next_pairs.csv"}
    assert contents(out)["ratings.csv"] == codecs.BOM_UTF8 + contents(plain)["ratings.csv"]

    with_bom, without = (
        CliRunner().invoke(main, ["predict", str(out), str(votes), *flags]).stdout_bytes
        for flags in (["--bom"], [])
    )
    workflows.predict(out, votes, bom=True).write(tmp_path / "scores.csv")
    assert (tmp_path / "scores.csv").read_bytes() == with_bom == codecs.BOM_UTF8 + without
    assert "Zoë".encode() in without


def test_predict_spells_out_control_characters_for_a_terminal_only(rated, tmp_path, monkeypatch):
    rated.write(tmp_path)
    name = "\x1b]0;title\x07\x9b2JZoë"
    (tmp_path / "new.csv").write_text(f"first,second\n{name},Ash\n", encoding="utf-8")
    arguments = ["predict", str(tmp_path), str(tmp_path / "new.csv")]
    assert name in CliRunner().invoke(main, arguments).stdout

    screen, terminal = os.openpty()
    with open(terminal, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        main(arguments, standalone_mode=False)
        shown = os.read(screen, 4096).decode()
        while shown.count("\n") < 2:
            shown += os.read(screen, 4096).decode()
    os.close(screen)
    assert r"\x1b]0;title\x07\x9b2JZoë" in shown
    assert all(line.isprintable() for line in shown.splitlines())
