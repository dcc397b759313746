"""The verdict of an audit on some of the rows, from those rows alone."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacpair import audit, estimators
from pacpair.audit import Verdict
from pacpair.io import Audited, Numbers, argument, counted, has_pairs, shortened
from pacpair.selection import defaults

_MOST_EXPLAINED = 2000  # rows, since a reason may take a pass over all the others
_VOTE_FOLDS = 10


class Judgement(NamedTuple):
    """`source` says where the evidence is from, and `accuracy` is a text model's on new prompts."""

    verdict: Verdict
    reasons: np.ndarray
    source: str
    accuracy: float | None = None


class Judge:
    """Called with the numbers of some rows of `data`, it judges them by one another."""

    def __init__(self, data: Audited, seed: int, encoder: str | None) -> None:
        self._data, self._seed, self._encoder = data, seed, encoder
        if encoder is not None and (data.kind != "replies" or data.own.is_given):
            raise ValueError(f"{argument('encoder')} is for two replies, and without scores")
        if data.own.embeddings is not None and data.kind not in ("classes", "grades"):
            raise ValueError(f"{argument('embeddings')} are for labelled rows, not for {data.kind}")
        self._model: Any = None
        if data.kind == "replies" and not data.own.is_given:
            self._model = audit.ReplyModel(data.x, encoder)
            if merged := self._model.merged:
                pairs = counted(merged, "pair")
                warnings.warn(f"the encoder cannot tell the replies of {pairs} apart", stacklevel=1)

    def __call__(self, rows: np.ndarray) -> Judgement:
        data = self._data
        groups, units = (
            None if codes is None else pd.factorize(codes[rows])[0]
            for codes in (data.groups, data.units)
        )
        by_kind = {"classes": self._classes, "grades": self._grades}
        return by_kind.get(data.kind, self._sides)(rows, data.y[rows], groups, units)

    def _classes(self, rows: np.ndarray, y: Any, groups: Any, units: Any) -> Judgement:
        data, own = self._data, self._data.own.take(rows)
        if own.scores is not None:
            verdict, source = audit.probability_verdict(own.scores, y), "the given probabilities"
            _warn_of_classes(own.scores, data)
        elif own.embeddings is not None:
            verdict = audit.neighbour_verdict(own.embeddings, y)
            source = "each row's neighbours among the given embeddings"
        else:
            verdict = audit.class_verdict(data.x[rows], y, units, self._seed)
            source = "models that had not seen the row's label"
        asked, names = _asked(verdict), {k: shortened(name, 30) for k, name in data.names.items()}
        found = audit.class_reasons(asked, verdict, y, names, lambda k: _place(data.rows, rows[k]))
        return Judgement(verdict, _for_all(verdict, asked, found), source)

    def _grades(self, rows: np.ndarray, y: Numbers, groups: Any, units: Any) -> Judgement:
        own = self._data.own.take(rows)
        if own.scores is not None:
            scores, source = own.scores[:, 0], "the given scores"
        elif own.embeddings is not None:
            scores = y[audit.similar_rows(own.embeddings, np.arange(len(y)))].mean(axis=1)
            source = "each row's neighbours among the given embeddings"
        else:
            is_flat = groups is None or not has_pairs(y, groups)
            model = estimators.PairwiseRanker(**self._settings)
            model.fit(self._data.x[rows], y, None if is_flat else groups, clusters=units)
            scores, source = estimators.out_of_fold(model), "a ranker's scores from out of fold"
        verdict = audit.grade_verdict(scores, y, groups)
        asked = _asked(verdict)
        found = audit.grade_reasons(asked, verdict, scores, y, groups)
        return Judgement(verdict, _for_all(verdict, asked, found), source)

    def _sides(self, rows: np.ndarray, y: Numbers, groups: Any, units: Any) -> Judgement:
        data, accuracy = self._data, None
        if (y == 0.5).all():
            raise ValueError("every outcome is a tie, so there is nothing to judge them by")
        if data.own.scores is not None:
            margins = _own_margins(data.own.scores[rows], data.own.titles)[None]
            source = "the given scores"
        elif data.kind == "choices":
            constant = estimators.needs_constant(data.roles.options or (), y)
            model = estimators.PreferenceModel(**self._settings, constant=constant)
            margins = estimators.out_of_fold(model.fit(data.x[rows], y, units))[None]
            source = "a preference model's scores from out of fold"
        elif data.kind == "votes":
            margins = self._margins_of_ratings(rows, units)[None]
            source = "ratings that were fitted to other votes"
        else:
            margins, is_by_prompt = self._model.margins(rows, y, self._seed, units)
            source = "a model of the replies' style and words"
            if self._encoder:
                source += ", and their vectors"
            if len(margins) > 1:
                source += ", with each reply's record in other pairs"
            if is_by_prompt:
                accuracy = float(np.mean((1 + np.sign(margins[-1] * (y - 0.5)))[y != 0.5]) / 2)
        verdict = audit.choice_verdict(margins, y)
        if data.kind == "replies":  # no label of two equal texts is better than another
            is_same = data.x.first[rows] == data.x.second[rows]
            verdict.suspicion[is_same] = verdict.suggested[is_same] = 0.5
        asked = _asked(verdict)
        found = self._reasons_for_sides(rows, verdict, asked)
        return Judgement(verdict, _for_all(verdict, asked, found), source, accuracy)

    def _reasons_for_sides(
        self, rows: np.ndarray, verdict: Verdict, asked: np.ndarray
    ) -> list[str]:
        data, records = self._data, [None] * len(asked)
        if not data.own.is_given and data.kind != "choices":
            first, second = items(data)[:, rows]
            records = audit.record_reasons(asked, verdict, first, second, data.y[rows])
        judge = "the scores favour" if data.own.is_given else "the model favours"
        sides = {1.0: "the first", 0.5: "a tie", 0.0: "the second"}
        return [
            record or f"{judge} {sides[verdict.suggested.item(row)]}"
            for row, record in zip(asked, records, strict=True)
        ]

    def _margins_of_ratings(self, rows: np.ndarray, units: Any) -> Numbers:
        x, y, margins = self._data.x.iloc[rows], self._data.y[rows], np.zeros(len(rows))
        count = _VOTE_FOLDS if len(rows) < defaults.MOST_VALIDATED else defaults.FOLDS
        if units is None or units.max() + 1 < defaults.FOLDS:
            units = np.arange(len(rows))
        folds = (np.random.default_rng(self._seed).permutation(units.max() + 1) % count)[units]
        for is_held in folds == np.unique(folds)[:, None]:
            with warnings.catch_warnings(action="ignore"):  # they are about a board's ranks
                board = estimators.Leaderboard().fit(x, y, sample_weight=1.0 * ~is_held)
            margins[is_held] = board.decision_function(x[is_held])
        return margins

    @property
    def _settings(self) -> dict[str, Any]:
        return {"hidden_layer_sizes": "auto", "nu": np.inf, "random_state": self._seed}


