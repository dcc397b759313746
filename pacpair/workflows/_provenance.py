"""Which files of a folder an earlier run wrote. Only those may be removed or replaced."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pacpair._apps.tables import MODEL_FILE

REPORT, SUMMARY = "report.html", "summary.json"

_HASHES = re.compile(rb"<!-- pacpair wrote (\{[^\n]*\}) -->\n")
# Release 0.1.0 recorded only the model's hash, so its other files are known by how they begin.
_BEGINNINGS = {
    REPORT: rb"(?s).*<title>pacpair ",
    "suspects.csv": rb"[a-z_,]*line,[a-z_,]*suspicion\n",
}
_BEGINNINGS_OF_RATE = {
    "ratings.csv": rb"name,rating,lower,upper,votes\n",
    "suspect_voters.csv": rb"voter,suspicion,weight,votes,chose_first\n",
}


def with_hashes(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files, with all their hashes in a comment at the end of the report.

    A file for them would clutter the folder, and in the summary they would make equal results
    differ by the names and lines of their inputs.
    """
    hashes = json.dumps({name: _sha256(content) for name, content in files.items()})
    return {**files, REPORT: files[REPORT] + f"<!-- pacpair wrote {hashes} -->\n".encode()}


def unchanged_results(folder: Path, names: Collection[str]) -> set[str]:
    """Those of `names` that are in `folder` as a command wrote them."""
    if found := _HASHES.search(_read(folder / REPORT)):
        hashes = as_record(found[1])
        return {
            name
            for name in hashes.keys() & names
            if _sha256(_read(folder / name).replace(found[0], b"")) == hashes[name]
        }
    summary = as_record(_read(folder / SUMMARY))
    if not summary.keys() >= {"pacpair", "command", "model_sha256"}:
        return set()
    beginnings = _BEGINNINGS | (_BEGINNINGS_OF_RATE if summary["command"] == "rate" else {})
    ours = {name for name, start in beginnings.items() if re.match(start, _read(folder / name))}
    if _sha256(_read(folder / MODEL_FILE)) == summary["model_sha256"]:
        ours.add(MODEL_FILE)
    return ours | {SUMMARY}


def as_record(content: bytes) -> dict[str, Any]:
    """A JSON object, or an empty one for anything else."""
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
