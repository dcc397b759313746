"""Opening a saved model, and predicting with it. docs/saved-models.md gives the format."""

import abc
import functools
import itertools
import json
import numbers
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from pacpair._apps.tables._covariates import Covariate
from pacpair._apps.tables._features import KINDS, Column, FeatureEncoder
from pacpair._apps.tables._layouts import VoteColumns
from pacpair._apps.tables._limits import LARGEST_INDEX
from pacpair._apps.tables._paths import MODEL_FILE, PathLike
from pacpair._apps.tables._results import read_advantage, read_matchups
from pacpair._apps.tables._table import Numbers, Table
from pacpair._apps.tables._words import counted, likeness, listing
from pacpair._apps.tables.formats._files import read_table
from pacpair._apps.tables.formats._frames import is_frame, read_frame
from pacpair.estimators import FeatureMap, Matrix, Scaling

FORMAT, VERSIONS = "pacpair-model", (1, 2, 3)
_COMPONENT = "component_"

Document = dict[str, Any]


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
        return (
            found.filter(like=_COMPONENT) if self.kind == "metric" else found["score"]
        ).to_numpy()

    @abc.abstractmethod
    def _of_table(self, table: Table) -> pd.DataFrame:
        """Each row's `score`, after the columns that identify it."""

    @abc.abstractmethod
    def _lacks_names_for(self, table: Table) -> bool:
        """Whether it was fitted without names, which polars' and Arrow's columns always have."""

    @abc.abstractmethod
    def _of_array(self, data: Any) -> Numbers: ...


@dataclass
class _Scorer(SavedModel):
    kind: str
    encoder: FeatureEncoder
    id_column: str | None
    network: FeatureMap
    constant: float
    calibration: Numbers | None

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
        sizes = [width, *map(len, biases), document["components"] if kind == "metric" else 1]
        layers = zip(document["weights"], sizes[:-1], sizes[1:], strict=True)
        weights = [_array(*layer) for layer in layers]
        if not (scale > 0).all():
            raise ValueError("a scale is not positive")
        network = FeatureMap(Scaling(center, scale, limit), weights, biases)
        constant, line = float(_array(document.get("constant", 0))), document.get("calibration")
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

    def _of_array(self, data: Any) -> Numbers:
        x: Matrix = data if sparse.issparse(data) else np.asarray(data, float)
        width = len(self.encoder.features)
        shape = (2, width) if self.kind == "preference" else (width,)
        if x.shape[1:] != shape:
            raise ValueError(f"the array must have shape {('rows', *shape)}; got {x.shape}")
        x = x.reshape((-1, width))
        values = x
        if sparse.issparse(x):
            x = sparse.csr_array(x)
            values = x.data
        if not np.isfinite(values).all():
            raise ValueError("the array must be finite; only tables have empty cells imputed")
        return self._combined(x)

    def _combined(self, x: Matrix) -> Numbers:
        outputs = self.network(x)
        if self.kind == "preference":
            return outputs[::2, 0] - outputs[1::2, 0] + self.constant
        return outputs if self.kind == "metric" else outputs[:, 0]


