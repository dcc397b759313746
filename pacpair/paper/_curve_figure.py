"""Figure 3, for any curves: those of a sweep's runs, or the rows of learning_curves.csv."""

# pandas ships no types, so the checker takes any column for a frame or an array too.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false, reportCallIssue=false
# pyright: reportGeneralTypeIssues=false, reportReturnType=false

import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pacpair._core.checks import require
from pacpair._core.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, styled

Columns = str | Sequence[str] | None

# The paper's curves, by their algorithm and metric in learning_curves.csv.
_NAMES = {
    ("uniform", "standard"): "Uniform SGD",
    ("sgd-q", "standard"): "SGD-Q",
    ("sgda-q", "standard"): "SGDA-Q",
    ("sgda-q", "weight_attack"): "SGDA-Q, weights attacked",
    ("sgda-q", "input_attack"): "SGDA-Q, inputs attacked",
}
_STATISTICS = ["mean", "stderr", "trials"]
_POINT = ["curve", "noise", "n"]

_PAPERS_LOOKS = [
    (GREY, "s", "--"),
    (BLUE, "o", "-"),
    (RED, "o", "-"),
    (ORANGE, "^", ":"),
    (GREEN, "v", "-."),
]
# The lengths share no factor, so 210 curves differ in some way.
_LOOKS = ((BLUE, RED, GREEN, ORANGE, PURPLE, GREY), "os^vDPX", ("-", "--", ":", "-.", (0, (5, 1))))
_WIDTH, _ROW, _TEXT, _LEGEND_ROW = 7.4, 2.6, 0.6, 0.17  # inches
_LEGEND_WIDTH, _HANDLE_WIDTH = 105, 7  # characters
_WIDE_RANGE = 50  # of n, beyond which its axis is logarithmic


class _Curves(NamedTuple):
    """What is drawn.

    Attributes:
        points: the columns curve, noise, n, mean, stderr and trials.
        failed: how many runs were left out.
        are_papers: whether the curves are those of `_NAMES`.
    """

    points: pd.DataFrame
    failed: int = 0
    are_papers: bool = False


class _Panel(NamedTuple):
    title: str
    points: pd.DataFrame


def plot_learning_curves(
    table: pd.DataFrame,
    *,
    by: str | Sequence[str] | None = None,
    error: str | Sequence[str] | None = None,
) -> Figure:
    """Figure 3: the mean test error against n, ± its standard error, in a panel for each noise.

    Only seeds are averaged: any other axis that varies must name the curves, or it is an error.
    Failed runs are left out, with a RuntimeWarning and a note on the figure.

    Args:
        table: `sweep(...).to_frame()` of `trial` with an axis "n", and perhaps "noise"; or the
            table of learning_curves.csv.
        by: the column or columns that name the curves, such as "sampler". By default the one
            axis that varies besides n, noise and seed; for learning_curves.csv, its own names.
        error: the column or columns of a sweep's errors, each with its own curves. By default
            "error" and every "NAME.error".
    """
    curves = _read_curves(table, by, error)
    looks = _looks(curves)
    rows = _papers_panels(curves.points) if curves.are_papers else _panels(curves.points)
    legend_columns = _legend_columns(list(looks))
    legend_rows = math.ceil(len(looks) / legend_columns)
    height = _ROW * len(rows) + _TEXT + _LEGEND_ROW * (legend_rows - 1)

    with styled((_WIDTH, round(height, 2))) as canvas:
        grid = canvas.subplots(len(rows), len(rows[0]), sharex=True, sharey="row", squeeze=False)
        handles = {}
        for row, panels in zip(grid, rows, strict=True):
            for axes, panel in zip(row, panels, strict=False):
                handles |= _draw_panel(axes, panel, looks)
            _scale_errors(row, pd.concat([panel.points for panel in panels]))
            row[0].set_ylabel("Misranked test pairs")
        _scale_items(grid[0, 0], curves.points["n"])
        for place, axes in enumerate(grid[-1]):
            if place >= len(rows[-1]):  # the panel above an empty place is the lowest there
                axes.remove()
                (axes := grid[-2, place]).tick_params(labelbottom=True)
            axes.set_xlabel("Training items $n$")
        if any(looks):
            entries = [handles[name] for name in looks], list(looks)
            legend = canvas.legend(*entries, loc="outside upper center", ncols=legend_columns)
            for text in legend.get_texts():
                text.set_parse_math(False)
        canvas.supxlabel(_note(curves), fontsize=8, color=GREY)
    return canvas


def _read_curves(table: pd.DataFrame, by: Columns, error: Columns) -> _Curves:
    if not isinstance(table, pd.DataFrame):
        kind = type(table).__name__
        raise TypeError(f"table must be a DataFrame, such as a sweep's .to_frame(); got {kind}")
    if table.empty:
        raise ValueError("the table has no rows")
    frame = table.reset_index(drop=True)
    _require_columns(frame, ["n", *_as_list(by), *_as_list(error)])
    if not pd.api.types.is_numeric_dtype(frame["n"]):
        raise ValueError(f"n must hold numbers, for the horizontal axis; got {frame['n'].dtype}")
    if "noise" not in frame:
        frame = frame.assign(noise="")
    if "seed" not in frame and error is None and set(_STATISTICS) <= set(frame):
        return _from_means(frame, by)
    return _from_runs(frame, by, error)


