"""Models that say how alike two items are."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from pacpair._core.checks import require_count
from pacpair._core.types import Item, Model, Scalar
from pacpair.models._calling import call, forward_in_place, full_precision
from pacpair.models._scorers import Vector, difference, require_width


class Metric(eqx.Module):
    """The margin threshold - ‖g(x_i) - g(x_j)‖² of an embedding g. The threshold is learned.

    Attributes:
        embedding, threshold: g, and the threshold.
    """

    embedding: Model
    threshold: Scalar

    def __init__(self, embedding: Model, *, threshold: Float[ArrayLike, ""] = 1.0) -> None:
        self.embedding = embedding
        self.threshold = jnp.asarray(threshold, jnp.result_type(float))

    def __call__(self, x: Item, *, key: PRNGKeyArray | None = None) -> Real[Array, "*outputs"]:
        return call(self.embedding, x, key=key)

    def compare(self, a: Real[Array, "*outputs"], b: Real[Array, "*outputs"]) -> Scalar:
        return self.threshold - jnp.sum(difference(a, b) ** 2)


class Cosine(eqx.Module):
    """The similarity cos(g(x_i), g(x_j)) of an encoder g. Called, it gives g(x) at unit length.

    With `second` it has two towers, for `pairs.matched`: `encoder` sees only the queries, and
    `second` only the documents. Embed new items by the tower that they belong to.

    Attributes:
        encoder, second: the towers.

    >>> from pacpair import models
    >>> models.embed(Cosine(lambda x: x), jnp.array([[0.0, 2.0]])).tolist()
    [[0.0, 1.0]]
    """

    encoder: Model
    second: Model | None = None

    def __call__(self, x: Item, *, key: PRNGKeyArray | None = None) -> Float[Array, "*outputs"]:
        if self.second is not None:
            raise ValueError(
                "a Cosine with two towers cannot tell which of them an item is for. Train it on "
                "`pairs.matched`; embed queries by model.encoder, and documents by model.second"
            )
        # The norm below would hide from a probe of the whole that a Flax encoder wants a batch.
        vector = forward_in_place(self.encoder, x, key)
        vector = jnp.asarray(vector, jnp.promote_types(jnp.result_type(vector), "float32"))
        square = jnp.sum(vector**2)
        return vector / jnp.sqrt(jnp.where(square == 0, 1, square))

    def compare(self, a: Float[Array, "*outputs"], b: Float[Array, "*outputs"]) -> Scalar:
        if a.shape != b.shape:
            raise ValueError(f"the towers' outputs must have one shape; got {a.shape}, {b.shape}")
        return a.ravel() @ b.ravel()

    @property
    def _towers(self) -> tuple["Cosine", "Cosine"] | None:
        """If there are two, each as a model of its own."""
        return None if self.second is None else (Cosine(self.encoder), Cosine(self.second))


def mahalanobis(
    features: int, *, rank: int | None = None, threshold: Float[ArrayLike, ""] = 1.0
) -> Metric:
    """The `Metric` of g(x) = Lx, so M = LᵀL. L is `embedding.matrix`, and starts as identity."""
    require_count("features", features)
    rank = features if rank is None else rank
    require_count("rank", rank)
    return Metric(_LinearMap(jnp.eye(rank, features)), threshold=threshold)


class _LinearMap(eqx.Module):
    matrix: Float[Array, "rank features"]

    def __call__(self, x: Vector) -> Float[Array, " rank"]:
        require_width(x, self.matrix.shape[1])
        with full_precision():
            return self.matrix @ x


class Bilinear(eqx.Module):
    """The similarity x_iᵀ W x_j - threshold, from zero. Only W's symmetric part counts.

    Attributes:
        matrix, threshold: W, and the threshold.
    """

    matrix: Float[Array, "features features"]
    threshold: Scalar

    def __init__(self, features: int) -> None:
        require_count("features", features)
        self.matrix = jnp.zeros((features, features))
        self.threshold = jnp.zeros(())

    def __call__(self, x: Vector) -> tuple[Vector, Vector]:
        require_width(x, len(self.matrix))
        with full_precision():
            return x, self.matrix @ x

    def compare(self, a: tuple[Vector, Vector], b: tuple[Vector, Vector]) -> Scalar:
        return (a[0] @ b[1] + b[0] @ a[1]) / 2 - self.threshold


class KernelSum(eqx.Module):
    """The similarity Σ_k μ_k·K_k(x_i, x_j) - threshold over fixed base kernels, from μ = 0.

    The sum stays a kernel under `projection=optax.projections.projection_non_negative`.

    Attributes:
        weights, threshold: μ, and the threshold.
    """

    weights: Float[Array, " kernels"]
    threshold: Scalar
    kernels: tuple[Callable[[Item, Item], Scalar], ...] = eqx.field(static=True)

    def __init__(self, kernels: Sequence[Callable[[Item, Item], Scalar]]) -> None:
        require_count("the number of kernels", len(kernels))
        self.weights = jnp.zeros(len(kernels))
        self.threshold = jnp.zeros(())
        self.kernels = tuple(kernels)

    def __call__(self, x: Item) -> Item:
        return x

    def compare(self, a: Item, b: Item) -> Scalar:
        return self.weights @ jnp.stack([kernel(a, b) for kernel in self.kernels]) - self.threshold
