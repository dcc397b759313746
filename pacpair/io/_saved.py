"""Saved models: writing one, opening it, and predicting. `pacpair.io` specifies the format."""

import abc
import functools
import hashlib
import json
import numbers
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit

from pacpair import _migrations
from pacpair._apps._output import MODEL_FILE, UNFINISHED, PathLike, write_file
from pacpair._apps.tables._features import KINDS, Column, FeatureEncoder
from pacpair._apps.tables._layouts import VoteColumns
from pacpair._apps.tables._limits import LARGEST_INDEX
from pacpair._apps.tables._table import Mask, Numbers, Table
from pacpair._apps.tables._votes import Covariate, read_advantage, read_matchups
from pacpair._apps.tables._words import counted, likeness, listing, normalise
from pacpair._apps.tables.formats._files import read_table
from pacpair._apps.tables.formats._frames import is_frame, read_frame
from pacpair.estimators import FeatureMap, Matrix, Scaling

if TYPE_CHECKING:  # they import JAX
    from pacpair.estimators import (
        Leaderboard,
        MetricLearner,
        OnlineRanker,
        PairwiseRanker,
        PreferenceModel,
    )

    ScoringEstimator = PairwiseRanker | OnlineRanker | PreferenceModel | MetricLearner

Document = dict[str, Any]

_FORMAT, _VERSION = "pacpair-model", 3
_CHECKSUM = "checksum"
_SAVED_ROLES = ("first", "second", "home", "neutral", "advantage", "id", "merge_alike")
_COMPONENT = "component_"


class SavedModel(abc.ABC):
    """A model that `load_model` opened.

    Attributes:
        kind: "ranker", "preference", "ratings" or "metric".
    """

    kind: str

    def predict(self, data: Any) -> Numbers:
        """One score per row: a ranker's, or the log-odds that the first of two items wins.

        A metric gives each row's coordinates, as `transform` does.

        Args:
            data: a file, or a table of pandas, polars or Arrow, whose columns are matched by
                name; or an array, as the estimator's `decision_function` takes it.
        """
        if isinstance(data, str | os.PathLike):
            found = self._of_table(read_table([Path(data)]))
        elif is_frame(data):
            table = read_frame(data)
            if not isinstance(data, pd.DataFrame) and self._lacks_names_for(table):
                return self._of_array(pd.DataFrame(data.to_pandas()).to_numpy())
            found = self._of_table(table)
        else:
            return self._of_array(data)
        scores = found.filter(like=_COMPONENT) if self.kind == "metric" else found["score"]
        return scores.to_numpy()

    @abc.abstractmethod
    def _of_table(self, table: Table) -> pd.DataFrame:
        """Each row's `score`, after the columns that identify it."""

    @abc.abstractmethod
    def _lacks_names_for(self, table: Table) -> bool:
        """Whether it was fitted without names, which polars' and Arrow's columns always have."""

    @abc.abstractmethod
    def _of_array(self, data: Matrix | ArrayLike) -> Numbers:
        """What the estimator's `decision_function` or `transform` gives."""


