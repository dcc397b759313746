"""PAC-Bayes for a network: its bound on MNIST beside the held-out one, and its coverage."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import click
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from scipy.special import ndtr

from experiments.cells import score, titled
from experiments.embedding_task import Network, load
from experiments.pages import publish
from pacpair import models, pairs, sampling, theory, train
from pacpair.theory._inequalities import chernoff_bound

DELTA = 0.05
ITEMS = 4000
SHIFTS = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]  # of the prior's images, in pixels
PENALTIES = {"Posterior, with the penalty": 1.0, "Posterior, with a tenth of it": 0.1}


def fit(
    key: Any, model: Any, x: Any, labels: Any, step_size: float, epochs: int, **options: Any
) -> Any:
    settings = {"epochs": epochs, "steps": 60, "batch_items": 96, "optimizer": optax.adam}
    schedule = _Falling(jnp.asarray(step_size), 60 * epochs)
    data = pairs.same_class(x, labels, balanced=True)
    run = train(key, model, data, step_size=schedule, **settings, **options)
    run.raise_if_failed()
    return run.model


class _Falling(eqx.Module):
    """A linear schedule as a pytree, so that `train` compiles once for all seeds."""

    start: jax.Array
    steps: int

    def __call__(self, step: jax.Array) -> jax.Array:
        return self.start * (1 - step / self.steps)


class _Scaled(eqx.Module):
    share: jax.Array
    penalty: Callable

    def __call__(self, model: Any) -> jax.Array:
        return self.share * self.penalty(model)


def mnist(x: np.ndarray, labels: np.ndarray, seed: int, draws: int) -> dict[str, dict[str, float]]:
    """One split's rows of the table. The test error is measured on the other 1,000 images."""
    used, test = np.split(np.random.default_rng(seed).permutation(len(x)), [ITEMS])
    start_key, prior_key, posterior_key, key = jax.random.split(jax.random.key(seed), 4)

    def test_error(model: Any) -> float:
        return theory.certify_metric(models.embed(model, x[test]), labels[test]).estimate

    def fit_prior(x: Any, labels: Any) -> Any:
        start = Network(start_key, x.shape[1])
        images = x.reshape(-1, 14, 14)
        shifted = np.concatenate([np.roll(images, by, axis=(1, 2)) for by in SHIFTS])
        x, labels = shifted.reshape(-1, x.shape[1]), np.tile(labels, len(SHIFTS))
        return fit(prior_key, start, x, labels, 3e-3, 30)

    def fit_posterior(share: float, prior: Any, x: Any, labels: Any, kl: Any) -> Any:
        options = {"sampler": sampling.ItemGibbs(), "penalty": _Scaled(jnp.asarray(share), kl)}
        return fit(posterior_key, prior, x, labels, 1e-4, 10, **options)

    rows = {}
    for name, share in PENALTIES.items():
        found = theory.certify_posterior(
            key,
            x[used],
            labels[used],
            fit_prior=fit_prior,
            fit_posterior=partial(fit_posterior, share),
            draws=draws,
            delta=DELTA,
        )
        networks = map(found.sample, jax.random.split(jax.random.fold_in(key, 1), 10))
        rows[name] = {
            "KL": found.kl,
            "Estimate": found.estimate,
            "Bound": found.bound,
            "Test error": np.mean(list(map(test_error, networks))),
        }
    held = used[found.rows]
    plain = theory.certify_metric(models.embed(found.prior, x[held]), labels[held], delta=DELTA)
    rows["Held out: the prior's mean"] = {
        "Estimate": plain.estimate,
        "Bound": plain.bound,
        "Test error": test_error(found.prior),
    }
    return rows


def mnist_table(seeds: int, draws: int) -> pd.DataFrame:
    x, labels = load("mnist")
    runs = pd.concat(pd.DataFrame(mnist(x, labels, seed, draws)).T for seed in range(seeds))
    by_row = runs.groupby(level=0, sort=False)
    mean, bounds = by_row.mean(), by_row["Bound"]
    table = {
        "KL, nats": mean["KL"].map(lambda kl: score(kl, ".1f")),
        "Estimate": mean["Estimate"].map(score),
        "Bound": mean["Bound"].map(score),
        "Bound, range": bounds.min().map(score) + " to " + bounds.max().map(score),
        "Test error": mean["Test error"].map(score),
    }
    return titled(pd.DataFrame(table), "Triplet error")


class Task(NamedTuple):
    """Normal features, of which the first carries the signal, and a linear model of them.

    Attributes:
        labels: "classes" are 2 apart. "grades" are the first feature plus noise of sd 1/2.
    """

    error: Any
    labels: str
    features: int
    sd: float


