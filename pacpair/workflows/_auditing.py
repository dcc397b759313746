"""The work of `audit` after reading: judge the rows, look for other faults, and report."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pacpair._apps import audit
from pacpair._apps.report import audit_report, audit_result
from pacpair._apps.selection import defaults
from pacpair._apps.tables import Audited, Export, argument, counted
from pacpair.workflows._job import Job
from pacpair.workflows._judging import items, judge
from pacpair.workflows._results import AuditResult
from pacpair.workflows._source import Source

_FEWEST_ROWS = 8


def audit_rows(
    job: Job[AuditResult], source: Source, data: Audited, export: Export, encoder: str | None
) -> AuditResult:
    is_held = data.is_held
    if (count := np.sum(~is_held)) < _FEWEST_ROWS:
        advice = f"; see {argument('holdout', 0)}" if is_held.any() else ""
        raise ValueError(
            f"{counted(count, 'row')} cannot judge one another; it takes {_FEWEST_ROWS}{advice}"
        )
    with job.training(f"judging {counted(len(data.y), 'label')}"):
        judgement = judge(data, encoder)

    job.stage("writing the report")
    suspicion, suggested = judgement.verdict.suspicion, judgement.verdict.suggested
    is_flagged = suspicion > defaults.FLAG
    is_dropped = is_flagged & ~is_held  # cleaning the held-out rows would void fit's certificate
    conflicts, oddities = _conflicts(data), _oddities(data)
    rows = data.rows.assign(
        suggested=pd.Series(suggested).map(data.names).to_numpy(),
        suspicion=suspicion.round(6),
        flagged=is_flagged,
        held_out=is_held,
        reason=_with_remarks(judgement.reasons, oddities, conflicts),
    )
    voters = _voters(data, suggested)
    roles, verdict = data.roles, judgement.verdict
    job.summary["read"] |= {"label": roles.label, "group": roles.group, "id": roles.id}
    job.summary["read"]["cluster"] = roles.cluster or None
    job.summary["read"]["score"] = [*data.own.columns]
    job.summary |= {
        "task": data.kind,
        "evidence": judgement.source,
        "audited_rows": len(rows),
        "flagged_rows": int(is_dropped.sum()),
        "held_out_rows": int(is_held.sum()),
        "flagged_held_out_rows": int(np.sum(is_flagged & is_held)),
        "threshold": defaults.FLAG,
        "auc": verdict.auc,
        "is_weak": bool(verdict.auc < defaults.WEAK and not is_dropped.any()),
        "accuracy_on_new_prompts": judgement.accuracy,
        "conflicts": {kind: int(sets.max()) + 1 for kind, sets in conflicts.items()},
        "flagged_voters": None if voters is None else int(np.count_nonzero(voters["flagged"])),
        "empty_replies": None,
        "identical_replies": None,
        **{name: int(is_odd.sum()) for name, is_odd in oddities.items()},
        "biases": _biases(data, is_dropped),
    }
    job.warn(_doubts(job.summary, data))
    job.summary["result"] = audit_result(job.summary)

    order = np.argsort(-suspicion, kind="stable")
    tables: dict[str, Any] = {
        "conflicts": _conflict_table(data, conflicts),
        "suspect_voters": voters,
    }
    page = audit_report(job.summary, data, rows, verdict, **tables)
    is_wanted = np.isin(np.arange(len(export)), data.rows.index[is_dropped])
    files = export.files("kept", ~is_wanted) | export.files("flagged", is_wanted)
    job.summary["exports"] = [*files]
    return job.finish(
        suspects=source.indexed(rows.iloc[order]),
        report=page,
        kept=source.filtered(~is_wanted),
        flagged=source.filtered(is_wanted),
        _exports=files,
        **tables,
    )


def _conflicts(data: Audited) -> dict[str, np.ndarray]:
    """Each row's set, of each kind. No set joins a held-out row to a training row."""
    if data.keys is not None:
        return {"duplicates": audit.conflicting(data.keys + data.is_held, data.y)}
    if data.kind == "replies":
        first, second = 2 * items(data) + data.is_held  # held out, a reply is another item
        return {
            "contradictions": audit.contradictions(first, second, data.y),
            "cycles": audit.cycles(first, second, data.y),
        }
    if data.kind != "votes" or data.ballots is None:
        return {}
    # Voters may differ from each other, and one voter may differ between prompts.
    voters = -1 - np.arange(len(data.y))  # each nameless one is a voter of their own
    voters[data.ballots.rows] = pd.factorize(data.ballots.voters)[0]
    context = [voters, data.is_held, 0 * voters if data.groups is None else data.groups]
    keys = np.vstack([items(data).ravel(), np.tile(context, 2)])
    first, second = np.unique(keys, axis=1, return_inverse=True)[1].reshape(2, -1)
    return {"contradictions": audit.contradictions(first, second, data.y)}