@dataclass
class _Ratings(SavedModel):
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
        if "groups" in document:
            groups = dict(zip(keys, _array(document["groups"], len(names)), strict=True))
        effects = [_read_effect(entry) for entry in document.get("covariates", [])]
        advantage = float(_array(document["advantage"]))
        return cls("ratings", layout, ratings, advantage, groups, effects)

    def _of_table(self, table: Table) -> pd.DataFrame:
        layout = self.layout
        if not table.has_header and len(table.columns) == 2:
            layout = layout._replace(first=table.columns[0], second=table.columns[1])
        elif not table.first_of(layout.sides) and table.first_of(["first"]):
            layout = layout._replace(first="first", second="second")
        rows = read_matchups(table, layout)
        if layout.home is None and (column := table.first_of([layout.advantage or "advantage"])):
            rows["advantage"] = read_advantage(table, column)
        elif layout.home is None and self.advantage:
            absent = listing([layout.advantage or "advantage"])
            table.notes.append(f"Without {absent}, neither item has the advantage.")
        for side, source in zip(("first", "second"), layout.sides, strict=True):
            cells = table.cells[table.column(source)]
            if not (cells.is_text or cells.spelling):  # the source has values, not spellings
                named = zip(rows[side], cells.values.to_pylist(), strict=True)
                rows[side] = [*itertools.starmap(functools.cache(self._name_of), named)]
        names = {*rows["first"], *rows["second"]}
        if unknown := sorted(name for name in names if self._key(name) not in self.ratings):
            count = counted(len(unknown), "unknown name")
            table.notes.append(f"The mean rating stands in for {count}: {listing(unknown)}.")
        scores = rows.filter(["first", "second"])
        scores["known"] = ~scores.isin(unknown).any(axis=1)
        scores["score"] = self._of_array(rows.to_numpy())
        for covariate, effect in self.effects:
            if table.first_of(covariate.columns):
                scores["score"] += effect * covariate.read(table)
            else:
                absent = listing(covariate.columns)
                table.notes.append(f"Without {absent}, that covariate favours neither item.")
        scores["comparable"] = self._comparable(table, scores, names)
        if column := table.first_of([layout.id or "id"]):
            scores.insert(0, "id", table.text(column))
        return scores

    def _comparable(self, table: Table, scores: Any, names: set[str]) -> pd.Series:
        """Whether a chain of votes links the two items; missing if the file does not say."""
        if self.groups is None:
            return scores["known"].astype("boolean").mask(scores["known"])
        groups = {name: self.groups.get(self._key(name), np.nan) for name in names}
        is_linked = scores["first"].map(groups) == scores["second"].map(groups)
        if apart := (scores["known"] & ~is_linked).sum():
            rows = counted(apart, "row")
            table.notes.append(f"In {rows}, there is no chance: the items' groups never met.")
        return is_linked

    def _lacks_names_for(self, table: Table) -> bool:
        return self.layout.sides == ("first", "second") and not table.first_of(["first", "second"])

    def _name_of(self, text: str, value: Any) -> str:
        """Names are saved as text, but the estimator takes the ids 7 and 7.0 for one item."""
        spellings = [text, str(value)]
        number = float(value) if isinstance(value, numbers.Real) else np.nan
        if number.is_integer() and abs(number) < 2**53:  # larger ids may have been rounded
            spellings += [str(int(number)), str(number)]
        return next((name for name in spellings if self._key(name) in self.ratings), text)

    def _key(self, name: str) -> str:
        return likeness(name) if self.layout.merge_alike else saved_name(name)

    def _of_array(self, data: Any) -> Numbers:
        rows = np.asarray(data, object)
        if rows.ndim != 2 or rows.shape[1] not in (2, 3):
            raise ValueError(f"rows must hold two names and maybe an advantage; got {rows.shape}")

        @functools.cache
        def rated(text: str, number: Any) -> tuple[float, float]:
            """The rating and the group."""
            key = self._key(self._name_of(text, text if number is None else number))
            return self.ratings.get(key, 0.0), (self.groups or {}).get(key, np.nan)

        first, second = ([rated(str(name), _number(name)) for name in side] for side in rows.T[:2])
        gaps, apart = np.subtract(first, second).reshape(-1, 2).T
        return np.where(abs(apart) > 0, 0, gaps) + self.advantage * rows[:, 2:].astype(float).sum(
            axis=1
        )


def score_table(model: SavedModel, table: Table) -> pd.DataFrame:
    """Each row's `score`, after its line and the columns that identify it."""
    return table.locations().join(model._of_table(table))


def model_file(path: PathLike) -> Path:
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)


def load_model(path: PathLike) -> SavedModel:
    """Open a saved model, from its file or from the folder that holds model.json."""
    path = model_file(path)
    return parse_model(path.read_bytes(), path)


def parse_model(content: str | bytes, path: PathLike = MODEL_FILE) -> SavedModel:
    """The model that a file's `content` describes. Errors name `path`."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError(f"{path}: this is not a saved model, or it is truncated") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path}: this is not a saved model")
    if (version := document.get("version")) not in VERSIONS:
        raise ValueError(
            f"{path}: the model has format version {version}, but this pacpair reads up to "
            f"{VERSIONS[-1]}; install a newer pacpair"
        )
    try:
        readers = dict.fromkeys(("ranker", "preference", "metric"), _Scorer)
        return (readers | {"ratings": _Ratings})[document["kind"]].read(document)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: the model is damaged ({error!r})") from None


def saved_name(name: Any) -> str:
    return unicodedata.normalize("NFC", str(name).strip())


def _number(name: Any) -> Any:
    return name if isinstance(name, numbers.Real) else None


def _read_column(entry: Document, options: int) -> Column:
    name, *sources = _texts([entry["name"], *entry["sources"]])
    if len(sources) != options:
        raise ValueError(f"a column needs {options} sources")
    if (kind := entry.get("kind")) not in KINDS:
        raise ValueError(f"the kind of column {kind!r} is unknown")
    values = None if entry["values"] is None else _texts(entry["values"])
    unit, blanks = _optional_text(entry.get("unit")), _texts(entry.get("blanks", []))
    span = _array(entry["span"], 2).tolist() if "span" in entry else None
    column = Column(name, sources, None, values, kind, unit, blanks, span)
    return column if column.is_one_hot else column._replace(fill=float(_array(entry["fill"])))


def _read_effect(entry: Document) -> tuple[Covariate, float]:
    name, *columns = _texts([entry["name"], *entry["columns"]])
    if len(columns) not in (1, 2):
        raise ValueError("a covariate needs one column or two")
    return Covariate(name, columns), float(_array(entry["effect"]))


def _texts(values: Any) -> list[str]:
    if not all(isinstance(value, str) for value in values):
        raise ValueError("a name is not text")
    return list(values)


def _optional_text(value: Any) -> str | None:
    return None if value is None else _texts([value])[0]


def _array(values: Any, *shape: int) -> Any:
    array = np.array(values, float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"expected finite numbers of shape {shape}")
    return array
