"""The paper's ranking task with bounded items, so that the stability bounds apply to it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from pacpair import losses, pairs, theory
from pacpair.constraints import Ball

TRUE_WEIGHTS = np.array([1.5, -1.0])
INPUT_NORM = 0.5

out_option = click.option("--out", type=click.Path(path_type=Path), default="results")


class Case(NamedTuple):
    """One of the four cases of Lemmas 2 and 3."""

    smooth: bool
    minimax: bool

    def __str__(self) -> str:
        return f"{'SGDA' if self.minimax else 'SGD'}, {'logistic' if self.smooth else 'hinge'}"

    def settings(self, radius: Float[ArrayLike, ""]) -> dict[str, Any]:
        loss = losses.logistic if self.smooth else losses.hinge
        if self.minimax:
            return theory.SaddleLoss(0.05, radius, margin_loss=loss).settings(2)
        return {"loss": loss, "projection": Ball(radius)}


CASES = [Case(smooth, minimax) for minimax in (False, True) for smooth in (False, True)]


def draw_items(
    key: PRNGKeyArray, n: int, noise: Float[ArrayLike, ""] = 1.0
) -> tuple[Float[Array, "n 2"], Float[Array, " n"]]:
    """Gaussian items and their noisy scores. Each item is clipped to norm 2, then divided by 4."""
    normal = jax.random.normal(key, (n, 3))
    x = normal[:, :2]
    clipped = INPUT_NORM * x / jnp.maximum(jnp.linalg.norm(x, axis=1, keepdims=True), 2)
    return clipped, x @ TRUE_WEIGHTS + noise * normal[:, 2]


def fresh_pairs(key: PRNGKeyArray, count: int) -> pairs.Listed:
    """Independent pairs of new items, for measuring the true risk."""
    x, y = draw_items(key, 2 * count)
    return pairs.listed(x, np.arange(2 * count).reshape(count, 2), y[::2] > y[1::2])


def unstack(batch: PyTree) -> Iterator[PyTree]:
    """The members of a batch that `vmap` returned."""
    leaves, structure = jax.tree.flatten(jax.device_get(batch))
    return (structure.unflatten(member) for member in zip(*leaves, strict=True))
