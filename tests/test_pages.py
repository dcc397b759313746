"""The writer of the manual's measured tables."""

import ast
import re

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from experiments import cells, pages

TABLE = pd.DataFrame({"Method": [r"a|b \1", "c"], "AUC": [".905", None]}, index=[7, 3])


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "DOCS", tmp_path)
    return tmp_path / "page.md"


def written_tables():
    """The page and name in each call that writes a table, from the studies and the benchmarks."""
    root = pages.DOCS.parent
    sources = {*root.glob("experiments/**/*.py"), *root.glob("benchmarks/**/*.py")}
    for source in sources - {root / "experiments" / "pages.py"}:
        for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and re.fullmatch(
                r"(pages\.)?(publish|write_table)", ast.unparse(node.func)
            ):
                yield tuple(map(ast.literal_eval, node.args[:2]))


def marked_tables():
    """The page, the name and all the text after the marker, for each marked table of the manual."""
    for path in [*pages.DOCS.glob("*.md"), pages.DOCS / "../README.md"]:
        _, *parts = re.split(r"^<!-- table: (.*) -->", path.read_text(encoding="utf-8"), flags=re.M)
        for name, rest in zip(parts[::2], parts[1::2], strict=True):
            yield str(path.relative_to(pages.DOCS).with_suffix("")), name, rest


def test_each_marked_table_has_one_writer_and_each_writer_one_marked_table():
    marked = sorted((page, name) for page, name, _ in marked_tables())
    assert ("accuracy", "binary") in marked
    assert sorted(written_tables()) == marked == sorted(set(marked))


def test_each_marker_encloses_a_table_and_nothing_else():
    table = re.compile(r"\s*(\|.*\|\n){3,}\s*<!-- end -->")
    assert [(page, name) for page, name, rest in marked_tables() if not table.match(rest)] == []


def test_only_the_named_table_is_replaced(page):
    other = "<!-- table: auc-2 -->\nkept\n<!-- end -->\n"
    page.write_text(f"Before\n<!-- table: auc -->\nstale\n<!-- end -->\nBetween\n{other}")
    for _ in range(2):
        pages.write_table("page", "auc", TABLE)
        assert page.read_text() == (
            "Before\n<!-- table: auc -->\n\n"
            "| Method | AUC |\n|---|---|\n| a\\|b \\1 | .905 |\n| c |  |\n\n"
            f"<!-- end -->\nBetween\n{other}"
        )


@pytest.mark.parametrize(
    "text",
    [
        "No marker\n",
        "<!-- table: auc -->\nProse\n<!-- table: next -->\n<!-- end -->\n",
        "<!-- table: auc -->\n<!-- end -->\n" * 2,
    ],
    ids=["missing", "unclosed", "repeated"],
)
def test_a_bad_marker_is_refused_and_the_page_is_kept(page, text):
    page.write_text(text)
    with pytest.raises(ValueError, match="needs `<!-- table: auc -->` once"):
        pages.write_table("page", "auc", TABLE)
    assert page.read_text() == text


@pytest.mark.parametrize(
    ("flags", "is_written"), [([], True), (["--out", "elsewhere"], True), (["--seeds", "2"], False)]
)
def test_only_a_run_with_the_default_settings_changes_the_manual(page, tmp_path, flags, is_written):
    @click.command()
    @click.option("--out", default="results")
    @click.option("--seeds", default=5)
    def study(out, seeds):
        pages.publish("page", "auc", TABLE)
        pages.publish_figure(tmp_path / "curve")

    page.write_text("<!-- table: auc -->\nstale\n<!-- end -->\n")
    (tmp_path / "curve.png").write_bytes(b"new")
    (tmp_path / "figures").mkdir()
    result = CliRunner().invoke(study, flags, catch_exceptions=False)
    assert ".905" in result.output
    assert (".905" in page.read_text()) == is_written
    assert (tmp_path / "figures" / "curve.png").exists() == is_written


def test_a_study_called_as_a_function_leaves_the_manual_alone(page):
    page.write_text(text := "<!-- table: auc -->\nkept\n<!-- end -->\n")
    pages.publish("page", "auc", TABLE)
    assert page.read_text() == text


def test_a_score_loses_only_a_leading_zero():
    values = [0.905, -0.003, 10.5, 0.9996, np.nan]
    assert list(map(cells.score, values)) == [".905", "-.003", "10.500", "1.000", ""]


def test_the_best_is_bold_where_it_has_a_rival_and_rounded_ties_share_it():
    scores = pd.DataFrame({"tied": [0.9004, 0.9001, 0.8], "alone": [0.5, np.nan, np.nan]})
    assert cells.best_in_bold(scores, "column").to_dict("list") == {
        "tied": ["**.900**", "**.900**", ".800"],
        "alone": [".500", "", ""],
    }
    assert cells.best_in_bold(scores, "row", lowest=True).iloc[0].tolist() == [".900", "**.500**"]
