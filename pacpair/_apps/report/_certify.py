"""What `certify` found, in plain sentences."""

import math
from decimal import Decimal

from pacpair._apps.report._summaries import (
    CertifyReading,
    CertifySummary,
    Comparison,
    FitReading,
    ScoreBound,
)
from pacpair._apps.tables import argument, counted, quoted


def at_most(bound: float) -> str:
    """A share in per cent. Printing must not tighten a bound."""
    return f"{math.ceil(bound * 1000) / 1000:.1%}"


def _at_least(bound: float) -> str:
    return f"{math.floor(bound * 1000) / 1000:.1%}"


def with_confidence(delta: float) -> str:
    """Rounding must not make it certain.

    >>> with_confidence(0.05), with_confidence(1e-9)
    ('With 95% confidence', 'With 99.9999999% confidence')
    """
    return f"With {(100 - 100 * Decimal(repr(delta))).normalize():f}% confidence"


def on_average(read: FitReading | CertifyReading) -> str:
    """What weighs the same in a claim, if not the rows."""
    if column := read["cluster"] or read["group"]:
        return f", on average over new values of {quoted(column)}"
    return ", with copies counted once" if read["unit"] == "distinct row" else ""


def certify_result(summary: CertifySummary) -> str:
    """What the certificate or the difference supports, and no more."""
    claim, scope = _claim(summary), on_average(summary["read"])
    if any(summary["skipped"]["no_score"].values()):
        scope += ", among the rows that " + ("both score" if summary["difference"] else "it scores")
    return _of_one(summary, claim, scope) if "bound" in claim else _of_two(summary, claim, scope)


def _claim(summary: CertifySummary) -> ScoreBound | Comparison:
    claim = summary["certificate"] or summary["difference"]
    assert claim is not None
    return claim


def _measured(summary: CertifySummary) -> dict[str, float]:
    """Each model's error or mean."""
    return summary["errors"] or summary["means"] or {}


def _of_one(summary: CertifySummary, claim: ScoreBound, scope: str) -> str:
    (name,), confidence = map(quoted, _measured(summary)), with_confidence(claim["delta"])
    lower, bound = claim["lower"], claim["bound"]
    share = "at most" if lower is None else f"between {_at_least(lower)} and"
    share = f"{share} {at_most(bound)}"
    if summary["measure"] == "mean":
        return f"{confidence}, the mean of {name} on new rows is {share}{scope}."
    if summary["measure"] == "misclassification":
        return f"{confidence}, {name} gives {share} of new rows the wrong class{scope}."
    pairs = "the pairs in a new group" if summary["read"]["group"] else "new pairs"
    said = f"{confidence}, {name} puts {share} of {pairs} in the wrong order{scope}."
    if bound >= 0.5:
        said += " Guessing gets 50% wrong, so this does not show that it is any better."
    return said


def _of_two(summary: CertifySummary, claim: Comparison, scope: str) -> str:
    names, confidence = [*map(quoted, _measured(summary))], with_confidence(claim["delta"])
    lower, upper, is_higher_better = claim["lower"], claim["upper"], _is_higher_better(summary)
    rate = {
        "mean": "mean on new rows",
        "misclassification": "share of wrong classes on new rows",
        "misranking": "error in a new group" if summary["read"]["group"] else "error on new pairs",
    }[summary["measure"]]
    if claim["better"] is None:
        first, second = names[::-1] if is_higher_better else names
        return (
            f"Neither is shown to be better, nor are they shown to be equal. {confidence}, the "
            f"{rate} of {first} is between {at_most(-lower)[:-1]} percentage points below "
            f"that of {second} and {at_most(upper)[:-1]} above{scope}."
        )
    better, worse = names if upper < 0 else names[::-1]
    least, most = sorted((abs(lower), abs(upper)))
    return (
        f"{confidence}, {better} is better than {worse}: its {rate} is "
        f"{'higher' if is_higher_better else 'lower'} by {_at_least(least)[:-1]} to "
        f"{at_most(most)[:-1]} percentage points{scope}."
    )


def _is_higher_better(summary: CertifySummary) -> bool:
    return summary["measure"] == "mean" and summary["read"]["best"] != "lowest"


def certify_lines(summary: CertifySummary) -> list[str]:
    """The claim, the measurement beside its asymptotic interval, and the assumption."""
    figures, is_mean = _measured(summary), summary["measure"] == "mean"
    verb = "averaged" if is_mean else "got"
    measured = " and ".join(f"{quoted(name)} {verb} {each:.1%}" for name, each in figures.items())
    if not is_mean:
        measured += " of the pairs wrong" if summary["measure"] == "misranking" else " wrong"
    scored = " that both scored" if summary["difference"] else ""
    lines = [summary["result"], f"On {counted(summary['rows'], 'row')}{scored}, {measured}."]
    if interval := summary["asymptotic"]:
        lower, upper = 100 * interval["lower"], 100 * interval["upper"]
        ends = f"{lower:.1f}% to {upper:.1f}%"
        if summary["difference"]:
            gap = f"the first's {'mean' if is_mean else 'error'} less the second's"
            gap = "the second's mean less the first's" if _is_higher_better(summary) else gap
            ends = f"{lower:+.1f} to {upper:+.1f} points, for {gap}"
        lines.append(f"Asymptotic interval, which is no guarantee: {ends}.")
    return [*lines, f"What it assumes: {_claim(summary)['assumption']}"]


def certify_advice(errors: dict[str, float], has_two_grades: bool) -> list[str]:
    """Notes on scores that may run backwards, and on a tighter bound that the user can ask for."""
    notes = [
        f"{quoted(name)} did worse than guessing. Higher scores are taken to rank higher, and no "
        "score is ever flipped; if lower was meant to be better, negate the column."
        for name, error in errors.items()
        if error > 0.5
    ]
    if has_two_grades:
        notes.append(
            "The bound allows for a rare third label that these rows lack. If there can be none, "
            f"give both values to {argument('order')}, which is tighter when errors are few."
        )
    return notes
