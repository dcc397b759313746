"""What `audit` prints, and what its report says."""

from pathlib import Path

import pandas as pd

from pacpair._apps.audit import Verdict
from pacpair._apps.report import _plots
from pacpair._apps.report._page import Card, Section, render, row_title
from pacpair._apps.report._summaries import AuditSummary
from pacpair._apps.tables import Audited, argument, counted

_CARDS, _LISTED = 20, 15
_CONFLICTS = {
    "duplicates": ("set of equal rows has", "sets of equal rows have", "more than one label"),
    "contradictions": ("pair was", "pairs were", "decided both ways"),
    "cycles": ("set of replies holds", "sets of replies hold", "a cycle, such as a > b > c > a"),
}
_BIASES = {"first": "The first side", "longer": "The longer reply"}
_CAUTION = (
    "A flag says that a wrong label explains the row better than luck does. The count is no rate "
    "of wrong labels: some flagged rows are right, and wrong labels that look right are not found."
)
_NO_FLAG = (
    "That does not make every label right: a wrong one that luck could explain is not flagged. "
    "suspects.csv still puts all rows in order."
)


def audit_result(summary: AuditSummary) -> str:
    flagged, total = summary["flagged_rows"], summary["audited_rows"] - summary["held_out_rows"]
    rows = counted(total, "training row" if summary["held_out_rows"] else "row")
    if summary["is_weak"]:
        return f"The evidence is too weak to tell a wrong label from luck in any of the {rows}."
    if not flagged:
        return f"None of the {rows} stands out as worth checking."
    return f"{flagged:,} of {rows} {'is' if flagged == 1 else 'are'} worth checking."


def audit_lines(summary: AuditSummary, out: Path) -> list[str]:
    exports = f"The rows are split, unchanged, into {' and '.join(summary['exports'])}."
    return [
        "",
        summary["result"],
        _CAUTION if summary["flagged_rows"] else _NO_FLAG,
        *_evidence(summary),
        *_conflicts(summary),
        *_biases(summary),
        *_voters(summary),
        *_held_out(summary),
        f"See {out / 'report.html'} and {out / 'suspects.csv'}. {exports}",
    ]


def audit_report(
    summary: AuditSummary,
    data: Audited,
    rows: pd.DataFrame,
    verdict: Verdict,
    conflicts: pd.DataFrame | None,
    suspect_voters: pd.DataFrame | None,
) -> str:
    """`rows` are in the order of `data`, and `verdict` is on those that are not held out."""
    figures = {
        "rows audited": f"{summary['audited_rows']:,}",
        "flagged": f"{summary['flagged_rows']:,}",
        "AUC of the evidence": f"{summary['auc']:.2f}",
    }
    if summary["held_out_rows"]:
        figures["held out"] = f"{summary['held_out_rows']:,}"
    plots = _plots.forecasts(verdict.forecasts, verdict.outcomes, is_binary=verdict.is_binary)
    sections = [
        Section("How far to trust this", _evidence(summary), plots, in_halves=True),
        Section("Held-out rows", _held_out(summary)),
        _suspects(summary, data, rows),
        Section("Conflicts", _conflicts(summary), table=_head(conflicts)),
        Section("Biases", _biases(summary)),
        Section("Voters", _voters(summary), table=_head(suspect_voters)),
    ]
    return render(summary, figures, [section for section in sections if section.paragraphs])


def _head(table: pd.DataFrame | None) -> pd.DataFrame | None:
    return None if table is None else table.head(_LISTED)


