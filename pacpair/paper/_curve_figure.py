"""Figure 3, for any curves."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pacpair._core.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, styled
from pacpair.paper._curve_table import NAMES, Curves, read_curves, value_names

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


class _Panel(NamedTuple):
    title: str
    points: Any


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
    curves = read_curves(table, by, error)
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


def _looks(curves: Curves) -> dict[str, tuple]:
    """Each curve's colour, marker and line, in the legend's order."""
    names = list(curves.points["curve"].unique())
    if curves.are_papers:
        looks = zip(NAMES.values(), _PAPERS_LOOKS, strict=True)
        return {name: look for name, look in looks if name in names}
    return dict(zip(names, zip(*map(itertools.cycle, _LOOKS), strict=False), strict=False))


def _by_noise(points: Any, clean: str, noisy: str) -> list[_Panel]:
    noise = points["noise"]
    titles = noise.map({0: clean, 1: noisy}) if noise.isin([0, 1]).all() else value_names(noise)
    groups = points.assign(title=titles).groupby("title", sort=False, observed=True)
    return [_Panel(title, rows) for title, rows in groups]


def _panels(points: Any) -> list[list[_Panel]]:
    """A panel for each level of noise, in rows of two or three."""
    panels = _by_noise(points, "Clean scores", "Noisy scores")
    width = 2 if len(panels) == 4 else 3
    return [panels[start : start + width] for start in range(0, len(panels), width)]


def _papers_panels(points: Any) -> list[list[_Panel]]:
    """A row for each noise and a column for each algorithm, with uniform SGD in every panel."""
    algorithms = points["curve"].map({name: key[0] for key, name in NAMES.items()})
    shown = [name for name in ("sgd-q", "sgda-q") if (algorithms == name).any()] or ["uniform"]
    return [
        [
            _Panel(
                ", ".join(filter(None, (NAMES[algorithm, "standard"], title))),
                rows[algorithms[rows.index].isin([algorithm, "uniform"])],
            )
            for algorithm in shown
        ]
        for title, rows in _by_noise(points, "clean scores", "noisy scores")
    ]


def _draw_panel(axes: Axes, panel: _Panel, looks: dict[str, tuple]) -> dict[str, Any]:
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


def _scale_errors(row: Sequence[Axes], points: Any) -> None:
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


def _scale_items(axes: Any, n: Any) -> None:
    if n.max() > _WIDE_RANGE * n.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def _legend_columns(names: list[str]) -> int:
    widths = [len(name) + _HANDLE_WIDTH for name in names]
    return len(names) if sum(widths) <= _LEGEND_WIDTH else max(_LEGEND_WIDTH // max(widths), 1)


def _note(curves: Curves) -> str:
    trials = curves.points["trials"]
    least, most = trials[trials > 0].agg(["min", "max"])
    count = most if least == most else f"{least} to {most}"
    note = "One trial each" if most == 1 else f"Mean and standard error of {count} trials"
    return f"{note}; failed runs left out: {curves.failed}" if curves.failed else note
