"""Where a workflow's rows come from: a DataFrame, or files."""

import os
import reprlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pacpair._apps.tables import (
    Dialect,
    PathLike,
    Table,
    argument,
    is_frame,
    read_frame,
    read_table,
)

Data = pd.DataFrame | PathLike | Sequence[PathLike] | Any  # or a table of polars or Arrow


class Source:
    """`paths` is empty for a DataFrame, and `inputs` adds the files of `test`."""

    def __init__(self, data: Data, dialect: Dialect, test: Data | None = None) -> None:
        self.dialect, self._test = dialect, test
        self.frame: Any = data if is_frame(data) else None
        self.paths = _paths("data", data) if self.frame is None else []
        self._test_paths = [] if test is None or is_frame(test) else _paths("test", test)
        self.inputs = self.paths + self._test_paths
        given = [name for name, value in dialect._asdict().items() if value not in (None, [])]
        if given and not self.inputs:
            raise ValueError(f"{argument(given[0])} is for files, but the data is a DataFrame")
        shared = {*map(Path.resolve, self.paths)} & {*map(Path.resolve, self._test_paths)}
        if test is data or shared:
            raise ValueError(f"{argument('test')} needs other rows than those that are trained on")

    def read(self) -> Table:
        if self.frame is None:
            return read_table(self.paths, self.dialect)
        return read_frame(self.frame)

    def read_test(self) -> Table | None:
        if self._test_paths:
            return read_table(self._test_paths, self.dialect)
        return None if self._test is None else read_frame(self._test, "the test DataFrame")

    def indexed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` under a DataFrame's own index, so that pandas aligns the two correctly."""
        if not isinstance(self.frame, pd.DataFrame):
            return rows.reset_index(drop=True)
        return rows.set_axis(self.frame.index[rows["line"].to_numpy() - 1])

    def filtered(self, is_kept: Any) -> Any:
        """These rows of a DataFrame, in its own type; None if the data is in files."""
        if isinstance(self.frame, pd.DataFrame):
            return self.frame.loc[is_kept]
        return None if self.frame is None else self.frame.filter(is_kept)


def refuse_to_replace(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    inputs = [path for path in inputs if path.exists()]
    for output in outputs:
        if output.exists() and any(map(output.samefile, inputs)):
            raise ValueError(
                f"the results would replace {output}; choose another {argument('out')}"
            )


def _paths(name: str, data: Any) -> list[Path]:
    paths: Any = data if isinstance(data, list | tuple) and data else [data]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            found = reprlib.repr(data) if paths is data else type(data).__name__
            raise TypeError(f"`{name}` must be a DataFrame, a path or a list of paths; got {found}")
    return [Path(path) for path in paths]
