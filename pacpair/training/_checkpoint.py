"""A run between two epochs, as one NumPy archive without pickle."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from pacpair import _migrations
from pacpair._core.archives import one_writer, read_archive, write_archive
from pacpair._core.arrays import asks_python, is_on_host
from pacpair._core.host import hash_rows
from pacpair._core.types import Model
from pacpair.pairs import Pairs
from pacpair.training._algorithm import History, State
from pacpair.training._settings import RunSettings

FORMAT_VERSION = 1

AnySettings = TypeVar("AnySettings", bound=RunSettings)


class Checkpoint:
    """The file of the run that starts at `start`. It refuses the file of any other run."""

    def __init__(
        self,
        path: str | PathLike[str],
        step: Callable[[AnySettings, State, Pairs], tuple[State, History]],
        settings: AnySettings,
        model: Model,
        start: State,
        pairs: Pairs,
    ) -> None:
        self.path, self.start = Path(path), start
        arrays, structure = eqx.partition((settings, start, pairs), eqx.is_array)

        def of_arrays(arrays: PyTree) -> PyTree:
            return eqx.filter(step(*eqx.combine(arrays, structure)), eqx.is_array)

        # The code holds what no array does: the loss, the layers, a ready-made optimiser's rate.
        traced = jax.jit(of_arrays).trace(jax.tree.map(_without_devices, arrays))
        self.row, self._asks_python = traced.out_info[1], asks_python(traced.jaxpr)
        code = traced.lower(lowering_platforms=("cpu",)).as_text()
        self._counts = repr(
            (settings.epochs, settings.steps, settings.batch_size, settings.batch_items)
        )
        self._inputs = (settings, start.key, model, pairs)
        self.header = {
            "version": FORMAT_VERSION,
            "inputs": _digest(self._counts, self._inputs),
            "code": _digest(code, ()),
            "libraries": " ".join(map(version, ("pacpair", "jax", "optax", "equinox"))),
        }

    def locked(self) -> AbstractContextManager[None]:
        refusal = f"another run is using {self.path}; give each run its own checkpoint"
        return one_writer(Path(f"{self.path}.lock"), refusal)

    def resume(self) -> tuple[State, list[History]]:
        """The saved state and history, or else the start."""
        if not self.path.exists():
            return self.start, []
        saved = read_archive(self.path, "give another checkpoint, or delete it to start again")
        self._require_same_run(saved)

        def restored(name: str, like: PyTree) -> PyTree:
            leaves, tree = jax.tree.flatten(like)
            return tree.unflatten(_as_type(saved[f"{name}/{k}"], a) for k, a in enumerate(leaves))

        arrays = eqx.filter(self.start, eqx.is_array)
        arrays, row = _migrations.checkpoint_layout(saved, arrays, self.row)
        state = eqx.combine(restored("state", arrays), self.start)
        history = jax.device_get(restored("history", row))
        history = history._replace(log_ratio=None) if self.row.log_ratio is None else history
        return state, [jax.tree.map(lambda a, k=k: a[k], history) for k in range(int(state.epoch))]

    def save(self, state: State, rows: list[History]) -> None:
        history = jax.tree.map(lambda *each: np.stack(each), *rows)
        arrays = {
            f"{name}/{number}": _savable(leaf)
            for name, tree in (("state", state), ("history", history))
            for number, leaf in enumerate(jax.tree.leaves(eqx.filter(tree, eqx.is_array)))
        }
        write_archive(self.path, self.header | arrays)

    def _require_same_run(self, saved: dict[str, np.ndarray]) -> None:
        differs = {name for name, value in self.header.items() if saved.get(name) != value}
        if not saved.keys() >= self.header.keys():
            raise ValueError(f"{self.path} is not a checkpoint of `train`; give another path")
        if "version" in differs:
            raise ValueError(f"{self.path} has format version {saved['version']}; upgrade pacpair")
        if "inputs" in differs:
            as_released = _migrations.without_added_fields(self._inputs)
            if saved["inputs"] == _digest(self._counts, as_released):
                differs.remove("inputs")
        if "inputs" in differs or differs == {"code"}:
            raise ValueError(
                f"{self.path} belongs to another run: the key, model, pairs, settings or code "
                "differ. Give another path, or delete it to start again"
            )
        if "code" in differs:
            warnings.warn(
                f"{self.path} was written with other versions of the libraries, so pacpair cannot "
                "tell whether the model's code, the loss and the optimiser are the same",
                stacklevel=5,
            )
        if self._asks_python:
            warnings.warn(
                "the run takes values from a Python callback, and pacpair cannot tell whether that "
                f"is the same as when {self.path} was written",
                stacklevel=5,
            )


def _without_devices(array: Array) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(array)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def _digest(text: str, tree: PyTree) -> str:
    digest = hashlib.sha256(text.encode())
    for leaf in jax.tree.leaves(tree, is_leaf=is_on_host):
        if is_on_host(leaf) or eqx.is_array(leaf):
            hash_rows(digest, leaf.array if is_on_host(leaf) else np.atleast_1d(_savable(leaf)))
    return digest.hexdigest()


def _savable(array: Array) -> np.ndarray:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(array))
    return np.asarray(array, np.float32 if array.dtype.kind == "V" else None)  # such as bfloat16


def _as_type(saved: np.ndarray, like: Array) -> Array:
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(jnp.asarray(saved), impl=jax.random.key_impl(like))
    return jnp.asarray(saved, like.dtype)
