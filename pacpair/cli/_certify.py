"""`pacpair certify`."""

import json
from pathlib import Path
from typing import Any

import click

from pacpair.cli._options import (
    FILE,
    TableCommand,
    cluster_option,
    file_options,
    read_order,
    refuse_nan,
    refusing,
)

_EXAMPLES = """\b
Examples:
  pacpair certify scores.csv --label repaid --score model
  pacpair certify scores.csv --label repaid --score old --score new
  pacpair certify run.tsv --label relevance --score bm25 --group query --json
  pacpair certify intents.csv --label intent --categorical intent --score old --score new
  pacpair certify answers.csv --score old_correct --score new_correct --cluster passage
"""


def _one_or_two(_: Any, __: Any, values: tuple[str, ...]) -> tuple[str, ...]:
    if len(values) > 2:
        raise click.BadParameter("give one column, or two to compare")
    return values


@click.command(cls=TableCommand, epilog=_EXAMPLES)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option(
    "--label",
    metavar="COL",
    help="The true labels; higher is better. Without it, each score is a row's result from 0 to 1.",
)
@click.option(
    "--score",
    metavar="COL",
    required=True,
    multiple=True,
    callback=_one_or_two,
    help="A model's scores; higher ranks first. Give it twice to compare two models.",
)
@click.option(
    "--group",
    metavar="COL",
    help="A query, within which rows are compared. By default qid or query_id; '' for none.",
)
@cluster_option
@click.option(
    "--categorical",
    metavar="COL",
    multiple=True,
    help="The label again, to say that the scores are predicted classes, and compare accuracy.",
)
@click.option(
    "--order",
    metavar="LOW,...,HIGH",
    callback=read_order,
    help="The label's values, in order. Two values say that there can be no third.",
)
@click.option(
    "--best",
    type=click.Choice(["lowest", "highest"]),
    help="The better end of the label or, without one, of the results. By default the highest, "
    "except for places.",
)
@click.option(
    "--skip", metavar="VALUE", multiple=True, help="A value that is no label; repeatable."
)
@click.option(
    "--delta",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    callback=refuse_nan,
    default=0.05,
    help="The chance that the claim is false.",
)
@click.option("--two-sided", is_flag=True, help="Bound one model's error from below too.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not sentences.")
@file_options
@refusing
def certify(files: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Bound any model's error on new data, or compare two models.

    FILE holds the labels and scores of rows on which no model was trained or chosen. The error is
    the share of pairs in the wrong order, which for two labels is 1 - AUC, or the share of wrong
    classes. Without a label, it bounds the mean of any result from 0 to 1.
    """
    from pacpair import workflows
    from pacpair._apps import report
    from pacpair._apps.tables import printable

    def tell(kind: str, text: str) -> None:
        click.echo(printable(f"Warning: {text}" if kind == "warning" else text), err=True)

    summary = workflows.certify(files, on_progress=tell, **flags).summary
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        click.echo("\n".join(map(printable, report.certify_lines(summary))))
