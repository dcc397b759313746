"""Voters who disagree with the evidence far more often than the others do."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

_FEWEST_VOTES = 5  # with fewer, even a voter who is always wrong may be unlucky
_FALSE_FLAGS = 0.05  # the expected share of the flagged voters who are like the rest
_WORSE = 1.5  # times the usual rate; honest voters differ by less


def voter_table(voters: Any, disagrees: Any) -> pd.DataFrame:
    """Most suspect first. `suspicion` is in standard errors above the rate of all votes.

    A voter is flagged by a binomial test against 1.5 times the other voters' rate, with Benjamini
    and Hochberg's correction.
    """
    votes: Any = pd.DataFrame({"votes": 1, "disagreements": disagrees})
    table: Any = votes.groupby(pd.Series(voters, name="voter")).sum()
    total, against = table.to_numpy().T
    rate = (against.sum() + 1) / (total.sum() + 2)
    table["suspicion"] = (against - rate * total) / np.sqrt(rate * (1 - rate) * total.clip(1))
    others = (against.sum() - against + 1) / (total.sum() - total + 2)
    tails = stats.binom.sf(against - 1, total, np.minimum(_WORSE * others, 1))
    is_tested = (total >= _FEWEST_VOTES) & (total.sum() - total >= _FEWEST_VOTES)
    table["flagged"] = False
    if is_tested.any():
        table.loc[is_tested, "flagged"] = (
            stats.false_discovery_control(tails[is_tested]) <= _FALSE_FLAGS
        )
    return table.round(6).sort_values("suspicion", ascending=False, kind="stable").reset_index()
