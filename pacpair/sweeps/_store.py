"""A sweep's directory: `sweep.npz` says what it is, and each finished chunk is one more file."""

import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

Axes = dict[str, np.ndarray]
Columns = dict[str, np.ndarray]  # one row per run

FORMAT_VERSION = 1


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory, self.manifest = directory, directory / "sweep.npz"

    def check(self, fingerprint: str) -> None:
        """Refuse a directory that holds anything but this sweep."""
        if self.manifest.exists():
            if self._describe()["fingerprint"] != fingerprint:
                raise ValueError(
                    f"{self.directory} was made by a different sweep: the function, its data, the "
                    "grid, the seeds or a library's version differs. Use another directory; "
                    "`Sweep.load` still reads this one if it is finished"
                )
        elif any(path.suffix != ".partial" for path in self.directory.glob("*")):
            raise ValueError(f"{self.directory} holds other files; give a new or empty directory")

    def create(self, axes: Axes, fingerprint: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        header = {"version": FORMAT_VERSION, "fingerprint": fingerprint}
        _write(self.manifest, header | {f"axes/{name}": values for name, values in axes.items()})

    def add(self, runs: Int[np.ndarray, " chunk"], columns: Columns) -> None:
        arrays = {f"results/{name}": values for name, values in columns.items()}
        _write(self.directory / f"chunk-{runs[0]:09d}.npz", {"runs": runs} | arrays)

    def read(self) -> tuple[Axes, Bool[np.ndarray, " runs"], Columns]:
        """The axes, which runs are finished, and their results."""
        axes, columns = _section(self._describe(), "axes/"), {}
        is_done = np.zeros(math.prod(map(len, axes.values())), bool)
        for path in sorted(self.directory.glob("chunk-*.npz")):
            chunk = _read(path, "delete it, and `sweep` will compute its runs again")
            fill(columns, is_done, chunk["runs"], _section(chunk, "results/"))
        return axes, is_done, columns

    def _describe(self) -> Columns:
        manifest = _read(self.manifest, "this is not the directory of a sweep")
        if manifest.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"{self.manifest} has format version {manifest.get('version')}, and this pacpair "
                f"reads version {FORMAT_VERSION}; upgrade pacpair"
            )
        return manifest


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


def _read(path: Path, advice: str) -> Columns:
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {path} ({error}); {advice}") from error


def _write(path: Path, arrays: dict[str, Any]) -> None:
    """Write the whole file or, if killed, none of it."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