@dataclass
class _Scorer(SavedModel):
    """A ranker, preference model or metric: an encoder of columns, and then a network."""

    kind: str
    encoder: FeatureEncoder
    id_column: str | None
    network: FeatureMap
    constant: float
    calibration: Numbers | None

    __setstate__ = _migrations.upgrading(_migrations.saved_scorer)

    @classmethod
    def read(cls, document: Document) -> "_Scorer":
        inputs, kind = document["inputs"], document["kind"]
        options = 2 if kind == "preference" else 1
        columns = [_read_column(column, options) for column in inputs["columns"]]
        encoder = FeatureEncoder(columns, inputs["indices"], inputs["file_width"])
        if not all(type(k) is int and 0 <= k <= LARGEST_INDEX for k in encoder.indices or []):
            raise ValueError("an index is out of range")
        width = len(encoder.features)
        scaling = document["scaling"]
        center, scale = (_array(scaling[name], width) for name in ("center", "scale"))
        limit = _array([np.finfo(float).max if v is None else v for v in scaling["limit"]], width)
        biases = [_array(bias, len(bias)) for bias in document["biases"]]
        sizes = [width, *map(len, biases), document["components"]]
        layers = zip(document["weights"], sizes[:-1], sizes[1:], strict=True)
        weights = [_array(*layer) for layer in layers]
        if not (scale > 0).all():
            raise ValueError("a scale is not positive")
        skip = None if document["skip"] is None else _array(document["skip"], width, sizes[-1])
        if not isinstance(unit_length := document["unit_length"], bool):
            raise ValueError("unit_length is neither true nor false")
        network = FeatureMap(Scaling(center, scale, limit), weights, biases, skip, unit_length)
        constant, line = float(_array(document["constant"])), document["calibration"]
        calibration = None if line is None else _array(line, 2)
        return cls(kind, encoder, _optional_text(inputs["id"]), network, constant, calibration)

    def _of_table(self, table: Table) -> pd.DataFrame:
        outputs = self._combined(self.encoder(table))
        if self.kind == "metric":
            scores = pd.DataFrame(outputs).rename(columns=lambda k: f"{_COMPONENT}{k + 1}")
        else:
            scores = pd.DataFrame({"score": outputs})
        if self.calibration is not None:
            scores["chance_of_higher"] = expit(np.polyval(self.calibration, outputs))
        is_named = table.has_header or len(table.columns) == self.encoder.file_width
        if self.id_column and is_named and (column := table.first_of([self.id_column])):
            scores.insert(0, "id", table.text(column))
        return scores

    def _lacks_names_for(self, table: Table) -> bool:
        is_unnamed = self.encoder.file_width is not None or self.encoder.indices is not None
        return is_unnamed and not table.first_of(self.encoder.sources)

    def _of_array(self, data: Matrix | ArrayLike) -> Numbers:
        x: Matrix = data if sparse.issparse(data) else np.asarray(data, float)
        width = len(self.encoder.features)
        shape = (2, width) if self.kind == "preference" else (width,)
        if x.shape[1:] != shape:
            raise ValueError(f"the array must have shape {('rows', *shape)}; got {x.shape}")
        x = x.reshape((-1, width))
        x = x if isinstance(x, np.ndarray) else sparse.csr_array(x)
        if not np.isfinite(x if isinstance(x, np.ndarray) else x.data).all():
            raise ValueError("the array must be finite; only tables have empty cells imputed")
        return self._combined(x)

    def _combined(self, x: Matrix) -> Numbers:
        outputs = self.network(x)
        if self.kind == "preference":
            return outputs[::2, 0] - outputs[1::2, 0] + self.constant
        return outputs if self.kind == "metric" else outputs[:, 0]


