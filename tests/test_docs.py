"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import jax
import pytest
from click.testing import CliRunner

from pacpair.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
LONG = {
    "README",
    "audit",
    "command-line",
    "estimators",
    "guarantees",
    "losses",
    "networks",
    "noisy-labels",
    "online",
    "pairs",
    "paper",
    "sampling",
    "sweeps",
    "training",
}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem in LONG))
        for page in filter(examples, PAGES)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    namespace = {"__name__": "example"}
    with jax.numpy_rank_promotion("allow"):
        for number, source in enumerate(examples(page), 1):
            exec(compile(source, f"{page.name}, example {number}", "exec"), namespace)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["README.md", "docs/command-line.md"])
def test_commands_run_and_print_what_is_shown(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text = (ROOT / name).read_text(encoding="utf-8")
    silent = [(line, "") for line in re.findall(r"^pacpair (\w+ \w+/.*)", text, re.M)]
    with_output = re.findall(r"^\$ pacpair (.*?)\n(.*?)^```", text, re.M | re.S)
    assert silent
    assert len(with_output) == text.count("$ pacpair")
    for line, shown in silent + with_output:
        result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert " ".join(shown.split()) in " ".join(result.stdout.split())


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}

    broken = []
    for page in PAGES:
        text = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)
        pictures = [(file, "") for file in re.findall(r'<img src="(.*?)"', text)]
        for file, anchor in links + pictures:
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert not broken
