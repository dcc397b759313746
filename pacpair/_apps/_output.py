"""Writing results, so that no file is lost and users' text stays text.

A folder of results has a summary, which holds the SHA-256 of each file. Only a file that a hash
vouches for is ever replaced or removed. The summary goes first and comes last, so a folder that has
one is whole. In between, a marker beside it holds the hashes of the earlier files and of the new,
by which the next run mends a folder that a killed one left.
"""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import pandas as pd
from filelock import FileLock

PathLike = str | os.PathLike[str]

MODEL_FILE = "model.json"

_LOCK, _STAGING = ".pacpair.lock", ".pacpair-staging"
UNFINISHED = ".unfinished"  # after the summary's name, for its marker
_PATIENCE = 60  # seconds; the lock is held only while finished results are written
_UNFINISHED_NOTE = "A run stopped while it wrote these results. Run it again to mend the folder."

# The patterns suit both pyarrow's engine and Python's, so wide characters are spelled as they are.
_BLANK = "\\s\x01-\x1f\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff"
_SIGN = "[-=+@－＝＋＠﹣﹦﹢﹫]"
_NUMBER = "[-+][.,]?[0-9](?:[.,'’ \xa0\u202f]?[0-9])*[.,]?(?:[eE][-+]?[0-9]+)?"


def write_file(path: Path, content: str) -> None:
    """Write the file whole or, if the process is killed, not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".pacpair-", dir=path.parent) as staging:
        _write(Path(staging, path.name), as_bytes(content))
        os.replace(Path(staging, path.name), path)


def replace_results(
    folder: Path,
    files: Mapping[str, str | bytes],
    summary_name: str,
    summary: Mapping[str, object],
    inputs: Collection[Path] = (),
) -> list[str]:
    """Put `files` and their summary in the place of the folder's earlier results.

    Args:
        inputs: the run's data, which stays even if an earlier run wrote it.

    Returns:
        A warning for each other file that was in the way, with the name that it now has.
    """
    contents = {name: as_bytes(content) for name, content in files.items()}
    hashes = {name: sha256(content) for name, content in contents.items()}
    # The summary vouches for itself too, by the hash that it has while that entry is empty.
    hashes[summary_name] = sha256(_as_json({**summary, "sha256": hashes | {summary_name: ""}}))
    contents[summary_name] = _as_json({**summary, "sha256": hashes})

    folder.mkdir(parents=True, exist_ok=True)
    marker, staging = folder / f"{summary_name}{UNFINISHED}", folder / _STAGING
    with FileLock(folder / _LOCK, timeout=_PATIENCE):
        recorded = [*_hashes_in(folder / summary_name, "sha256"), *_hashes_in(marker, "old", "new")]
        earlier = _vouched_for(folder, recorded, inputs)
        in_the_way = [
            path
            for name, content in contents.items()
            if name not in earlier and (path := folder / name).exists()
            if path.read_bytes() != content
        ]
        unfinished = _as_json({"note": _UNFINISHED_NOTE, "old": earlier, "new": hashes})
        staging.mkdir(exist_ok=True)
        try:
            # All is written before anything is renamed, so that a full disk changes nothing.
            for name, content in {marker.name: unfinished, **contents}.items():
                _write(staging / name, content)
            os.replace(staging / marker.name, marker)
            messages = _leftovers(
                folder, summary_name, in_the_way, contents.keys() | earlier.keys()
            )
            messages += [_keep(path) for path in in_the_way]
            for name in [summary_name, *(earlier.keys() - contents.keys())]:
                (folder / name).unlink(missing_ok=True)
            for name in contents:
                os.replace(staging / name, folder / name)
            marker.unlink()
        finally:
            shutil.rmtree(staging)
    return messages


def _hashes_in(path: Path, *keys: str) -> list[tuple[str, str]]:
    """The names and hashes under these keys of a JSON file. Anyone may have written it."""
    try:
        record = json.loads(path.read_bytes())
        return [(name, str(digest)) for key in keys for name, digest in record[key].items()]
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return []


def _vouched_for(
    folder: Path, hashes: Iterable[tuple[str, str]], inputs: Collection[Path]
) -> dict[str, str]:
    """The files of `folder` that still have one of these hashes, and are none of the `inputs`."""
    inputs = [path for path in inputs if path.exists()]
    files = {path.name: path for path in folder.iterdir() if path.is_file()}
    return {
        name: digest
        for name, digest in hashes
        if name in files and not any(map(files[name].samefile, inputs))
        if sha256(files[name].read_bytes().replace(as_bytes(digest), b"")) == digest
    }


def _leftovers(
    folder: Path, summary_name: str, in_the_way: Collection[Path], known: Collection[str]
) -> list[str]:
    """A summary without hashes may have had more results, which must not pass for the new run's."""
    others = sorted(path.name for path in folder.glob("[!.]*.*") if path.name not in known)
    others = [name for name in others if not name.endswith(UNFINISHED)]
    if folder / summary_name not in in_the_way or not others:
        return []
    return [f"{folder} also holds files that are not of this run: {', '.join(others)}."]


def _keep(path: Path) -> str:
    """Give the file a name that is free, and say so."""
    names = (path.with_stem(f"{path.stem}.kept-{k}") for k in itertools.count(1))
    kept = next(itertools.filterfalse(os.path.lexists, names))
    os.replace(path, kept)
    return f"{path} had been changed, or has no recorded hash, so it is kept as {kept.name}."


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def sha256(content: str | bytes) -> str:
    return hashlib.sha256(as_bytes(content)).hexdigest()


def _as_json(record: Mapping[str, object]) -> bytes:
    return as_bytes(json.dumps(record, indent=2, ensure_ascii=False) + "\n")


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def as_csv(table: pd.DataFrame, *, bom: bool = False) -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula.

    Args:
        bom: begin with the byte order mark by which Excel knows UTF-8.

    >>> as_csv(pd.DataFrame({"name": ["=1+1", "-1", "a;=1+1"]})).split()
    ['name', "'=1+1", '-1', "a;'=1+1"]
    """
    columns = {
        name: cells if pd.api.types.is_numeric_dtype(cells) else _escape_formulas(cells)
        for name, cells in table.reset_index(drop=True).items()
    }
    header = _escape_formulas(table.columns.to_series()).tolist()
    text = pd.DataFrame(columns).to_csv(index=False, header=header, lineterminator="\n")
    return "\ufeff" + text if bom else text


def _escape_formulas(cells: pd.Series) -> pd.Series:
    """As text, with one kind of line break and no formula."""
    text = cells.astype("string[pyarrow]").fillna("").str.replace("\r\n?", "\n", regex=True)
    is_formula = text.str.match(f"[{_BLANK}]*{_SIGN}") & ~text.str.fullmatch(_NUMBER)
    # Where semicolons or tabs separate cells, a spreadsheet does not see the quotes of CSV, so a
    # new cell begins after each of them, and after each line break.
    if text.str.contains("[;\t\n]").any():  # pandas replaces groups slowly, cell by cell
        text = text.str.replace(f'([;\t\n][{_BLANK}"]*)({_SIGN})', r"\1'\2", regex=True)
    return text.mask(is_formula, "'" + text)
