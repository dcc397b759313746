"""`sweep`."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import ArrayLike, Bool, PyTree
from tqdm import tqdm

from pacpair._checks import require, require_count, require_positive
from pacpair._status import describe_failures
from pacpair.sweeps._program import Program
from pacpair.sweeps._result import Sweep
from pacpair.sweeps._store import Axes, Columns, Store, fill

_MOST_RUNS = 10**7


def sweep(
    function: Callable[..., PyTree],
    grid: Mapping[str, Sequence[float] | ArrayLike],
    *,
    seeds: int = 1,
    memory: float = 1e9,
    directory: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Sweep:
    """Run `function(key, **hyperparameters)` at every point of a grid, for every seed.

    The runs are vmapped in chunks, over all devices of all hosts. Seed s gets the key
    `jax.random.key(s)` at every point, so comparisons between points are paired. Failed runs give
    one RuntimeWarning, and stay in the results with their status.

    Args:
        function: pure, and returning a `Run` or any pytree of arrays. Include `run.status` under
            the name "status". A run with a NaN among its results has failed too.
        grid: the values of each hyperparameter, which reach the function as traced numbers.
        seeds: how many seeds to run.
        memory: the bytes that a chunk may use on each device, apart from the function's data.
        directory: where to save finished chunks. Calling again resumes from them.
        progress: whether to show a progress bar.

    >>> results = sweep(lambda key, a, b: a * b, {"a": [1, 2], "b": [3, 4, 5]}, progress=False)
    >>> results["result"][..., 0].tolist()
    [[3, 4, 5], [6, 8, 10]]
    """
    require_positive("memory", memory)
    axes = _read_axes(grid, seeds)
    program, store = Program(function, axes), None if directory is None else Store(Path(directory))
    if program.hides_failures:
        warnings.warn(
            "the function calls train but returns no 'status', so failed runs will go unreported; "
            "return a dict with 'status': run.status",
            stacklevel=2,
        )
    saved = store and _resume(store, axes, program.fingerprint())
    is_done, columns = saved or (np.zeros(math.prod(map(len, axes.values())), bool), {})

    is_leader = jax.process_index() == 0
    is_quiet = not (progress and is_leader)
    with tqdm(total=len(is_done), initial=is_done.sum(), unit="run", disable=is_quiet) as bar:
        if not is_done.all():
            chunks, run_chunk = program.compile(memory)
            for chunk in chunks:
                runs, rows = np.unique(chunk, return_index=True)
                runs, rows = runs[~is_done[runs]], rows[~is_done[runs]]
                if len(runs):
                    results = {name: values[rows] for name, values in run_chunk(chunk).items()}
                    if store and is_leader:
                        store.add(runs, results)
                    fill(columns, is_done, runs, results)
                    bar.update(len(runs))

    if failures := describe_failures(columns["status"]):
        warnings.warn(failures, RuntimeWarning, stacklevel=2)
    return Sweep._of(axes, columns)


def _read_axes(grid: Mapping[str, Sequence[float] | ArrayLike], seeds: int) -> Axes:
    require_count("seeds", seeds)
    axes = {name: np.asarray(values) for name, values in grid.items()}
    for name, values in axes.items():
        if name in ("seed", "status"):
            raise ValueError(f"a hyperparameter may not be named {name!r}")
        if values.ndim != 1 or values.size == 0 or values.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must be a list of numbers, since it is traced; got {grid[name]!r}. "
                "Loop over anything else, with one sweep each"
            )
        require(values == values, f"{name} must not be NaN")
        if values.dtype.kind in "iu":
            narrow = jax.dtypes.canonicalize_dtype(values.dtype)
            require(values.astype(narrow) == values, f"{name} must fit {narrow}", values)
    if (runs := seeds * math.prod(map(len, axes.values()))) > _MOST_RUNS:
        raise ValueError(f"{runs:,} runs are past the limit of {_MOST_RUNS:,}")
    return axes | {"seed": np.arange(seeds)}


def _resume(
    store: Store, axes: Axes, fingerprint: str
) -> tuple[Bool[np.ndarray, " runs"], Columns] | None:
    """What the directory has finished, or None after starting a new one."""
    store.check(fingerprint)
    saved = store.read()[1:] if store.manifest.exists() else None
    if jax.process_count() > 1:  # which also keeps the leader from writing before all have read
        finished = np.int32(-1 if saved is None else saved[0].sum())
        multihost_utils.assert_equal(finished, "every host must see the same directory")
    if saved is None and jax.process_index() == 0:
        store.create(axes, fingerprint)
    return saved
