"""A sweep's labelled results, and the directory that saves them.

In a directory, `sweep.npz` says which sweep it is, and each finished chunk is one more file.
"""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from pacpair._core.archives import DamagedArchive, one_writer, read_archive, write_archive
from pacpair._core.status import Status
from pacpair.sweeps._grid import Axes, points
from pacpair.sweeps._means import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Columns = dict[str, np.ndarray]  # one row per run

FORMAT_VERSION = 1
_CHUNKS = f"chunk-{9 * '[0-9]'}.npz"
_LOCK = "sweep.lock"


@dataclass(frozen=True)
class Sweep:
    """The results of `sweep`. `results["name"]` is an array with the `axes` in front.

    Attributes:
        axes: each hyperparameter's numbers or labels, and last the seeds, under "seed".
        arrays: each result by its path in what the function returned, such as "history.kl".
            "status" is always there, and holds each run's `Status`. See `load` for missing runs.
    """

    axes: Axes
    arrays: Columns

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            raise KeyError(f"no result is named {name!r}; there are {', '.join(self.arrays)}")
        return self.arrays[name]

    @classmethod
    def load(cls, directory: str | PathLike[str]) -> Self:
        """Read a sweep's directory, without the function that made it.

        An unfinished sweep gives a warning. All its results are then floats, and a missing run is
        NaN in each of them, "status" too. In `to_frame` such a run has the status "MISSING".
        """
        axes, is_done, columns, rejected = Store(Path(directory)).read()
        if is_done.all():
            return cls._of(axes, columns)
        causes = "".join(f"{path.name} {fault}; " for path, fault in rejected.items())
        message = (
            f"{directory} holds {is_done.sum()} of {is_done.size} runs; "
            f"{causes}call `sweep` again to finish it"
        )
        if not is_done.any():
            raise ValueError(message)
        warnings.warn(f"{message}. Each missing run is NaN in every result", stacklevel=2)
        floats = {name: c.astype(np.result_type(c, np.float32)) for name, c in columns.items()}
        for column in floats.values():
            column[~is_done] = np.nan
        return cls._of(axes, floats)

    def to_frame(self, *names: str) -> "pd.DataFrame":
        """One row per run: its hyperparameters, seed, status and every one-number result.

        Given the names of results of one shape, such as "history.kl", it has those instead, with
        a row for each entry and the entry's place in columns "index_0", "index_1", ...
        """
        import pandas as pd

        rank = len(self.axes)
        chosen = {name: self[name] for name in names} or {
            name: values for name, values in self.arrays.items() if values.ndim == rank
        }
        shapes = {name: values.shape[rank:] for name, values in chosen.items()}
        if len(set(shapes.values())) > 1:
            raise ValueError(f"the results in one frame must have one shape; got {shapes}")
        shape = next(iter(shapes.values()))
        # As objects the rows share their labels, where NumPy would pad a copy for each.
        axes = {n: a.astype(object) if a.dtype.kind == "U" else a for n, a in self.axes.items()}
        axes |= {f"index_{k}": np.arange(size) for k, size in enumerate(shape)}
        codes, kinds = np.repeat(self["status"].ravel(), math.prod(shape)), [*Status.__members__]
        if np.isnan(codes).any():
            codes, kinds = np.nan_to_num(codes, nan=len(kinds)), [*kinds, "MISSING"]
        statuses = pd.Categorical.from_codes(codes.astype(int), pd.Index(kinds))
        values = {name: each.ravel() for name, each in chosen.items()}
        return pd.DataFrame(points(axes) | values | {"status": statuses})

    def compare(
        self, result: str, axis: str, baseline: object, *, skip_failed: bool = False
    ) -> "pd.DataFrame":
        """How `result` differs from its value at `baseline`, with the other axes held equal.

        Seed s has the same key everywhere, so the differences d are taken seed by seed, and
        their standard error is sd(d)/√seeds.

        Args:
            baseline: one of the numbers, labels or static values of `axis`.
            skip_failed: use the seeds at which both runs finished. By default a row with a failed
                run is NaN, since the runs that survive are seldom typical. A run that an
                unfinished sweep has not reached is always skipped.

        Returns:
            A row for each point off the baseline, indexed by the other axes and then by `axis`.
            "mean" less "baseline" is the "difference", which has a "standard_error" and Student's
            95% interval from "low" to "high". "seeds" counts those at which both runs finished,
            and "failed" those at which either failed.

        >>> from pacpair import sweep
        >>> results = sweep(lambda key, a: a**2, {"a": [1, 2, 3]}, seeds=2, progress=False)
        >>> results.compare("result", "a", 1)["difference"].to_dict()
        {2: 3.0, 3: 8.0}
        """
        return self._result(result).compare(axis, baseline, skip_failed)

    def plot(
        self,
        result: str,
        x: str | None = None,
        *,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        skip_failed: bool = False,
    ) -> "Figure":
        """Draw the mean of `result` over the seeds, with a band of one standard error.

        Only seeds are averaged: each value of the axes that are left gets its own panel.

        Args:
            x: the axis to draw along. A result with a number for each epoch also has the axis
                "epoch", from 1. By default it is that, or else the last axis of numbers.
            by: the axis whose values each get a line. By default it is the first of the others.
            at: values at which to hold axes, such as {"nu": 1.0}.
            skip_failed: as in `compare`. Either way, a cross marks each point with a failed run.
        """
        from pacpair.sweeps._plot import plot

        return plot(self._result(result), x, by, at or {}, skip_failed)

    def _result(self, name: str) -> Result:
        return Result.of(name, self.axes, self[name], self["status"])

    @classmethod
    def _of(cls, axes: Axes, columns: Columns) -> Self:
        shape = tuple(map(len, axes.values()))
        return cls(axes, {name: c.reshape(shape + c.shape[1:]) for name, c in columns.items()})


