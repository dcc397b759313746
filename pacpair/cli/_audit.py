"""`pacpair audit`."""

from pathlib import Path
from typing import Any

import click

from pacpair._apps.selection import defaults
from pacpair.cli._cache import keeping_compiled_code
from pacpair.cli._options import (
    FILE,
    TableCommand,
    cluster_option,
    column_options,
    file_options,
    outcome_options,
    output_options,
    refuse_nan,
    refusing,
    seed_option,
)

_EXAMPLES = """\b
Examples:
  pacpair audit loans.csv --label repaid --out audit
  pacpair audit scored.csv --label spam --score chance --holdout 0 --out audit
  pacpair audit replies.jsonl --encoder sentence-transformers/all-MiniLM-L6-v2 --out audit
"""


@click.command(cls=TableCommand, epilog=_EXAMPLES)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@output_options
@click.option("--label", metavar="COL", help="The label or the outcome; '' if --first always wins.")
@click.option(
    "--group", metavar="COL", help="A query or respondent; for replies, the prompt; '' for none."
)
@cluster_option
@click.option(
    "--score",
    metavar="COL",
    multiple=True,
    help="Your own model's scores, from out of fold; nothing is then trained. Repeat it with a "
    "column for each class, or for each of two sides.",
)
@click.option("--voter", metavar="COL", help="Who gave each label; '' for none.")
@click.option("--first", metavar="COL", help="The first item or reply, if its name is unusual.")
@click.option("--second", metavar="COL", help="The second one.")
@click.option(
    "--encoder",
    metavar="NAME|DIR",
    help="For replies, a sentence encoder from the Hugging Face hub or a folder.",
)
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    callback=refuse_nan,
    help="The share that fit will hold out, which is always kept; 0 if you need no certificate. "
    f"By default {defaults.HOLDOUT} for rows that fit reads, and otherwise 0.",
)
@seed_option
@column_options
@outcome_options
@file_options
@refusing
@keeping_compiled_code()
def audit(files: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Find the labels to check.

    FILE holds classes, grades, choices, votes, or chosen and rejected replies. DIR gets
    suspects.csv, report.html, summary.json, and the kept and the flagged rows in FILE's own format.
    """
    from pacpair import workflows
    from pacpair._apps import report
    from pacpair.cli._progress import Progress

    with Progress() as progress:
        result = workflows.audit(files, out=out, on_progress=progress, **flags)
        progress.say(*report.audit_lines(result.summary, out))
