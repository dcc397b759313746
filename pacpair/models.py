"""Models: each embeds one item when called, and a margin compares the embeddings.

Any Equinox module that maps an item to one number is a scorer, with margin f(x_i) - f(x_j).
A module with a method `compare(a, b)` defines its own margin from two embeddings.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from pacpair._checks import Scalar, require_count
from pacpair.pairs import Example

__all__ = [
    "Bilinear",
    "KernelSum",
    "Linear",
    "Metric",
    "Ratings",
    "WithCovariates",
    "mahalanobis",
    "margin",
    "mlp",
]

Vector = Float[Array, " features"]
Model = Any  # an Equinox module, or any other callable pytree


def margin(model: Model, example: Example) -> Scalar:
    """How strongly the model agrees with target 1 on one example.

    For a triplet it is compare(anchor, similar) - compare(anchor, dissimilar).
    """
    if type(model) is Linear and len(example.items) == 2:
        # One product is faster than two, and loses nothing to cancellation.
        first, second = (jnp.asarray(x, jnp.result_type(model.weights)) for x in example.items)
        return model(first - second)
    return compare(model, example._replace(items=tuple(map(model, example.items))))


def compare(model: Model, embedded: Example) -> Scalar:
    """The margin of an example whose items the model has already embedded."""
    if isinstance(model, WithCovariates):
        return compare(model.model, embedded) + model.shift(embedded.covariates)
    if not hasattr(model, "compare"):
        return _difference(*embedded.items)
    first, second, *third = embedded.items
    closeness = model.compare(first, second)
    return closeness - model.compare(first, *third) if third else closeness


def _difference(*scores: Array) -> Scalar:
    if len(scores) != 2:
        raise ValueError("triplets need a model with a `compare` method, such as `Metric`")
    if jnp.size(scores[0]) != 1:
        raise ValueError(
            f"a scorer must give one number per item, not shape {jnp.shape(scores[0])}; "
            "wrap an embedding in `Metric`, or give the model a `compare` method"
        )
    return jnp.squeeze(scores[0] - scores[1])


def _require_width(x: Any, width: int) -> None:
    if jnp.shape(x) != (width,):
        raise ValueError(f"the model takes {width} features, but got shape {jnp.shape(x)}")


class Linear(eqx.Module):
    """The scorer f(x) = w·x, from w = 0. An intercept would cancel in every margin."""

    weights: Vector

    def __init__(self, features: int) -> None:
        require_count("features", features)
        self.weights = jnp.zeros(features)

    def __call__(self, x: Vector) -> Scalar:
        _require_width(x, len(self.weights))
        return x @ self.weights


class Ratings(eqx.Module):
    """One score per item, from zero. The source's `items` are the ids, `np.arange(count)`."""

    ratings: Float[Array, " items"]

    def __init__(self, count: int) -> None:
        require_count("count", count)
        self.ratings = jnp.zeros(count)

    def __call__(self, item: Int[Array, ""]) -> Scalar:
        # An unknown id fails the run, where plain indexing would rate it as the last item.
        return self.ratings.at[item].get(
            mode="fill", fill_value=jnp.nan, wrap_negative_indices=False
        )


def mlp(
    key: PRNGKeyArray, features: int, *, width: int = 32, depth: int = 1, outputs: int | None = None
) -> eqx.nn.MLP:
    """A ReLU network: a scorer or, with `outputs`, an embedding for `Metric`.

    All its leaves are arrays, so plain `jax.jit` and `jax.vmap` can take and return it.
    """
    return eqx.nn.MLP(
        features, outputs or "scalar", width, depth, _ReLU(), eqx.nn.Identity(), key=key
    )


class _ReLU(eqx.Module):
    def __call__(self, x: Array) -> Array:
        return jax.nn.relu(x)


class Metric(eqx.Module):
    """The margin threshold - ‖g(x_i) - g(x_j)‖² of an embedding g. The threshold is learned."""

    embedding: Model
    threshold: Scalar

    def __init__(self, embedding: Model, *, threshold: Float[ArrayLike, ""] = 1.0) -> None:
        self.embedding = embedding
        self.threshold = jnp.asarray(threshold, jnp.result_type(float))

    def __call__(self, x: PyTree) -> Float[Array, " outputs"]:
        return self.embedding(x)

    def compare(self, a: Float[Array, " outputs"], b: Float[Array, " outputs"]) -> Scalar:
        return self.threshold - jnp.sum((a - b) ** 2)


def mahalanobis(
    features: int, *, rank: int | None = None, threshold: Float[ArrayLike, ""] = 1.0
) -> Metric:
    """The `Metric` of g(x) = Lx, so M = LᵀL. L is `embedding.matrix`, and starts as identity."""
    require_count("features", features)
    return Metric(_LinearMap(jnp.eye(rank or features, features)), threshold=threshold)


class _LinearMap(eqx.Module):
    matrix: Float[Array, "rank features"]

    def __call__(self, x: Vector) -> Float[Array, " rank"]:
        _require_width(x, self.matrix.shape[1])
        return self.matrix @ x


class Bilinear(eqx.Module):
    """The similarity x_iᵀ W x_j - threshold, from zero. Only W's symmetric part counts."""

    matrix: Float[Array, "features features"]
    threshold: Scalar

    def __init__(self, features: int) -> None:
        require_count("features", features)
        self.matrix = jnp.zeros((features, features))
        self.threshold = jnp.zeros(())

    def __call__(self, x: Vector) -> tuple[Vector, Vector]:
        _require_width(x, len(self.matrix))
        return x, self.matrix @ x

    def compare(self, a: tuple[Vector, Vector], b: tuple[Vector, Vector]) -> Scalar:
        return (a[0] @ b[1] + b[0] @ a[1]) / 2 - self.threshold


class KernelSum(eqx.Module):
    """The similarity Σ_k μ_k·K_k(x_i, x_j) - threshold over fixed base kernels, from μ = 0.

    The sum stays a kernel under `projection=optax.projections.projection_non_negative`.
    """

    weights: Float[Array, " kernels"]
    threshold: Scalar
    kernels: tuple[Callable[[PyTree, PyTree], Scalar], ...] = eqx.field(static=True)

    def __init__(self, kernels: Sequence[Callable[[PyTree, PyTree], Scalar]]) -> None:
        require_count("the number of kernels", len(kernels))
        self.weights = jnp.zeros(len(kernels))
        self.threshold = jnp.zeros(())
        self.kernels = tuple(kernels)

    def __call__(self, x: PyTree) -> PyTree:
        return x

    def compare(self, a: PyTree, b: PyTree) -> Scalar:
        return self.weights @ jnp.stack([kernel(a, b) for kernel in self.kernels]) - self.threshold


class WithCovariates(eqx.Module):
    """Add β·c to a model's margin, for a pair's covariates c, such as home advantage."""

    model: Model
    coefficients: Float[Array, " covariates"]

    def __init__(self, model: Model, covariates: int = 1) -> None:
        require_count("covariates", covariates)
        self.model = model
        self.coefficients = jnp.zeros(covariates)

    def __call__(self, x: PyTree) -> PyTree:
        return self.model(x)

    def shift(self, covariates: Float[Array, "*covariates"] | None) -> Scalar:
        found = 0 if covariates is None else covariates.size
        if covariates is None or found != len(self.coefficients):
            raise ValueError(
                f"the model takes {len(self.coefficients)} covariates, but the pairs have {found}"
            )
        return jnp.sum(self.coefficients * covariates.ravel())
