"""`audit`: judge each label by the other rows, and look for conflicts, biases and bad voters.

The packages that take long to import load on first use, so bad input is refused at once.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from pacpair import estimators
from pacpair._apps import audit as auditing
from pacpair._apps import defaults, report
from pacpair._apps._output import PathLike
from pacpair._apps.report import AuditReading, AuditSummary, Bias
from pacpair._apps.tables import (
    Audited,
    Export,
    Mask,
    Numbers,
    OwnModel,
    Request,
    Table,
    argument,
    counted,
    has_pairs,
    is_export,
    read_audited,
    shortened,
)
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    as_list,
    read_dialect,
    read_holdout,
    read_name,
    read_roles,
    read_seed,
    read_spellings,
    require,
)
from pacpair.workflows._job import Job, Result, as_json
from pacpair.workflows._source import Data, Frame, Source

_FEWEST_ROWS = 8
_MOST_EXPLAINED = 2000  # rows, since a reason may take a pass over all the others
_VOTE_FOLDS = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AuditResult(Result[AuditSummary]):
    """What `audit` returns.

    Attributes:
        conflicts: the `kind` and `set` of rows whose labels cannot all be right; None if none are.
        suspect_voters: the voters, most suspect first; None if there are none.
        kept, flagged: a DataFrame's own rows, in two parts. Those of files are only written.
            A held-out row is always kept, and so is an equal row before it that has no id.
            Written rows are copies, in which no formula is escaped; totals are left out, and a
            workbook keeps its values but not its formulas.
        summary: the `result` in a sentence, the `warnings`, what was `read`, the `task`, the
            `evidence` and its `auc`, `is_weak` if that is too low for a lack of flags to say much,
            the `threshold`, `conflicts`, `exports`, and counts such as `audited_rows`,
            `flagged_rows` (of the training rows) and `flagged_held_out_rows`. For replies it also
            has `accuracy_on_new_prompts` and `biases`.
    """

    conflicts: pd.DataFrame | None
    suspect_voters: pd.DataFrame | None
    kept: Frame | None
    flagged: Frame | None
    _exports: Mapping[str, bytes]

    _TABLES = ("suspects", "conflicts", "suspect_voters")

    def _other_files(self) -> Mapping[str, str | bytes]:
        return self._exports

    @classmethod
    def _outputs(cls, out: PathLike) -> list[Path]:
        exports = [path for path in Path(out).glob("*") if is_export(path.name)]
        return [*super()._outputs(out), *exports]


def audit(
    data: Data,
    *,
    out: PathLike | None = None,
    bom: bool = False,
    label: str | None = None,
    group: str | None = None,
    cluster: str | None = None,
    id: str | None = None,
    score: Names | ArrayLike = (),
    embeddings: ArrayLike | None = None,
    voter: str | None = None,
    first: str | None = None,
    second: str | None = None,
    encoder: PathLike | None = None,
    ignore: Names = (),
    categorical: Names = (),
    feature: Names = (),
    order: Iterable[str | float] = (),
    best: str | None = None,
    options: Sequence[str] | None = None,
    first_wins: Values = (),
    second_wins: Values = (),
    tie: Values = (),
    skip: Values = (),
    holdout: float | None = None,
    seed: int = 0,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: Names = (),
    on_progress: OnProgress | None = None,
) -> AuditResult:
    """Find the labels to check, as `pacpair audit` does. The data is never changed.

    It takes classes, grades, choices between two options, votes, and pairs of replies. Replies are
    text or lists of messages; SHP's and HelpSteer3's need `first_wins` and `second_wins` for their
    codes. Only the 2,000 most suspect rows get a reason of their own.

    Args:
        data, out, bom: as in `fit`.
        label: the column of the label or the outcome. With "", `first` always wins.
        group: the column of a query or respondent, as in `fit`; for replies, of the prompt.
        cluster: the column that rows which are alike share, as in `fit`. With four clusters or
            more, no row is judged by a model that has seen a label of its own.
        score: your own model's scores, from out of fold; nothing is then trained. It is a column's
            name or an array with a value for each row, where higher favours the higher label or
            the first side. Or it has several columns: one for each class, or for each side.
            Those of classes are probabilities or logits, named like cat or p_cat, or in an array
            in scikit-learn's order. No score is turned round.
        embeddings: or an array with a vector for each row, which is judged by the rows like it.
        voter: the column of who gave each label. For votes and replies, by default one with a name
            like voter or worker.
        first, second: the columns of two items or two replies, if their names are unusual.
        encoder: for labelled texts or for replies, a sentence encoder's name on the Hugging Face
            hub, or its folder. It reads the columns of free text, or those that `feature` names.
        holdout: the share that `fit` will hold out. Those rows stay in `kept` even if flagged,
            and bear on no other row. By default it is fit's own if `fit` reads the rows, or 0.
        seed: fit's seed, which fixes the split. Nothing else depends on it.
        id, ignore, categorical, feature, order, best, options: as in `fit`.
        first_wins, second_wins, tie, skip: as in `fit`.
        header, separator, decimal, encoding, sheet, on_progress: as in `fit`.
    """
    roles = read_roles(
        label=label,
        group=group,
        cluster=cluster,
        id=id,
        ignore=ignore,
        categorical=categorical,
        feature=feature,
        order=order,
        best=best,
        options=options,
        spellings=read_spellings(first_wins, second_wins, tie, skip),
    )
    source = Source(data, read_dialect(header, separator, decimal, encoding, sheet))
    request = Request(
        roles=roles,
        first=read_name("first", first),
        second=read_name("second", second),
        voter=read_name("voter", voter),
        own=_read_own_model(score, embeddings, source.frame),
        has_encoder=encoder is not None,
        holdout=None if holdout is None else read_holdout(holdout),
        seed=read_seed(seed),
    )
    if request.has_encoder and (request.own.is_given or request.own.columns):
        given = argument("score" if embeddings is None else "embeddings")
        raise ValueError(f"give {argument('encoder')} or {given}, not both")
    job = Job(AuditResult, source, out=out, bom=bom, on_progress=on_progress)

    def read(table: Table) -> tuple[Export, Audited]:
        return Export(source.paths, source.dialect, table), read_audited(table, request)

    export, audited = job.read(read)
    with job.training(f"judging {counted(len(audited.y), 'label')}"):
        judgement = _judge(audited, None if encoder is None else str(encoder))
    return job.finish(_report(job, audited, judgement, export, request.seed))


def _read_own_model(score: object, embeddings: object, frame: Frame | None) -> OwnModel:
    is_named = isinstance(score, str | list | tuple | None)
    names = as_list(score) if is_named else []
    if embeddings is not None:
        if names or not is_named:
            raise ValueError("give `score` or `embeddings`, not both")
        return OwnModel(embeddings=_read_array("embeddings", embeddings, frame))
    if is_named and all(isinstance(name, str) for name in names):
        return OwnModel([*map(str, names)])
    columns = getattr(score, "columns", [])
    titles = [] if isinstance(columns, pd.RangeIndex) else columns
    scores = _read_array("score", score, frame)
    return OwnModel(scores=scores, titles=[*map(str, titles)], is_of_frame=frame is not None)


def _read_array(
    name: str, values: object, frame: Frame | None
) -> Float[np.ndarray, "rows columns"]:
    if (
        isinstance(values, pd.Series | pd.DataFrame)
        and isinstance(frame, pd.DataFrame)
        and not values.index.equals(frame.index)
    ):
        raise ValueError(
            f"`{name}` has another index than the data. Align it with .loc[data.index], or give "
            ".to_numpy() if its rows are already in the data's order"
        )
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must be a dense array of numbers: {error}") from None
    require(array.ndim in (1, 2) and array.size, name, "of one or two axes", array.shape)
    if np.isinf(array).any():
        raise ValueError(f"`{name}` is infinite in row {1 + np.argwhere(np.isinf(array))[0, 0]}")
    return array.reshape(len(array), -1)


def _report(
    job: Job, data: Audited, judgement: _Judgement, export: Export, seed: int
) -> AuditResult:
    job.stage("writing the report")
    verdict, roles, is_held = judgement.verdict, data.roles, data.is_held
    is_flagged = verdict.suspicion > defaults.FLAG
    is_suspect = is_flagged & ~is_held  # cleaning the held-out rows would void fit's certificate
    is_dropped = _removable(job, data, is_suspect)
    conflicts, oddities = _conflicts(data), _oddities(data)
    rows = data.rows.assign(
        suggested=pd.Series(verdict.suggested).map(data.names).to_numpy(),
        suspicion=verdict.suspicion,
        flagged=is_flagged,
        held_out=is_held,
        reason=_with_remarks(judgement.reasons, oddities, conflicts),
    )
    conflict_table, voters = _conflict_table(data, conflicts), _voters(data, verdict.suggested)
    is_kept = ~np.isin(np.arange(len(export)), data.rows.index[is_dropped])
    exports = export.files("kept", is_kept) | export.files("flagged", ~is_kept)
    job.warn(_doubts_of_scores(data, verdict.auc))

    odd_counts = {name: int(is_odd.sum()) for name, is_odd in oddities.items()}
    summary = AuditSummary(
        **job.header("audit", seed),
        read=AuditReading(
            **job.reading,
            label=roles.label,
            group=roles.group,
            id=roles.id,
            cluster=roles.cluster or None,
            score=[*data.own.columns],
        ),
        task=data.kind,
        evidence=judgement.source,
        audited_rows=len(rows),
        flagged_rows=int(is_suspect.sum()),
        held_out_rows=int(is_held.sum()),
        flagged_held_out_rows=int(np.sum(is_flagged & is_held)),
        threshold=defaults.FLAG,
        auc=verdict.auc,
        is_weak=bool(verdict.auc < defaults.WEAK and not is_suspect.any()),
        accuracy_on_new_prompts=judgement.accuracy,
        conflicts={kind: int(sets.max()) + 1 for kind, sets in conflicts.items()},
        flagged_voters=None if voters is None else int(np.count_nonzero(voters["flagged"])),
        empty_replies=odd_counts.get("empty_replies"),
        identical_replies=odd_counts.get("identical_replies"),
        biases=_biases(data, is_dropped),
        exports=[*exports],
    )
    summary["result"] = report.audit_result(summary)
    return AuditResult(
        summary=as_json(summary),
        suspects=job.source.by_suspicion(rows),
        report=report.audit_report(summary, data, rows, verdict, conflict_table, voters),
        conflicts=conflict_table,
        suspect_voters=voters,
        kept=job.source.filtered(is_kept),
        flagged=job.source.filtered(~is_kept),
        _exports=exports,
        _inputs=job.source.inputs,
        _bom=job.bom,
    )


def _removable(job: Job, data: Audited, is_suspect: Mask) -> Mask:
    """The suspects without which `fit` still holds out the same rows."""
    if data.is_pinned is None or not (count := int(np.sum(is_suspect & data.is_pinned))):
        return is_suspect
    message = (
        f"{counted(count, 'flagged row stays', 'flagged rows stay')} among the kept ones, since "
        "deleting one of several equal rows changes which are held out. To remove them, give "
        f"{argument('id')} a column that names each row, or {argument('holdout', 0)}"
    )
    job.warn([message])
    return is_suspect & ~data.is_pinned


# The verdict on every row, from the rows that are not held out


class _Judgement(NamedTuple):
    """`source` says where the evidence is from, and `accuracy` is a text model's on new prompts."""

    verdict: auditing.Verdict
    reasons: np.ndarray
    source: str
    accuracy: float | None = None


