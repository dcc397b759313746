"""Reading and fitting a large CSV file, beside pandas and LightGBM."""

import json
import tempfile
from pathlib import Path

import click

from benchmarks.processes import PACPAIR, race_programs, run
from benchmarks.timing import Row, table
from experiments.pages import publish

_WRITE = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv
rows, columns, rng = int(sys.argv[2]), int(sys.argv[3]), np.random.default_rng(0)
x = rng.normal(size=(columns, rows)).round(6)
label = (rng.normal(size=columns) @ x > rng.logistic(size=rows)).astype(int)
table = pa.table({f"x{k}": column for k, column in enumerate(x)} | {"label": label})
pyarrow.csv.write_csv(table, sys.argv[1])
"""
_PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1])"
_READ = """
import pathlib, sys, pacpair._apps.tables
table = pacpair._apps.tables.read_table([pathlib.Path(sys.argv[1])])
for name in table.columns: table.numbers(name)
"""
# Like `fit`, it trains on three quarters of the rows and tests on the rest.
_LIGHTGBM = """
import sys, pandas
from sklearn.metrics import roc_auc_score
from experiments.peers.boosting import ValidatedLightGBM
x = pandas.read_csv(sys.argv[1])
y, x, cut = x.pop("label").to_numpy(), x.to_numpy(), len(x) * 3 // 4
scores = ValidatedLightGBM(seed=0).fit(x[:cut], y[:cut]).decision_function(x[cut:])
print(f"LightGBM's held-out AUC is {roc_auc_score(y[cut:], scores):.3f}", file=sys.stderr)
"""


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000)
@click.option("--columns", default=32, help="Features; the label is one more.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--fit/--no-fit", default=True, help="Also run `pacpair fit` and LightGBM.")
def main(rows: int, columns: int, rounds: int, fit: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "rows.csv"), Path(folder, "out")
        run([_WRITE, file, rows, columns])
        print(f"{rows:,} rows of {columns} features: {file.stat().st_size / 1e6:.0f} MB")
        fitting = [PACPAIR, "fit", file, "--out", out]
        programs = {"pandas": [_PANDAS, file], "Reading it": [_READ, file]}
        if fit:
            programs["`fit --model linear`"] = [*fitting, "--model", "linear"]
        timings = race_programs(programs, rounds=rounds)
        peer = timings.pop("pandas")
        found = [Row(work, ours, "`pandas.read_csv`", peer) for work, ours in timings.items()]
        if fit:
            slow = {"`fit`": fitting, "LightGBM": [_LIGHTGBM, file]}
            ours, peer = race_programs(slow, rounds=1).values()
            found.append(Row("`fit`", ours, "reading it, and a validated LightGBM", peer))
            print(json.loads((out / "summary.json").read_bytes())["result"])
    publish("speed", "large-file", table(found, compilation=False))


if __name__ == "__main__":
    main()
