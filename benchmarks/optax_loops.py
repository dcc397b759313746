"""Epochs as a researcher would write them in optax, for the network of `embedding_task`."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from experiments.embedding_task import BATCH, STEPS, Labels, Network

TEMPERATURE, PER_CLASS = 0.8, 4  # the network's similarity is 8·cos, less a constant

Embedded = Float[Array, "batch outputs"]
Batches = Int[Array, "steps batch"]


def all_pairs_epoch(optimizer: optax.GradientTransformation) -> Callable:
    """Uniform batches of items, and the logistic loss of all their pairs."""

    def loss(z: Embedded, labels: Array) -> Array:
        is_same = labels[:, None] == labels[None, :]
        losses = jax.nn.softplus(jnp.where(is_same, -1, 1) * 8 * (z @ z.T - 0.5))
        kinds = (is_same & ~jnp.eye(len(z), dtype=bool), ~is_same)
        return sum((losses * kind).sum() / jnp.maximum(kind.sum(), 1) for kind in kinds) / 2

    def draw(key: PRNGKeyArray, items: int) -> Batches:
        return jax.random.randint(key, (STEPS, BATCH), 0, items)

    return _epoch(optimizer, loss, draw)


def supcon_epoch(optimizer: optax.GradientTransformation, labels: Labels) -> Callable:
    """Batches that are sets of one class each, and SupCon."""
    order, sizes = np.argsort(labels), np.bincount(labels)
    spans = np.stack([np.cumsum(sizes) - sizes, sizes], axis=1)[labels]

    def loss(z: Embedded, labels: Array) -> Array:
        is_other = ~jnp.eye(len(z), dtype=bool)
        is_positive = (labels[:, None] == labels[None, :]) & is_other
        chances = jax.nn.log_softmax(jnp.where(is_other, 8 * z @ z.T / TEMPERATURE, -1e30))
        return -jnp.mean(chances, axis=1, where=is_positive).mean()

    def draw(key: PRNGKeyArray, items: int) -> Batches:
        shares = jax.random.uniform(key, (STEPS, BATCH // PER_CLASS, 1 + PER_CLASS))
        span = jnp.asarray(spans)[(shares[..., 0] * items).astype(int)]
        places = span[..., :1] + (shares[..., 1:] * span[..., 1:]).astype(int)
        return jnp.asarray(order)[places].reshape(STEPS, BATCH)

    return _epoch(optimizer, loss, draw)


def _epoch(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Embedded, Array], Array],
    draw: Callable[[PRNGKeyArray, int], Batches],
) -> Callable:
    def batch_loss(network: Network, x: Array, labels: Array, key: Array) -> Array:
        z = jax.vmap(lambda x, key: network(x, key=key))(x, jax.random.split(key, len(x)))
        return loss(z, labels)

    @eqx.filter_jit
    def epoch(
        network: Network, state: optax.OptState, x: Array, labels: Array, key: Array
    ) -> tuple[Network, optax.OptState]:
        weights, rest = eqx.partition(network, eqx.is_array)

        def step(carry: tuple, row: tuple[Array, Array]) -> tuple[tuple, None]:
            (weights, state), (batch, key) = carry, row
            network = eqx.combine(weights, rest)
            gradient = eqx.filter_grad(batch_loss)(network, x[batch], labels[batch], key)
            updates, state = optimizer.update(gradient, state, weights)
            return (optax.apply_updates(weights, updates), state), None

        batch_key, key = jax.random.split(key)
        rows = (draw(batch_key, len(x)), jax.random.split(key, STEPS))
        (weights, state), _ = jax.lax.scan(step, (weights, state), rows)
        return eqx.combine(weights, rest), state

    return epoch
