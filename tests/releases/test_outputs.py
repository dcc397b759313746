"""The commands still write every file, key and column that a release wrote."""

import contextlib
import csv
import functools
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from pacpair.cli import main

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"

# The next release pins these. A release's own commands are the keys of its outputs.json.
COMMANDS = [
    "fit loans.csv --out out --nu 1; predict out applicants.csv",
    "fit search.txt --out out --nu 1; predict out search.txt",
    "fit trips.csv --group traveller --out out --nu 1; predict out trips.csv",
    "rate votes.csv --out out; predict out votes.csv",
    "rate matches.csv --elo --out out; predict out matches.csv",
    "reproduce --out out --trials 2",
    "rate seasons.csv --time day --by league --covariate rest --out out; predict out seasons.csv",
    "audit replies.jsonl --out out",
    "audit votes.csv --out out",
    "audit applications.csv --label repaid --out out",
    "certify scores.csv --label repaid --score new --json",
    "certify scores.csv --label repaid --score old --score new --json",
    "certify results.csv --score old --score new --cluster prompt --json",
    "fit applications.csv --label repaid --time years_employed --model linear --out out",
]
TRAINING = ("fit", "reproduce")  # whole runs, such as tests/cli makes for their numbers


def write_inputs(folder):
    for path in EXAMPLES.iterdir():
        (folder / path.name).symlink_to(path)
    games = pd.read_csv(EXAMPLES / "matches.csv")
    day = np.arange(len(games))
    games.assign(day=day, league=day % 2, rest=day % 3).to_csv(folder / "seasons.csv", index=False)
    pd.read_csv(EXAMPLES / "loans.csv")[:120].to_csv(folder / "applications.csv", index=False)
    results = pd.DataFrame({"prompt": day // 2, "old": day % 3 // 2, "new": day % 5 / 4})
    results.to_csv(folder / "results.csv", index=False)


def keys(value, path=""):
    """The dotted paths of a JSON document's keys. A list's members share the list's path."""
    if isinstance(value, list):
        return {key for member in value for key in keys(member, path)}
    members = value.items() if isinstance(value, dict) else ()
    return {key for name, each in members for key in (path + name, *keys(each, f"{path}{name}."))}


def fields(name, content):
    if name.endswith(".json"):
        return sorted(keys(json.loads(content)))
    return next(csv.reader(content.decode().splitlines())) if name.endswith(".csv") else []


@functools.cache
def outputs(commands):
    """The keys or columns of each file that the commands write, and of what they print."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs(Path(folder))
        for command in commands.split("; "):
            result = CliRunner().invoke(main, command, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            if "--out" not in command:
                found["printed.json" if "--json" in command else "printed.csv"] = (
                    result.stdout_bytes
                )
        found |= {path.name: path.read_bytes() for path in sorted(Path().glob("out/*"))}
    return {name: fields(name, content) for name, content in found.items()}


def record(folder, commands=COMMANDS):
    pinned = {
        each: {name: " ".join(names) for name, names in outputs(each).items()} for each in commands
    }
    (folder / "outputs.json").write_text(json.dumps(pinned, indent=1) + "\n")


RELEASES = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("*/outputs.json"))
}


@pytest.mark.parametrize(
    "commands",
    [
        pytest.param(commands, marks=[pytest.mark.slow] * commands.startswith(TRAINING))
        for commands in sorted({commands for pinned in RELEASES.values() for commands in pinned})
    ],
)
def test_a_command_writes_all_that_it_wrote_in_any_release(commands):
    found = outputs(commands)
    for release, pinned in RELEASES.items():
        for name, text in pinned.get(commands, {}).items():
            assert name in found, release
            then = text.split()
            if name.endswith(".csv"):  # some programs take columns by position
                assert found[name][: len(then)] == then, (release, name)
            else:
                assert not set(then) - set(found[name]), (release, name)
