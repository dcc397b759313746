"""The head of `experiments.wrong_labels` beside its peers, and `LabelPosterior` on many items."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from benchmarks import minilm_epoch
from benchmarks.timing import Row, Timing, race, show, table

if TYPE_CHECKING:
    from experiments.wrong_labels.tasks import Labels, Vectors

FEATURES, WRONG = 384, 0.2


def banking77(data: Path, cache: Path) -> "tuple[Vectors, Labels]":
    from experiments.wrong_labels import tasks

    return tasks.load("banking77", "u40", 0, data=data, cache=cache)[:2]


def blobs(items: int, classes: int) -> "tuple[Vectors, Labels, Labels]":
    """Vectors, labels and true classes. Class-mates have a cosine of 1/2."""
    from experiments.wrong_labels.tasks import any_other_class

    rng = np.random.default_rng(0)
    truth = rng.permutation(items) % classes
    x = rng.standard_normal((items, FEATURES), np.float32)
    x += rng.standard_normal((classes, FEATURES), np.float32)[truth]
    x /= np.sqrt(2 * FEATURES)
    return x, any_other_class(rng, truth, WRONG), truth


def with_pacpair(sampler: str, data: Path, cache: Path) -> Callable[[], object]:
    from experiments.wrong_labels import recipe
    from pacpair import sampling

    x, labels = banking77(data, cache)
    return lambda: float(recipe.fit(getattr(sampling, sampler)(), x, labels, 0).risk)


def with_torch(is_cleaned: bool, data: Path, cache: Path) -> Callable[[], None]:
    from experiments.wrong_labels import peers

    x, labels = banking77(data, cache)

    def run() -> None:
        kept = ~peers.label_issues(x, labels, 0) if is_cleaned else slice(None)
        peers.fit("SupCon", x[kept], labels[kept], x[:1], 0)

    return run


def on_blobs(items: int, classes: int, *, trains: bool) -> Callable[[], float]:
    """The posterior alone, or with 400 steps. It gives the share of labels judged rightly."""
    from experiments.wrong_labels import recipe
    from pacpair import sampling

    x, labels, truth = blobs(items, classes)

    def run() -> float:
        if trains:
            judged = recipe.fit(sampling.LabelPosterior(), x, labels, 0)
        else:
            judged = sampling.label_posterior(x, labels)
        return float(np.mean((np.asarray(judged.suspicion) > 0) == (labels != truth)))

    return run


def measure(data: Path, cache: Path, rounds: int = 5) -> list[Row]:
    contenders = {
        "ItemGibbs": partial(with_pacpair, "ItemGibbs", data, cache),
        "PML": partial(with_torch, False, data, cache),
        "LabelPosterior": partial(with_pacpair, "LabelPosterior", data, cache),
        "cleanlab and PML": partial(with_torch, True, data, cache),
    }
    gibbs, alone, posterior, cleaned = race(contenders, rounds=rounds).values()
    return [
        Row("400 steps on Banking77, `ItemGibbs`", gibbs, "pytorch-metric-learning", alone),
        Row("The same, as a cold process", gibbs, "pytorch-metric-learning", alone, "cold"),
        Row(
            "400 steps with `LabelPosterior`",
            posterior,
            "cleanlab, then pytorch-metric-learning",
            cleaned,
        ),
    ]


def measure_growth(items: int, rounds: int = 3) -> list[Row]:
    """One contender at a time, since each holds much memory."""

    def timing(items: int, classes: int, trains: bool, rounds: int) -> Timing:
        name = f"{items:,} items in {classes:,} classes"
        work = partial(on_blobs, items, classes, trains=trains)
        return race({name: work}, rounds=rounds)[name]

    few, many = (timing(count, 100, False, rounds) for count in (items // 10, items))
    crowded, usual = (timing(items, classes, True, 1) for classes in (items // 10, 100))
    return [
        Row(f"The posterior of {items:,} items", many, f"{items // 10:,} items", few),
        Row(f"With 400 steps, in {items // 10:,} classes", crowded, "100 classes", usual),
    ]


@click.command(help=__doc__)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The public data's folder, which holds classes/. Without it, the peers are left out.",
)
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    default="results/cache",
    help="Where the embedded texts are kept.",
)
@click.option("--items", type=click.IntRange(2000), default=100_000)
def main(data: Path | None, cache: Path, items: int) -> None:
    if data is None:
        show(measure_growth(items))
        return
    rows = measure(data, cache) + measure_growth(items) + minilm_epoch.measure()
    # Imported late, since every contender's process starts by importing this module.
    from experiments.pages import publish

    publish("speed", "wrong-labels", table(rows))


if __name__ == "__main__":
    main()
