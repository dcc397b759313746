"""A sweep's labelled results."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from pacpair._core.status import Status
from pacpair.sweeps._store import Axes, Columns, Store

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
