"""Some rows of the users' files, in those files' own formats and with every field as it was."""

import bisect
import bz2
import functools
import gzip
import itertools
import json
import lzma
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from pacpair._apps.tables._table import Mask, Table
from pacpair._apps.tables.formats._excel import EXCEL_SUFFIXES, copy_rows
from pacpair._apps.tables.formats._files import Dialect, side_file
from pacpair._apps.tables.formats._frames import PARQUET_SUFFIXES
from pacpair._apps.tables.formats._json import JSON_SUFFIXES, is_array
from pacpair._apps.tables.formats._text import BOM, Text, read_text

_NAME = re.compile(r"(?:kept|flagged)(?:-\d+)?(?:\.(?!kept-)[^./\\]*)*")
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_PACKERS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": functools.partial(gzip.compress, compresslevel=6, mtime=0),  # the same bytes every time
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": functools.partial(pa.compress, codec="zstd", asbytes=True),
}


def is_export(name: str) -> bool:
    """Whether an export may have this name."""
    return bool(_NAME.fullmatch(name))


class Export:
    """Where each row of a table stands in its files. It does not hold the cells."""

    def __init__(self, paths: Sequence[Path], dialect: Dialect, table: Table) -> None:
        self._paths, self._dialect, self._stamps = paths, dialect, [*map(_stamp, paths)]
        self._origins, self._lines = table.origins, table.lines
        self._files, self._skipped = table.files, table.skipped
        self._groups = table.codes(table.added) if table.added else None

    def __len__(self) -> int:
        return len(self._lines)

    def files(self, stem: str, is_wanted: Mask) -> dict[str, bytes]:
        """A file for each input, numbered if there are several."""
        files = {}
        for number, path in enumerate(self._paths, 1):
            if _stamp(path) != self._stamps[number - 1]:
                raise ValueError(f"{path} was changed during the audit; run it again")
            parts = [k for k, file in enumerate(self._files) if file.path == path]  # its sheets
            ending, content = self._copy(path, parts, is_wanted)
            name = f"{stem}-{number}{ending}" if len(self._paths) > 1 else stem + ending
            files[name] = content
            if self._groups is not None and (side := side_file(path)):
                # An emptied group keeps its place, since the held-out ones are known by theirs.
                is_here = self._origins == parts[0]
                groups = self._groups[is_here] - self._groups[is_here].min()
                sizes = np.bincount(groups, is_wanted[is_here]).astype(int)
                files[name + side.suffix] = "".join(f"{size}\n" for size in sizes).encode()
        return files

    def _copy(self, path: Path, parts: Sequence[int], is_wanted: Mask) -> tuple[str, bytes]:
        tests = [self._of_lines(part, is_wanted) for part in parts]
        is_here = self._origins == parts[0]
        if path.suffix.lower() in EXCEL_SUFFIXES:
            bodies = [int(self._lines[self._origins == part][0]) for part in parts]
            return ".xlsx", copy_rows(path, self._dialect.sheet, tests, bodies)
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return path.suffix, _of_parquet(path, is_wanted[is_here])
        text = read_text(self._files[parts[0]], self._dialect.encoding)
        if text.suffix in JSON_SUFFIXES and is_array(text):
            records = itertools.compress(_records(text.content.decode()), is_wanted[is_here])
            return _saved_like(text, "[\n" + ",\n".join(records) + "\n]\n")
        lines = enumerate(text.lines(verbatim=True), 1)
        return _saved_like(text, "".join(line for number, line in lines if tests[0](number)))

    def _of_lines(self, part: int, is_wanted: Mask) -> Callable[[int], bool]:
        """Whether a line is wanted.

        A row runs up to the next. The heading is always wanted, and a skipped row never.
        """
        is_here = self._origins == part
        rows = dict(zip(self._lines[is_here].tolist(), is_wanted[is_here].tolist(), strict=True))
        rows = {0: True} | rows | dict.fromkeys(self._skipped.get(self._files[part], ()), False)
        starts = sorted(rows)
        return lambda line: rows[starts[bisect.bisect(starts, line) - 1]]


def _saved_like(original: Text, text: str) -> tuple[str, bytes]:
    """A suffix and bytes for `text`, encoded and compressed like the original, but not zipped."""
    content = (BOM + text if original.has_bom else text).encode(original.encoding)
    packing = original.file.path.suffix.lower()
    if pack := _PACKERS.get(packing):
        return original.suffix + packing, pack(content)
    return original.suffix, content


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


def _records(array: str) -> Iterator[str]:
    """The source text of each element of a JSON array."""
    decoder, end = json.JSONDecoder(parse_int=str), array.index("[") + 1
    while (gap := _BETWEEN_RECORDS.match(array, end)) and array[start := gap.end()] != "]":
        end = decoder.raw_decode(array, start)[1]
        yield array[start:end]


def _of_parquet(path: Path, is_wanted: Mask) -> bytes:
    from pyarrow import parquet

    parquet.write_table(parquet.read_table(path).filter(is_wanted), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()
