"""Three ways to predict an item's class from the other items, at no cost for leaving it out.

An item is asked only about a few classes, in its slots; a slot of -1 is empty and gets 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from pacpair._core.arrays import take
from pacpair.sampling._neighbours import Present, Vectors, nearest, scattered

Classes = Int[Array, " items"]  # numbered from 0 and fewer than the items; -1 for none
Slots = Int[Array, "items slots"]
PerSlot = Float[Array, "items slots"]

_NEIGHBOURS, _LANDMARKS = 20, 512
_SAMPLE, _SAMPLE_NEIGHBOURS = 1024, 5  # on which the features' scale is chosen
_LIFT, _SHARPNESS, _LONGEST = 0.5, 2.5, 3.0
_TINY = 1e-12


class Geometry(NamedTuple):
    """How the items lie. Padding is nobody's neighbour, and its vectors are 0.

    Attributes:
        offsets: from the items' mean, with the longest drawn in.
        neighbours, votes: each item's nearest others, and weights ∝ 1/(rank + 2) that sum to 1.
        features: Nyström's, for the kernel exp(2.5·(cosine - 1)).
    """

    offsets: Vectors
    neighbours: Int[Array, "items found"]
    votes: Float[Array, "items found"]
    features: Float[Array, "items landmarks"]

    @staticmethod
    def of(x: Vectors, labels: Classes) -> "Geometry":
        is_present = labels >= 0
        x = _scaled(jax.lax.stop_gradient(x).astype(float), labels)
        lifted = _lifted(x)
        neighbours = nearest(lifted, is_present, _NEIGHBOURS)
        votes = (neighbours >= 0) / (jnp.indices(neighbours.shape)[1] + 2)
        votes /= jnp.maximum(votes.sum(axis=1, keepdims=True), _TINY)

        rows = scattered(is_present, _LANDMARKS)
        kernel = jnp.exp(_SHARPNESS * (lifted @ take(lifted, rows).T - 1))
        kernel *= is_present[:, None] & take(is_present, rows)[None, :]
        features = kernel @ inverse_root(take(kernel, rows) + 1e-3 * jnp.eye(len(rows)))
        offsets = x / jnp.sqrt(1 + jnp.sum(x**2, axis=1, keepdims=True) / _LONGEST**2)
        return Geometry(offsets, jnp.maximum(neighbours, 0), votes, features)

    def vote(self, slots: Slots, chances: PerSlot) -> PerSlot:
        """The neighbours' mean chance of each slot's class."""

        def add(total: PerSlot, neighbour: tuple[Array, Array]) -> tuple[PerSlot, None]:
            row, weight = neighbour
            agrees = slots[:, :, None] == take(slots, row)[:, None, :]
            chance = jnp.sum(agrees * take(chances, row)[:, None, :], axis=2)
            return total + weight[:, None] * chance, None

        total, _ = jax.lax.scan(add, jnp.zeros_like(chances), (self.neighbours.T, self.votes.T))
        return jnp.where(slots >= 0, total, 0)

    def towards_centroids(self, slots: Slots, chances: PerSlot) -> PerSlot:
        """Each item's offset in the direction of the mean of the others in each slot's class."""
        products, squares = _with_class_sums(self.offsets, slots, chances)
        return products / jnp.sqrt(jnp.maximum(squares, 0) + 0.01)  # a class may have no other


def ridge_basis(features: Vectors, is_used: Present) -> Vectors:
    """Z, such that ZZᵀ is the hat matrix of a ridge regression, λ = 1, on the items in use."""
    used = features * is_used[:, None]
    ridge = 1 + 1e-6 * is_used.sum()  # it must exceed the rounding of so long a sum
    return features @ inverse_root(used.T @ used + ridge * jnp.eye(features.shape[1]))


def left_out_fit(
    basis: Vectors, slots: Slots, values: PerSlot, is_used: Present | bool = True
) -> PerSlot:
    """That regression's prediction of each value, had its item been left out."""
    leverage = jnp.sum(basis**2, axis=1) * is_used
    return _with_class_sums(basis, slots, values)[0] / (1 - leverage[:, None])


def _with_class_sums(x: Vectors, slots: Slots, weights: PerSlot) -> tuple[PerSlot, PerSlot]:
    """x_i·s and s·s, where s is the weighted sum of the other items in the slot's class."""
    weights, index = jnp.where(slots >= 0, weights, 0), jnp.maximum(slots, 0)

    def add(sums: Vectors, slot: tuple[Array, Array]) -> tuple[Vectors, None]:
        return sums.at[slot[0]].add(slot[1][:, None] * x), None

    sums, _ = jax.lax.scan(add, jnp.zeros_like(x), (index.T, weights.T))
    own = weights * jnp.sum(x**2, axis=1, keepdims=True)
    products = jax.lax.map(lambda each: jnp.sum(take(sums, each) * x, axis=1), index.T).T - own
    squares = take(jnp.sum(sums**2, axis=1), index) - weights * (2 * products + own)
    return jnp.where(slots >= 0, products, 0), squares


def _scaled(x: Vectors, labels: Classes) -> Vectors:
    """Centred, with a mean square norm of 1. Each feature gets the same spread if near items then
    share more labels: that suits measurements in different units, but not pixels.
    """
    is_present = (labels >= 0)[:, None]
    x = jnp.where(is_present, x - x[:1], 0)  # a constant feature becomes exactly 0
    x /= jnp.maximum(abs(x).max(), jnp.finfo(x.dtype).tiny)  # so that no square overflows
    x = jnp.where(is_present, x - x.mean(axis=0, where=is_present, keepdims=True), 0)
    spread = jnp.sqrt(jnp.mean(x**2, axis=0, where=is_present, keepdims=True))
    together = jnp.full_like(spread, jnp.linalg.norm(spread))
    scales = jnp.stack([together, spread * jnp.sqrt(jnp.count_nonzero(spread))])
    scales = jnp.where(scales > 0, scales, 1)

    rows = scattered(labels >= 0, _SAMPLE)
    sample, own = take(x, rows), take(labels, rows)

    def agreement(scale: Array) -> Array:
        found = nearest(_lifted(sample / scale), own >= 0, _SAMPLE_NEIGHBOURS)
        return jnp.sum((own[found] == own[:, None]) & (found >= 0))

    return x / scales[jax.lax.map(agreement, scales).argmax()]


def _lifted(x: Vectors) -> Float[Array, "items features+1"]:
    """Unit vectors. One more coordinate keeps the distance from the centre, as a cosine cannot."""
    x = jnp.pad(x, ((0, 0), (0, 1)), constant_values=_LIFT)
    return x / jnp.linalg.norm(x, axis=1, keepdims=True)


# On a CPU, two batched calls of LAPACK at once can each wait for the other's thread for ever.
@sequential_vmap
def inverse_root(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """R, such that RRᵀ is the inverse of a positive definite matrix."""
    return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True).T
