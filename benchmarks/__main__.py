"""Run pacpair beside its peers, and write the table of docs/speed.md."""

from pathlib import Path

import click

from benchmarks import figure3, grid, scale, time_to_auc, trajectory
from benchmarks.timing import show, table


@click.command(help=__doc__)
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    help="The folder of public data sets. Without it, the rows that need them are left out.",
)
def main(data: Path | None) -> None:
    parts = (figure3, trajectory, scale, time_to_auc)
    rows = [row for part in parts for row in part.measure()]
    if data is None:
        show(rows)
        return
    # Imported late, since every contender's process starts by importing this module.
    from experiments.pages import publish

    publish("speed", "core", table(rows + grid.measure(data)))


if __name__ == "__main__":
    main()
