"""The scripts name a platform that cannot run pacpair, and an install that would change Colab."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SCRIPTS = [f"scripts/{name}" for name in ("docs", "installation", "reproduce", "test", "versions")]


@pytest.fixture
def refusal(tmp_path):
    for folder in ("scripts", ".ci"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "pyproject.toml").touch()
    (fakes := tmp_path / "fakes").mkdir()

    def run(script, system="Linux", processor="x86_64", python="exit 1"):
        uname = f'[ "$1" = -s ] && echo {system} || echo {processor}'
        for name, body in {"uname": uname, "python": python}.items():
            if body is not None:
                (fakes / name).write_text(f"#!/bin/sh\n{body}\n")
                (fakes / name).chmod(0o755)
        path = f"{fakes}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "PYTHON": str(fakes / "python")}
        result = subprocess.run([tmp_path / script], env=variables, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert not list(tmp_path.glob(".venv*"))
        return result.stderr

    return run


@pytest.mark.parametrize("script", [*SCRIPTS, ".ci/run"])
@pytest.mark.parametrize(
    ("system", "processor", "message"),
    [
        ("Darwin", "x86_64", "no jaxlib for Intel Macs"),
        ("MINGW64_NT-10.0", "x86_64", "Run them in WSL 2"),
        ("Linux", "armv7l", "no jaxlib for Linux on armv7l"),
    ],
)
def test_an_unsupported_platform_is_named(refusal, script, system, processor, message):
    assert message in refusal(script, system, processor)


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (None, "there is no"),
        ("exit 1", "too old. Install Python 3.11 or later"),
        ('case "$2" in *ensurepip*) exit 1; esac', "install python3-venv"),
        ('case "$2" in *platform*) echo Darwin x86_64; esac', "Rosetta"),
    ],
)
def test_an_unsuitable_python_is_named(refusal, python, message):
    assert message in refusal("scripts/test", "Darwin", "arm64", python)


def test_the_platform_that_runs_these_tests_is_accepted():
    check = 'set -eu; source scripts/environment; require_python "$0"; echo accepted'
    assert subprocess.check_output(["bash", "-c", check, sys.executable], cwd=ROOT) == b"accepted\n"


def colabs_versions():
    lines = (ROOT / "scripts" / "colab.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if line and not line.startswith("#"))
    return {canonicalize_name(name): version for name, version in pins}


def test_the_requirements_admit_each_of_colabs_pins():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required, extras = project["dependencies"], project["optional-dependencies"]
    versions = colabs_versions()
    # The `flax` extra is there to replace Colab's Flax, but it must leave JAX alone.
    beside_flax = [line for line in extras["flax"] if Requirement(line).name != "flax"]
    for each in map(Requirement, required + extras["test"] + beside_flax):
        if version := versions.get(canonicalize_name(each.name)):
            assert version in each.specifier, f"{each} would replace Colab's {version}"
    # Before a new requirement is listed here, look for it among Colab's packages.
    absent = {canonicalize_name(Requirement(line).name) for line in required} - versions.keys()
    assert absent <= {"clevercsv", "equinox", "jaxtyping", "liac-arff"}


@pytest.mark.parametrize(
    ("after", "complaint"),
    [
        ("equinox==0.13.8 jax==0.11.1 numpy==2.1.3", ""),
        (
            "equinox==0.13.8 jax==0.12.2 numpy==2.5.0",
            "pacpair: installing it on Colab would replace jax==0.11.1, numpy==2.1.3\n",
        ),
    ],
)
def test_versions_stops_if_installing_replaces_one_of_colabs_pins(after, complaint, tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (programs := tmp_path / ".venv-colab" / "bin").mkdir(parents=True)
    pip = f"""case "$*" in
        *--requirement*) echo jax==0.11.1 numpy==2.1.3 > installed ;;
        *"--editable .") echo {after} > installed ;;
        freeze) xargs -n 1 < installed ;;
        list) echo "jax 0.11.1" ;;
    esac"""
    fakes = {"python": "echo Linux x86_64", "pip": pip, "pytest": "touch tested"}
    for name, body in fakes.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    variables = os.environ | {"PYTHON": str(programs / "python")}
    command = [tmp_path / "scripts" / "versions", "colab"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (bool(complaint), complaint)
    assert (tmp_path / "tested").exists() == (not complaint)
