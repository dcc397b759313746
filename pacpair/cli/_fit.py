"""`pacpair fit`."""

import math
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
    refuse_nan,
    refusing,
    training_options,
)

_EXAMPLES = """\b
Examples:
  pacpair fit loans.csv --label repaid --out results
  pacpair fit S1.txt S2.txt S3.txt --out results
  pacpair fit visits.csv --cluster patient --time date --out results
"""


@click.command(cls=TableCommand, epilog=_EXAMPLES)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@training_options
@click.option(
    "--label",
    metavar="COL",
    help="The column to rank by, or the choice. By default, one with a name like label or "
    "choice, or else the first or last if it alone has two values.",
)
@click.option(
    "--group",
    metavar="COL",
    help="A query or choice set, within which rows are compared; '' for none.",
)
@cluster_option
@click.option(
    "--time",
    metavar="COL",
    help="Dates or numbers, of which the latest are held out; '' if no column is a time.",
)
@column_options
@outcome_options
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    callback=refuse_nan,
    default=defaults.HOLDOUT,
    help="The share held out for the certificate. With 0, every row gets a suspicion.",
)
@click.option(
    "--test",
    type=FILE,
    metavar="FILE",
    multiple=True,
    help="Rows to test and certify on instead; all the others are then trained on. Repeatable.",
)
@click.option(
    "--delta",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    callback=refuse_nan,
    default=0.05,
    help="The chance that the certificate fails.",
)
@click.option(
    "--model",
    type=click.Choice(["auto", "linear", "network"]),
    default="auto",
    help="auto takes whichever validates better, or a blend of the two.",
)
@click.option(
    "--penalty",
    type=click.FloatRange(0, math.inf, max_open=True),
    callback=refuse_nan,
    metavar="NUMBER",
    help="The strength of the ridge on the weights. By default it is validated.",
)
@click.option(
    "--hidden",
    type=click.IntRange(1, 1024),
    metavar="WIDTH",
    multiple=True,
    help="Train a plain network with a hidden layer of this width; repeatable.",
)
@file_options
@refusing
@keeping_compiled_code()
def fit(files: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Learn from labelled rows, or from choices between two options.

    FILE is CSV, TSV, Excel, Parquet, JSON Lines, ARFF or svmlight/LETOR. DIR gets model.json,
    summary.json, suspects.csv (the labels to check) and report.html.
    """
    from pacpair import workflows
    from pacpair._apps import report
    from pacpair.cli._progress import Progress

    with Progress() as progress:
        result = workflows.fit(files, out=out, on_progress=progress, **flags)
        progress.say(*report.fit_lines(result.summary, out))
