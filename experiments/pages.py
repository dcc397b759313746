"""The manual's measured tables, which the studies and the benchmarks write themselves.

A page reserves a place for a table with two comments, `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import click
import pandas as pd
from click.core import ParameterSource

DOCS = Path(__file__).parent.parent / "docs"
# These say where files lie or what to compute again, and so change no table's numbers.
_NEUTRAL_OPTIONS = {"data", "out", "cache", "jobs", "study", "resume", "afresh"}


def show(name: str, table: pd.DataFrame) -> None:
    """Print a table, such as the numbers behind one of the manual's figures."""
    click.echo(f"\n{name}:\n\n{markdown(table)}\n")


def publish(page: str, name: str, table: pd.DataFrame) -> None:
    """Print a study's table, and write it into the manual if the run is the documented one."""
    show(name, table)
    if is_documented_run():
        write_table(page, name, table)
    else:
        click.echo(f"docs/{page}.md is unchanged: it holds the run with the default settings")


def publish_figure(stem: Path) -> None:
    """Copy the figure saved under `stem` into the manual, if the run is the documented one."""
    if is_documented_run():
        shutil.copy(stem.with_suffix(".png"), DOCS / "figures")


def is_documented_run() -> bool:
    """Whether a command is running, and was given no option that could change its results."""
    context = click.get_current_context(silent=True)
    return context is not None and all(
        context.get_parameter_source(name) is ParameterSource.DEFAULT
        for name in context.params.keys() - _NEUTRAL_OPTIONS
    )


def write_table(page: str, name: str, table: pd.DataFrame) -> None:
    """Replace the table `name` in docs/`page`.md by the columns of `table`, whose cells are text.

    Pass `page` and `name` as literals: a test looks for them, to see that every table has a writer.
    """
    path, start, end = DOCS / f"{page}.md", f"<!-- table: {name} -->", "<!-- end -->"
    text = path.read_text(encoding="utf-8")
    # No comment may lie inside, or a missing end would swallow the page up to the next table.
    block = re.compile(f"{re.escape(start)}(?:(?!<!--).)*{end}", re.DOTALL)
    if text.count(start) != 1 or not block.search(text):
        raise ValueError(f"{path} needs `{start}` once, followed by `{end}`")
    filled = f"{start}\n\n{markdown(table)}\n\n{end}"
    path.write_text(block.sub(lambda _: filled, text), encoding="utf-8")


def markdown(table: pd.DataFrame) -> str:
    """The columns of `table`, without its index. Missing cells are blank."""

    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"

    rows = table.astype(object).where(table.notna(), "").to_numpy()
    return "\n".join([line(table.columns), "|---" * table.shape[1] + "|", *map(line, rows)])
