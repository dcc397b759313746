"""Checksums of arrays that may be traced. They read bits, so no rounding can change them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt32

Word = UInt32[Array, ""]

_ODD = np.uint32(0x45D9F3B)


def checksum(arrays: PyTree, start: int = 0) -> Word:
    total = jnp.uint32(start)
    for words in map(_words, jax.tree.leaves(arrays)):
        places = mixed(jnp.arange(words.size, dtype=jnp.uint32))
        # Mixing the total after each array would take XLA a minute for a few hundred arrays.
        total = total * _ODD + mixed(words ^ places).sum(dtype=jnp.uint32)
    return mixed(total)


def mixed(words: UInt32[Array, "*words"]) -> UInt32[Array, "*words"]:
    """A bijection in which each bit moves about half of the others."""
    for _ in range(2):
        words = (words ^ (words >> 16)) * _ODD
    return words ^ (words >> 16)


def _words(array: Array) -> UInt32[Array, " words"]:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if array.dtype.itemsize < 4:
        array = array.astype(jnp.float32)
    return jax.lax.bitcast_convert_type(array.real, jnp.uint32).ravel()
