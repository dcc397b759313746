"""A result's means and standard errors: along one axis, by another, in panels for the rest."""

import itertools
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes as Panel
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from pacpair._core.style import GREY, styled
from pacpair.sweeps._means import Mean, Result

_MOST_PANELS, _MOST_COLUMNS, _MOST_LINES = 24, 4, 18
_MOST_TICKS = 10  # at the axis's own values, where each point also gets a marker
_CHARACTERS = 30  # that fit across a panel


def plot(
    result: Result, x: str | None, by: str | None, at: Mapping[str, object], skip_failed: bool
) -> Figure:
    for axis, value in at.items():
        result = result.take(axis, [result.place(axis, value)])
    x, by, rest = _roles(result, x, by)
    if _is_numeric(result.axes[x]):
        result = result.take(x, np.argsort(result.axes[x]).tolist())
    titles = [", ".join(each) for each in itertools.product(*(_names(result, a) for a in rest))]
    lines = list(map(_text, result.axes[by])) if by else [""]
    if len(titles) > _MOST_PANELS or len(lines) > _MOST_LINES:
        raise ValueError(
            f"that would take {len(titles)} panels of {len(lines)} lines; hold some axes with "
            "at={axis: value}, or choose another x or by"
        )
    held = [axis for axis in result.axes if axis not in (x, by, *rest)]
    whole = result.ordered([*held, *rest, *([by] if by else []), x]).mean(skip_failed)
    means = Mean(*(each.reshape(len(titles), len(lines), -1) for each in whole))

    across = len(result.axes[rest[-1]]) if rest else 1
    columns = math.ceil(across / math.ceil(across / _MOST_COLUMNS))
    rows = math.ceil(len(titles) / columns)
    legend_width = 0.06 * max(*map(len, lines), 20 * means.failed.any())
    with styled((2.6 * columns + 1.4 + legend_width, 2.3 * rows + 0.7)) as figure:
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        styles = _styles(result.axes[by] if by else np.zeros(1))
        for number, title in enumerate(titles):
            panel, mean = panels[number], Mean(*(each[number] for each in means))
            _draw(panel, result.axes[x], mean, styles)
            panel.set_title(textwrap.fill(title, _CHARACTERS))
            panel.set(xlabel=x if number >= len(titles) - columns else "")
            panel.set(ylabel=result.name if number % columns == 0 else "")
        for panel in panels[len(titles) :]:
            panel.remove()
        keys = [Line2D([], [], label=n, **s) for n, s in zip(lines, styles, strict=True) if n]
        if means.failed.any():
            label = "failed runs left out" if skip_failed else "a run failed"
            keys.append(Line2D([], [], color=GREY, marker="x", linestyle="", label=label))
        if keys:
            figure.legend(handles=keys, title=by, alignment="left", loc="outside right center")
        fixed = [_names(result, axis)[0] for axis in held]
        figure.suptitle("; ".join([*fixed, _caption(means)]), fontsize=8, color=GREY)
    return figure


def _roles(result: Result, x: str | None, by: str | None) -> tuple[str, str | None, list[str]]:
    """The axes that get the horizontal, the lines and the panels."""
    for axis in filter(None, (x, by)):
        result.dimension(axis)
    free = [axis for axis, values in result.axes.items() if len(values) > 1 and axis not in (x, by)]
    if x is None:
        numeric = [axis for axis in free if _is_numeric(result.axes[axis])]
        if not free:
            raise ValueError(f"{result.name!r} has no axis left to draw along; give x")
        free.remove(x := (numeric or free)[-1])
    if x == by:
        raise ValueError(f"x and by must be different axes; both are {x!r}")
    if by is None and free:
        by = free.pop(0)
    return x, by, free


