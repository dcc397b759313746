"""Random keys as two plain words, since a pickle of a typed key opens in only some JAX versions."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, PRNGKeyArray, UInt32

Words = UInt32[Array, " 2"]


def as_words(key: Any) -> Words:
    if not eqx.is_array(key):
        raise TypeError(f"key must come from jax.random.key(seed); got {key!r}")
    return jax.random.key_data(key)[..., :2]


def as_key(words: Words) -> PRNGKeyArray:
    return jax.random.wrap_key_data(words, impl="threefry2x32")