@dataclass
class _Ratings(SavedModel):
    """A leaderboard. `ratings` and `groups` are by the `_key` of each name."""

    kind: str
    layout: VoteColumns
    ratings: dict[str, float]
    advantage: float
    groups: dict[str, float] | None = None  # release 0.1.0 did not save them
    effects: Sequence[tuple[Covariate, float]] = ()

    @classmethod
    def read(cls, document: Document) -> "_Ratings":
        inputs, names = document["inputs"], _texts(document["names"])
        first, second = _texts([inputs["first"], inputs["second"]])
        layout = VoteColumns(
            first,
            second,
            id=_optional_text(inputs["id"]),
            neutral=_optional_text(inputs["neutral"]),
            advantage=_optional_text(inputs["advantage"]),
            home=inputs["home"],
            merge_alike=inputs["merge_alike"],
        )
        keys = [*map(likeness, names)] if layout.merge_alike else names
        ratings = dict(zip(keys, _array(document["ratings"], len(names)), strict=True))
        groups = None
        if document["groups"] is not None:
            groups = dict(zip(keys, _array(document["groups"], len(names)), strict=True))
        effects = [_read_effect(entry) for entry in document["covariates"]]
        advantage = float(_array(document["advantage"]))
        return cls("ratings", layout, ratings, advantage, groups, effects)

    def _of_table(self, table: Table) -> pd.DataFrame:
        layout = self.layout
        if not table.has_header and len(table.columns) == 2:
            layout = layout._replace(first=table.columns[0], second=table.columns[1])
        elif not table.first_of(layout.sides) and table.first_of(["first"]):
            layout = layout._replace(first="first", second="second")
        rows = self._matchups(table, layout)
        names = {*rows["first"], *rows["second"]}
        if unknown := sorted(name for name in names if self._key(name) not in self.ratings):
            count = counted(len(unknown), "unknown name")
            table.log.note(f"There is no chance for {count}: {listing(unknown)}.")
        scores = rows.filter(["first", "second"])
        scores["known"] = ~scores.isin(unknown).any(axis=1)
        scores["score"] = self._of_array(rows.to_numpy())
        for covariate, effect in self.effects:
            if table.first_of(covariate.columns):
                scores["score"] += effect * covariate.read(table)
            else:
                absent = listing(covariate.columns)
                table.log.note(f"Without {absent}, that covariate favours neither item.")
        scores["comparable"] = self._comparable(table, rows, scores["known"].to_numpy())
        if column := table.first_of([layout.id or "id"]):
            scores.insert(0, "id", table.text(column))
        return scores

    def _matchups(self, table: Table, layout: VoteColumns) -> pd.DataFrame:
        """Each row's `first` and `second` names, as they were saved, and its `advantage`."""
        rows, advantage = read_matchups(table, layout), layout.advantage or "advantage"
        if layout.home is None and (column := table.first_of([advantage])):
            rows["advantage"] = read_advantage(table, column)
        elif layout.home is None and self.advantage:
            table.log.note(f"Without {listing([advantage])}, neither item has the advantage.")
        name_of = functools.cache(self._name_of)
        for side, source in zip(("first", "second"), layout.sides, strict=True):
            cells = table.cells[table.column(source)]
            if not (cells.is_text or cells.spelling):  # the source has values, not spellings
                rows[side] = [*map(name_of, rows[side], cells.values.to_pylist())]
        return rows

    def _comparable(self, table: Table, rows: pd.DataFrame, is_known: Mask) -> pd.Series:
        """Whether a chain of votes links the two items; missing if the file does not say."""
        if self.groups is None:
            return pd.Series(is_known, dtype="boolean").mask(is_known)
        names = {*rows["first"], *rows["second"]}
        groups = {name: self.groups.get(self._key(name), np.nan) for name in names}
        first, second = ([groups[name] for name in rows[side]] for side in ("first", "second"))
        is_linked = np.equal(first, second)
        if apart := int(np.sum(is_known & ~is_linked)):
            count = counted(apart, "row")
            table.log.note(f"In {count}, there is no chance: the items' groups never met.")
        return pd.Series(is_linked)

    def _lacks_names_for(self, table: Table) -> bool:
        return self.layout.sides == ("first", "second") and not table.first_of(["first", "second"])

    def _name_of(self, text: str, value: object) -> str:
        """Names are saved as text, but the estimator takes the ids 7 and 7.0 for one item."""
        spellings = [text, str(value)]
        number = float(value) if isinstance(value, numbers.Real) else np.nan
        if number.is_integer() and abs(number) < 2**53:  # larger ids may have been rounded
            spellings += [str(int(number)), str(number)]
        return next((name for name in spellings if self._key(name) in self.ratings), text)

    def _key(self, name: str) -> str:
        return likeness(name) if self.layout.merge_alike else _saved_name(name)

    def _of_array(self, data: Matrix | ArrayLike) -> Numbers:
        rows = np.asarray(data, object)
        if rows.ndim != 2 or rows.shape[1] not in (2, 3):
            raise ValueError(f"rows must hold two names and maybe an advantage; got {rows.shape}")

        @functools.lru_cache(maxsize=None, typed=True)  # 7 and 7.0 may be different items
        def rating_and_group(name: object) -> tuple[float, float]:
            key = self._key(self._name_of(str(name), name))
            return self.ratings.get(key, np.nan), (self.groups or {}).get(key, np.nan)

        first, second = ([*map(rating_and_group, side)] for side in rows.T[:2])
        gaps, between_groups = np.subtract(first, second).reshape(-1, 2).T
        advantages = rows[:, 2:].astype(float).sum(axis=1)
        is_unlinked = np.isnan(gaps) | (abs(between_groups) > 0)
        return np.where(is_unlinked, 0, gaps) + self.advantage * advantages


