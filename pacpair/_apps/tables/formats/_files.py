"""Users' files, in any of the formats, as one table."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from pacpair._apps.tables._cells import Cells, joined, of_text
from pacpair._apps.tables._limits import require_bytes
from pacpair._apps.tables._log import Log, Note
from pacpair._apps.tables._table import File, Table
from pacpair._apps.tables._words import argument, listing, normalise, quoted
from pacpair._apps.tables.formats._arff import is_arff, read_arff
from pacpair._apps.tables.formats._delimited import read_delimited
from pacpair._apps.tables.formats._excel import EXCEL_SUFFIXES, read_excel
from pacpair._apps.tables.formats._frames import PARQUET_SUFFIXES, read_parquet
from pacpair._apps.tables.formats._json import JSON_SUFFIXES, read_json
from pacpair._apps.tables.formats._preflib import PREFLIB_SUFFIXES, read_preflib
from pacpair._apps.tables.formats._rows import HEAD_ROWS
from pacpair._apps.tables.formats._svmlight import is_svmlight, read_svmlight
from pacpair._apps.tables.formats._text import Text, read_text

SIDE_SUFFIXES = (".query", ".group")  # of the files that hold another's groups

_UNREAD = {".xls", ".ods", ".numbers", ".tar"}


class Dialect(NamedTuple):
    """What settles an ambiguous file. What is not given is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str | None = None
    sheet: Sequence[str] = ()


def read_table(
    paths: Sequence[Path], dialect: Dialect | None = None, names: Mapping[Path, str] | None = None
) -> Table:
    """The rows of every file, in order, with the columns that all of the files have.

    Args:
        names: what notes and results call each file; by default its path.
    """
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("a file is given twice, so its rows would be both learned and held out")
    files = [File(path, names[path] if names else str(path)) for path in paths]
    tables = [table for file in files for table in _read(file, dialect or Dialect())]
    return join_tables(tables) if tables[1:] else tables[0]


def _read(file: File, dialect: Dialect) -> list[Table]:
    """One table or, from a workbook, one for each sheet that was asked for."""
    size, suffix = file.path.stat().st_size, file.path.suffix.lower()
    if not file.path.is_file():
        raise ValueError(f"{file}: this is a folder or a stream, not a file")
    if size == 0:
        raise ValueError(f"{file}: the file is empty")
    require_bytes(file, size)
    _require_known(file, suffix)
    if suffix in PARQUET_SUFFIXES:
        return [read_parquet(file)]
    if suffix in EXCEL_SUFFIXES:
        return read_excel(file, dialect.sheet, dialect.header, dialect.decimal)
    text = read_text(file, dialect.encoding)
    _require_known(file, text.suffix)
    table = _parse(text, dialect)
    if text.encoding == "windows-1252" and dialect.encoding is None:
        note = Note(f"{file.name}: read as Windows-1252; see {argument('encoding')}.")
        table = dataclasses.replace(table, log=Log([note, *table.log]))
    return [_with_groups(file, table)]


def _require_known(file: File, suffix: str) -> None:
    if suffix in _UNREAD:
        raise ValueError(f"{file}: {suffix} files are not read; unpack it, or save as CSV or .xlsx")


def _parse(text: Text, dialect: Dialect) -> Table:
    if text.suffix in (*EXCEL_SUFFIXES, ".parquet"):
        raise ValueError(f"{text.file}: unpack the {text.suffix} file first")
    if text.suffix in JSON_SUFFIXES:
        return read_json(text)
    if text.suffix in PREFLIB_SUFFIXES:
        return read_preflib(text)
    head = [*itertools.islice(text.lines(), HEAD_ROWS)]
    if text.suffix == ".arff" or is_arff(head):
        return read_arff(text)
    if dialect.separator is None and is_svmlight(head):
        return read_svmlight(text)
    return read_delimited(text, dialect.separator, dialect.decimal, dialect.header)


def side_file(path: Path) -> Path | None:
    """LightGBM and XGBoost list the sizes of consecutive groups in a file beside the rows."""
    return next(filter(Path.is_file, (Path(f"{path}{end}") for end in SIDE_SUFFIXES)), None)


def _with_groups(file: File, table: Table) -> Table:
    """With a column `qid`, if a side file gives the groups."""
    if not (side := side_file(file.path)) or table.first_of(["qid", "query_id"]):
        return table
    name, words = file.name + side.suffix, side.read_text("utf-8-sig", "replace").split()
    if bad := [word for word in words if not word.isdecimal()]:
        raise ValueError(f"{side}: {quoted(bad[0])} is not the size of a group")
    if (total := sum(sizes := [*map(int, words)])) != len(table):
        raise ValueError(f"{side}: its groups hold {total:,} rows, but there are {len(table):,}")
    groups = of_text(f"{name}:{k}" for k in range(1, len(sizes) + 1))
    table = table.with_columns({"qid": groups.take(np.arange(len(sizes)).repeat(sizes))})
    table.log.note(f"{file.name}: the sizes of its groups are from {name}.")
    return dataclasses.replace(table, added="qid")


def join_tables(tables: Sequence[Table]) -> Table:
    """One table's rows after another's. The first one's log goes on, with the others' records."""
    first = tables[0]
    keys = [{normalise(name): name for name in table.cells} for table in tables]
    names = {key: name for found in reversed(keys) for key, name in found.items()}
    shared = [key for key in keys[0] if all(key in found for found in keys)]
    for table, found in zip(tables, keys, strict=True):
        if (table.sparse is None) != (first.sparse is None):
            raise table.error(
                f"svmlight files and tables, such as {first.files[0]}, cannot be mixed"
            )
        is_named = table.has_header and first.has_header and table.sparse is None
        if (odd := found.keys() ^ keys[0].keys()) and not (is_named and shared):
            raise table.error(
                f"its columns differ from those of {first.files[0]} in {listing(sorted(odd))}"
            )

    def column(key: str) -> Cells:
        return joined([table.cells[found[key]] for table, found in zip(tables, keys, strict=True)])

    first.log.extend(record for table in tables[1:] for record in table.log)
    unshared = {
        key: table.files[0]
        for table, found in zip(tables, keys, strict=True)
        for key in names
        if key not in found
    }
    if unshared:
        first.log.note(f"Left out, as not in every file: {listing(names[k] for k in unshared)}.")
    starts = np.cumsum([0] + [len(table.files) for table in tables])
    return dataclasses.replace(
        first,
        cells={names[key]: column(key) for key in shared},
        files=[file for table in tables for file in table.files],
        origins=np.hstack([t.origins + start for t, start in zip(tables, starts, strict=False)]),
        lines=np.concatenate([table.lines for table in tables]),
        sparse=None if first.sparse is None else csr_array(vstack([t.sparse for t in tables])),
        unshared=unshared,
        skipped={file: lines for table in tables for file, lines in table.skipped.items()},
    )
