"""Each default beside the tuned textbook estimator, on clean data with a known truth."""

import click
import numpy as np
import pandas as pd

from experiments.cells import score
from experiments.known_truth.bench import scores
from experiments.known_truth.families import FAMILIES
from experiments.pages import markdown, publish

_FIRST_SEED = 200  # the defaults were tuned on lower ones
_ESTIMATORS = {
    "ranker": "`PairwiseRanker`",
    "preference": "`PreferenceModel`",
    "metric": "`MetricLearner`",
    "online": "`OnlineRanker`",
}


@click.command(help=__doc__)
@click.option("--family", "names", type=click.Choice(list(FAMILIES)), multiple=True)
@click.option("--seeds", type=click.IntRange(2), default=5, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=_FIRST_SEED, show_default=True)
@click.option("--auto", is_flag=True, help='Fit scorers with hidden_layer_sizes="auto".')
def main(names: tuple[str, ...], seeds: int, first_seed: int, auto: bool) -> None:
    rows = []
    for name in names or FAMILIES:
        if auto and FAMILIES[name].job in ("metric", "online"):
            continue
        draws = range(first_seed, first_seed + seeds)
        ours, peer = np.transpose([scores(name, k, hidden="auto" if auto else ()) for k in draws])
        leads = ours - peer
        error = leads.std(ddof=1) / np.sqrt(seeds)
        rows.append(
            {
                "Estimator": _ESTIMATORS[FAMILIES[name].job],
                "Family": name.replace("_", " "),
                "pacpair": score(ours.mean()),
                "Textbook": score(peer.mean()),
                "Lead": f"{score(leads.mean(), '+z.3f')} ± {score(error)}",
            }
        )
    click.echo(markdown(table := pd.DataFrame(rows)))
    publish("accuracy", "known-truth", extremes(table))


def extremes(table: pd.DataFrame) -> pd.DataFrame:
    """For each estimator, the families in which its lead is least and greatest."""
    rows = []
    for estimator, families in table.groupby("Estimator", sort=False):
        leads = families["Lead"].str.split().str[0].astype(float)
        texts = families["Lead"] + " (" + families["Family"] + ")"
        rows.append([estimator, len(families), texts[leads.idxmin()], texts[leads.idxmax()]])
    return pd.DataFrame(rows, columns=["Estimator", "Families", "Least lead", "Greatest lead"])


if __name__ == "__main__":
    main()