def _draw(panel: Panel, axis: np.ndarray, means: Mean, styles: list[dict[str, Any]]) -> None:
    positions = _lay_out(panel, axis)
    for number, style in enumerate(styles):
        mean, error, _, failed = (each[number] for each in means)
        color, low, high = style["color"], mean - error, mean + error
        offset = (number + 0.5) / len(styles) - 0.5  # so that one line's marks hide no other's
        if not _is_numeric(axis):  # labels have no order, so no line joins them
            places = positions + 0.5 * offset
            panel.errorbar(places, mean, error, fmt="o", color=color)
        else:
            places = positions
            # A band or a line shows nothing of a point that has no neighbour.
            is_drawn = np.pad(np.isfinite(mean), 1)
            is_marked = ~(is_drawn[:-2] | is_drawn[2:])
            panel.vlines(places[is_marked], low[is_marked], high[is_marked], color)
            is_marked |= len(axis) <= _MOST_TICKS
            panel.plot(places, mean, marker="o", markevery=is_marked.tolist(), **style)
            panel.fill_between(places, low, high, color=color, alpha=0.2, linewidth=0)
        if failed.any():
            # On the axis itself, where a cross cannot be taken for a value.
            shift = 8 * offset * _is_numeric(axis)
            where = offset_copy(
                panel.get_xaxis_transform(), panel.figure.figure, shift, 0, "points"
            )
            cross = {"color": color, "transform": where, "clip_on": False, "markersize": 6}
            panel.plot(places[failed > 0], 0 * places[failed > 0], "x", zorder=3, **cross)
    # Points that are all missing still keep their places.
    panel.update_datalim(np.stack([positions, positions], axis=1), updatey=False)
    panel.autoscale_view()


def _lay_out(panel: Panel, axis: np.ndarray) -> Float[np.ndarray, " values"]:
    """Scale the horizontal to an axis's values, and give their positions."""
    texts = list(map(_text, axis))
    share = (1 + max(map(len, texts))) / _CHARACTERS  # of the panel, for one tick's text
    if not (_is_numeric(axis) and np.isfinite(axis).all()):
        positions = np.arange(len(axis), dtype=float)
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if share * len(axis) > 1 else {}
        panel.set_xticks(positions, texts, **slant)
        return positions
    positions = axis.astype(float)
    is_logarithmic = positions[0] > 0 and _unevenness(np.log(positions)) < _unevenness(positions)
    if is_logarithmic:
        panel.set_xscale("log")
    gaps = np.diff(np.log(positions) if is_logarithmic else positions)
    if len(axis) <= _MOST_TICKS and np.all(gaps >= share * gaps.sum()):
        panel.set_xticks(positions, texts)
        panel.set_xticks([], minor=True)
    elif axis.dtype.kind in "iu" and not is_logarithmic:
        panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return positions


def _unevenness(ascending: Float[np.ndarray, " values"]) -> float:
    """The widest gap's share of the range."""
    return round(np.diff(ascending).max(initial=0) / (np.ptp(ascending) or 1), 9)


def _styles(axis: np.ndarray) -> list[dict[str, Any]]:
    colors = matplotlib.rcParams["axes.prop_cycle"].by_key()["color"]
    if _is_numeric(axis) and len(axis) > len(colors):
        shades = 0.9 * axis.argsort().argsort() / (len(axis) - 1)
        return [{"color": matplotlib.colormaps["viridis"](shade)} for shade in shades]
    styles = itertools.product(["-", "--", ":"], colors)
    return [{"linestyle": line, "color": color} for line, color in styles][: len(axis)]


def _caption(means: Mean) -> str:
    seeds = means.seeds[np.isfinite(means.value)]
    if seeds.size == 0:
        return "no point has a mean"
    fewest, most = seeds.min(), seeds.max()
    count = most if fewest == most else f"{fewest} to {most}"
    return "one seed" if most == 1 else f"mean ± standard error of {count} seeds"


def _names(result: Result, axis: str) -> list[str]:
    return [f"{axis} = {_text(value)}" for value in result.axes[axis]]


def _text(value: np.generic) -> str:
    return f"{value:.4g}".replace("inf", "∞") if value.dtype.kind == "f" else str(value)


def _is_numeric(axis: np.ndarray) -> bool:
    return axis.dtype.kind in "iuf"
