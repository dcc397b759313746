"""PrefLib's files of ballots, as a table with a row for each item of each order."""

import re

from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._limits import require_size
from pacpair._apps.tables._table import Table
from pacpair._apps.tables._words import counted, quoted
from pacpair._apps.tables.formats._text import Text

PREFLIB_SUFFIXES = (".soc", ".soi", ".toc", ".toi")

_NAME = re.compile(r"#\s*ALTERNATIVE NAME\s+(\d+)\s*:(.*)", re.IGNORECASE)
_VOTERS = re.compile(r"#\s*NUMBER VOTERS\s*:\s*(\d+)", re.IGNORECASE)
_PLACE = r"(?:\d+|\{\d+(?:,\d+)*\})"  # an alternative, or several that tie
_ORDER = re.compile(rf"(\d+):({_PLACE}(?:,{_PLACE})*)?")


def read_preflib(text: Text) -> Table:
    """A line such as `30: 2,{1,3}` is 30 ballots that put 2 first, and then 1 and 3 level."""
    names: dict[int, str] = {}
    file, rows, lines = text.file, [], []
    declared, voters = None, 0
    for line, content in enumerate(map(str.strip, text.lines()), 1):
        if named := _NAME.match(content):
            name = named[2].strip() or named[1]
            if name in names.values():
                raise ValueError(f"{file}, line {line}: two alternatives are named {quoted(name)}")
            names[int(named[1])] = name
        if total := _VOTERS.fullmatch(content):
            declared = int(total[1])
        if not content or content.startswith("#"):
            continue
        if not (order := _ORDER.fullmatch(re.sub(r"\s*([:,{}])\s*", r"\1", content))):
            raise ValueError(
                f"{file}, line {line}: {quoted(content)} is not a count and an order, "
                "such as '30: 2,{1,3}'"
            )
        voters += int(order[1])
        for place, level in enumerate(re.findall(_PLACE, order[2] or ""), 1):
            for number in map(int, re.findall(r"\d+", level)):
                if names and number not in names:
                    raise ValueError(f"{file}, line {line}: alternative {number} has no name")
                rows.append(
                    (f"{file.name}:{line}", names.get(number, str(number)), str(place), order[1])
                )
                lines.append(line)
        require_size(file, len(rows), 4)
    if declared is not None and declared != voters:
        raise ValueError(
            f"{file}: it declares {counted(declared, 'voter')}, but its orders have {voters:,}; "
            "if it is not cut short, correct its NUMBER VOTERS"
        )
    columns = map(of_text, zip(*rows, strict=True))
    return Table.of(file, ["ballot", "item", "place", "count"], columns, lines)
