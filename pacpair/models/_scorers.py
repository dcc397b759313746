"""Models that give each item one score."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from pacpair._core.checks import require_count
from pacpair._core.types import Scalar
from pacpair.models._calling import full_precision

Vector = Float[Array, " features"]


def require_width(x: ArrayLike, width: int) -> None:
    if jnp.shape(x) != (width,):
        advice = "; for many items, use jax.vmap(model)" if jnp.ndim(x) > 1 else ""
        raise ValueError(
            f"the model takes {width} features, but got an item of shape {jnp.shape(x)}{advice}"
        )


def difference(a: ArrayLike, b: ArrayLike) -> Float[Array, "..."]:
    """a - b in at least float32. In their own types integers wrap round, and float16 overflows."""
    a, b = jnp.asarray(a), jnp.asarray(b)
    dtype = jnp.result_type(a, b)
    if jnp.issubdtype(dtype, jnp.integer) and dtype.itemsize >= 4:  # a float would round them
        gap = (jnp.maximum(a, b) - jnp.minimum(a, b)).astype(f"uint{8 * dtype.itemsize}")
        return jnp.where(a < b, -1.0, 1.0) * gap.astype(float)
    wide = jnp.promote_types(dtype, "float32")
    return a.astype(wide) - b.astype(wide)


class Linear(eqx.Module):
    """The scorer f(x) = w·x, from w = 0. An intercept would cancel in every margin.

    Attributes:
        weights: w.
    """

    weights: Vector

    def __init__(self, features: int) -> None:
        require_count("features", features)
        self.weights = jnp.zeros(features)

    def __call__(self, x: Vector) -> Scalar:
        require_width(x, len(self.weights))
        with full_precision():
            return x @ self.weights


class Ratings(eqx.Module):
    """One score per item, from zero. The source's `items` are the ids, `np.arange(count)`.

    Attributes:
        ratings: the scores, by id.
    """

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
    if depth:
        require_count("width", width)
    if outputs is not None:
        require_count("outputs", outputs)
    return eqx.nn.MLP(
        features, outputs or "scalar", width, depth, _ReLU(), eqx.nn.Identity(), key=key
    )


class _ReLU(eqx.Module):
    def __call__(self, x: Array) -> Array:
        return jax.nn.relu(x)
