"""Run the script that docs/sweeps.md shows, and write its table and figure there."""

import contextlib
import re
from pathlib import Path

import click
import pandas as pd

from experiments.pages import DOCS, publish, publish_figure
from pacpair.sweeps import Sweep


def script() -> str:
    page = (DOCS / "sweeps.md").read_text(encoding="utf-8")
    return re.findall(r"^## A whole study.*?^```py\n(.*?)^```", page, re.M | re.S)[0]


def gains(results: Sweep) -> pd.DataFrame:
    """What the script prints, with a column for each share of wrong labels."""
    table = results.compare("test MAP@R", "sampler", "Uniform")
    rows: dict[str, dict[str, str]] = {"Uniform": {}}
    for (nu, noise, sampler), row in zip(table.index, table.itertuples(), strict=True):
        column = f"{noise:.0%} wrong"
        rows["Uniform"][column] = f"{row.baseline:.3f}"
        gain = f"{row.difference:+.3f} ± {row.standard_error:.3f}"
        rows.setdefault(f"Gain of `{sampler}({nu:g})`", {})[column] = gain
    return pd.DataFrame(rows).T.reset_index(names="Test MAP@R")


@click.command(help=__doc__)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results")
def main(out: Path) -> None:
    source, names = script(), {}
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(out):
        exec(source, names)
    publish_figure(out / "digits-sweep")
    publish("sweeps", "digits-sweep", gains(names["results"]))


if __name__ == "__main__":
    main()