def _judge(data: Audited, encoder: str | None) -> _Judgement:
    """No seed enters, so that the flags follow from the data and the split."""
    if (count := np.sum(~data.is_held)) < _FEWEST_ROWS:
        advice = f"; see {argument('holdout', 0)}" if data.is_held.any() else ""
        raise ValueError(
            f"{counted(count, 'row')} cannot judge one another; it takes {_FEWEST_ROWS}{advice}"
        )
    if encoder is not None and data.kind == "votes":
        raise ValueError(f"{argument('encoder')} is for labelled texts or for two replies")
    if data.kind in ("classes", "grades"):
        vectors = "the given embeddings"
        if encoder is not None and data.own.texts is not None:
            places, texts = pd.factorize(data.own.texts)
            embeddings = auditing.sentence_encoder(encoder)([*texts])[places]
            data, vectors = data._replace(own=OwnModel(embeddings=embeddings)), "the texts' vectors"
        return (_of_classes if data.kind == "classes" else _of_grades)(data, vectors)
    if data.own.embeddings is not None:
        raise ValueError(f"{argument('embeddings')} are for labelled rows, not for {data.kind}")
    return _of_sides(data, encoder)


def _of_classes(data: Audited, vectors: str) -> _Judgement:
    own, is_known, y = data.own, ~data.is_held, data.y.astype(int)
    if own.scores is not None:
        _warn_of_classes(own.scores, data)
        verdict = auditing.probability_verdict(own.scores, y, is_known, data.units)
        source = "the given probabilities"
    else:
        classes = np.unique(y[is_known])
        codes = np.searchsorted(classes[:-1], y)
        if own.embeddings is not None:
            verdict = auditing.embedding_verdict(own.embeddings, codes, is_known, data.units)
            source = f"the labels of similar rows, by {vectors}"
        else:
            verdict = auditing.class_verdict(data.x, codes, is_known, data.units)
            source = "models that had not seen the row's label"
        is_seen = classes[codes] == y  # nothing is known of a class that only held-out rows have
        verdict = verdict._replace(
            suspicion=verdict.suspicion * is_seen,
            suggested=np.where(is_seen, classes[verdict.suggested.astype(int)], y),
        )
    asked, names = _asked(verdict, data), {k: shortened(name, 30) for k, name in data.names.items()}
    found = auditing.class_reasons(asked, verdict, y, is_known, names, partial(_place, data.rows))
    return _Judgement(verdict, _for_all(verdict, data, asked, found), source)


