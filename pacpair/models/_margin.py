"""From a model and a comparison to the margin."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pacpair._arrays import Model
from pacpair._checks import Scalar, require_count
from pacpair.models._scorers import Linear
from pacpair.pairs import Example


def margin(model: Model, example: Example) -> Scalar:
    """How strongly the model agrees with target 1 on one example.

    For a triplet it is compare(anchor, similar) - compare(anchor, dissimilar).
    """
    if type(model) is Linear and len(example.items) == 2:
        # One product is faster than two, and loses nothing to cancellation.
        first, second = (jnp.asarray(x, jnp.result_type(model.weights)) for x in example.items)
        return model(first - second)
    return compare(model, tuple(map(model, example.items)), example.covariates)


def margins_against(model: Model, item: PyTree, others: PyTree) -> Float[Array, " others"]:
    """The margin of one item, embedded once, against each row of `others`."""
    first = model(item)
    if type(model) is Linear:  # as a matrix product, this and its gradient are much faster
        return first - jnp.matmul(others, model.weights, precision="highest")
    return jax.vmap(lambda other: compare(model, (first, model(other))))(others)


def compare(model: Model, embedded: tuple[PyTree, ...], covariates: PyTree = None) -> Scalar:
    """The margin of items that the model has already embedded."""
    if isinstance(model, WithCovariates):
        return compare(model.model, embedded) + model._shift(covariates)
    if not hasattr(model, "compare"):
        return _difference(*embedded)
    first, second, *third = embedded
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

    def __call__(self, x: PyTree) -> PyTree:
        return self.model(x)

    def _shift(self, covariates: Float[Array, "*covariates"] | None) -> Scalar:
        found = 0 if covariates is None else covariates.size
        if covariates is None or found != len(self.coefficients):
            raise ValueError(
                f"the model takes {len(self.coefficients)} covariates, but the pairs have {found}"
            )
        return jnp.sum(self.coefficients * covariates.ravel())
