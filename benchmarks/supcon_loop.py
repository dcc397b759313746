"""SupCon as a researcher would write it in optax, for the network of the noisy-label protocol."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from experiments.embedding_task import BATCH, STEPS, Labels, Network

TEMPERATURE, PER_CLASS = 0.8, 4  # the network's similarity is 8·cos, less a constant


def supcon_epoch(optimizer: optax.GradientTransformation, labels: Labels) -> Callable:
    """As `plain_epoch`, on batches that are sets of one class each."""
    order, sizes = np.argsort(labels), np.bincount(labels)
    spans = np.stack([np.cumsum(sizes) - sizes, sizes], axis=1)[labels]

    def batch_loss(network: Network, x: Array, labels: Array, key: Array) -> Array:
        z = jax.vmap(lambda x, key: network(x, key=key))(x, jax.random.split(key, len(x)))
        is_other = ~jnp.eye(len(x), dtype=bool)
        is_positive = (labels[:, None] == labels[None, :]) & is_other
        chances = jax.nn.log_softmax(jnp.where(is_other, 8 * z @ z.T / TEMPERATURE, -1e30))
        return -jnp.mean(chances, axis=1, where=is_positive).mean()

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
        shares = jax.random.uniform(batch_key, (STEPS, BATCH // PER_CLASS, 1 + PER_CLASS))
        span = jnp.asarray(spans)[(shares[..., 0] * len(x)).astype(int)]
        places = span[..., :1] + (shares[..., 1:] * span[..., 1:]).astype(int)
        rows = (jnp.asarray(order)[places].reshape(STEPS, BATCH), jax.random.split(key, STEPS))
        (weights, state), _ = jax.lax.scan(step, (weights, state), rows)
        return eqx.combine(weights, rest), state

    return epoch
