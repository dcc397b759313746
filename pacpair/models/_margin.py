"""From a model and a comparison to the margin."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from pacpair._core.checks import require_count
from pacpair._core.types import Embedding, Item, Items, Model, Scalar, Similarity
from pacpair.models._calling import call, forward, full_precision
from pacpair.models._scorers import Linear, difference
from pacpair.models._state import Stateful
from pacpair.pairs import Example, Match


def margin(model: Model, example: Example, *, key: PRNGKeyArray | None = None) -> Scalar:
    """How strongly the model agrees with target 1 on one example.

    For a triplet it is compare(anchor, similar) - compare(anchor, dissimilar). Each item gets a
    part of `key`, for dropout.
    """
    if type(model) is Linear and len(example.items) == 2:
        # One product is faster than two, and loses nothing to cancellation.
        return model(difference(*example.items))
    count = len(example.items)
    keys = [None] * count if key is None else jax.random.split(key, count)
    embedded = tuple(forward(model, x, key) for x, key in zip(example.items, keys, strict=True))
    return compare(model, embedded, example.covariates)


def margins_against(model: Model, item: Item, others: Items) -> Float[Array, " others"]:
    """The margin of one item, embedded once, against each row of `others`."""
    first = forward(model, item)
    if type(model) is Linear:  # as a matrix product, this and its gradient are much faster
        with full_precision():
            return first - others @ model.weights
    return jax.vmap(lambda other: compare(model, (first, forward(model, other))))(others)


def compare(model: Model, embedded: tuple[Embedding, ...], covariates: PyTree = None) -> Scalar:
    """The margin of items that the model has already embedded."""
    if isinstance(model, WithCovariates):
        return compare(model.model, embedded) + model._shift(covariates)
    if (similarity := similarity_of(model)) is None:
        if isinstance(embedded[0], Match):
            raise ValueError("matched pairs need a model that compares embeddings, like `Cosine`")
        return _difference(*embedded)
    if isinstance(row := embedded[0], Match):
        embedded = (row.query, row.document, embedded[1].document)
    first, second, *third = embedded
    closeness = _closeness(similarity, first, second)
    return closeness - _closeness(similarity, first, *third) if third else closeness


def similarity_of(model: Model) -> Similarity | None:
    """The part of a model that compares two embeddings; None for a scorer."""
    if isinstance(model, WithCovariates):
        return similarity_of(model.model)
    if isinstance(model, Stateful):
        return similarity_of(model.network)
    return model if isinstance(model, Similarity) else None


def _closeness(similarity: Similarity, a: Embedding, b: Embedding) -> Scalar:
    with full_precision():
        value = similarity.compare(a, b)
    if jnp.size(value) != 1:
        raise ValueError(f"compare must give one number per pair, not shape {jnp.shape(value)}")
    return jnp.squeeze(value)


def _difference(*scores: Array) -> Scalar:
    if len(scores) != 2:
        raise ValueError("triplets need a model with a `compare` method, such as `Metric`")
    if (shapes := [jnp.size(leaf) for leaf in jax.tree.leaves(scores[0])]) != [1]:
        found = f"shape {jnp.shape(scores[0])}" if len(shapes) == 1 else f"{len(shapes)} arrays"
        raise ValueError(
            f"a scorer must give one number per item, not {found}; "
            "wrap an embedding in `Metric`, or give the model a `compare` method"
        )
    return jnp.squeeze(difference(*scores))


class WithCovariates(eqx.Module):
    """Add β·c to a model's margin, for a pair's covariates c, such as home advantage.

    Attributes:
        model, coefficients: the model, and β.
    """

    model: Model
    coefficients: Float[Array, " covariates"]

    def __init__(self, model: Model, covariates: int = 1) -> None:
        require_count("covariates", covariates)
        self.model = model
        self.coefficients = jnp.zeros(covariates)

    def __call__(self, x: Item, *, key: PRNGKeyArray | None = None) -> Embedding:
        return call(self.model, x, key=key)

    def _shift(self, covariates: Float[Array, "*covariates"] | None) -> Scalar:
        found = 0 if covariates is None else covariates.size
        if covariates is None or found != len(self.coefficients):
            raise ValueError(
                f"the model takes {len(self.coefficients)} covariates, but the pairs have {found}"
            )
        return jnp.sum(self.coefficients * covariates.ravel())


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


def _is_polynomial(equation: JaxprEqn) -> bool:
    if equation.primitive.name == "integer_pow":
        return equation.params["y"] > 0
    return equation.primitive.name in _POLYNOMIAL | _REARRANGING
