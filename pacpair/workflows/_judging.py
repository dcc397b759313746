"""The verdict of an audit on every row, from the rows that are not held out."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacpair import estimators
from pacpair._apps import audit
from pacpair._apps.audit import Verdict
from pacpair._apps.selection import defaults
from pacpair._apps.tables import Audited, Numbers, argument, counted, has_pairs, shortened

_MOST_EXPLAINED = 2000  # rows, since a reason may take a pass over all the others
_VOTE_FOLDS = 10
_SETTINGS: dict[str, Any] = {"hidden_layer_sizes": "auto", "nu": np.inf, "random_state": 0}
_NEIGHBOURS = "each row's neighbours among the given embeddings"


class Judgement(NamedTuple):
    """`source` says where the evidence is from, and `accuracy` is a text model's on new prompts."""

    verdict: Verdict
    reasons: np.ndarray
    source: str
    accuracy: float | None = None


def judge(data: Audited, encoder: str | None) -> Judgement:
    """No seed enters, so that the flags follow from the data and the split."""
    if encoder is not None and (data.kind != "replies" or data.own.is_given):
        raise ValueError(f"{argument('encoder')} is for two replies, and without scores")
    if data.kind == "classes":
        return _of_classes(data)
    if data.kind == "grades":
        return _of_grades(data)
    if data.own.embeddings is not None:
        raise ValueError(f"{argument('embeddings')} are for labelled rows, not for {data.kind}")
    return _of_sides(data, encoder)


def _of_classes(data: Audited) -> Judgement:
    own, is_known, y = data.own, ~data.is_held, data.y.astype(int)
    if own.scores is not None:
        _warn_of_classes(own.scores, data)
        verdict = audit.probability_verdict(own.scores, y, is_known, data.units)
        source = "the given probabilities"
    else:
        classes = np.unique(y[is_known])
        codes = np.searchsorted(classes[:-1], y)
        if own.embeddings is not None:
            verdict = audit.neighbour_verdict(own.embeddings, codes, is_known, data.units)
            source = _NEIGHBOURS
        else:
            verdict = audit.class_verdict(data.x, codes, is_known, data.units)
            source = "models that had not seen the row's label"
        is_seen = classes[codes] == y  # nothing is known of a class that only held-out rows have
        verdict = verdict._replace(
            suspicion=verdict.suspicion * is_seen,
            suggested=np.where(is_seen, classes[verdict.suggested.astype(int)], y),
        )
    asked, names = _asked(verdict, data), {k: shortened(name, 30) for k, name in data.names.items()}
    found = audit.class_reasons(asked, verdict, y, is_known, names, partial(_place, data.rows))
    return Judgement(verdict, _for_all(verdict, data, asked, found), source)


def _of_grades(data: Audited) -> Judgement:
    own, is_known, y, groups = data.own, ~data.is_held, data.y, data.groups
    if own.scores is not None:
        scores, source = own.scores[:, 0], "the given scores"
    elif own.embeddings is not None:
        near = audit.neighbours(own.embeddings, is_known, data.units)
        scores, source = y[near].mean(axis=1), _NEIGHBOURS
    else:
        is_flat = groups is None or not has_pairs(y[is_known], groups[is_known])
        model = estimators.PairwiseRanker(**_SETTINGS)
        scores = _out_of_sample(model, data, qid=None if is_flat else groups, clusters=data.units)
        source = "a ranker's scores from out of fold"
    verdict = audit.grade_verdict(scores, y, groups, is_known, data.units)
    asked = _asked(verdict, data)
    found = audit.grade_reasons(asked, verdict, scores, y, groups, is_known)
    return Judgement(verdict, _for_all(verdict, data, asked, found), source)


def _of_sides(data: Audited, encoder: str | None) -> Judgement:
    is_known, y, accuracy = ~data.is_held, data.y, None
    if (y[is_known] == 0.5).all():
        raise ValueError("every outcome is a tie, so there is nothing to judge them by")
    if data.own.scores is not None:
        margins = _own_margins(data.own.scores, data.own.titles, is_known)[None]
        source = "the given scores"
    elif data.kind == "choices":
        constant = estimators.constant_setting(data.roles.options or (), y[is_known])
        model = estimators.PreferenceModel(**_SETTINGS, constant=constant)
        margins = _out_of_sample(model, data, groups=data.units)[None]
        source = "a preference model's scores from out of fold"
    elif data.kind == "votes":
        margins, source = _margins_of_ratings(data)[None], "ratings that were fitted to other votes"
    else:
        margins, source, accuracy = _margins_of_replies(data, encoder)
    if data.kind == "replies":  # of two equal texts, neither is the wrong one to prefer
        y = np.where(data.x.first == data.x.second, 0.5, y)
    verdict = audit.choice_verdict(margins, y, is_known, data.units)
    asked = _asked(verdict, data)
    found = _reasons_for_sides(data, verdict, asked)
    return Judgement(verdict, _for_all(verdict, data, asked, found), source, accuracy)


def _out_of_sample(model: Any, data: Audited, **design: np.ndarray | None) -> Numbers:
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
    model = audit.ReplyModel(data.x, encoder, ~data.is_held)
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


def _reasons_for_sides(data: Audited, verdict: Verdict, asked: np.ndarray) -> list[str]:
    records = [None] * len(asked)
    if not data.own.is_given and data.kind != "choices":
        first, second = items(data)
        records = audit.record_reasons(asked, verdict, first, second, data.y, ~data.is_held)
    subject = "the scores favour" if data.own.is_given else "the model favours"
    sides = {1.0: "the first", 0.0: "the second"}
    return [
        record or f"{subject} {sides[verdict.suggested.item(row)]}"
        for row, record in zip(asked, records, strict=True)
    ]


def items(data: Audited) -> np.ndarray:
    """The numbers of the first and of the second item of each vote, or pair of replies."""
    if data.kind == "replies":
        return np.stack([data.x.first, data.x.second])
    return pd.factorize(np.concatenate([data.x["first"], data.x["second"]]))[0].reshape(2, -1)


def _own_margins(scores: np.ndarray, titles: Any, is_known: np.ndarray) -> Numbers:
    """One column favours the first side. Two are the first's score and the second's."""
    if scores.shape[1] == 1:
        return audit.as_margins(scores[:, 0], is_known)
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


def _is_opposed(verdict: Verdict, data: Audited) -> np.ndarray:
    if data.kind in ("classes", "grades"):
        return verdict.suggested != data.y
    return (verdict.suggested - 0.5) * (data.y - 0.5) < 0


def _asked(verdict: Verdict, data: Audited) -> np.ndarray:
    """The most suspect rows on each side of the split, which get a reason of their own."""
    order = np.argsort(-verdict.suspicion, kind="stable")
    order = order[_is_opposed(verdict, data)[order]]
    sides = (order[data.is_held[order] == is_held] for is_held in (False, True))
    return np.concatenate([rows[:_MOST_EXPLAINED] for rows in sides])


def _for_all(verdict: Verdict, data: Audited, asked: np.ndarray, found: list[str]) -> np.ndarray:
    """A reason for every row: what was `found` for the `asked` ones, and else a general one."""
    usual = ["the evidence does not oppose the label", "the evidence favours another label"]
    reasons = np.array(usual, object)[1 * _is_opposed(verdict, data)]
    reasons[asked] = found
    return reasons


def _place(described: pd.DataFrame, row: int) -> str:
    file = f" of {described['file'].iat[row]}" if "file" in described else ""
    return f"line {described['line'].iat[row]}{file}"
