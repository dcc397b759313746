"""`certify`: from any model's scores on held-out rows to what can be claimed."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from pacpair import theory
from pacpair._apps import report
from pacpair._apps.tables import (
    Roles,
    Scored,
    Spellings,
    Table,
    argument,
    counted,
    printable,
    quoted,
    read_scored,
    too_good,
)
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    read_best,
    read_name,
    read_names,
    read_number,
    read_values,
    require,
)
from pacpair.workflows._drift import find_drift
from pacpair.workflows._source import Data, Source
from pacpair.workflows._table_arguments import read_dialect

if TYPE_CHECKING:  # the other commands need not load `theory`
    from pacpair.theory import Certificate, Difference, Estimate


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CertifyResult:
    """What `certify` returns. Printing it gives the command's sentences.

    Attributes:
        certificate: for one score, the bound on its error or its mean; otherwise None.
        difference: for two, the bounds on how much better the second is; otherwise None.
        summary: what the command prints as JSON.
    """

    certificate: "Certificate | None"
    difference: "Difference | None"
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"<CertifyResult: {printable(self.summary['result'])}>"

    def __str__(self) -> str:
        return "\n".join(map(printable, report.certify_lines(self.summary)))


def certify(
    data: Data,
    *,
    label: str | None = None,
    score: Names,
    group: str | None = None,
    cluster: str | None = None,
    categorical: Names = (),
    order: Iterable[str | float] = (),
    best: str | None = None,
    skip: Values = (),
    delta: float = 0.05,
    two_sided: bool = False,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: Names = (),
    on_progress: OnProgress | None = None,
) -> CertifyResult:
    """Bound a model's error or mean result, or compare two models, as `pacpair certify` does.

    Args:
        data: held-out rows, as in `fit`. Those that lack the label or a score are left out.
        label: the column of true labels; higher is better. Without one, each `score` is a row's
            result from 0 to 1, such as whether it was answered rightly, and its mean is bounded.
        score: the column of a model's scores, or two of them. Higher ranks first.
        group: the column of a query, within which rows are compared; by default qid or query_id.
            With "", there is none.
        cluster: the column that rows which are alike share. By default, an id that recurs, or a
            column that would change the claim. With "", rows or groups are independent.
        categorical: the label's column, to say that the scores are predicted classes. The error
            is then the share of wrong ones.
        order: the label's values, from low to high. Two values say that there can be no third.
        best: "lowest" or "highest", the better end of the label or, without one, of the results.
        skip: as in `fit`.
        delta: the chance that the claim is false.
        two_sided: bound one model's misranking from below too. Other claims always have two sides.
        header, separator, decimal, encoding, sheet, on_progress: as in `fit`.
    """
    scores, delta = read_names("score", score), read_number("delta", delta)
    require(len(scores) in (1, 2), "score", "one column, or two to compare", scores)
    require(0 < delta < 1, "delta", "above 0 and below 1", delta)
    given = Roles(
        label=read_name("label", label),
        group=read_name("group", group),
        cluster=read_name("cluster", cluster),
        categorical=read_names("categorical", categorical),
        order=read_values(order),
        best=read_best(best),
        spellings=Spellings(skip=read_values(skip)),
    )
    table = Source(data, read_dialect(header, separator, decimal, encoding, sheet)).read()
    read: dict[str, Any] = {"files": table.files, "rows": len(table)}
    rows = read_scored(table, given, scores)
    estimates = _estimates(table, rows, delta)
    _refuse_drift(table, rows)
    certificate, difference = _bound(rows, delta, two_sided)
    found = _figures(rows, estimates, certificate, difference, delta)
    if cluster is None:
        _refuse_to_reweigh(table, rows, found)

    notes = [f"Read {counted(read['rows'], 'row')} from {', '.join(read['files'])}.", *table.notes]
    if rows.measure == "misranking":
        _refuse_reversed_scores(table, rows, found)
        for name, error in found["errors"].items():
            table.warnings += too_good(quoted(name), 1 - error, len(rows.labels))
        has_two_grades = rows.labels.dtype != bool and len(np.unique(rows.labels)) == 2
        notes += report.advice(found["errors"], has_two_grades and rows.units.codes is None)
    read |= {name: getattr(rows.roles, name) for name in ("label", "group", "cluster", "best")}
    summary = {
        "pacpair": version("pacpair"),
        "command": "certify",
        "warnings": table.warnings,
        "read": read | {"unit": rows.units.kind, "notes": notes},
        "rows": len(rows.labels),
        "skipped": {"no_label": rows.unlabelled, "no_score": rows.unscored},
        **found,
    }
    summary["result"] = report.claim(summary)
    for kind, texts in (("note", notes), ("warning", table.warnings)):
        for text in texts:
            if on_progress is not None:
                on_progress(kind, text)
            elif kind == "warning":
                warnings.warn(printable(text), stacklevel=2)
    return CertifyResult(certificate=certificate, difference=difference, summary=summary)


def _estimates(table: Table, rows: Scored, delta: float) -> list["Estimate"]:
    """Each model's error or mean. It refuses so few units that nothing could be shown."""
    units, needed = rows.units, max(math.floor(-math.log2(delta)) + 1, 2)
    count = math.inf if units.codes is None else len(np.unique(units.codes))
    estimates = _normal_estimates(rows, units.codes) if count >= needed else []
    if estimates and rows.groups is not None:  # those with no comparable pair do not count
        count = len(estimates[0].samples[0])
    if count < needed:
        column = units.column or rows.roles.group
        column = quoted(column) if column else "the table"
        which = " with two different labels" if estimates else ""
        advice = f". If rows are independent, give {argument('cluster', '')}" * bool(units.column)
        raise table.error(
            f"too few {units.kind}s: {column} has {count}{which}, and even a perfect model needs "
            f"{needed} to be shown better than guessing{advice}"
        )
    return estimates