class FinishedRuns(NamedTuple):
    """The runs that a sweep has so far. A row of `columns` means nothing until it `is_done`.

    Attributes:
        rejected: what is wrong with each saved chunk that was left out.
    """

    axes: Axes
    is_done: Bool[np.ndarray, " runs"]
    columns: Columns
    rejected: dict[Path, str]

    @classmethod
    def empty(cls, axes: Axes) -> Self:
        return cls(axes, np.zeros(math.prod(map(len, axes.values())), bool), {}, {})

    def add(self, runs: Int[np.ndarray, " chunk"], chunk: Columns) -> None:
        """Copy a chunk's rows to their places."""
        for name, values in chunk.items():
            if name not in self.columns:
                self.columns[name] = np.zeros((len(self.is_done), *values.shape[1:]), values.dtype)
            self.columns[name][runs] = values
        self.is_done[runs] = True


class Store:
    """A sweep's directory. `fingerprint` is that of the sweep to write; reading needs none."""

    def __init__(self, directory: Path, fingerprint: str = "") -> None:
        self._directory, self._manifest = directory, directory / "sweep.npz"
        self._fingerprint = fingerprint

    def holds_this_sweep(self) -> bool:
        """False for a new directory. One that holds anything else is refused."""
        if self._manifest.exists():
            if self._read_manifest()["fingerprint"] != self._fingerprint:
                raise self.refusal(
                    "the function, its data, the grid, the seeds or a library's version differs"
                )
            return True
        if any(p.suffix != ".partial" and p.name != _LOCK for p in self._directory.glob("*")):
            raise ValueError(f"{self._directory} holds other files; give a new or empty directory")
        return False

    def refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"{self._directory} was made by a different sweep: {cause}. Use another directory; "
            "`Sweep.load` still reads this one's finished runs"
        )

    @contextmanager
    def writing(self, axes: Axes) -> Iterator[None]:
        """Keep other writers out, and start the directory if it is new."""
        refusal = (
            f"another sweep is writing to {self._directory}; wait for it or use another "
            "directory. `Sweep.load` reads the runs that it has finished"
        )
        with one_writer(self._directory / _LOCK, refusal):
            if not self.holds_this_sweep():
                header = {
                    "version": FORMAT_VERSION,
                    "fingerprint": self._fingerprint,
                    "stamped": True,
                }
                write_archive(self._manifest, header | {f"axes/{n}": a for n, a in axes.items()})
            yield

    def add(self, runs: Int[np.ndarray, " chunk"], columns: Columns) -> None:
        arrays = {f"results/{name}": values for name, values in columns.items()}
        header = {"runs": runs, "fingerprint": self._fingerprint}
        write_archive(self._directory / f"chunk-{runs[0]:09d}.npz", header | arrays)

    def read(self) -> FinishedRuns:
        manifest = self._read_manifest()
        saved = FinishedRuns.empty(_section(manifest, "axes/"))
        # The chunks of release 0.1.0 do not say whose they are.
        unstamped = None if "stamped" in manifest else manifest["fingerprint"]
        for path in sorted(self._directory.glob(_CHUNKS)):
            try:
                chunk = read_archive(path, "make it readable, or delete it to compute it again")
            except DamagedArchive:
                saved.rejected[path] = "is damaged"
                continue
            owner = chunk.get("fingerprint", unstamped)
            if owner == manifest["fingerprint"] and _fits(chunk, saved):
                saved.add(chunk["runs"], _section(chunk, "results/"))
            else:
                saved.rejected[path] = "belongs to another sweep"
        return saved

    def _read_manifest(self) -> Columns:
        advice = "it is damaged, or this is not the directory of a sweep"
        manifest = read_archive(self._manifest, advice)
        if "version" in manifest and manifest["version"] != FORMAT_VERSION:
            raise ValueError(
                f"{self._manifest} has format version {manifest['version']}, and this pacpair "
                f"reads version {FORMAT_VERSION}; upgrade pacpair"
            )
        if not manifest.keys() >= {"version", "fingerprint", "axes/seed"}:
            raise ValueError(f"cannot read {self._manifest}; {advice}")
        return manifest


def set_aside(path: Path) -> Path:
    """Rename a chunk, so that it is neither read again nor lost."""
    names = (path.with_name(f"{path.name}.rejected-{k}") for k in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def _fits(chunk: Columns, saved: FinishedRuns) -> bool:
    """Whether its runs lie in the grid, and it has a row for each in every column so far."""
    runs, results = chunk.get("runs"), _section(chunk, "results/")
    if runs is None or runs.dtype.kind != "i" or "status" not in results:
        return False
    expected = {name: (runs.size, *c.shape[1:]) for name, c in (saved.columns or results).items()}
    is_in_grid = np.all((runs >= 0) & (runs < len(saved.is_done)))
    return bool(is_in_grid) and expected == {name: c.shape for name, c in results.items()}


def _section(arrays: Columns, prefix: str) -> Columns:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