def items(data: Audited) -> np.ndarray:
    """The numbers of the first and of the second item of each vote, or pair of replies."""
    if data.kind == "replies":
        return np.stack([data.x.first, data.x.second])
    return pd.factorize(np.concatenate([data.x["first"], data.x["second"]]))[0].reshape(2, -1)


def _own_margins(scores: np.ndarray, titles: Any) -> Numbers:
    """One column favours the first side. Two are the first's score and the second's."""
    if scores.shape[1] == 1:
        return audit.as_margins(scores[:, 0])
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


def _asked(verdict: Verdict) -> np.ndarray:
    """The most suspect rows, which get a reason of their own."""
    order = np.argsort(-verdict.suspicion, kind="stable")[:_MOST_EXPLAINED]
    return order[verdict.suspicion[order] > 0.5]


def _for_all(verdict: Verdict, asked: np.ndarray, found: list[str]) -> np.ndarray:
    """A reason for every row: what was `found` for the `asked` ones, and else a general one."""
    usual = ["the evidence does not oppose the label", "the evidence favours another label"]
    reasons = np.array(usual, object)[1 * (verdict.suspicion > 0.5)]
    reasons[asked] = found
    return reasons


def _place(described: pd.DataFrame, row: int) -> str:
    file = f" of {described['file'].iat[row]}" if "file" in described else ""
    return f"line {described['line'].iat[row]}{file}"