def _of_grades(data: Audited, vectors: str) -> _Judgement:
    own, is_known, y, groups = data.own, ~data.is_held, data.y, data.groups
    if own.scores is not None:
        scores, source = own.scores[:, 0], "the given scores"
    elif own.embeddings is not None:
        near = auditing.neighbours(own.embeddings, is_known, data.units)
        scores, source = y[near].mean(axis=1), f"each row's neighbours, by {vectors}"
    else:
        is_flat = groups is None or not has_pairs(y[is_known], groups[is_known])
        model = estimators.PairwiseRanker(hidden_layer_sizes="auto", nu=np.inf, random_state=0)
        scores = _out_of_sample(model, data, qid=None if is_flat else groups, clusters=data.units)
        source = "a ranker's scores from out of fold"
    verdict = auditing.grade_verdict(scores, y, groups, is_known, data.units)
    asked = _asked(verdict, data)
    found = auditing.grade_reasons(asked, verdict, scores, y, groups, is_known)
    return _Judgement(verdict, _for_all(verdict, data, asked, found), source)


def _of_sides(data: Audited, encoder: str | None) -> _Judgement:
    is_known, y, accuracy = ~data.is_held, data.y, None
    if (y[is_known] == 0.5).all():
        raise ValueError("every outcome is a tie, so there is nothing to judge them by")
    if data.own.scores is not None:
        margins = _own_margins(data.own.scores, data.own.titles, is_known)[None]
        source = "the given scores"
    elif data.kind == "choices":
        constant = estimators.constant_setting(data.roles.options or (), y[is_known])
        model = estimators.PreferenceModel(
            hidden_layer_sizes="auto", nu=np.inf, constant=constant, random_state=0
        )
        margins = _out_of_sample(model, data, groups=data.units)[None]
        source = "a preference model's scores from out of fold"
    elif data.kind == "votes":
        margins, source = _margins_of_ratings(data)[None], "ratings that were fitted to other votes"
    else:
        margins, source, accuracy = _margins_of_replies(data, encoder)
    if data.kind == "replies":  # of two equal texts, neither is the wrong one to prefer
        y = np.where(data.x.first == data.x.second, 0.5, y)
    verdict = auditing.choice_verdict(margins, y, is_known, data.units)
    asked = _asked(verdict, data)
    found = _reasons_for_sides(data, verdict, asked)
    return _Judgement(verdict, _for_all(verdict, data, asked, found), source, accuracy)


