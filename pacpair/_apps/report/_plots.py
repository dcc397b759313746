"""The reports' plots, each as SVG in which users' names stay text."""

import functools
import io
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pacpair._apps.ratings import cross_entropy
from pacpair._apps.report._effects import Effect
from pacpair._apps.tables import Mask, Numbers, printable, shortened
from pacpair._core.style import BLUE, GREY, RED, styled

Data = ParamSpec("Data")

_WIDTH, _ROW_HEIGHT = 8.4, 0.2  # inches

# Text stays text: $ opens no formula, and the browser supplies the glyphs of every script.
_SETTINGS: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "pacpair"}
_PANEL = (_WIDTH / 2, 2.7)
_LONGEST_NAME = 40
_ROC_STEPS = 10_000  # thresholds, evenly spaced from a chance of 1 down to 0
_CHANCES = LinearSegmentedColormap.from_list("chances", [RED, "white", BLUE])


def _as_svg(draw: Callable[[Any], None], size: tuple[float, float], **grid: Any) -> str:
    """What `draw` puts on the axes, or on the array of them that `subplots(**grid)` gives."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings(), styled(size) as canvas:
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|constrained")
        draw(canvas.subplots(**grid))
        canvas.savefig(stream := io.StringIO(), format="svg", metadata={"Date": None})
    return stream.getvalue()


def _panel(draw: Callable[Concatenate[Axes, Data], None]) -> Callable[Data, str]:
    """A function that draws on axes, as one that returns a half-width plot."""

    @functools.wraps(draw)
    def plot(*args: Data.args, **kwargs: Data.kwargs) -> str:
        return _as_svg(lambda axes: draw(axes, *args, **kwargs), _PANEL)

    return plot


def _labels(names: Iterable[str], length: int) -> list[str]:
    return [shortened(printable(name), length) for name in names]


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label a plot that has one row for each name, the first at the top."""
    axes.set_yticks(range(len(names)), _labels(names, _LONGEST_NAME))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)


def _mark_dates(axes: Axes, most: int | None = None) -> None:
    """Put round dates along the x axis."""
    locator = AutoDateLocator() if most is None else AutoDateLocator(minticks=2, maxticks=most)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


# Models and audits


@_panel
def trust(axes: Axes, margins: Float[np.ndarray, " pairs"], nu: float) -> None:
    """Where the pairs lie, and where q ∝ exp(-ln(1 + exp(-margin))/nu) puts its weight."""
    losses = cross_entropy(margins, 1.0)
    q = np.exp((losses.min() - losses) / nu)
    shown = margins.clip(*np.quantile(margins, [0.002, 0.998]))
    edges = np.histogram_bin_edges(shown, 40)
    shares = [np.histogram(shown, edges, weights=w / w.sum())[0] for w in (np.ones_like(q), q)]
    axes.stairs(shares[0], edges, fill=True, color=GREY, alpha=0.3, label="all pairs alike")
    axes.stairs(shares[1], edges, color=BLUE, linewidth=1.4, label=f"q at nu = {nu:g}")
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.set(xlabel="margin (below 0, the model disagrees with the label)", ylabel="share of pairs")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.margins(y=0.25)
    axes.legend(ncols=2, loc="upper left")


def forecasts(chances: Numbers, outcomes: Mask, *, is_binary: bool) -> dict[str, str]:
    """The ROC curve of two outcomes, and the calibration curve, under their captions."""
    if not len(chances):
        return {}
    caption = "Calibration: on the line, a chance comes true as often as it says."
    plots = {f"{caption} Each point is a tenth of the rows.": _calibration(chances, outcomes)}
    if is_binary and outcomes.any() and not outcomes.all():
        plots = {"The ROC curve. Guessing gives the diagonal.": _roc(chances, outcomes)} | plots
    return plots


@_panel
def _roc(axes: Axes, chances: Numbers, outcomes: Mask) -> None:
    steps = np.rint((1 - chances) * _ROC_STEPS).astype(int) + 1  # step 0 is the origin
    false, true = (np.bincount(steps, side).cumsum() for side in (1 - outcomes, outcomes))
    axes.plot(false / false[-1], true / true[-1], color=BLUE)
    _as_unit_square(axes, "false positives", "true positives")


@_panel
def _calibration(axes: Axes, chances: Numbers, outcomes: Mask) -> None:
    edges = np.quantile(chances, np.arange(1, 10) / 10)
    bins = pd.DataFrame({"said": chances, "true": outcomes}).groupby(edges.searchsorted(chances))
    axes.plot(*np.array(bins.mean(), float).T, "o", color=BLUE)
    _as_unit_square(axes, "the chance that was given", "how often it came true")