def _suspects(summary: AuditSummary, data: Audited, rows: pd.DataFrame) -> Section:
    rows = rows.reset_index(drop=True)
    flagged = rows.loc[rows["flagged"] & ~rows["held_out"]].nlargest(_CARDS, "suspicion")
    if not len(flagged):
        return Section("Rows to check", [f"There are none. {_NO_FLAG}"])
    said = "The label favours" if data.kind in ("replies", "votes", "choices") else "The label is"
    cards = [
        Card(
            row_title(row),
            f"{said} '{row['label']}', but '{row['suggested']}' is likelier: {row['reason']}.",
            _values(data, at, row),
            is_prose=data.kind == "replies",
        )
        for at, row in flagged.iterrows()
    ]
    more = f" These are the first {_CARDS}." if summary["flagged_rows"] > _CARDS else ""
    return Section("Rows to check", [f"{_CAUTION}{more} suspects.csv lists all rows."], cards=cards)


def _values(data: Audited, at: int, row: pd.Series) -> dict[str, str]:
    if data.kind == "votes":
        return {name: str(row[name]) for name in ("first", "second", "voter") if name in row}
    if data.kind != "replies":
        return data.shown.row(at)
    prompts, texts, prompt_of, first, second = data.x
    prompt = prompts[prompt_of[first[at]]]
    return ({"prompt": prompt} if prompt else {}) | {
        f"first: {data.names[1]}": texts[first[at]] or "(empty)",
        f"second: {data.names[0]}": texts[second[at]] or "(empty)",
    }


def _evidence(summary: AuditSummary) -> list[str]:
    text = (
        f"The evidence comes from {summary['evidence']}. Its AUC against the labels is "
        f"{summary['auc']:.2f}, where guessing gives 0.5."
    )
    if (accuracy := summary["accuracy_on_new_prompts"]) is not None:
        text += f" From the texts alone, it predicts {accuracy:.1%} of the choices on new prompts."
    return [text]


def _conflicts(summary: AuditSummary) -> list[str]:
    sentences = []
    for kind, count in summary["conflicts"].items():
        one, several, fault = _CONFLICTS[kind]
        if count:
            sentences.append(f"{counted(count, one, several)} {fault}.")
    if sentences:
        sentences.append("conflicts.csv lists them.")
    for count, fault in (
        (summary["empty_replies"], "an empty reply"),
        (summary["identical_replies"], "identical replies"),
    ):
        if count:
            sentences.append(f"{counted(count, 'pair has', 'pairs have')} {fault}.")
    return [" ".join(sentences)] if sentences else []


def _biases(summary: AuditSummary) -> list[str]:
    sentences = []
    for name, bias in summary["biases"].items():
        text = (
            f"{_BIASES[name]} wins {bias['share']:.0%} of {counted(bias['pairs'], 'decided pair')}"
        )
        if bias["lower"] <= 0.5 <= bias["upper"]:
            text += ", which may be chance"
        elif summary["flagged_rows"] and bias["share_of_kept"] is not None:
            text += f", and {bias['share_of_kept']:.0%} without the flagged rows"
        sentences.append(f"{text}.")
    return sentences


def _voters(summary: AuditSummary) -> list[str]:
    if (count := summary["flagged_voters"]) is None:
        return []
    who = counted(count, "voter opposes", "voters oppose") if count else "No voter opposes"
    return [f"{who} the evidence far more often than the rest; see suspect_voters.csv."]


def _held_out(summary: AuditSummary) -> list[str]:
    if not (count := summary["held_out_rows"]):
        is_for_fit = summary["task"] in ("grades", "choices", "classes") and summary["flagged_rows"]
        text = "No rows are held out, so a certificate after cleaning needs fresh rows to test on."
        return [text] if is_for_fit else []
    ignored = [argument("ignore", name) for name in summary["read"]["score"]]
    flagged = summary["flagged_held_out_rows"]
    marked = f", though suspects.csv flags {flagged:,} of them" if flagged else ""
    return [
        f"{counted(count, 'row is', 'rows are')} held out for fit's certificate, which cleaning "
        f"them would void. They all stay among the kept rows{marked}. "
        f"Give fit the same arguments{''.join(f', and {flag}' for flag in ignored)}. If you need "
        f"no certificate, give {argument('holdout', 0)}."
    ]