def _normal_estimates(rows: Scored, clusters: np.ndarray | None) -> list["Estimate"]:
    if rows.measure == "misranking":
        labels, groups = rows.labels, rows.groups
        return [theory.normal_rate(each, labels, groups, clusters) for each in rows.values.values()]
    return [theory.normal_mean(each, clusters) for each in rows.values.values()]


def _claimed(rows: Scored, estimates: list["Estimate"]) -> "Estimate":
    """One model's error or mean, or by how much the second of two is the better."""
    first, *second = estimates[::-1] if _is_higher_better(rows) else estimates
    return first.less(*second) if second else first


def _refuse_drift(table: Table, rows: Scored) -> None:
    is_ranking, is_gain = rows.measure == "misranking", _is_higher_better(rows)
    for name, values in rows.values.items():
        labels, losses = rows.labels if is_ranking else None, 1 - values if is_gain else values
        if drift := find_drift(rows.dates, losses, labels, rows.groups, rows.units.codes):
            raise table.error(
                f"{quoted(name)} does clearly worse on the latest rows by {quoted(drift.column)}, "
                f"by {100 * (drift.latest - drift.whole):.1f} points, so these rows do not stand "
                f"for later ones. Keep only the latest, or give {argument('cluster', '')} if new "
                "rows are drawn as these were"
            )


def _refuse_to_reweigh(table: Table, rows: Scored, found: dict[str, Any]) -> None:
    """Clusters weigh the same. If nobody asked for that, the claim must fit the plain rows too."""
    if rows.units.kind in ("row", "group"):
        return
    plain = _normal_estimates(rows, None)
    value = _claimed(rows, plain).mean
    ends = found["difference"] or found["certificate"]
    if not (ends["lower"] or 0) <= value <= ends.get("upper", ends.get("bound")):
        column = rows.units.column
        remedy = f"give {argument('cluster', column)}" if column else "remove the copies"
        raise table.error(
            f"large clusters differ from small ones: the figure is {ends['estimate']:.1%} if "
            f"clusters weigh the same, and {value:.1%} if rows do. For the first, {remedy}; the "
            f"second can be bounded only for independent rows, with {argument('cluster', '')}"
        )


def _refuse_reversed_scores(table: Table, rows: Scored, found: dict[str, Any]) -> None:
    """A model that loses because its scores run backwards, as distances do, is not the worse."""
    if not (found["difference"] and found["difference"]["better"]) or rows.roles.best:
        return
    errors = found["errors"]
    worse, better = sorted(errors, key=errors.get, reverse=True)
    if 1 - errors[worse] < min(errors[better], 0.5):
        raise table.error(
            f"{quoted(worse)} puts {errors[worse]:.1%} of the pairs in the wrong order, and would "
            f"beat {quoted(better)} if it were read the other way. Negate it if lower is better, "
            f"or say which end of the label ranks first with {argument('best')}"
        )


def _is_higher_better(rows: Scored) -> bool:
    return rows.measure == "mean" and rows.roles.best != "lowest"


def _bound(
    rows: Scored, delta: float, two_sided: bool
) -> tuple["Certificate | None", "Difference | None"]:
    values, design = [*rows.values.values()], {"clusters": rows.units.codes, "delta": delta}
    if rows.measure == "misranking":
        design["groups"] = rows.groups
        if len(values) == 2:
            return None, theory.compare_rankings(values[0], values[1], rows.labels, **design)
        return theory.certify_ranking(values[0], rows.labels, two_sided=two_sided, **design), None
    if len(values) == 1:
        return theory.certify_mean(values[0], **design), None
    if _is_higher_better(rows):
        return None, theory.compare_means(*values, **design)
    # The first's error less the second's, which a plain `Difference` prints as such.
    return None, theory.Difference(*theory.compare_means(*values[::-1], **design))


def _figures(
    rows: Scored,
    estimates: list["Estimate"],
    certificate: "Certificate | None",
    difference: "Difference | None",
    delta: float,
) -> dict[str, Any]:
    """The summary's numbers."""
    found: dict[str, Any] = {"measure": rows.measure}
    found |= dict.fromkeys(("errors", "means", "certificate", "difference", "asymptotic"))
    means = {name: each.mean for name, each in zip(rows.values, estimates, strict=True)}
    found["means" if rows.measure == "mean" else "errors"] = means
    if certificate is not None:
        fields = ("estimate", "lower", "bound", "delta", "effective_size", "assumption")
        found["certificate"] = {name: getattr(certificate, name) for name in fields}
    if difference is not None:
        better = difference.better and [*rows.values]["AB".index(difference.better)]
        found["difference"] = difference._asdict() | {"better": better}
    if not math.isnan((claimed := _claimed(rows, estimates)).standard_error):
        lower, upper = claimed.ends(delta / 2, lowest=0 if difference is None else -1)
        found["asymptotic"] = {"lower": lower, "upper": upper, "is_guarantee": False}
    return found
