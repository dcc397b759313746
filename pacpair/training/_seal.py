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
from jaxtyping import Array, Bool, PyTree

from pacpair._core.hashes import Word, checksum
from pacpair.pairs import Pairs
from pacpair.training._algorithm import State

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
    """An odd number."""
    arrays = eqx.filter((trainer, pairs, state._replace(seal=None)), eqx.is_array)
    return checksum(arrays, zlib.crc32(_static_text(trainer).encode())) | 1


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
    held = jax.tree.leaves(closed_over(value))
    code = value.__code__
    body = (code.co_code, code.co_consts, code.co_names, value.__defaults__)
    return body, [_described(each, depth - 1) for each in held]


def closed_over(function: FunctionType) -> list[object]:
    return [_contents(cell) for cell in function.__closure__ or ()]


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the enclosing function never assigned this variable
        return None
