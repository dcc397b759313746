"""Run the jobs, keep every fit's figures in OUT/peers/, and write the tables of their means."""

import warnings
from functools import partial
from pathlib import Path

import click
import pandas as pd

from experiments.peers import audits, features, tables, votes

# Name: the function that measures one seed, and the one that writes the tables.
JOBS = {
    "binary": (features.binary, tables.binary),
    "fine": (features.fine, tables.fine),
    "queries": (features.queries, tables.queries),
    "neighbours": (features.neighbours, tables.neighbours),
    "retrieval": (features.retrieval, tables.retrieval),
    "football": (votes.football, tables.football),
    "rail": (votes.rail, tables.rail),
    "voters": (votes.voters, tables.voters),
    "simulated": (votes.simulated, tables.simulated),
    "audit_tables": (audits.audit_tables, tables.audit_tables),
    "audit_embeddings": (audits.audit_embeddings, tables.audit_embeddings),
    "audit_clean": (audits.audit_clean, tables.audit_clean),
    "audit_text": (audits.audit_text, tables.audit_text),
    "audit_encoder": (audits.audit_encoder, tables.audit_encoder),
    "audit_cleaning": (audits.audit_cleaning, tables.audit_cleaning),
}


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--out", type=click.Path(path_type=Path), default="results", show_default=True)
@click.option("--job", "jobs", type=click.Choice(list(JOBS)), multiple=True, default=list(JOBS))
@click.option(
    "--cache", type=click.Path(path_type=Path), default="results/cache", help="For texts' vectors."
)
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--resume", is_flag=True, help="Keep the seeds that OUT already holds.")
def main(data: Path, out: Path, jobs: list[str], cache: Path, seeds: int, resume: bool) -> None:
    warnings.filterwarnings(
        "ignore", "the items form|some items only|the votes of|a bloc|no ratings"
    )
    (out / "peers").mkdir(parents=True, exist_ok=True)
    for job in jobs:
        measure, tabulate = JOBS[job]
        if job == "audit_embeddings":
            measure = partial(measure, cache=cache)
        paths = [out / "peers" / f"{job}_{seed}.csv" for seed in range(seeds)]
        for seed, path in enumerate(paths):
            if not (resume and path.exists()):
                pd.DataFrame(measure(data, seed)).to_csv(path, index=False)
        records = pd.concat(map(pd.read_csv, paths))
        # Sets weigh the same, however many fits they have.
        keys = ["data", "metric", "condition", "method"]
        tabulate(records.groupby(keys, sort=False, as_index=False).mean())


if __name__ == "__main__":
    main()