def _out_of_sample(
    model: estimators.PairwiseRanker | estimators.PreferenceModel,
    data: Audited,
    **design: np.ndarray | None,
) -> Numbers:
    """Each training row's score from out of fold, and each held-out row's from the whole model."""
    known, held = np.flatnonzero(~data.is_held), np.flatnonzero(data.is_held)
    design = {name: codes[known] for name, codes in design.items() if codes is not None}
    model.fit(data.x[known], data.y[known], **design)
    scores = np.zeros(len(data.y))
    scores[known] = estimators.out_of_fold(model)
    if len(held):
        scores[held] = model.decision_function(data.x[held])
    return scores


def _margins_of_ratings(data: Audited) -> Numbers:
    is_known, margins, folds = ~data.is_held, np.zeros(len(data.y)), np.full(len(data.y), -1)
    count = _VOTE_FOLDS if is_known.sum() < defaults.MOST_VALIDATED else defaults.FOLDS
    units = np.arange(is_known.sum())
    if data.units is not None and len(np.unique(data.units[is_known])) >= defaults.FOLDS:
        units = pd.factorize(data.units[is_known])[0]
    folds[is_known] = (np.random.default_rng(0).permutation(units.max() + 1) % count)[units]
    for is_asked in folds == np.unique(folds)[:, None]:
        rows = is_known | is_asked  # asked votes have no weight, but bring their items to the board
        with warnings.catch_warnings(action="ignore"):  # they are about a board's ranks
            board = estimators.Leaderboard()
            board.fit(data.x[rows], data.y[rows], sample_weight=1.0 * ~is_asked[rows])
        margins[is_asked] = board.decision_function(data.x[is_asked])
    return margins


