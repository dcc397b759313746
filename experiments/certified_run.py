"""SGD-Q with a KL budget under Table 1's smooth schedule, up to millions of items."""

import math
from pathlib import Path

import click
import jax
import pandas as pd

import pacpair
from experiments.bounded_task import INPUT_NORM, draw_items, fresh_pairs, out_option
from experiments.pages import publish_figure, show
from pacpair import metrics, models, pairs, sampling, theory
from pacpair._core.style import GREY, figure
from pacpair.constraints import Ball
from pacpair.losses import logistic

RADIUS = 4.0
LOSS_RANGE = logistic(-2 * INPUT_NORM * RADIUS)
START_RISK = math.log(2)
RISK_PAIRS = 2**20


def certified_runs(n: int, nats: float, scales: tuple[float, ...]) -> pd.DataFrame:
    """One run for each multiple of Table 1's step size. Each bound stands alone at delta = 0.05."""
    data_key, key, training_key, test_key = jax.random.split(jax.random.key(0), 4)
    source = pairs.all_pairs(*draw_items(data_key, n))
    training, test = source.sample(training_key, RISK_PAIRS), fresh_pairs(test_key, RISK_PAIRS)
    rows = []
    for scale in scales:
        run = pacpair.train(
            key,
            models.Linear(2),
            source,
            sampler=sampling.KLBudget(nats, loss_bound=LOSS_RANGE, method="rejection"),
            projection=Ball(RADIUS),
            **theory.schedule(n, smooth=True, epochs=20, scale=scale),
        )
        gap = theory.stability_bound(run, source, input_norm=INPUT_NORM)
        averaged = theory.stability_bound(run, source, input_norm=INPUT_NORM, averaged=True)
        rows.append(
            {
                "n": n,
                "scale": scale,
                "training_risk": float(metrics.risk(run.model, training)),
                "test_risk": float(metrics.risk(run.model, test)),
                "kl": theory.trajectory(run).kl,
                "charged": gap.divergence,
                "bound": gap.bound,
                "averaged_bound": averaged.bound,
            }
        )
    return pd.DataFrame(rows)


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    columns = {
        f"{runs.n.max():,} items": runs.scale.map("η = {:g}/√T".format),
        "Training risk": runs.training_risk.map("{:.3f}".format),
        "Test risk": runs.test_risk.map("{:.3f}".format),
        "KL spent, estimated": runs.kl.map("{:.3f}".format),
        "Nats charged": runs.charged.map("{:.1f}".format),
        "Bound on the gap": runs.bound.map("{:.3f}".format),
        "Averaged": runs.averaged_bound.map("{:.3f}".format),
    }
    return pd.DataFrame(columns)


@click.command(help=__doc__)
@out_option
@click.option("--items", type=click.IntRange(4000), default=4_000_000, help="The largest n.")
@click.option("--nats", type=click.FloatRange(0), default=1.0, help="The KL budget.")
def main(out: Path, items: int, nats: float) -> None:
    table = pd.concat(certified_runs(items // 10**k, nats, (1, 0.1)) for k in (3, 2, 1, 0))
    with figure(out / "certified_run", size=(7.5, 2.9)) as canvas:
        bounds, risks = canvas.subplots(1, 2, sharex=True)
        for scale, rows in table.groupby("scale"):
            label = f"η = {scale:g}/√T"
            bounds.loglog(rows.n, rows.bound, "o-", label=label)
            risks.plot(rows.n, rows.test_risk, "o-", label=label)
        bounds.axhline(LOSS_RANGE, color=GREY, linestyle="--", label="M: vacuous above")
        risks.axhline(START_RISK, color=GREY, linestyle="--", label="at the start")
        for panel, title in (bounds, "Bound on the gap"), (risks, "Test risk"):
            panel.set(title=title, xlabel="items")
            panel.legend()
    table.to_csv(out / "certified_run.csv", index=False)
    publish_figure(out / "certified_run")
    show("certified-run", summary(table[table.n == items]))


if __name__ == "__main__":
    main()
