"""Why a row is suspect, in a few words that a person can check against the data."""

from collections.abc import Callable, Mapping

import numpy as np

from pacpair._apps.audit._link import Codes, Rows
from pacpair._apps.audit._neighbours import similar_rows
from pacpair._apps.audit._verdict import Indices, Mask, Verdict

_CITED = 3  # similar rows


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
