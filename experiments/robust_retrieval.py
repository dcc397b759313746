"""Retrieval of digits under attack, after SGD, SGD-Q, SGDA and SGDA-Q.

An MLP 128-128-16 learns by SupCon, in 20 epochs of 40 Adam steps of 128 items. The score is
recall@1 of 600 test images against the training images, under their true labels. The attack moves
each query by up to 0.5 in L2, with pixels in [0, 1], by 30 normalised steps.
"""

import click
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from experiments.cells import side_by_side, titled
from experiments.embedding_task import Split, load, split
from experiments.pages import publish
from pacpair import losses, metrics, models, pairs, sampling, train
from pacpair.adversary import InputAscent
from pacpair.constraints import Ball

RADIUS, ATTACK_STEPS = 0.5, 30
WRONG = {"Clean labels": 0.0, "30% wrong": 0.3}
ASCENT = InputAscent(RADIUS, steps=3)
METHODS = {
    "SGD": (sampling.Uniform(), None),
    "SGD-Q": (sampling.ItemGibbs(), None),
    "SGDA": (sampling.Uniform(), ASCENT),
    "SGDA-Q": (sampling.ItemGibbs(), ASCENT),
}


@eqx.filter_jit
def fit(
    key: PRNGKeyArray, data: Split, sampler: sampling.Sampler, adversary: InputAscent | None
) -> models.Cosine:
    model_key, key = jax.random.split(key)
    return train(
        key,
        models.Cosine(models.mlp(model_key, 64, width=128, depth=2, outputs=16)),
        pairs.same_class(data.x, data.labels),
        loss=losses.SupCon(),
        sampler=sampler,
        adversary=adversary,
        optimizer=optax.adam,
        step_size=0.002,
        epochs=20,
        steps=40,
        batch_items=128,
    ).model


@eqx.filter_jit
def recalls(model: models.Cosine, data: Split) -> Float[Array, " 2"]:
    """Without and with the attack, which is written out here so that it tests the library's."""
    gallery = models.embed(model, data.x)

    def lead(x: Float[Array, " pixels"], label: Array) -> Float[Array, ""]:
        """Of the nearest item of the query's class, over the nearest of any other."""
        cosines, is_right = gallery @ model(x), data.truth == label
        return jnp.where(is_right, cosines, -1).max() - jnp.where(is_right, -1, cosines).max()

    def attacked(x: Float[Array, " pixels"], label: Array) -> Float[Array, " pixels"]:
        def step(shift: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            value, slope = jax.value_and_grad(lead)(x + shift, label)
            direction = slope / (jnp.linalg.norm(slope) + 1e-12)
            moved = Ball(RADIUS)(shift - 2.5 * RADIUS / ATTACK_STEPS * direction)
            return moved, (value, shift)

        _, (leads, shifts) = jax.lax.scan(step, 0 * x, length=ATTACK_STEPS + 1)
        return x + shifts[leads.argmin()]

    def recall(x: Float[Array, "queries pixels"]) -> Float[Array, ""]:
        queries = models.embed(model, x)
        return metrics.recall_at_k(
            queries, data.test_labels, 1, gallery=gallery, gallery_labels=data.truth
        )

    worst = jax.vmap(attacked)(data.x_test, data.test_labels)
    return jnp.stack([recall(data.x_test), recall(worst)])


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=3)
def main(seeds: int) -> None:
    rows = []
    for condition, wrong in WRONG.items():
        for seed in range(seeds):
            data = split(*load("digits"), wrong, seed)
            for name, method in METHODS.items():
                model = fit(jax.random.key(seed), data, *method)
                rows.append((name, condition, *recalls(model, data).tolist()))
    trials = pd.DataFrame(rows, columns=["method", "condition", "clean", "attacked"])
    means = trials.pivot_table(["clean", "attacked"], "method", "condition", sort=False)
    table = side_by_side(means["clean"], means["attacked"])
    publish("noisy-labels", "robust", titled(table, "Recall@1, without / under attack"))


if __name__ == "__main__":
    main()