def _margins_of_replies(data: Audited, encoder: str | None) -> tuple[np.ndarray, str, float | None]:
    """The margins, their source, and the accuracy on new prompts if that is known."""
    model = auditing.ReplyModel(data.x, encoder, ~data.is_held)
    if model.merged:
        pairs = counted(model.merged, "pair")
        warnings.warn(f"the encoder cannot tell the replies of {pairs} apart", stacklevel=1)
    margins, is_by_prompt = model.margins(
        data.y, data.x.units() if data.units is None else data.units
    )
    source = "a model of the replies' style and words"
    if encoder:
        source += ", and their vectors"
    if len(margins) > 1:
        source += ", with each reply's record in other pairs"
    hits = (1 + np.sign(margins[-1] * (data.y - 0.5)))[~data.is_held & (data.y != 0.5)] / 2
    return margins, source, float(hits.mean()) if is_by_prompt else None


def _reasons_for_sides(data: Audited, verdict: auditing.Verdict, asked: np.ndarray) -> list[str]:
    records = [None] * len(asked)
    if not data.own.is_given and data.kind != "choices":
        first, second = _items(data)
        records = auditing.record_reasons(asked, verdict, first, second, data.y, ~data.is_held)
    subject = "the scores favour" if data.own.is_given else "the model favours"
    sides = {1.0: "the first", 0.0: "the second"}
    return [
        record or f"{subject} {sides[verdict.suggested.item(row)]}"
        for row, record in zip(asked, records, strict=True)
    ]


def _items(data: Audited) -> Int[np.ndarray, "2 rows"]:
    """The numbers of the first and of the second item of each vote, or pair of replies."""
    if data.kind == "replies":
        return np.stack([data.x.first, data.x.second])
    return pd.factorize(np.concatenate([data.x["first"], data.x["second"]]))[0].reshape(2, -1)


def _own_margins(scores: np.ndarray, titles: Sequence[str], is_known: np.ndarray) -> Numbers:
    """One column favours the first side. Two are the first's score and the second's."""
    if scores.shape[1] == 1:
        return auditing.as_margins(scores[:, 0], is_known)
    if scores.shape[1] > 2 or (not titles and np.allclose(scores.sum(axis=1), 1)):
        raise ValueError(
            f"for two sides, give {argument('score')} either the chance that the first wins, or "
            "the first's score and then the second's"
        )
    return scores[:, 0] - scores[:, 1]


