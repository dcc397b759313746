"""`sweep`: read the grid, trace its programs, resume from a directory, and run what is left."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree
from tqdm import tqdm

from pacpair._core.checks import require_positive
from pacpair._core.status import describe_failures
from pacpair.sweeps._grid import Axes, Axis, read_grid
from pacpair.sweeps._program import GridPrograms
from pacpair.sweeps._result import FinishedRuns, Store, Sweep, set_aside


def sweep(
    function: Callable[..., PyTree],
    grid: Mapping[str, Axis],
    *,
    seeds: int = 1,
    memory: float = 1e9,
    directory: str | PathLike[str] | None = None,
    progress: bool = True,
    static: Sequence[str] = (),
) -> Sweep:
    """Run `function(key, **hyperparameters)` at every point of a grid, for every seed.

    Numbers and seeds are vmapped in chunks, over all devices of all hosts. Every other axis is
    static: the function is compiled once for each combination of their values. Seed s gets the key
    `jax.random.key(s)` at every point, so comparisons between points are paired. Failed runs give
    one RuntimeWarning, and stay in the results with their status.

    Args:
        function: pure, and returning a `Run` or any pytree of arrays. If it calls `train`, it must
            include `run.status` under the name "status". A run with a NaN among its results has
            failed too. The results' names and shapes must be the same for all static values.
        grid: the values of each hyperparameter. A list of numbers is traced. Any other list, such
            as one of samplers, is static and labelled by its values; a mapping {label: value} is
            static and labelled by its keys.
        seeds: how many seeds to run. A sweep has at most 10^7 runs.
        memory: the bytes that a chunk may use on each device, apart from the function's data.
        directory: where to save finished chunks. Calling again resumes from them, and computes
            any that are damaged again. One sweep at a time may write to it.
        progress: whether to show a progress bar.
        static: the axes of numbers that fix a shape. They reach the function as Python numbers.

    >>> results = sweep(lambda key, a, b: a * b, {"a": [1, 2], "b": [3, 4, 5]}, progress=False)
    >>> results["result"][..., 0].tolist()
    [[3, 4, 5], [6, 8, 10]]
    >>> from pacpair import losses
    >>> grid = {"loss": [losses.hinge, losses.squared], "margin": [-1.0, 3.0]}
    >>> results = sweep(lambda key, loss, margin: loss(margin), grid, progress=False)
    >>> results.axes["loss"].tolist(), results["result"][..., 0].tolist()
    (['hinge', 'squared'], [[2.0, 0.0], [4.0, 4.0]])
    """
    require_positive("memory", memory)
    _require_batchable_keys()
    layout = read_grid(grid, static, seeds)
    programs = GridPrograms(function, layout)
    store = None if directory is None else Store(Path(directory), programs.fingerprint())
    found = _resume(store, layout.axes, programs, memory)

    is_leader = jax.process_index() == 0
    # Only the first host writes. A finished directory is only read, so it may be read-only.
    writer = store if is_leader and (found.rejected or not found.is_done.all()) else None
    with ExitStack() as stack:
        if writer:
            stack.enter_context(writer.writing(layout.axes))
            _set_aside_rejected(found)
        is_quiet = not (progress and is_leader)
        bar = stack.enter_context(
            tqdm(total=layout.size, initial=found.is_done.sum(), unit="run", disable=is_quiet)
        )
        for runs, results in programs.run(found.is_done, memory):
            if writer:
                writer.add(runs, results)
            found.add(runs, results)
            bar.update(len(runs))

    if failures := describe_failures(found.columns["status"]):
        warnings.warn(failures, RuntimeWarning, stacklevel=2)
    return Sweep._of(layout.axes, found.columns)


def _require_batchable_keys() -> None:
    if "rbg" in (name := str(jax.random.key_impl(jax.random.key(0)))):
        raise ValueError(
            f"under vmap, JAX's {name} generator draws every run's numbers from the first run's "
            "key, so seeds would be neither paired nor repeatable; set jax_default_prng_impl to "
            "'threefry2x32'"
        )


def _resume(store: Store | None, axes: Axes, programs: GridPrograms, memory: float) -> FinishedRuns:
    """What the directory has finished, if there is one."""
    if store is None:
        return FinishedRuns.empty(axes)
    is_started = store.holds_this_sweep()
    saved = store.read() if is_started else FinishedRuns.empty(axes)
    if jax.process_count() > 1:  # which also keeps the leader from writing before all have read
        finished = np.int32(saved.is_done.sum() if is_started else -1)
        multihost_utils.assert_equal(finished, "every host must see the same directory")
    if programs.asks_python and saved.is_done.any():
        _require_same_results(store, saved, programs, memory)
    return saved


def _set_aside_rejected(saved: FinishedRuns) -> None:
    for path, fault in saved.rejected.items():
        warnings.warn(
            f"{path} {fault}, so it is kept as {set_aside(path).name}, and any missing runs are "
            "computed again",
            stacklevel=3,
        )


def _require_same_results(
    store: Store, saved: FinishedRuns, programs: GridPrograms, memory: float
) -> None:
    """Compute every saved run again, since a callback may have changed for only one of them."""
    warnings.warn(
        "the function takes values from a Python callback, and a sweep cannot see whether that "
        "has changed, so the saved runs are computed again and compared",
        stacklevel=4,
    )
    for runs, results in programs.run(~saved.is_done, memory):
        for name, values in results.items():
            if not np.array_equal(values, saved.columns[name][runs], equal_nan=True):
                raise store.refusal(f"its callback now gives another {name!r}")
