"""A checksum that tells whether a run's epochs belong together.

`Trainer.step` may be given other settings, pairs or an edited state at any epoch, and the theory
covers no such run. So each epoch seals what it leaves, and the next checks that it got just that.
"""

import re
import zlib
from types import CellType, FunctionType

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree, UInt32

from pacpair.pairs import Pairs
from pacpair.training._algorithm import State

Word = UInt32[Array, ""]

_DEEPEST_CLOSURE = 4


def is_intact(trainer: PyTree, pairs: Pairs, state: State) -> Bool[Array, ""]:
    """Whether all the epochs so far had these settings and pairs, and left this very state."""
    if state.seal is None:
        return jnp.array(False)
    return (state.epoch == 0) | (state.seal == _checksum(trainer, pairs, state))


def resealed(trainer: PyTree, pairs: Pairs, before: State, after: State) -> State:
    """`after`, with a seal if `before` had an intact one. A broken seal is 0, and stays so."""
    if before.seal is None:
        return after
    return after._replace(seal=_checksum(trainer, pairs, after) * is_intact(trainer, pairs, before))


def _checksum(trainer: PyTree, pairs: Pairs, state: State) -> Word:
    """An odd number. It reads bits, so two programs cannot round it differently."""
    total = jnp.uint32(zlib.crc32(_static_text(trainer).encode()))
    arrays = eqx.filter((trainer, pairs, state._replace(seal=None)), eqx.is_array)
    for words in map(_words, jax.tree.leaves(arrays)):
        places = _mixed(jnp.arange(words.size, dtype=jnp.uint32))
        total = _mixed(total + _mixed(words ^ places).sum(dtype=jnp.uint32))
    return total | 1


def _words(array: Array) -> UInt32[Array, " words"]:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if array.dtype.itemsize < 4:
        array = array.astype(jnp.float32)
    return jax.lax.bitcast_convert_type(array.real, jnp.uint32).ravel()


def _mixed(words: UInt32[Array, "*words"]) -> UInt32[Array, "*words"]:
    """A bijection in which each bit moves about half of the others."""
    for _ in range(2):
        words = (words ^ (words >> 16)) * jnp.uint32(0x45D9F3B)
    return words ^ (words >> 16)


def _static_text(trainer: PyTree) -> str:
    """All that is not an array, without addresses, so that a run may go on in a new process."""
    static = eqx.filter(trainer, eqx.is_array, inverse=True)
    leaves = jax.tree.leaves(static, is_leaf=lambda node: isinstance(node, jax.tree_util.Partial))
    parts = [_described(getattr(leaf, "func", leaf), _DEEPEST_CLOSURE) for leaf in leaves]
    return re.sub(r"0x[0-9a-fA-F]+", "", repr((jax.tree.structure(static), parts)))


def _described(value: object, depth: int) -> object:
    """Two schedules from one constructor have one name, and differ in what they close over."""
    if not isinstance(value, FunctionType) or depth == 0:
        return value
    held = jax.tree.leaves([_contents(cell) for cell in value.__closure__ or ()])
    code = value.__code__
    body = (code.co_code, code.co_consts, code.co_names, value.__defaults__)
    return body, [_described(each, depth - 1) for each in held]


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the enclosing function never assigned this variable
        return None