def score_table(model: SavedModel, table: Table) -> pd.DataFrame:
    """Each row's `score`, after its line and the columns that identify it."""
    return table.locations().join(model._of_table(table))


# Opening


def load_model(path: PathLike) -> SavedModel:
    """Open a saved model, from its file or from the folder that holds model.json."""
    path = _model_file(path)
    return parse_model(path.read_bytes(), path)


def parse_model(content: str | bytes, path: PathLike = MODEL_FILE) -> SavedModel:
    """The model that a file's `content` describes. Errors name `path`."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError(f"{path}: this is not a saved model, or it is truncated") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(f"{path}: this is not a saved model")
    version = document.get("version")
    # Earlier versions have no checksum, but one flipped bit makes a 3 into a 1 or a 2.
    needs_checksum = _CHECKSUM in document or version == _VERSION
    if needs_checksum and document.get(_CHECKSUM) != _checksum(document):
        raise ValueError(f"{path}: the model is damaged or was edited: its checksum does not match")
    if version not in range(1, _VERSION + 1):
        raise ValueError(
            f"{path}: the model has format version {version}, but this pacpair reads up to "
            f"{_VERSION}; install a newer pacpair"
        )
    readers = {"ranker": _Scorer, "preference": _Scorer, "metric": _Scorer, "ratings": _Ratings}
    try:
        return readers[document["kind"]].read(_migrations.model_document(document))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: the model is damaged ({error!r})") from None


def _checksum(document: Document) -> str:
    """The SHA-256 of all the other keys, in a form that no reformatting of the file changes."""

    def number(text: str) -> float:
        return float(text) + 0.0  # other programs write 1.0 as 1, and -0.0 as 0

    text = json.dumps({key: value for key, value in document.items() if key != _CHECKSUM})
    content = json.loads(text, parse_int=number, parse_float=number)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _model_file(path: PathLike) -> Path:
    file = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    if file.name == MODEL_FILE and file.with_name(f"summary.json{UNFINISHED}").exists():
        raise ValueError(f"{file.parent}: a run stopped while it wrote this folder; run it again")
    return file


def _read_column(entry: Document, options: int) -> Column:
    name, *sources = _texts([entry["name"], *entry["sources"]])
    if len(sources) != options:
        raise ValueError(f"a column needs {options} sources")
    if (kind := entry["kind"]) not in KINDS:
        raise ValueError(f"the kind of column {kind!r} is unknown")
    values = None if entry["values"] is None else _texts(entry["values"])
    unit, blanks = _optional_text(entry["unit"]), _texts(entry["blanks"] or [])
    span = None if entry["span"] is None else _array(entry["span"], 2).tolist()
    column = Column(name, sources, None, values, kind, unit, blanks, span)
    return column if column.is_one_hot else column._replace(fill=float(_array(entry["fill"])))


def _read_effect(entry: Document) -> tuple[Covariate, float]:
    name, *columns = _texts([entry["name"], *entry["columns"]])
    if len(columns) not in (1, 2):
        raise ValueError("a covariate needs one column or two")
    return Covariate(name, columns), float(_array(entry["effect"]))


def _texts(values: Sequence[object]) -> list[str]:
    texts = [value for value in values if isinstance(value, str)]
    if len(texts) < len(values):
        raise ValueError("a name is not text")
    return texts


def _optional_text(value: object) -> str | None:
    return None if value is None else _texts([value])[0]


def _array(values: ArrayLike, *shape: int) -> np.ndarray:
    array = np.array(values, float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"expected finite numbers of shape {shape}")
    return array


# Saving


def save_model(estimator: "ScoringEstimator | Leaderboard", path: PathLike) -> None:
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
    write_file(_model_file(path), text)


def scorer_json(
    estimator: "ScoringEstimator", encoder: FeatureEncoder, id_column: str | None
) -> str:
    """The file of a ranker, preference model or metric whose features `encoder` makes."""
    (center, scale, limits), weights, biases, skip, unit_length = estimator._map
    is_preference = any(len(column.sources) == 2 for column in encoder.columns)
    kind = "preference" if is_preference else "ranker"
    return _json(
        kind="metric" if hasattr(estimator, "transform") else kind,
        inputs={
            "columns": [column._asdict() for column in encoder.columns],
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
        skip=None if skip is None else skip.tolist(),
        unit_length=unit_length,
        components=weights[-1].shape[1],
        constant=getattr(estimator, "constant_", 0),
        calibration=getattr(estimator, "calibration_", None),
    )


def ratings_json(
    board: "Leaderboard", layout: VoteColumns, sources: Sequence[Covariate] = ()
) -> str:
    """The file of a leaderboard. Without `sources`, each covariate is the column of its name."""
    sources = sources or [Covariate(str(name), [str(name)]) for name in board._covariates]
    effects = zip(sources, board._coefficients.tolist(), strict=True)
    names = [_saved_name(name) for name in board._names]
    if len(set(names)) < len(names):
        raise ValueError("names are saved as text, but two items have the same text")
    return _json(
        kind="ratings",
        inputs={role: getattr(layout, role) for role in _SAVED_ROLES},
        names=names,
        ratings=board.score_items(board._names).tolist(),
        advantage=board.advantage_,
        groups=board._groups.tolist(),
        covariates=[{**source._asdict(), "effect": effect} for source, effect in effects],
    )


def _json(**content: object) -> str:
    """One key a line: short enough to skim, and every float exact."""
    document: Document = {"format": _FORMAT, "version": _VERSION, **content}
    document[_CHECKSUM] = _checksum(document)
    lines = (f'  "{key}": {json.dumps(v, allow_nan=False)}' for key, v in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _plain_layout(columns: Sequence[object]) -> VoteColumns:
    """The training frame's own columns, if names can tell them apart."""
    names = [name for name in columns if isinstance(name, str)]
    if not 0 < len({*map(normalise, names)}) == len(columns):
        return VoteColumns("first", "second")
    first, second, *third = names
    return VoteColumns(first, second, advantage=next(iter(third), None))


def _plain_encoding(estimator: "ScoringEstimator", is_preference: bool) -> FeatureEncoder:
    """Numeric columns, named as in the training frame or else numbered from 1."""
    fills, ends = estimator._map.scaling.center.tolist(), ["_1", "_2"] if is_preference else [""]
    count, is_named = len(fills), hasattr(estimator, "feature_names_in_")
    names = getattr(estimator, "feature_names_in_", map(str, range(1, count + 1)))
    columns = [
        Column(name, [name + end for end in ends], fill)
        for name, fill in zip(names, fills, strict=True)
    ]
    if len({normalise(column.name) for column in columns}) < count:
        raise ValueError("features are matched by name in any case, but two names are alike")
    return FeatureEncoder(columns, file_width=None if is_named or is_preference else count)


def _saved_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name).strip())
