"""Where a workflow's rows come from, a DataFrame or files, and what its results call them."""

import os
import reprlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pacpair._apps._output import PathLike
from pacpair._apps.tables import (
    SIDE_SUFFIXES,
    Dialect,
    Mask,
    Table,
    argument,
    is_frame,
    read_frame,
    read_table,
)

Frame = Any  # of pandas, polars or Arrow, which share no type
Data = Frame | PathLike | Sequence[PathLike]


class Source:
    """`paths` is empty for a DataFrame. `inputs` are all the files that may be read."""

    def __init__(self, data: Data, dialect: Dialect, test: Data | None = None) -> None:
        self.dialect, self._test = dialect, test
        self.frame: Frame | None = data if is_frame(data) else None
        self.paths = _paths("data", data) if self.frame is None else []
        self._test_paths = [] if test is None or is_frame(test) else _paths("test", test)
        files = self.paths + self._test_paths
        given = [name for name, value in dialect._asdict().items() if value not in (None, [])]
        if given and not files:
            raise ValueError(f"{argument(given[0])} is for files, but the data is a DataFrame")
        shared = {*map(Path.resolve, self.paths)} & {*map(Path.resolve, self._test_paths)}
        if test is data or shared:
            raise ValueError(f"{argument('test')} needs other rows than those that are trained on")
        self.inputs = [
            Path(f"{path}{suffix}").absolute() for path in files for suffix in ("", *SIDE_SUFFIXES)
        ]
        self._names = dict(zip(files, _distinct_names(files), strict=True))

    def read(self, *, as_given: bool = False) -> Table:
        """Notes and results call each file by its name or, if `as_given`, by its path."""
        if self.frame is None:
            return read_table(self.paths, self.dialect, None if as_given else self._names)
        return read_frame(self.frame)

    def read_test(self) -> Table | None:
        if self._test_paths:
            return read_table(self._test_paths, self.dialect, self._names)
        return None if self._test is None else read_frame(self._test, "the test DataFrame")

    def indexed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` under a DataFrame's own index, so that pandas aligns the two correctly."""
        if not isinstance(self.frame, pd.DataFrame):
            return rows.reset_index(drop=True)
        return rows.set_axis(self.frame.index[rows["line"].to_numpy() - 1])

    def by_suspicion(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The table of suspects, from rows with a `suspicion`."""
        rows = rows.sort_values("suspicion", ascending=False, kind="stable")
        return self.indexed(rows.round({"suspicion": 6}))

    def filtered(self, is_kept: Mask) -> Frame | None:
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


def _paths(name: str, data: Data) -> list[Path]:
    paths = data if isinstance(data, list | tuple) and data else [data]
    named = [path for path in paths if isinstance(path, str | os.PathLike)]
    if len(named) < len(paths):
        found = reprlib.repr(data) if paths is data else type(data).__name__
        raise TypeError(f"`{name}` must be a DataFrame, a path or a list of paths; got {found}")
    return [Path(path) for path in named]


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, after as many of its folders as tell it from the others.

    >>> _distinct_names([Path("/data/2023/a.csv"), Path("/data/2024/a.csv"), Path("/data/b.csv")])
    ['2023/a.csv', '2024/a.csv', 'b.csv']
    """
    routes = [Path(os.path.abspath(path)).parts for path in paths]
    names = []
    for route in routes:
        others, depth = {*routes} - {route}, 1
        while any(other[-depth:] == route[-depth:] for other in others):
            depth += 1
        names.append("/".join(route[-depth:]).lstrip("/"))
    return names
