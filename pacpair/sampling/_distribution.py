"""From losses to q, and from q to draws, weights and KL. Every function here is pure."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Real

from pacpair._core.checks import (
    require,
    require_count,
    require_non_negative,
    require_positive,
    require_scalar,
    require_shape,
)
from pacpair._core.draws import categorical
from pacpair._core.settings import as_float
from pacpair._core.types import Flag, Scalar
from pacpair.losses._objective import weighted_sum

Values = Float[Array, " size"]
Given = Real[ArrayLike, " size"]


def gibbs_q(losses: Given, nu: Float[ArrayLike, ""] = 1.0, *, prior: Given | None = None) -> Values:
    """The paper's q ∝ prior·exp(-losses/nu). The prior is uniform by default.

    Under `jit`, input that would otherwise raise gives NaN, here and in `weights` and `kl`.

    >>> [round(float(p), 3) for p in gibbs_q([0.0, np.log(3)])]
    [0.75, 0.25]
    """
    losses, nu = read_vector("losses", losses), as_float(nu)
    require_scalar("nu", nu)
    prior, is_valid = _read_distribution("prior", prior, len(losses))
    is_valid &= require_positive("nu", nu)
    is_valid &= require(losses > -np.inf, "losses must not be NaN or -inf", losses)
    is_possible = (losses < np.inf) & (prior > 0)
    is_valid &= require(is_possible.any(), "every loss is infinite")
    q, _ = normalise(
        jnp.where(is_possible, -jnp.asarray(losses) / nu, -jnp.inf), jnp.asarray(prior)
    )
    return jnp.where(is_valid, q, jnp.nan)


def draw(key: PRNGKeyArray, q: Given, shape: int | tuple[int, ...]) -> Int[Array, "..."]:
    """Independent indices, k with chance q[k], exact at any size. Under `jit` a bad q gives -1.

    `jax.random.categorical` costs draws × size, and `choice` fails beyond 2^23 entries.

    >>> import jax
    >>> draw(jax.random.key(0), [0.0, 1.0, 0.0], (2, 2)).tolist()
    [[1, 1], [1, 1]]
    """
    shape = tuple(np.ravel(shape).tolist())
    for size in shape:
        require_count("shape", size)
    q, is_valid = _read_distribution("q", q)
    drawn = categorical(key, jnp.asarray(q), math.prod(shape))
    return jnp.where(is_valid, drawn, -1).reshape(shape)


def weights(q: Given, *, prior: Given | None = None) -> Values:
    """q/prior: with these weights on its losses, a batch from the prior stands for one from q.

    >>> weights([0.75, 0.25]).tolist()
    [1.5, 0.5]
    """
    q, is_valid = _read_distribution("q", q)
    prior, has_prior = _read_distribution("prior", prior, len(q))
    is_valid &= has_prior & require((prior > 0) | (q == 0), "q must be zero where the prior is")
    return jnp.where(is_valid, jnp.asarray(q) / jnp.where(prior > 0, prior, 1), jnp.nan)


def kl(q: Given, *, prior: Given | None = None) -> Scalar:
    """KL(q ‖ prior) = Σ q·ln(q/prior) of one draw, in nats.

    >>> round(float(kl([1.0, 0.0])), 3)
    0.693
    """
    ratio = weights(q, prior=prior)
    prior, _ = _read_distribution("prior", prior, len(ratio))
    return divergence(jnp.log(ratio), jnp.asarray(prior)) + 0 * ratio.sum()  # NaN stays NaN


def normalise(tilt: Values, prior: Values) -> tuple[Values, Values]:
    """q ∝ prior·exp(tilt), and ln(q/prior), which is exactly zero for a constant tilt."""
    tilt = jnp.where(prior > 0, tilt, -jnp.inf)
    tilt -= tilt.max()
    mass = prior * jnp.exp(tilt)
    total = mass.sum()
    return mass / total, tilt - jnp.log(total / prior.sum())


def divergence(log_ratio: Values, prior: Values) -> Scalar:
    """KL(q ‖ prior) as Σ prior·(r·ln r - r + 1) for r = q/prior, which stays accurate near zero."""
    excess = jnp.expm1(log_ratio)
    return weighted_sum(jnp.where(excess > -1, log_ratio, 0) * (1 + excess) - excess, prior)


def read_vector(name: str, values: Given) -> Values:
    vector = as_float(values)
    if vector.ndim != 1 or not len(vector):
        raise ValueError(f"{name} must be one number per pair or item; got shape {vector.shape}")
    return vector


def _read_distribution(
    name: str, values: Given | None, size: int | None = None
) -> tuple[Values, Flag]:
    """Scaled to sum to one; uniform if None."""
    vector = read_vector(name, np.ones(size or 0) if values is None else values)
    require_shape(name, vector, size or len(vector), "pair or item")
    is_valid = require_non_negative(name, vector) & require(vector.sum() > 0, f"{name} is all zero")
    return vector / vector.sum(), is_valid