def _from_means(frame: pd.DataFrame, by: Columns) -> _Curves:
    keys = [name for name in ("algorithm", "metric") if name in frame]
    extra = [name for name in _as_list(by) if name not in keys]
    if are_papers := not extra and all(row in _NAMES for row in _rows(frame, keys)):
        curve = [_NAMES[row] for row in _rows(frame, keys)]
    else:
        varying = [name for name in keys if name == "algorithm" or frame[name].nunique() > 1]
        curve = _curve_names(frame, varying + extra)
    points = frame.assign(curve=curve)
    _require_one_setting(points, _POINT, [name for name in frame if name not in _STATISTICS])
    return _Curves(points[_POINT + _STATISTICS], are_papers=are_papers)


def _from_runs(frame: pd.DataFrame, by: Columns, error: Columns) -> _Curves:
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
    return _Curves(points, failed=int(has_failed.sum()))


def _report(has_failed: pd.Series) -> None:
    if has_failed.all():
        raise ValueError("every run failed, so there is nothing to draw; see the column 'status'")
    if has_failed.any():
        warnings.warn(
            f"{has_failed.sum()} of {len(has_failed)} runs failed and are left out, which may "
            "flatter their curves; see the column 'status'",
            RuntimeWarning,
            stacklevel=5,
        )


def _require_one_setting(
    frame: pd.DataFrame, point: list[str], axes: list[str], *repeat: str
) -> None:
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


def _curve_names(frame: pd.DataFrame, columns: list[str]) -> list[str]:
    texts = [_value_names(frame[column]) for column in columns]
    return [", ".join(parts) for parts in zip(*texts, strict=True)] or [""] * len(frame)


def _value_names(column: pd.Series) -> list[str]:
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


def _varies(frame: pd.DataFrame, name: str) -> bool:
    return frame[name].nunique(dropna=False) > 1


def _rows(frame: pd.DataFrame, columns: list[str]) -> list[tuple]:
    return list(map(tuple, frame[columns].to_numpy()))


def _as_list(columns: Columns) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def _require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in frame]:
        raise ValueError(
            f"the table has no column {missing[0]!r}, only {list(frame)}. It takes a sweep's "
            "frame, with n, seed and the column that error= names, or learning_curves.csv"
        )


def _looks(curves: _Curves) -> dict[str, tuple]:
    """Each curve's colour, marker and line, in the legend's order."""
    names = list(curves.points["curve"].unique())
    if curves.are_papers:
        looks = zip(_NAMES.values(), _PAPERS_LOOKS, strict=True)
        return {name: look for name, look in looks if name in names}
    return dict(zip(names, zip(*map(itertools.cycle, _LOOKS), strict=False), strict=False))


def _by_noise(points: pd.DataFrame, clean: str, noisy: str) -> list[_Panel]:
    noise = points["noise"]
    titles = noise.map({0: clean, 1: noisy}) if noise.isin([0, 1]).all() else _value_names(noise)
    groups = points.assign(title=titles).groupby("title", sort=False, observed=True)
    return [_Panel(title, rows) for title, rows in groups]


def _panels(points: pd.DataFrame) -> list[list[_Panel]]:
    """A panel for each level of noise, in rows of two or three."""
    panels = _by_noise(points, "Clean scores", "Noisy scores")
    width = 2 if len(panels) == 4 else 3
    return [panels[start : start + width] for start in range(0, len(panels), width)]


def _papers_panels(points: pd.DataFrame) -> list[list[_Panel]]:
    """A row for each noise and a column for each algorithm, with uniform SGD in every panel."""
    algorithms = points["curve"].map({name: key[0] for key, name in _NAMES.items()})
    shown = [name for name in ("sgd-q", "sgda-q") if (algorithms == name).any()] or ["uniform"]
    return [
        [
            _Panel(
                ", ".join(filter(None, (_NAMES[algorithm, "standard"], title))),
                rows[algorithms[rows.index].isin([algorithm, "uniform"])],
            )
            for algorithm in shown
        ]
        for title, rows in _by_noise(points, "clean scores", "noisy scores")
    ]


def _draw_panel(axes: Axes, panel: _Panel, looks: dict[str, tuple]) -> dict[str, ErrorbarContainer]:
    axes.set_title(panel.title, parse_math=False)
    axes.grid(axis="y", color="0.92")
    handles = {}
    for name, (colour, marker, line) in looks.items():
        rows = panel.points[panel.points["curve"] == name].sort_values("n")
        if len(rows):
            handles[name] = axes.errorbar(
                rows["n"], rows["mean"], rows["stderr"].fillna(0),
                color=colour, marker=marker, ls=line, capsize=2, elinewidth=0.8,
            )  # fmt: skip
    return handles


def _scale_errors(row: Sequence[Axes], points: pd.DataFrame) -> None:
    """Logarithmic, unless an error or the end of its bar is zero."""
    means = points["mean"].dropna()
    lowest = means - points["stderr"].fillna(0)[points["mean"].notna()]
    is_positive = len(means) > 0 and (lowest > 1e-5 * means).all()
    for axes in row:
        if is_positive:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(_percent)


def _percent(value: float, _: float) -> str:
    return f"{100 * value:g}%"


def _scale_items(axes: Axes, n: pd.Series) -> None:
    if n.max() > _WIDE_RANGE * n.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def _legend_columns(names: list[str]) -> int:
    widths = [len(name) + _HANDLE_WIDTH for name in names]
    return len(names) if sum(widths) <= _LEGEND_WIDTH else max(_LEGEND_WIDTH // max(widths), 1)


def _note(curves: _Curves) -> str:
    trials = curves.points["trials"]
    least, most = trials[trials > 0].agg(["min", "max"])
    count = most if least == most else f"{least} to {most}"
    note = "One trial each" if most == 1 else f"Mean and standard error of {count} trials"
    return f"{note}; failed runs left out: {curves.failed}" if curves.failed else note
