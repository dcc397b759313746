"""Writing a fitted estimator as a saved model."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from pacpair._apps.tables._covariates import Covariate
from pacpair._apps.tables._features import Column, FeatureEncoder
from pacpair._apps.tables._layouts import VoteColumns
from pacpair._apps.tables._output import write_all
from pacpair._apps.tables._paths import PathLike
from pacpair._apps.tables._words import normalise
from pacpair.io._saved import FORMAT, model_file, saved_name

_SAVED_ROLES = ("first", "second", "home", "neutral", "advantage", "id", "merge_alike")


def save_model(estimator: Any, path: PathLike) -> None:
    """Save a fitted ranker, `PreferenceModel`, `MetricLearner` or `Leaderboard`, atomically.

    Args:
        path: the file or, if it exists as a folder, where model.json goes.
    """
    from sklearn.utils.validation import check_is_fitted

    from pacpair.estimators import (
        Leaderboard,
        MetricLearner,
        OnlineRanker,
        PairwiseRanker,
        PreferenceModel,
    )

    kinds = (PairwiseRanker, OnlineRanker, PreferenceModel, MetricLearner, Leaderboard)
    if not isinstance(estimator, kinds):
        raise TypeError(
            f"only one of pacpair's estimators can be saved; got {type(estimator).__name__}"
        )
    check_is_fitted(estimator)
    if isinstance(estimator, Leaderboard):
        text = ratings_json(estimator, _plain_layout(estimator._columns))
    else:
        is_preference = isinstance(estimator, PreferenceModel)
        text = scorer_json(estimator, _plain_encoding(estimator, is_preference), None)
    path = model_file(path)
    write_all(path.parent, {path.name: text})


def scorer_json(estimator: Any, encoder: FeatureEncoder, id_column: str | None) -> str:
    """The file of a ranker, preference model or metric whose features `encoder` makes."""
    is_preference = any(len(column.sources) == 2 for column in encoder.columns)
    (center, scale, limits), weights, biases = estimator._map
    kind, further = "preference" if is_preference else "ranker", {}
    # Version 2 only where a reader of version 1 would go wrong.
    if hasattr(estimator, "transform"):
        kind, further = "metric", {"version": 2, "components": weights[-1].shape[1]}
    elif constant := getattr(estimator, "constant_", 0):
        further = {"version": 2, "constant": constant}
    elif calibration := getattr(estimator, "calibration_", None):
        further = {"calibration": calibration}
    if any(column.kind or column.blanks for column in encoder.columns):
        further |= {"version": 2}
    if any(column.span for column in encoder.columns):
        further |= {"version": 3}
    return _json(
        kind,
        **further,
        inputs={
            "columns": [_entry(column) for column in encoder.columns],
            "indices": encoder.indices,
            "file_width": encoder.file_width,
            "id": id_column,
        },
        scaling={
            "center": center.tolist(),
            "scale": scale.tolist(),
            "limit": [None if limit == np.inf else limit for limit in limits.tolist()],
        },
        weights=[layer.tolist() for layer in weights],
        biases=[bias.tolist() for bias in biases],
    )


def _entry(column: Column) -> dict[str, Any]:
    """With the keys of later versions only where they say something."""
    later = ("kind", "unit", "blanks", "span")
    return {key: value for key, value in column._asdict().items() if value or key not in later}


def ratings_json(board: Any, layout: VoteColumns, sources: Sequence[Covariate] = ()) -> str:
    """The file of a leaderboard. Without `sources`, each covariate is the column of its name."""
    sources = sources or [Covariate(str(name), [str(name)]) for name in board._covariates]
    effects = zip(sources, board._coefficients.tolist(), strict=True)
    names = [saved_name(name) for name in board._names]
    if len(set(names)) < len(names):
        raise ValueError("names are saved as text, but two items have the same text")
    return _json(
        "ratings",
        version=2 if sources else 1,  # a reader of version 1 would leave the covariates out
        inputs={role: getattr(layout, role) for role in _SAVED_ROLES},
        names=names,
        ratings=board.score_items(board._names).tolist(),
        advantage=board.advantage_,
        groups=board._groups.tolist(),
        covariates=[{**source._asdict(), "effect": effect} for source, effect in effects],
    )


def _json(kind: str, **content: Any) -> str:
    """One key a line: short enough to skim, and every float exact."""
    document = {"format": FORMAT, "version": 1, "kind": kind, **content}
    lines = (f'  "{key}": {json.dumps(v, allow_nan=False)}' for key, v in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _plain_layout(columns: list[Any]) -> VoteColumns:
    """The training frame's own columns, if names can tell them apart."""
    names = {normalise(name) for name in columns if isinstance(name, str)}
    if not 0 < len(names) == len(columns):
        return VoteColumns("first", "second")
    first, second, *third = columns
    return VoteColumns(first, second, advantage=next(iter(third), None))


def _plain_encoding(estimator: Any, is_preference: bool) -> FeatureEncoder:
    """Numeric columns, named as in the training frame or else numbered from 1."""
    count, ends = estimator.n_features_in_, ["_1", "_2"] if is_preference else [""]
    is_named = hasattr(estimator, "feature_names_in_")
    names = estimator.feature_names_in_ if is_named else map(str, range(1, count + 1))
    columns = [
        Column(name, [name + end for end in ends], fill)
        for name, fill in zip(names, estimator._map.scaling.center.tolist(), strict=True)
    ]
    if len({normalise(column.name) for column in columns}) < count:
        raise ValueError("features are matched by name in any case, but two names are alike")
    return FeatureEncoder(columns, file_width=None if is_named or is_preference else count)
