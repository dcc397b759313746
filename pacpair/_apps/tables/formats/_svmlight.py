"""svmlight and LETOR: `label [qid:query] index:value ... [# comment]`.

scikit-learn's reader names no line in its errors, drops the comments that hold the ids, and
takes only numbers as queries.
"""

import dataclasses
import re
from array import array

import numpy as np
from scipy import sparse

from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._limits import LARGEST_INDEX, MOST_FEATURES
from pacpair._apps.tables._table import Table
from pacpair._apps.tables._words import quoted
from pacpair._apps.tables.formats._text import Text

_SNIFFED = 2**12  # characters of a line
_START = re.compile(r"\s*[-+\d.][^\s,;]*\s+(?:qid:|\d+:[-+\d.eE]+(?:\s+\d+:|\s*#|\s*$))")
_FEATURE = r"[0-9]+:[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_ROW = re.compile(rf"(\S+)(?:\s+qid:(\S+))?((?:\s+{_FEATURE})*)")
_DOCUMENT = re.compile(r"docid\s*=\s*(\S+)")


def is_svmlight(head: list[str]) -> bool:
    """Whether these first lines hold labels with index:value features, and no table's header."""
    rows = [line[:_SNIFFED] for line in head if line.partition("#")[0].strip()]
    return any(map(_START.match, rows)) and bool(re.match(r"\s*[-+\d.]", rows[0]))


def read_svmlight(text: Text) -> Table:
    """Columns `label`, `id` and, if any row has one, `qid`."""
    lines, labels, queries, ids = [], [], [], []
    indices, values, ends = array("i"), array("d"), [0]
    for line, content in enumerate(text.lines(), 1):
        body, _, comment = content.partition("#")
        if not body.strip():
            continue
        try:
            label, query, features = _parse(body.strip())
        except ValueError as error:
            raise ValueError(f"{text.file}, line {line}: {error}") from None
        indices.extend(features)
        values.extend(features.values())
        ends.append(len(values))
        lines.append(line)
        labels.append(label)
        queries.append(query)
        ids.append(found[1] if (found := _DOCUMENT.search(comment)) else comment.strip())

    columns = {"label": labels, "id": ids} | ({"qid": queries} if any(queries) else {})
    features = sparse.csr_array((values, indices, ends), (len(lines), LARGEST_INDEX + 1))
    features.sort_indices()
    table = Table.of(text.file, [*columns], map(of_text, columns.values()), lines)
    return dataclasses.replace(table, sparse=features)


def _parse(body: str) -> tuple[str, str | None, dict[int, float]]:
    if (count := body.count(":")) > MOST_FEATURES + 1:
        raise ValueError(f"{count:,} features are past the limit of {MOST_FEATURES:,}")
    if not (row := _ROW.fullmatch(body)):
        tokens = re.sub(r"^\S+(\s+qid:\S+)?", "", body).split()
        token = next(token for token in tokens if not re.fullmatch(_FEATURE, token))
        raise ValueError(f"{quoted(token)} is not an svmlight feature, such as 3:0.5")
    if ":" in row[1]:
        raise ValueError(f"{quoted(row[1])} is not a label; a line starts with one, with no weight")
    parts = row[3].replace(":", " ").split()
    features = dict(zip(map(int, parts[::2]), map(float, parts[1::2]), strict=True))
    if 2 * len(features) < len(parts):
        raise ValueError("a feature's index appears twice")
    if (index := max(features, default=0)) > LARGEST_INDEX:
        raise ValueError(f"the index {index:,} is past the limit of {LARGEST_INDEX:,}")
    if np.inf in map(abs, features.values()):
        raise ValueError("a value is too large to be a finite number")
    return row[1], row[2], features
