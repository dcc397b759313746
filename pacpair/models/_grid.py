"""The margins of every row of embeddings against every column."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pacpair._core.types import Embedding, Model, Scalar
from pacpair.models._margin import compare

# Sums and products have a finite gradient everywhere.
_POLYNOMIAL = {"add", "sub", "neg", "mul", "square", "dot_general", "reduce_sum"}
_REARRANGING = {"broadcast_in_dim", "convert_element_type", "reshape", "squeeze"}


def margin_grid(
    model: Model,
    heads: tuple[Embedding, ...],
    lasts: Embedding,
    is_used: Bool[Array, "heads lasts"],
) -> Float[Array, "heads lasts"]:
    """The margin of each head (one item, or a triplet's first two) with each last item.

    An unused cell is 0 and passes no gradient. It may pair an item with itself, where a distance
    has no derivative and 0·NaN would spoil the sum.
    """

    def plain(head: tuple[Embedding, ...], last: Embedding, _: Array) -> Scalar:
        return compare(model, (*head, last))

    def guarded(head: tuple[Embedding, ...], last: Embedding, is_used: Array) -> Scalar:
        def guard(leaf: Array) -> Array:
            return jnp.where(is_used, leaf, jax.lax.stop_gradient(leaf))

        return compare(model, jax.tree.map(guard, (*head, last)))

    # The guard copies the embeddings into every cell, and so forgoes one matrix product.
    cell = jax.tree.map(lambda leaf: leaf[0], (heads, lasts, is_used[0]))
    equations = jax.make_jaxpr(plain)(*cell).eqns
    is_safe = all(map(_is_polynomial, equations))
    over_lasts = jax.vmap(plain if is_safe else guarded, (None, 0, 0))
    return jnp.where(is_used, jax.vmap(over_lasts, (0, None, 0))(heads, lasts, is_used), 0)


def _is_polynomial(equation: Any) -> bool:
    if equation.primitive.name == "integer_pow":
        return equation.params["y"] > 0
    return equation.primitive.name in _POLYNOMIAL | _REARRANGING
