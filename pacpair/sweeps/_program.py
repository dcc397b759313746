"""The user's function, traced for each static combination and compiled for chunks of runs."""

import functools
import hashlib
import math
import re
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree

from pacpair._core.arrays import asks_python, equations, read_from_host
from pacpair._core.compiled import make_room_to_compile
from pacpair._core.host import hash_rows
from pacpair._core.parallel import BY_DEVICE, all_devices, equal_parts, sharded, slots
from pacpair._core.status import Status, first_failure, unless
from pacpair.sweeps._grid import Axes, Combination, Grid, describe, points
from pacpair.sweeps._result import Columns
from pacpair.training import Run, run_epochs

Tiles = Int[np.ndarray, "*chunks devices seeds points"]  # numbers of runs


class Program:
    """`function(key, **hyperparameters)`, with the data that it closes over made arguments.

    Left inside, large data would be copied into the compiled code as constants.

    Attributes:
        results: the shape and type of each result of one run.
    """

    _has_status: bool

    def __init__(self, function: Callable[..., PyTree], axes: Axes) -> None:
        def run(seed: Array, hyperparameters: dict[str, Array]) -> dict[str, Array]:
            result = function(jax.random.key(seed), **hyperparameters)
            arrays, self._has_status = _flatten(result)
            return arrays

        self._axes = axes
        self._points = {
            name: values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
            for name, values in points(axes).items()
        }
        traced, self.results = jax.make_jaxpr(run, return_shape=True)(*self._inputs(0, 0))
        self._jaxpr, self._names, self._consts = traced.jaxpr, sorted(self.results), traced.consts
        shardings = (each.params.get("sharding") for each in equations(self._jaxpr))
        if any(getattr(each, "spec", None) == BY_DEVICE for each in shardings):
            raise ValueError("a sweep gives each device runs of its own, so leave `devices` out")
        calls = (each.params.get("name") for each in equations(self._jaxpr))
        if not self._has_status and run_epochs.__name__ in calls:
            raise ValueError(
                "the function calls train but returns no 'status', so a failed run would pass for "
                "a finished one; return a dict with 'status': run.status"
            )

    @property
    def asks_python(self) -> bool:
        """Whether it takes values from a callback, which `fingerprint` cannot cover."""
        return asks_python(self._jaxpr)

    def fingerprint(self, hashed: dict[int, bytes]) -> str:
        """A hash of the code of one run, its data and the grid, but not of the hardware.

        `hashed` keeps the hash of each array on the host by its id, so that it is read only once.
        """
        data = self._data()
        arguments = jax.tree.map(_abstract, (*self._inputs(0, 0), data))
        # Each platform has its own lowering, and a sweep must resume on any of them.
        code = jax.jit(self._run).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
        lengths = {name: len(values) for name, values in self._axes.items()}
        digest = hashlib.sha256(repr((code, self._names, lengths)).encode())
        for array in (*self._axes.values(), *map(_plain, data)):
            digest.update(np.asarray(array).tobytes())
        for items in read_from_host(self._jaxpr):
            if id(items) not in hashed:
                hash_rows(own := hashlib.sha256(), items)
                hashed[id(items)] = own.digest()
            digest.update(hashed[id(items)])
        return digest.hexdigest()

    def compile(self, memory: float) -> tuple[Tiles, Callable[[Tiles], Columns]]:
        """Chunks for which `memory` is enough, and a function that runs one of them."""

        def run_tiles(tiles: tuple[Array, dict[str, Array]], data: list[Array]) -> PyTree:
            # The points of one seed share its key, so what depends on that alone is done once.
            seeds, grid = jax.tree.map(lambda leaf: leaf[0], tiles)
            width = max(map(len, grid.values()), default=1)
            over_points = jax.vmap(self._run, (None, 0, None), axis_size=width)
            results = jax.vmap(over_points, (0, None, None))(seeds, grid, data)
            return jax.tree.map(
                lambda leaf: leaf.reshape(len(seeds) * width, *leaf.shape[2:]), results
            )

        def placed(chunk: Tiles) -> PyTree:
            return _place(self._inputs(chunk[:, :, 0], chunk[:, 0, :]), BY_DEVICE)

        data = _place(self._data(), PartitionSpec())
        # Lanes are runs in one `vmap`. A CPU slows once they leave its cache; a GPU wants many.
        lanes = 128 if jax.default_backend() == "cpu" else 4096
        while True:
            chunks = _tile(len(self._points["seed"]), len(self._axes["seed"]), lanes)
            compiled = sharded(run_tiles).lower(placed(chunks[0]), data).compile()
            usage, lanes = compiled.memory_analysis(), chunks[0, 0].size
            assert usage is not None
            needed = usage.temp_size_in_bytes + usage.output_size_in_bytes
            if needed <= memory:
                break
            if lanes == 1:
                raise ValueError(f"one run needs {needed:,} bytes, and memory is {memory:,.0f}")
            lanes = max(int(0.9 * lanes * memory / needed), 1)

        def run_chunk(chunk: Tiles) -> Columns:
            # Hosts exchange results only once their own devices have finished.
            results = jax.block_until_ready(compiled(placed(chunk), data))
            if jax.process_count() > 1:
                return multihost_utils.process_allgather(results, tiled=True)
            return jax.device_get(results)

        return chunks, run_chunk

    def _data(self) -> list[Array]:
        """Made when needed, so that a sweep's many programs do not each hold a copy."""
        return jax.tree.map(jnp.asarray, self._consts)

    def _inputs(
        self, seed_runs: np.ndarray | int, point_runs: np.ndarray | int
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The seeds of some runs, and the hyperparameters of others."""
        hyperparameters = {name: values[point_runs] for name, values in self._points.items()}
        del hyperparameters["seed"]
        return self._points["seed"][seed_runs], hyperparameters

    def _run(self, seed: Array, point: dict[str, Array], data: list[Array]) -> dict[str, Array]:
        results = jaxpr_as_fun(ClosedJaxpr(self._jaxpr, data))(seed, *jax.tree.leaves(point))
        return dict(zip(self._names, results, strict=True))


class GridPrograms:
    """A `Program` for each combination of a grid's static values.

    All are traced at once, so that a mistake in the last costs no runs of the first.
    """

    def __init__(self, function: Callable[..., PyTree], grid: Grid) -> None:
        self._grid, self._combinations = grid, list(grid.combinations())
        self._programs = [self._trace(function, each) for each in self._combinations]
        for combination, program in zip(self._combinations, self._programs, strict=True):
            self._require_same_results(combination, program)
        names = self._programs[0].results
        if clashes := names.keys() & grid.axes.keys():
            raise ValueError(f"a result may not share its name with an axis: {', '.join(clashes)}")
        # One column holds all of a result, so an int in one program must not cut another's floats.
        self._dtypes = {
            name: np.result_type(*{program.results[name].dtype for program in self._programs})
            for name in names
        }

    @property
    def asks_python(self) -> bool:
        return any(program.asks_python for program in self._programs)

    def fingerprint(self) -> str:
        """A hash of every program, and of the static axes' places, labels and values."""
        hashed: dict[int, bytes] = {}
        hashes = [program.fingerprint(hashed) for program in self._programs]
        if not self._grid.static:
            return hashes[0]
        static = [
            (self._grid.axes[name].tolist(), list(map(describe, values)))
            for name, values in self._grid.static.items()
        ]
        return hashlib.sha256(repr((hashes, list(self._grid.axes), static)).encode()).hexdigest()

    def run(
        self, is_done: Bool[np.ndarray, " runs"], memory: float
    ) -> Iterator[tuple[Int[np.ndarray, " chunk"], Columns]]:
        """The unfinished runs and their results, by chunks. A finished program is not compiled."""
        for combination, program in zip(self._combinations, self._programs, strict=True):
            is_left = ~is_done[combination.runs]
            if not is_left.any():
                continue
            make_room_to_compile()
            chunks, run_chunk = program.compile(memory)
            for chunk in chunks:
                runs, rows = np.unique(chunk, return_index=True)
                runs, rows = runs[is_left[runs]], rows[is_left[runs]]
                if len(runs):
                    is_left[runs] = False
                    results = {
                        name: values[rows].astype(self._dtypes[name], copy=False)
                        for name, values in run_chunk(chunk).items()
                    }
                    yield combination.runs[runs], results

    def _trace(self, function: Callable[..., PyTree], combination: Combination) -> Program:
        try:
            return Program(functools.partial(function, **combination.values), self._grid.traced)
        except Exception as error:
            _suggest_static(error, list(self._grid.traced)[:-1])
            if combination.name:
                error.add_note(f"sweep called the function with {combination.name}")
            raise

    def _require_same_results(self, combination: Combination, program: Program) -> None:
        first, other = (
            {name: f"has shape {result.shape}" for name, result in each.results.items()}
            for each in (self._programs[0], program)
        )
        for name in first | other:
            if first.get(name) != other.get(name):
                raise ValueError(
                    "results must have the same names and shapes for every static value, but "
                    f"{name!r} {first.get(name, 'is missing')} with {self._combinations[0].name} "
                    f"and {other.get(name, 'is missing')} with {combination.name}. Return only "
                    "what they share, such as {'error': ..., 'status': run.status}"
                )


def _suggest_static(error: Exception, traced: list[str]) -> None:
    """Extend an error that speaks of a tracer. It keeps its type, which callers may catch."""
    if traced and len(error.args) == 1 and re.search("Trace[rd]|traced array", str(error)):
        example = repr(traced[0]) if len(traced) == 1 else "..."
        error.args = (
            f"{error}\n\nsweep traces the numbers of {', '.join(traced)}. If one fixes a shape or "
            f"steers Python code, pass static=[{example}] to get it as a Python number",
        )


def _abstract(array: Array) -> jax.ShapeDtypeStruct:
    """All that the lowered code shows of an argument."""
    return jax.ShapeDtypeStruct(
        array.shape,
        array.dtype,
        weak_type=getattr(array, "weak_type", False),
        sharding=array.sharding if getattr(array, "committed", False) else None,
    )


def _tile(runs: int, seeds: int, lanes: int) -> Tiles:
    """Cover seeds × points with equal tiles of at most `lanes` runs. Spare slots repeat runs."""
    devices = jax.device_count()
    lanes = min(lanes, math.ceil(runs / devices))
    point_parts = equal_parts(runs // seeds, lanes)
    seed_parts = equal_parts(seeds, lanes // point_parts.shape[1])
    tiles = seed_parts[:, None, :, None] + seeds * point_parts[None, :, None, :]
    tiles = tiles.reshape(-1, *tiles.shape[2:])
    return tiles[slots(len(tiles), math.ceil(len(tiles) / devices), devices)]


def _place(tree: PyTree, layout: PartitionSpec) -> PyTree:
    """Every host holds the whole of `tree`, and hands each of its devices their part."""
    sharding = NamedSharding(all_devices(), layout)
    return jax.tree.map(
        lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__), tree
    )


def _flatten(result: PyTree) -> tuple[dict[str, Array], bool]:
    """Each array by its path, with the run's status; and whether the function gave a status."""
    result = jax.tree.map(_without_settings, result, is_leaf=lambda node: isinstance(node, Run))
    leaves = jax.tree.leaves_with_path(eqx.filter(result, eqx.is_array_like))
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
    arrays = {name or "result": _plain(leaf) for name, (_, leaf) in zip(names, leaves, strict=True)}
    if len(arrays) < len(names):
        raise ValueError(f"two results have the same name, among {', '.join(names)}")
    if not arrays:
        raise ValueError("the function must return arrays, such as {'error': ..., 'status': ...}")
    reported = [a.max() for name, a in arrays.items() if name.split(".")[-1] == "status"]
    has_nan = jnp.array([jnp.isnan(array).any() for array in arrays.values()]).any()
    status = first_failure(*reported, unless(~has_nan, Status.DIVERGED))
    return arrays | {"status": status}, bool(reported)


def _without_settings(node: PyTree) -> PyTree:
    """Nor the sampler's memory, in which a NaN need not be a failure."""
    return node._replace(trainer=None, memory=None) if isinstance(node, Run) else node


def _plain(array: ArrayLike) -> Array:
    """In a type that NumPy can save."""
    array = jnp.asarray(array)
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(array)
    return array.astype(jnp.float32) if array.dtype.kind == "V" else array  # such as bfloat16
