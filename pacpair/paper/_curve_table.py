"""The points of Figure 3's curves, from a sweep's runs or from the rows of learning_curves.csv."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacpair._core.checks import require

# The paper's curves, by their algorithm and metric in learning_curves.csv.
NAMES = {
    ("uniform", "standard"): "Uniform SGD",
    ("sgd-q", "standard"): "SGD-Q",
    ("sgda-q", "standard"): "SGDA-Q",
    ("sgda-q", "weight_attack"): "SGDA-Q, weights attacked",
    ("sgda-q", "input_attack"): "SGDA-Q, inputs attacked",
}

_STATISTICS = ["mean", "stderr", "trials"]
_POINT = ["curve", "noise", "n"]

Columns = str | Sequence[str] | None


class Curves(NamedTuple):
    """What is drawn.

    Attributes:
        points: the columns curve, noise, n, mean, stderr and trials.
        failed: how many runs were left out.
        are_papers: whether the curves are those of `NAMES`.
    """

    points: Any
    failed: int = 0
    are_papers: bool = False


def read_curves(table: Any, by: Columns, error: Columns) -> Curves:
    if not isinstance(table, pd.DataFrame):
        kind = type(table).__name__
        raise TypeError(f"table must be a DataFrame, such as a sweep's .to_frame(); got {kind}")
    if table.empty:
        raise ValueError("the table has no rows")
    frame: Any = table.reset_index(drop=True)
    _require_columns(frame, ["n", *_as_list(by), *_as_list(error)])
    if not pd.api.types.is_numeric_dtype(frame["n"]):
        raise ValueError(f"n must hold numbers, for the horizontal axis; got {frame['n'].dtype}")
    if "noise" not in frame:
        frame = frame.assign(noise="")
    if "seed" not in frame and error is None and set(_STATISTICS) <= set(frame):
        return _from_means(frame, by)
    return _from_runs(frame, by, error)


def _from_means(frame: Any, by: Columns) -> Curves:
    keys = [name for name in ("algorithm", "metric") if name in frame]
    extra = [name for name in _as_list(by) if name not in keys]
    if are_papers := not extra and all(row in NAMES for row in _rows(frame, keys)):
        curve = [NAMES[row] for row in _rows(frame, keys)]
    else:
        varying = [name for name in keys if name == "algorithm" or frame[name].nunique() > 1]
        curve = _curve_names(frame, varying + extra)
    points = frame.assign(curve=curve)
    _require_one_setting(points, _POINT, [name for name in frame if name not in _STATISTICS])
    return Curves(points[_POINT + _STATISTICS], are_papers=are_papers)


def _from_runs(frame: Any, by: Columns, error: Columns) -> Curves:
    errors = _as_list(error) or [name for name in frame if str(name).split(".")[-1] == "error"]
    _require_columns(frame, ["seed", *(errors or ["error"])])
    # `to_frame` puts the axes before the seed, and the results after it.
    axes = [name for name in frame.columns[: frame.columns.get_loc("seed")] if name not in errors]
    if by is None:
        others = [name for name in axes if name not in ("noise", "n") and _varies(frame, name)]
        by = others if len(others) == 1 else []
    names = _curve_names(frame, _as_list(by))
    _require_one_setting(frame.assign(_curve=names), ["_curve", "noise", "n"], axes, "seed")

    values = frame[errors].astype(float)
    has_failed = values.isna().any(axis=1)
    if "status" in frame:
        has_failed |= ~frame["status"].isin(["OK", 0])
    _report(has_failed)
    values = values.mask(has_failed, axis=0)  # a point with no run left is a gap in its curve
    runs = []
    for column in errors:
        shares = values[column].fillna(0).to_numpy()
        require((shares >= 0) & (shares <= 1), f"{column} must be a share, from 0 to 1", shares)
        own = str(column).removesuffix(".error") if len(errors) > 1 else ""
        curve = [", ".join(filter(None, (name, own))) for name in names]
        runs.append(frame[["noise", "n"]].assign(curve=curve, error=values[column]))
    grouped = pd.concat(runs).groupby(_POINT, sort=False, observed=True, dropna=False)["error"]
    points = grouped.agg(mean="mean", stderr="sem", trials="count").reset_index()
    return Curves(points, failed=int(has_failed.sum()))


def _report(has_failed: Any) -> None:
    if has_failed.all():
        raise ValueError("every run failed, so there is nothing to draw; see the column 'status'")
    if has_failed.any():
        warnings.warn(
            f"{has_failed.sum()} of {len(has_failed)} runs failed and are left out, which may "
            "flatter their curves; see the column 'status'",
            RuntimeWarning,
            stacklevel=5,
        )


def _require_one_setting(frame: Any, point: list[str], axes: list[str], *repeat: str) -> None:
    """The rows behind one point may differ only in `repeat`, and must differ in it."""
    grouped = frame.groupby(point, observed=True, dropna=False)
    pooled = [n for n in axes if n not in point and grouped[n].nunique(dropna=False).max() > 1]
    if pooled:
        raise ValueError(
            f"one curve would pool several values of {pooled}; name the curves by those columns "
            "too, with by=, or keep the rows of one value"
        )
    if frame.duplicated([*point, *repeat]).any():
        raise ValueError(
            f"rows repeat the same {', '.join([*_POINT, *repeat])}; name the column that tells "
            "them apart, with by="
        )


def _curve_names(frame: Any, columns: list[str]) -> list[str]:
    texts = [value_names(frame[column]) for column in columns]
    return [", ".join(parts) for parts in zip(*texts, strict=True)] or [""] * len(frame)


def value_names(column: Any) -> list[str]:
    """Each value as text. Numbers say nothing alone, so they follow the column's name."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    texts = [f"{v:g}" if isinstance(v, float | np.floating) else str(v) for v in values]
    if len(set(texts)) < len(texts):
        texts = list(map(str, values))
    if all(map(_is_number, texts)):
        texts = [f"{column.name} = {text}" for text in texts]
    return [texts[code] for code in codes]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return text in ("None", "True", "False")
    return True


def _varies(frame: Any, name: str) -> bool:
    return frame[name].nunique(dropna=False) > 1


def _rows(frame: Any, columns: list[str]) -> list[tuple]:
    return list(map(tuple, frame[columns].to_numpy()))


def _as_list(columns: Columns) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def _require_columns(frame: Any, names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in frame]:
        raise ValueError(
            f"the table has no column {missing[0]!r}, only {list(frame)}. It takes a sweep's "
            "frame, with n, seed and the column that error= names, or learning_curves.csv"
        )
