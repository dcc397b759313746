"""A sweep's labelled results."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self
import numpy as np
from pacpair._core.status import Status
import itertools
import math
from pathlib import Path
from typing import NamedTuple
import numpy as np
from jaxtyping import Bool, Int
from pacpair._core.archives import DamagedArchive, read_archive, write_archive

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Sweep:
    """The results of `sweep`. `results["name"]` is an array with the `axes` in front.

    Attributes:
        axes: each hyperparameter's numbers or labels, and last the seeds, under "seed".
        arrays: each result by its path in what the function returned, such as "history.kl".
            "status" is always there, and holds each run's `Status`.
    """

    axes: Axes
    arrays: Columns

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            raise KeyError(f"no result is named {name!r}; there are {', '.join(self.arrays)}")
        return self.arrays[name]

    @classmethod
    def load(cls, directory: str | PathLike[str]) -> Self:
        """Read a finished sweep's directory, without the function that made it."""
        axes, is_done, columns, rejected = Store(Path(directory)).read()
        if not is_done.all():
            causes = "".join(f"{path.name} {fault}; " for path, fault in rejected.items())
            raise ValueError(
                f"{directory} holds {is_done.sum()} of {is_done.size} runs; "
                f"{causes}call `sweep` again to finish it"
            )
        return cls._of(axes, columns)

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
        statuses = pd.Categorical.from_codes(
            np.repeat(self["status"].ravel(), math.prod(shape)), pd.Index(Status.__members__)
        )
        values = {name: each.ravel() for name, each in chosen.items()}
        return pd.DataFrame(points(axes) | values | {"status": statuses})

    @classmethod
    def _of(cls, axes: Axes, columns: Columns) -> Self:
        shape = tuple(map(len, axes.values()))
        return cls(axes, {name: c.reshape(shape + c.shape[1:]) for name, c in columns.items()})


def points(axes: Axes) -> Columns:
    """Every combination of the axes' values, the last varying fastest."""
    grids = np.meshgrid(*axes.values(), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}


Axes = dict[str, np.ndarray]
Columns = dict[str, np.ndarray]  # one row per run

FORMAT_VERSION = 1
_CHUNKS = f"chunk-{9 * '[0-9]'}.npz"


class Saved(NamedTuple):
    """What a directory holds. `rejected` says what is wrong with each chunk that was left out."""

    axes: Axes
    is_done: Bool[np.ndarray, " runs"]
    columns: Columns
    rejected: dict[Path, str]


class Store:
    """Reading needs no `fingerprint`, which is that of the sweep to be written."""

    def __init__(self, directory: Path, fingerprint: str = "") -> None:
        self._directory, self._manifest = directory, directory / "sweep.npz"
        self._fingerprint = fingerprint

    def holds_this_sweep(self) -> bool:
        """False for a new directory. One that holds anything else is refused."""
        if self._manifest.exists():
            if self._describe()["fingerprint"] != self._fingerprint:
                raise self.refusal(
                    "the function, its data, the grid, the seeds or a library's version differs"
                )
            return True
        if any(path.suffix != ".partial" for path in self._directory.glob("*")):
            raise ValueError(f"{self._directory} holds other files; give a new or empty directory")
        return False

    def refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"{self._directory} was made by a different sweep: {cause}. Use another directory; "
            "`Sweep.load` still reads this one if it is finished"
        )

    def create(self, axes: Axes) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        header = {"version": FORMAT_VERSION, "fingerprint": self._fingerprint, "stamped": True}
        write_archive(
            self._manifest, header | {f"axes/{name}": values for name, values in axes.items()}
        )

    def add(self, runs: Int[np.ndarray, " chunk"], columns: Columns) -> None:
        arrays = {f"results/{name}": values for name, values in columns.items()}
        header = {"runs": runs, "fingerprint": self._fingerprint}
        write_archive(self._directory / f"chunk-{runs[0]:09d}.npz", header | arrays)

    def read(self) -> Saved:
        manifest = self._describe()
        axes = _section(manifest, "axes/")
        saved = Saved(axes, np.zeros(math.prod(map(len, axes.values())), bool), {}, {})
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
                fill(saved.columns, saved.is_done, chunk["runs"], _section(chunk, "results/"))
            else:
                saved.rejected[path] = "belongs to another sweep"
        return saved

    def _describe(self) -> Columns:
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


def _fits(chunk: Columns, saved: Saved) -> bool:
    """Whether its runs lie in the grid, and it has a row for each in every column so far."""
    runs, results = chunk.get("runs"), _section(chunk, "results/")
    if runs is None or runs.dtype.kind != "i" or "status" not in results:
        return False
    expected = {name: (runs.size, *c.shape[1:]) for name, c in (saved.columns or results).items()}
    is_in_grid = np.all((runs >= 0) & (runs < len(saved.is_done)))
    return bool(is_in_grid) and expected == {name: c.shape for name, c in results.items()}


def fill(
    columns: Columns, is_done: Bool[np.ndarray, " runs"], runs: np.ndarray, chunk: Columns
) -> None:
    """Copy a chunk's rows to their places."""
    for name, values in chunk.items():
        if name not in columns:
            columns[name] = np.zeros((len(is_done), *values.shape[1:]), values.dtype)
        columns[name][runs] = values
    is_done[runs] = True


def _section(arrays: Columns, prefix: str) -> Columns:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
