"""What an audit reports beside each row's suspicion: reasons, conflicts and suspect voters.

A reason says why a row is suspect, in a few words that a person can check against the data. A
conflict is a set of rows whose labels cannot all be right. The functions that find them number
the sets, and give other rows -1.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from pacpair._apps.audit._embeddings import similar_rows
from pacpair._apps.audit._link import Codes, Rows
from pacpair._apps.audit._verdict import Indices, Mask, Verdict

_CITED = 3  # similar rows, in a reason
_FEWEST_VOTES = 5  # with fewer, even a voter who is always wrong may be unlucky
_FALSE_FLAGS = 0.05  # the expected share of the flagged voters who are like the rest
_WORSE = 1.5  # times the usual rate; honest voters differ by less


def class_reasons(
    asked: Indices,
    verdict: Verdict,
    labels: Codes,
    is_known: Mask,
    names: Mapping[float, str],
    place: Callable[[int], str],
) -> list[str]:
    """The similar rows that have the suggested class, each named by its `place`."""
    if verdict.points is None:
        return [f"the scores favour '{names[verdict.suggested.item(row)]}'" for row in asked]
    reasons, found = [], similar_rows(verdict.points, asked, is_known) if len(asked) else []
    for row, near in zip(asked, found, strict=True):
        name = names[verdict.suggested.item(row)]
        rivals = near[labels[near] == verdict.suggested[row]]
        if len(rivals) <= np.sum(labels[near] == labels[row]):
            reasons.append(f"the models expect '{name}', though the most similar rows do not")
        else:
            cited = ", ".join(map(place, rivals[:_CITED]))
            reasons.append(
                f"{len(rivals)} of {len(near)} similar rows are '{name}', such as {cited}"
            )
    return reasons


def grade_reasons(
    asked: Indices, verdict: Verdict, scores: Rows, y: Rows, groups: Codes | None, is_known: Mask
) -> list[str]:
    """How many of the rows with another label its score passes."""
    reasons = []
    for row in asked:
        sign = np.sign(verdict.suggested[row] - y[row])
        is_other = sign * (y - y[row]) > 0
        is_other &= is_known if groups is None else groups == groups[row]
        passed = np.sum(sign * (scores[row] - scores[is_other]) > 0)
        side, other = ("above", "higher") if sign > 0 else ("below", "lower")
        within = "" if groups is None else " in its group"
        count = f"{passed:,} of the {is_other.sum():,} rows{within}"
        plain = f"it scores like rows with a {other} label"
        reasons.append(f"it scores {side} {count} with a {other} label" if passed else plain)
    return reasons


def record_reasons(
    asked: Indices, verdict: Verdict, first: Codes, second: Codes, y: Rows, is_known: Mask
) -> list[str | None]:
    """How the two sides did in their other known comparisons; None unless that supports the doubt.

    A tie counts as half a win.
    """
    sides = np.stack([first, second])
    scored = np.stack([y, 1 - y]) * is_known
    played = np.bincount(sides.ravel(), np.tile(is_known, 2)).astype(int)[sides] - is_known
    won = np.bincount(sides.ravel(), scored.ravel())[sides] - scored
    shares, reasons = won / played.clip(1), []
    for row in asked:
        lead, doubt = shares[0, row] - shares[1, row], verdict.suggested[row] - y[row]
        a, b = (f"{round(won[k, row], 1):z,.10g} of {played[k, row]:,}" for k in (0, 1))
        is_telling = played[:, row].min() > 0 and lead * doubt > 0
        record = f"in their other comparisons the first won {a}, and the second {b}"
        reasons.append(record if is_telling else None)
    return reasons


def conflicting(keys: Shaped[np.ndarray, " rows"], labels: Rows) -> Codes:
    """Rows with equal keys and more than one label."""
    codes = pd.factorize(keys)[0]
    return _numbered(codes, np.asarray(pd.Series(labels).groupby(codes).nunique())[codes] > 1)


def contradictions(first: Codes, second: Codes, targets: Rows) -> Codes:
    """Comparisons of one pair, in either order, of which each side wins some."""
    winners, losers, is_decided = _wins(first, second, targets)
    low, high = np.sort([first, second], axis=0).astype(np.int64)
    pairs = low * (high.max() + 1) + high
    sets = np.full(len(first), -1)
    sets[is_decided] = conflicting(pairs[is_decided], 1.0 * (winners < losers)[is_decided])
    return sets


def cycles(first: Codes, second: Codes, targets: Rows) -> Codes:
    """Comparisons on a ring such as a > b > c > a, by each pair's majority.

    Rings that share an item are one set.
    """
    winners, losers, is_decided = _wins(first, second, targets)
    size = 1 + np.max([first, second])
    wins = sparse.csr_array((1.0 * is_decided, (winners, losers)), (size, size))
    beats = (wins - wins.T) > 0
    rings = connected_components(beats, connection="strong")[1]
    is_on_ring = is_decided & (rings[winners] == rings[losers]) & beats[winners, losers]
    return _numbered(rings[winners], is_on_ring)


def _wins(first: Codes, second: Codes, targets: Rows) -> tuple[Codes, Codes, Mask]:
    winners, losers = np.where(targets > 0.5, [first, second], [second, first])
    return winners, losers, (targets != 0.5) & (first != second)


def _numbered(keys: Codes, is_member: Mask) -> Codes:
    sets = np.full(len(keys), -1)
    sets[is_member] = pd.factorize(keys[is_member])[0]
    return sets


def voter_table(voters: Shaped[np.ndarray, " rows"], disagrees: Mask) -> pd.DataFrame:
    """How often each voter disagrees with the evidence, the most suspect first.

    `suspicion` is in standard errors above the rate of all votes. A voter is flagged by a binomial
    test against 1.5 times the other voters' rate, with Benjamini and Hochberg's correction.
    """
    votes = pd.DataFrame({"votes": 1, "disagreements": disagrees})
    table = pd.DataFrame(votes.groupby(pd.Series(voters, name="voter")).sum())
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
