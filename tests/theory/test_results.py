"""The tables that map the sources to the code name code that exists."""

import operator
import re
from pathlib import Path

import pacpair

PAGE = Path(__file__).parents[2] / "docs" / "paper.md"


def test_every_function_in_the_tables_exists():
    rows = "".join(re.findall(r"^\|.*", PAGE.read_text(encoding="utf-8"), re.M))
    named = re.findall(r"`([a-z]+\.[\w.]+)`", rows)
    assert len(named) > 30
    assert all(operator.attrgetter(name)(pacpair) for name in named)
