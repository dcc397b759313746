"""Check that a GPU or TPU gives the CPU's results, and time both.

The work is Figure 3, a sweep of 10^5 runs, a network on wrong labels, the batch losses, and one run
on all the devices. The exit status is 1 if any result disagrees.
"""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import click
import joblib
import numpy as np
import pandas as pd

from benchmarks.timing import Timing, race
from experiments.pages import markdown

Work = Callable[[], np.ndarray]


def figure3(is_small: bool) -> Work:
    """Each algorithm's mean errors, on clean and on noisy data."""
    from pacpair.paper._curves import learning_curves

    def run() -> np.ndarray:
        curves = learning_curves(0, ["sgd-q", "sgda-q"], 2 if is_small else 50)
        return curves.groupby(["algorithm", "noise", "metric"])["mean"].mean().to_numpy()

    return run


def sweep_of_runs(is_small: bool) -> Work:
    """The weights of every run, after 1000 single-pair steps on 8 features."""
    import jax

    from pacpair import models, pairs, sampling, sweep, train

    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 8), np.float32)
    source = pairs.positive_negative(x, x[:, 0] + rng.standard_normal(1000) > 0)
    points, seeds = (5, 4) if is_small else (50, 40)
    grid = {name: np.geomspace(1e-4, 0.1, points) for name in ("step_size", "penalty")}

    def fit(key: jax.Array, **settings: jax.Array) -> dict[str, jax.Array]:
        sampler = sampling.Uniform(method="pool")
        run = train(key, models.Linear(8), source, sampler=sampler, epochs=5, steps=200, **settings)
        return {"weights": run.model.weights, "status": run.status}

    def run() -> np.ndarray:
        results = sweep(fit, grid, seeds=seeds, progress=False)
        return np.where(results["status"][..., None] == 0, results["weights"], np.nan)

    return run


def noisy_label_network(is_small: bool) -> Work:
    """Test MAP@R and the suspicion's AUROC, with `ItemGibbs` on digits with 20% wrong labels."""
    import jax
    import optax

    from experiments import embedding_task as task
    from pacpair import metrics, models, pairs, sampling, train

    data, key = task.split(*task.load("digits"), 0.2, 0), jax.random.key(0)
    source = pairs.same_class(data.x, data.labels, balanced=True)
    network, optimizer = task.Network(key, data.x.shape[1]), optax.adam(1e-3)

    def run() -> np.ndarray:
        trained = train(
            key,
            network,
            source,
            sampler=sampling.ItemGibbs(),
            optimizer=optimizer,
            epochs=3 if is_small else task.EPOCHS,
            steps=task.STEPS,
            batch_items=task.BATCH,
        )
        trained.raise_if_failed()
        retrieval = metrics.map_at_r(models.embed(trained.model, data.x_test), data.test_labels)
        return np.array([retrieval, metrics.auc(trained.suspicion, data.labels != data.truth)])

    return run


def batch_losses(is_small: bool, *, is_shared: bool = False) -> Work:
    """A network's weights after uniform steps, by each loss or, on all the devices, by InfoNCE."""
    import jax
    from jax.flatten_util import ravel_pytree

    from pacpair import losses, models, pairs, train

    width, batch_items, steps = (32, 64, 10) if is_small else (512, 1024, 100)
    rng, key = np.random.default_rng(0), jax.random.key(0)
    labels = rng.integers(0, 100, 10 * batch_items)
    x = rng.standard_normal((100, width))[labels] + rng.standard_normal((len(labels), width))
    source, model = (
        pairs.same_class(x, labels),
        models.Cosine(models.mlp(key, width, width=width, outputs=64)),
    )
    chosen = [losses.InfoNCE(), losses.SupCon(), losses.MultiSimilarity()][: 1 if is_shared else 3]
    settings = {"epochs": 2, "steps": steps, "batch_items": batch_items, "step_size": 0.05}

    def weights(loss: losses.BatchLoss) -> np.ndarray:
        devices = jax.devices() if is_shared else None
        trained = train(key, model, source, loss=loss, devices=devices, **settings)
        trained.raise_if_failed()
        return np.asarray(ravel_pytree(trained.model)[0])

    return lambda: np.stack([weights(loss) for loss in chosen])


class Check(NamedTuple):
    """Some work, and the largest difference between devices that any of its results may show."""

    name: str
    prepare: Callable[[bool], Work]
    tolerance: float


# Where q depends on the losses, rounding can change a draw and with it the rest of a run, so only
# summaries are compared. Where the draws are uniform, each weight must agree.
# Limiting a CPU to SSE4.2, which rounds differently, moved the first three by 1e-4, 2e-7 and 0.02.
CHECKS = (
    Check("Figure 3", figure3, 0.002),
    Check("Sweep", sweep_of_runs, 1e-4),
    Check("Noisy-label network", noisy_label_network, 0.06),
    Check("Batch losses", batch_losses, 1e-3),
    Check("One run on every device", partial(batch_losses, is_shared=True), 1e-3),
)


@dataclass(repr=False)
class Results:
    """An array that `race` can print in one line."""

    values: np.ndarray

    def __repr__(self) -> str:
        return f"{self.values.size:,} values, with mean {self.values.mean():.4f}"


def on_platform(check: Check, is_small: bool, is_cpu: bool) -> Callable[[], Results]:
    import jax

    if is_cpu:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    work = check.prepare(is_small)
    return lambda: Results(work())


def measure(check: Check, is_small: bool) -> tuple[Timing, Timing]:
    """On JAX's default devices, and on every core of the CPU."""
    contenders = {
        f"{check.name}, on the {place}": partial(on_platform, check, is_small, place == "CPU")
        for place in ("default device", "CPU")
    }
    on_device, on_cpu = race(contenders, rounds=1 if is_small else 3).values()
    return on_device, on_cpu


def default_devices() -> tuple[str, str]:
    """Their platform and a description, from another process: JAX would keep a GPU's memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_describe_devices).result()


def _describe_devices() -> tuple[str, str]:
    import jax

    kind = jax.devices()[0].device_kind
    return jax.default_backend(), f"{jax.device_count()} × {kind}, JAX {jax.__version__}"


@click.command(help=__doc__)
@click.option("--small", is_flag=True, help="Scale the work down, and allow a CPU as the device.")
def main(small: bool) -> None:
    platform, description = default_devices()
    if platform == "cpu" and not small:
        raise click.UsageError("JAX finds no GPU or TPU. To try the command on a CPU, add --small.")
    click.echo(f"Device: {description}; the CPU has {joblib.cpu_count()} cores")
    rows, disagreeing = [], []
    for check in CHECKS:
        on_device, on_cpu = measure(check, small)
        difference = np.abs(on_device.result.values - on_cpu.result.values).max()
        if not difference <= check.tolerance:  # so that a NaN disagrees
            disagreeing.append(check.name)
        rows.append(
            {
                "Work": check.name,
                "Seconds, device / CPU": f"{on_device.warm:.3g} / {on_cpu.warm:.3g}",
                "Compilation, s": f"{on_device.compilation:.1f} / {on_cpu.compilation:.1f}",
                "Largest difference": f"{difference:.2g}",
                "Allowed": f"{check.tolerance:g}",
            }
        )
    click.echo(f"\n{markdown(pd.DataFrame(rows))}\n")
    if disagreeing:
        raise click.ClickException(f"results differ from the CPU's: {', '.join(disagreeing)}")
    if platform == "cpu":
        click.echo("The CPU agrees with itself. No accelerator was checked.")
    else:
        click.echo("All results agree with the CPU's.")


if __name__ == "__main__":
    main()