TASKS = {
    "Triplets": Task("triplet", "classes", 20, 2**-4),
    "Balanced pairs": Task("pair", "classes", 20, 2**-4),
    "AUC": Task("ranking", "classes", 20, 2**-4),
    "Misranking, numbers as labels": Task("ranking", "grades", 20, 2**-4),
    "AUC, overfitted in 600 features": Task("ranking", "classes", 600, 2**-5),
}
SIMULATED_ITEMS = 1200


def true_risk(task: Task, w: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """Exactly, for each row of weights."""
    length = np.linalg.norm(w, axis=1)
    cosine = w[:, 0] / length
    if task.labels == "grades":
        return np.arccos(cosine / np.sqrt(1.25)) / np.pi
    gap = 2 * cosine  # between the classes, in units of the projection's sd
    if task.error == "ranking":
        return ndtr(-gap / np.sqrt(2))
    if task.error == "triplet":
        # (a - p)² - (a - n)² = (n - p)·(2a - p - n), whose two factors are independent.
        first, second = ndtr(gap / np.sqrt(2)), ndtr(-gap / np.sqrt(6))
        return first * second + (1 - first) * (1 - second)
    reach = np.sqrt(np.maximum(threshold, 0)) / length
    within, same = (ndtr((reach - g) / 2**0.5) - ndtr((-reach - g) / 2**0.5) for g in (gap, 0))
    return (within + 1 - same) / 2


def trial(task: Task, seed: int) -> tuple[Any, float]:
    """A certificate, and the risk of its posterior: the mean of 4,000 networks' exact risks."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(SIMULATED_ITEMS, task.features))
    if task.labels == "grades":
        labels = x[:, 0] + rng.normal(size=len(x)) / 2
    else:
        labels = np.arange(len(x)) % 2 == 0
        x[:, 0] += np.where(labels, 1, -1)

    def weights_of(model: Any) -> jax.Array:
        return model.weights if task.error == "ranking" else model.embedding.matrix

    def fitted(x: np.ndarray, labels: np.ndarray) -> Any:
        w = (labels - labels.mean()) @ x
        w /= np.linalg.norm(w)
        if task.error == "ranking":
            return eqx.tree_at(weights_of, models.Linear(task.features), jnp.asarray(w))
        model = models.mahalanobis(task.features, rank=1, threshold=2.0)
        return eqx.tree_at(weights_of, model, jnp.asarray(w[None]))

    found = theory.certify_posterior(
        jax.random.key(seed),
        x,
        labels,
        fit_prior=fitted,
        fit_posterior=lambda prior, x, labels, _: fitted(x, labels),
        error=task.error,
        sd=task.sd,
        draws=500,
        delta=DELTA,
    )
    noise = found.sd * rng.normal(size=(4000, task.features + 1))
    w = np.ravel(weights_of(found.model)) + noise[:, 1:]
    return found, float(true_risk(task, w, 2 + noise[:, 0]).mean())


def simulate(task: Task, samples: int) -> pd.Series:
    rows = []
    for found, risk in map(partial(trial, task), range(samples)):
        as_held_out = chernoff_bound(found.estimate, found.effective_size, DELTA)
        rows.append(
            {
                "True risk": risk,
                "Estimate": found.estimate,
                "KL, nats": found.kl,
                "Bound": found.bound,
                "Covers": risk <= found.bound,
                "As if held out, covers": risk <= as_held_out,
            }
        )
    return pd.DataFrame(rows).mean()


def coverage_table(samples: int) -> pd.DataFrame:
    means = pd.DataFrame({name: simulate(task, samples) for name, task in TASKS.items()}).T
    table = means.map(score).assign(**{"KL, nats": means["KL, nats"].map("{:.1f}".format)})
    return titled(table, "Error")


@click.command(help=__doc__)
@click.option("--study", type=click.Choice(["mnist", "coverage"]), help="Only this table.")
@click.option("--seeds", type=click.IntRange(1), default=3, help="Splits of MNIST.")
@click.option("--draws", type=click.IntRange(1), default=4000, help="Of the weights, for MNIST.")
@click.option("--samples", type=click.IntRange(1), default=200, help="For each simulated task.")
def main(study: str | None, seeds: int, draws: int, samples: int) -> None:
    if study != "coverage":
        publish("guarantees", "posterior-mnist", mnist_table(seeds, draws))
    if study != "mnist":
        publish("proofs", "posterior-coverage", coverage_table(samples))


if __name__ == "__main__":
    main()
