"""What the places of a file of rankings mean: which end wins, and who was left unranked."""

import re

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pacpair._apps.tables._layouts import VoteColumns
from pacpair._apps.tables._patterns import are_places
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Numbers, Table
from pacpair._apps.tables._words import counted, normalise, quoted

# Whole names only: the most `orders`, `uptime` or `survival_time` wins.
_PLACES = re.compile(
    r"(?:(?:final|finish|finishing|overall)_?)?(?:place|placing|position|pos|rank|ranking|order)"
    r"|finish|(?:(?:finish|finishing|lap|race)_?)?time|seconds"
)
_SCORES = re.compile(r"score|point|pts|rating|stars|grade|votes")
_UNEVEN = 0.01  # the level at which some items are listed more often than others


def read_places(table: Table, layout: VoteColumns, values: Numbers) -> Numbers:
    """The values with the lowest best, and NaN where 0 stands for no place."""
    column, rankings = str(layout.place), table.codes(str(layout.ranking))
    if layout.best:
        return values if layout.best == "lowest" else -values
    is_zero = (values == 0) & (values.min() == 0)
    # Where places count from 0, a ranking that has a 1 has a single 0 before it.
    zeros, ones = (np.bincount(rankings, values == place) for place in (0, 1))
    is_odd = zeros[ones > 0] != 1
    is_zero &= is_odd.any() or not len(is_odd)
    name, kept = normalise(column), values[~is_zero]
    is_named = _PLACES.fullmatch(name)
    if _SCORES.search(name) or not (
        is_named or are_places(kept - kept.min() + 1, rankings[~is_zero])
    ):
        raise table.error(
            f"{quoted(column)} may hold places or scores; say which end wins, with "
            f"{argument('best', 'lowest')} or {argument('best', 'highest')}"
        )
    if is_zero.any() and 2 * is_odd.sum() <= len(is_odd):  # a few shared wins, or times
        raise table.error(
            f"in {quoted(column)}, 0 may be the best place or none. Give "
            f"{argument('best', 'lowest')} for the first, or {argument('skip', '0')} for the second"
        )
    if is_zero.any():
        rows = counted(is_zero.sum(), "row")
        table.notes.append(f"Skipped {rows} whose {quoted(column)} is 0, which stands for none.")
    return np.where(is_zero, np.nan, values)


def may_list_the_top(layout: VoteColumns, x: pd.DataFrame, counts: Numbers | None) -> bool:
    """Whether the rankings might be ballots that leave out the items that they like least.

    Not if all items are listed about equally often.
    """
    if layout.unranked:
        return False
    mentions = np.bincount(pd.factorize(x["name"])[0], counts)
    spread = len(mentions) * mentions.var() / max(mentions.mean(), 1)
    return bool(chdtrc(max(len(mentions) - 1, 1), spread) < _UNEVEN)