def _conflict_table(data: Audited, conflicts: dict[str, np.ndarray]) -> pd.DataFrame | None:
    parts = {
        kind.removesuffix("s"): data.rows.assign(set=1 + sets)[sets >= 0]
        for kind, sets in conflicts.items()
    }
    if not any(map(len, parts.values())):
        return None
    table = pd.concat(parts, names=["kind"]).reset_index("kind")
    table = table.sort_values(["kind", "set"], kind="stable").reset_index(drop=True)
    return table.loc[:, ["kind", "set", *data.rows.columns]]


def _oddities(data: Audited) -> dict[str, np.ndarray]:
    if data.kind != "replies":
        return {}
    return {
        "empty_replies": (_lengths(data) == 0).any(axis=0),
        "identical_replies": data.x.first == data.x.second,
    }


def _lengths(data: Audited) -> np.ndarray:
    return np.array([*map(len, data.x.texts)])[items(data)]


def _with_remarks(
    reasons: np.ndarray, oddities: dict[str, np.ndarray], conflicts: dict[str, np.ndarray]
) -> np.ndarray:
    remarks = {
        "empty_replies": "a reply is empty",
        "identical_replies": "the replies are identical",
        "duplicates": "a row with the same features has another label",
        "contradictions": "another row reverses this pair",
    }
    reasons = reasons.copy()
    for name, where in (oddities | {k: sets >= 0 for k, sets in conflicts.items()}).items():
        if name in remarks:
            reasons[where] += f"; {remarks[name]}"
    return reasons


def _voters(data: Audited, suggested: np.ndarray) -> pd.DataFrame | None:
    """By how often each voter opposes the likelier label. For sides, ties are left out."""
    if data.ballots is None:
        return None
    rows, voters, y = data.ballots
    is_counted, disagrees = ~data.is_held[rows], y != suggested[rows]
    if data.kind not in ("classes", "grades"):
        is_counted &= (y != 0.5) & (suggested[rows] != 0.5)
        disagrees = (y > 0.5) != (suggested[rows] > 0.5)
    if not is_counted.any():
        return None
    return audit.voter_table(voters[is_counted], disagrees[is_counted])


def _biases(data: Audited, is_dropped: np.ndarray) -> dict[str, Any]:
    """The share of decided pairs that the first side wins, and that the longer reply does."""
    leads = {"first": np.ones(len(data.y))} if data.has_positions else {}
    if data.kind == "replies":
        leads["longer"] = np.subtract(*_lengths(data))
    biases = {}
    for name, lead in leads.items():
        outcomes = np.sign(lead * (data.y - 0.5))
        if pairs := int(np.count_nonzero(outcomes)):
            test = stats.binomtest(int(np.sum(outcomes > 0)), pairs)
            lower, upper = test.proportion_ci()
            kept = outcomes[(outcomes != 0) & ~is_dropped]
            biases[name] = {"share": test.statistic, "lower": lower, "upper": upper, "pairs": pairs}
            biases[name]["share_of_kept"] = float(np.mean(kept > 0)) if len(kept) else None
    return biases


def _doubts(summary: dict[str, Any], data: Audited) -> list[str]:
    auc, doubts = summary["auc"], []
    if data.own.scores is not None and auc < 0.45:
        doubts.append(
            f"the scores run against the labels, with an AUC of {auc:.2f}. None is ever turned "
            "round: a higher score must favour the higher label, or the first side"
        )
    if data.own.scores is not None and auc > 0.9995 and len(data.y) >= 100:
        doubts.append(
            "the scores agree with nearly every label. If their model was trained on these rows, "
            "it may have learned the wrong ones by heart: give scores from out of fold"
        )
    return doubts