def _as_unit_square(axes: Axes, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6, zorder=0)
    axes.set(xlabel=across, ylabel=up)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def importances(effects: Sequence[Effect]) -> str:
    def colour(effect: Effect) -> str:
        """Wiggles within a tenth of the whole change do not count."""
        steps = np.diff(effect.scores)
        if abs(steps.sum()) < 0.8 * abs(steps).sum() or not steps.any():
            return GREY
        return BLUE if steps.sum() > 0 else RED

    def draw(axes: Axes) -> None:
        sizes = [effect.importance for effect in effects]
        axes.barh(range(len(effects)), sizes, color=[*map(colour, effects)])
        _name_rows(axes, [effect.name for effect in effects])
        axes.set_xlabel("typical change in a pair's margin")

    return _as_svg(draw, (_WIDTH, 0.8 + _ROW_HEIGHT * len(effects)))


def curves(effects: Sequence[Effect]) -> str:
    """Each feature's partial dependence, on one scale of scores."""
    columns = min(len(effects), 3)
    rows = math.ceil(len(effects) / columns)
    names = _labels((effect.name for effect in effects), 30)

    def draw(panels: np.ndarray) -> None:
        for axes, effect, name in zip(panels.flat, effects, names, strict=False):
            axes.axhline(0, color=GREY, linewidth=0.6)
            axes.plot(effect.values, effect.scores, "o-", color=BLUE, markersize=3)
            axes.set_xlabel(name)
            if effect.values.dtype.kind == "M":
                _mark_dates(axes, most=5)
            else:
                axes.xaxis.set_major_locator(MaxNLocator(4))
        for axes in panels[:, 0]:
            axes.set_ylabel("change in score")
        for axes in panels.flat[len(effects) :]:
            axes.remove()

    return _as_svg(
        draw, (_WIDTH, 2.0 * rows), nrows=rows, ncols=columns, sharey=True, squeeze=False
    )


# Leaderboards


def intervals(ratings: pd.DataFrame, unit: str) -> str:
    """Provisional items are grey. An interval without ends spans the plot."""

    def draw(axes: Axes) -> None:
        rows, values = np.arange(len(ratings)), ratings[["rating", "lower", "upper"]].to_numpy()
        finite = values[np.isfinite(values)]
        rating, lower, upper = values.clip(finite.min(), finite.max()).T
        colours = np.where(ratings["provisional"], GREY, BLUE).tolist()
        axes.hlines(rows, lower, upper, colors=colours, alpha=0.45, linewidth=3)
        axes.scatter(rating, rows, 16, colours)
        _name_rows(axes, list(ratings["name"]))
        axes.set_xlabel(f"rating ({unit})")

    return _as_svg(draw, (_WIDTH, 0.8 + _ROW_HEIGHT * len(ratings)))


def matrix(chances: pd.DataFrame) -> str:
    """A letter beside each row's name heads its column."""
    count = len(chances)

    def draw(axes: Axes) -> None:
        values = np.where(np.eye(count), np.nan, chances)
        edges = np.arange(count + 1) - 0.5
        axes.pcolormesh(edges, edges, values, cmap=_CHANCES, vmin=-0.25, vmax=1.25)
        for a, b in np.argwhere(~np.isnan(values)):
            percent = round(100 * values.item(a, b))
            text = {0: "<1", 100: ">99"}.get(percent, str(percent))
            axes.text(b, a, text, ha="center", va="center", fontsize=7.5, in_layout=False)
        letters = [chr(ord("A") + k) for k in range(count)]
        names = _labels(chances.index, 18)
        axes.set_yticks(range(count), [f"{n} · {k}" for n, k in zip(names, letters, strict=True)])
        axes.set_xticks(range(count), letters)
        axes.tick_params(length=0, labelsize=8, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        axes.invert_yaxis()

    return _as_svg(draw, (_WIDTH / 2, 0.5 + 0.26 * count))


def history(over_time: pd.DataFrame, names: list[str], unit: str) -> str:
    def draw(axes: Axes) -> None:
        paths = (over_time.loc[over_time["name"] == name] for name in names)
        lines = [axes.plot(path["time"], path["rating"], ".-")[0] for path in paths]
        # Labels are set afterwards, since a legend drops those that start with an underscore.
        legend = axes.legend(lines, ["name"] * len(lines), loc="upper left", bbox_to_anchor=(1, 1))
        for text, label in zip(legend.get_texts(), _labels(names, 30), strict=True):
            text.set_text(label)
        if not pd.api.types.is_numeric_dtype(over_time["time"]):
            _mark_dates(axes)
        axes.set_ylabel(f"rating ({unit})")

    return _as_svg(draw, (_WIDTH, 3.0))
