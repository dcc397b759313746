"""A report as one HTML file that loads nothing else."""

import base64
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2
import pandas as pd

from pacpair._apps.report._summaries import AuditSummary, FitSummary, RateSummary
from pacpair._apps.tables import printable

_LONGEST_TEXT = 20_000  # characters; a long text scrolls in its box
_LONGEST_VALUE = 60  # that shares its line with others


class Card(NamedTuple):
    """A row to check, with its values or, if `is_prose`, its texts."""

    title: str
    remark: str
    values: Mapping[str, str]
    is_prose: bool = False

    def is_text(self, name: str) -> bool:
        return self.is_prose or len(self.values[name]) > _LONGEST_VALUE

    def lines(self, name: str) -> list[str]:
        """A huge text loses its middle, since a prompt's end is what the replies answer."""
        text, half = self.values[name], _LONGEST_TEXT // 2
        if len(text) > _LONGEST_TEXT:
            text = f"{text[:half]}\n[… {len(text) - 2 * half:,} characters …]\n{text[-half:]}"
        return text.splitlines()


def row_title(row: pd.Series) -> str:
    """The title of a suspect's card."""
    parts = [f"{name} {row[name]}" for name in ("file", "line", "id", "group") if row.get(name)]
    return " · ".join([*parts, f"suspicion {row['suspicion']:.2f}"])


class Section(NamedTuple):
    """`plots` maps a caption to SVG. With `in_halves`, the plots and table stand side by side."""

    title: str
    paragraphs: Sequence[str] = ()
    plots: Mapping[str, str] = {}
    table: pd.DataFrame | None = None
    bullets: Sequence[str] = ()
    in_halves: bool = False
    cards: Sequence[Card] = ()


def render(
    summary: FitSummary | RateSummary | AuditSummary,
    figures: Mapping[str, str],
    sections: Sequence[Section],
) -> str:
    """The page: the result, a row of key `figures`, the sections, and what was read."""
    sections = [*sections, Section("What was read", bullets=summary["read"]["notes"])]
    return _template().render(
        summary=summary, figures=figures, sections=sections, as_cells=_as_cells
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pacpair._apps.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    return environment.get_template("_page.html")


def _as_cells(table: pd.DataFrame) -> tuple[list[bool], list[list[str]]]:
    """Which columns are numbers, and every row as text."""

    def as_text(value: object) -> str:
        return f"{value:.3f}" if isinstance(value, float) else printable(str(value))

    def holds_numbers(column: pd.Series) -> bool:
        is_rounded = column.astype(str).str.fullmatch(r"[-+\d.,%]+|-?inf").all()
        return pd.api.types.is_numeric_dtype(column) or bool(is_rounded)

    is_number = [holds_numbers(column) for _, column in table.items()]
    return is_number, [list(map(as_text, row)) for row in table.itertuples(index=False)]
