"""From a model and a comparison to the margin."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pacpair._core.checks import require_count
from pacpair._core.types import Embedding, Item, Items, Model, Scalar, Similarity
from pacpair.models._calling import call, forward, full_precision
from pacpair.models._scorers import Linear
from pacpair.models._state import Stateful
from pacpair.pairs import Example


def margin(model: Model, example: Example, *, key: PRNGKeyArray | None = None) -> Scalar:
    """How strongly the model agrees with target 1 on one example.

    For a triplet it is compare(anchor, similar) - compare(anchor, dissimilar). Each item gets a
    part of `key`, for dropout.
    """
    if type(model) is Linear and len(example.items) == 2:
        # One product is faster than two, and loses nothing to cancellation.
        first, second = (jnp.asarray(x, jnp.result_type(model.weights)) for x in example.items)
        return model(first - second)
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
        return _difference(*embedded)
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
    return jnp.squeeze(scores[0] - scores[1])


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
