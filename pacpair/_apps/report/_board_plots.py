"""The plots of a leaderboard's report, each as SVG."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pacpair._apps.report._svg import ROW_HEIGHT, WIDTH, as_svg, labels, name_rows, panel
from pacpair._core.style import BLUE, GREY, RED

_CHANCES = LinearSegmentedColormap.from_list("chances", [RED, "white", BLUE])


def intervals(ratings: pd.DataFrame, unit: str) -> str:
    """Provisional items are grey. An interval without ends spans the plot."""

    def draw(axes: Axes) -> None:
        rows, values = np.arange(len(ratings)), ratings[["rating", "lower", "upper"]].to_numpy()
        finite = values[np.isfinite(values)]
        rating, lower, upper = values.clip(finite.min(), finite.max()).T
        colours = np.where(ratings["provisional"], GREY, BLUE).tolist()
        axes.hlines(rows, lower, upper, colors=colours, alpha=0.45, linewidth=3)
        axes.scatter(rating, rows, 16, colours)
        name_rows(axes, list(ratings["name"]))
        axes.set_xlabel(f"rating ({unit})")

    return as_svg(draw, (WIDTH, 0.8 + ROW_HEIGHT * len(ratings)))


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
        names = labels(chances.index, 18)
        axes.set_yticks(range(count), [f"{n} · {k}" for n, k in zip(names, letters, strict=True)])
        axes.set_xticks(range(count), letters)
        axes.tick_params(length=0, labelsize=8, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        axes.invert_yaxis()

    return as_svg(draw, (WIDTH / 2, 0.5 + 0.26 * count))


@panel
def calibration(axes: Axes, bins: pd.DataFrame) -> None:
    ends = [0.5, bins.to_numpy().max(initial=0.6)]
    axes.plot(ends, ends, color=GREY, linewidth=0.8)
    axes.plot(bins["expected"], bins["observed"], "o", color=BLUE)
    axes.set(xlabel="the favourite's expected score", ylabel="its score in the votes")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def history(over_time: pd.DataFrame, names: list[str], unit: str) -> str:
    def draw(axes: Axes) -> None:
        paths = (over_time.loc[over_time["name"] == name] for name in names)
        lines = [axes.plot(path["time"], path["rating"], ".-")[0] for path in paths]
        # Labels are set afterwards, since a legend drops those that start with an underscore.
        legend = axes.legend(lines, ["name"] * len(lines), loc="upper left", bbox_to_anchor=(1, 1))
        for text, label in zip(legend.get_texts(), labels(names, 30), strict=True):
            text.set_text(label)
        if not pd.api.types.is_numeric_dtype(over_time["time"]):
            axes.xaxis.set_major_locator(locator := AutoDateLocator())
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.set_ylabel(f"rating ({unit})")

    return as_svg(draw, (WIDTH, 3.0))