def _warn_of_classes(probabilities: np.ndarray, data: Audited) -> None:
    for name, chances, rows in zip(
        data.names.values(),
        probabilities.T,
        np.bincount(data.y.astype(int), minlength=len(data.names)),
        strict=True,
    ):
        if not rows:
            warnings.warn(f"no row has the class of '{name}'", stacklevel=1)
        elif not chances.any():
            warnings.warn(f"the class '{name}' always has probability 0", stacklevel=1)


def _is_opposed(verdict: auditing.Verdict, data: Audited) -> Mask:
    if data.kind in ("classes", "grades"):
        return verdict.suggested != data.y
    return (verdict.suggested - 0.5) * (data.y - 0.5) < 0


def _asked(verdict: auditing.Verdict, data: Audited) -> np.ndarray:
    """The most suspect rows on each side of the split, which get a reason of their own."""
    order = np.argsort(-verdict.suspicion, kind="stable")
    order = order[_is_opposed(verdict, data)[order]]
    sides = (order[data.is_held[order] == is_held] for is_held in (False, True))
    return np.concatenate([rows[:_MOST_EXPLAINED] for rows in sides])


def _for_all(
    verdict: auditing.Verdict, data: Audited, asked: np.ndarray, found: list[str]
) -> np.ndarray:
    """A reason for every row: what was `found` for the `asked` ones, and else a general one."""
    usual = ["the evidence does not oppose the label", "the evidence favours another label"]
    reasons = np.array(usual, object)[1 * _is_opposed(verdict, data)]
    reasons[asked] = found
    return reasons


def _place(described: pd.DataFrame, row: int) -> str:
    file = f" of {described['file'].iat[row]}" if "file" in described else ""
    return f"line {described['line'].iat[row]}{file}"


# Other faults of the data


def _conflicts(data: Audited) -> dict[str, np.ndarray]:
    """Each row's set, of each kind. No set joins a held-out row to a training row."""
    if data.keys is not None:
        return {"duplicates": auditing.conflicting(data.keys + data.is_held, data.y)}
    if data.kind == "replies":
        first, second = 2 * _items(data) + data.is_held  # held out, a reply is another item
        return {
            "contradictions": auditing.contradictions(first, second, data.y),
            "cycles": auditing.cycles(first, second, data.y),
        }
    if data.kind != "votes" or data.ballots is None:
        return {}
    # Voters may differ from each other, and one voter may differ between prompts.
    voters = -1 - np.arange(len(data.y))  # each nameless one is a voter of their own
    voters[data.ballots.rows] = pd.factorize(data.ballots.voters)[0]
    context = [voters, data.is_held, 0 * voters if data.groups is None else data.groups]
    keys = np.vstack([_items(data).ravel(), np.tile(context, 2)])
    first, second = np.unique(keys, axis=1, return_inverse=True)[1].reshape(2, -1)
    return {"contradictions": auditing.contradictions(first, second, data.y)}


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


def _oddities(data: Audited) -> dict[str, Mask]:
    if data.kind != "replies":
        return {}
    return {
        "empty_replies": (_lengths(data) == 0).any(axis=0),
        "identical_replies": data.x.first == data.x.second,
    }


def _lengths(data: Audited) -> Int[np.ndarray, "2 rows"]:
    return np.array([*map(len, data.x.texts)])[_items(data)]


def _with_remarks(
    reasons: np.ndarray, oddities: dict[str, Mask], conflicts: dict[str, np.ndarray]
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
    return auditing.voter_table(voters[is_counted], disagrees[is_counted])


def _biases(data: Audited, is_dropped: Mask) -> dict[str, Bias]:
    """The share of decided pairs that the first side wins, and that the longer reply does."""
    from scipy import stats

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
            biases[name] = Bias(
                share=test.statistic,
                lower=lower,
                upper=upper,
                pairs=pairs,
                share_of_kept=float(np.mean(kept > 0)) if len(kept) else None,
            )
    return biases


def _doubts_of_scores(data: Audited, auc: float) -> list[str]:
    doubts = []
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
