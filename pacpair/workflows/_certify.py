"""`certify`: from any model's scores on held-out rows to what can be claimed."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from pacpair import _migrations, theory
from pacpair._apps import report
from pacpair._apps.report import (
    Asymptotic,
    CertifyReading,
    CertifySummary,
    Comparison,
    ScoreBound,
    Skipped,
)
from pacpair._apps.tables import (
    Scored,
    Spellings,
    Table,
    argument,
    counted,
    leak_warning,
    printable,
    quoted,
    read_scored,
)
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    read_delta,
    read_dialect,
    read_names,
    read_roles,
    read_values,
    require,
)
from pacpair.workflows._drift import find_drift
from pacpair.workflows._source import Data, Source


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CertifyResult:
    """What `certify` returns. Printing it gives the command's sentences.

    Attributes:
        certificate: for one score, the bound on its error or its mean; otherwise None.
        difference: for two, the bounds on how much better the second is; otherwise None.
        summary: what the command prints as JSON: the `result` in a sentence, the `warnings`, what
            was `read`, the `rows` used and `skipped`, the `measure` (misranking, misclassification
            or mean), each score's `errors` or `means`, and the `certificate` or `difference`.
            `asymptotic` is the normal interval, which is no guarantee.
    """

    certificate: theory.Certificate | None
    difference: theory.Difference | None
    summary: CertifySummary

    __setstate__ = _migrations.upgrading(_migrations.certify_result)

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

    No score is turned round. It raises if the units are too few to show anything, or if the verdict
    would hang on a guess: how clusters weigh, what a blank means, or which way a score runs.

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
    scores, delta = read_names("score", score), read_delta(delta)
    require(len(scores) in (1, 2), "score", "one column, or two to compare", scores)
    roles = read_roles(
        label=label,
        group=group,
        cluster=cluster,
        categorical=categorical,
        order=order,
        best=best,
        spellings=Spellings(skip=read_values(skip)),
    )
    table = Source(data, read_dialect(header, separator, decimal, encoding, sheet)).read()
    rows = read_scored(table, roles, scores)

    estimates = _estimates(table, rows, delta)
    means = {name: each.mean for name, each in zip(rows.values, estimates, strict=True)}
    _refuse_drift(table, rows)
    claim = _bound(rows, delta, two_sided)
    certificate = claim if isinstance(claim, theory.Certificate) else None
    difference = claim if isinstance(claim, theory.Difference) else None
    if cluster is None:
        _refuse_to_reweigh(table, rows, claim)

    files = [file.name for file in table.files]
    notes = [f"Read {counted(len(table), 'row')} from {', '.join(files)}.", *table.log.notes()]
    doubts = table.log.warnings()
    if rows.measure == "misranking":
        if difference and difference.better and not rows.roles.best:
            _refuse_reversed_scores(table, means)
        for name, error in means.items():
            doubts += leak_warning(quoted(name), 1 - error, len(rows.labels))
        has_two_grades = rows.labels.dtype != bool and len(np.unique(rows.labels)) == 2
        notes += report.certify_advice(means, has_two_grades and rows.units.codes is None)
    summary = CertifySummary(
        pacpair=version("pacpair"),
        command="certify",
        result="",
        warnings=doubts,
        read=CertifyReading(
            files=files,
            rows=len(table),
            label=rows.roles.label,
            group=rows.roles.group,
            cluster=rows.roles.cluster,
            best=rows.roles.best,
            unit=rows.units.kind,
            notes=notes,
        ),
        rows=len(rows.labels),
        skipped=Skipped(no_label=rows.unlabelled, no_score=rows.unscored),
        measure=rows.measure,
        errors=None if rows.measure == "mean" else means,
        means=means if rows.measure == "mean" else None,
        certificate=None if certificate is None else _score_bound(certificate),
        difference=None if difference is None else _comparison(difference, [*rows.values]),
        asymptotic=_asymptotic(rows, estimates, delta),
    )
    summary["result"] = report.certify_result(summary)
    for kind, texts in (("note", notes), ("warning", doubts)):
        for text in texts:
            if on_progress is not None:
                on_progress(kind, text)
            elif kind == "warning":
                warnings.warn(printable(text), stacklevel=2)
    return CertifyResult(certificate=certificate, difference=difference, summary=summary)


def _estimates(table: Table, rows: Scored, delta: float) -> list[theory.Estimate]:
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


def _normal_estimates(rows: Scored, clusters: np.ndarray | None) -> list[theory.Estimate]:
    if rows.measure == "misranking":
        labels, groups = rows.labels, rows.groups
        return [theory.normal_rate(each, labels, groups, clusters) for each in rows.values.values()]
    return [theory.normal_mean(each, clusters) for each in rows.values.values()]


def _claimed(rows: Scored, estimates: list[theory.Estimate]) -> theory.Estimate:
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


def _refuse_to_reweigh(
    table: Table, rows: Scored, claim: theory.Certificate | theory.Difference
) -> None:
    """Clusters weigh the same. If nobody asked for that, the claim must fit the plain rows too."""
    if rows.units.kind in ("row", "group"):
        return
    value = _claimed(rows, _normal_estimates(rows, None)).mean
    upper = claim.bound if isinstance(claim, theory.Certificate) else claim.upper
    if not (claim.lower or 0) <= value <= upper:
        column = rows.units.column
        remedy = f"give {argument('cluster', column)}" if column else "remove the copies"
        raise table.error(
            f"large clusters differ from small ones: the figure is {claim.estimate:.1%} if "
            f"clusters weigh the same, and {value:.1%} if rows do. For the first, {remedy}; the "
            f"second can be bounded only for independent rows, with {argument('cluster', '')}"
        )


def _refuse_reversed_scores(table: Table, errors: dict[str, float]) -> None:
    """A model that loses because its scores run backwards, as distances do, is not the worse."""
    worse, better = sorted(errors, key=lambda name: -errors[name])
    if 1 - errors[worse] < min(errors[better], 0.5):
        raise table.error(
            f"{quoted(worse)} puts {errors[worse]:.1%} of the pairs in the wrong order, and would "
            f"beat {quoted(better)} if it were read the other way. Negate it if lower is better, "
            f"or say which end of the label ranks first with {argument('best')}"
        )


def _is_higher_better(rows: Scored) -> bool:
    return rows.measure == "mean" and rows.roles.best != "lowest"


def _bound(rows: Scored, delta: float, two_sided: bool) -> theory.Certificate | theory.Difference:
    values, design = [*rows.values.values()], {"clusters": rows.units.codes, "delta": delta}
    if rows.measure == "misranking":
        design["groups"] = rows.groups
        if len(values) == 2:
            return theory.compare_rankings(values[0], values[1], rows.labels, **design)
        return theory.certify_ranking(values[0], rows.labels, two_sided=two_sided, **design)
    if len(values) == 1:
        return theory.certify_mean(values[0], **design)
    if _is_higher_better(rows):
        return theory.compare_means(*values, **design)
    # The first's error less the second's, which a plain `Difference` prints as such.
    return theory.Difference(*theory.compare_means(*values[::-1], **design))


def _score_bound(certificate: theory.Certificate) -> ScoreBound:
    return ScoreBound(**report.as_bound(certificate), lower=certificate.lower)


def _comparison(difference: theory.Difference, names: list[str]) -> Comparison:
    better = difference.better and names["AB".index(difference.better)]
    return Comparison(**difference._asdict(), better=better)


def _asymptotic(rows: Scored, estimates: list[theory.Estimate], delta: float) -> Asymptotic | None:
    if math.isnan((claimed := _claimed(rows, estimates)).standard_error):
        return None
    lower, upper = claimed.ends(delta / 2, lowest=0 if len(estimates) == 1 else -1)
    return Asymptotic(lower=lower, upper=upper, is_guarantee=False)
