"""`pacpair predict`."""

import sys
from pathlib import Path
from typing import Any

import click

from pacpair.cli._options import FILE, bom_option, file_options, refusing


@click.command(epilog="\b\nExample:\n  pacpair predict results applicants.csv > scores.csv")
@click.argument("model", metavar="DIR", type=FILE)
@click.argument("file", type=FILE)
@bom_option
@file_options
@refusing
def predict(model: Path, file: Path, **flags: Any) -> None:
    """Score the rows of FILE with the model saved in DIR.

    Columns are matched by name, and no label is needed. Standard output gets CSV in FILE's order,
    with a score: higher ranks first. For two options or items, the score is the log-odds that
    the first wins, and chance_of_first is that as a probability.
    """
    from pacpair import workflows
    from pacpair._apps.tables import as_bytes, as_csv, printable

    result = workflows.predict(model, file, **flags)
    for note in result.notes:
        click.echo(printable(note), err=True)
    text = as_csv(result.scores, bom=flags["bom"])
    if sys.stdout.isatty():  # a file or a pipe gets the names as they are, to be joined on
        text = "\n".join(map(printable, text.split("\n")))
    click.echo(as_bytes(text), nl=False)
