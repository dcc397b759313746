"""The reports' plots, each as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pacpair._apps.report._effects import Effect
from pacpair._apps.report._svg import ROW_HEIGHT, WIDTH, as_svg, labels, name_rows, panel
from pacpair._core.style import BLUE, GREY, RED

_ROC_STEPS = 10_000  # thresholds, evenly spaced from a chance of 1 down to 0


@panel
def validation(axes: Axes, best: pd.Series, chosen: float, measure: str) -> None:
    """`best` is the validation score of each nu, in falling order of nu."""
    places = np.arange(len(best))
    axes.plot(places, best, "o-", color=GREY)
    point = (list(best.index).index(chosen), float(best.loc[chosen]))
    axes.plot(*point, "o", color=BLUE, markersize=9)
    axes.annotate("chosen", point, (0, 9), textcoords="offset points", ha="center", color=BLUE)
    axes.set_xticks(places, ["uniform" if nu == np.inf else f"{nu:g}" for nu in best.index])
    axes.set(xlabel="nu (lower distrusts more)", ylabel=measure)
    axes.ticklabel_format(axis="y", useOffset=False)
    padding = max((best.max() - best.min()) / 4, 0.01)  # so that noise looks like noise
    axes.set_ylim(best.min() - padding, best.max() + padding)
    axes.margins(x=0.1)


@panel
def training(axes: Axes, history: Mapping[str, Any], nu: float) -> None:
    epochs = 1 + np.arange(len(history["risk"]))
    axes.plot(epochs, history["risk"], color=GREY, label="all pairs alike")
    if nu < np.inf:
        axes.plot(epochs, history["q_risk"], color=BLUE, label="weighted by q")
    axes.set(xlabel="epoch", ylabel="training loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


@panel
def trust(axes: Axes, margins: Float[np.ndarray, " pairs"], nu: float) -> None:
    """Where the pairs lie, and where q ∝ exp(-ln(1 + exp(-margin))/nu) puts its weight."""
    losses = np.logaddexp(0, -margins)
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


def forecasts(chances: np.ndarray, outcomes: np.ndarray, *, is_binary: bool) -> dict[str, str]:
    """The ROC curve of two outcomes, and the calibration curve, under their captions."""
    if not len(chances):
        return {}
    caption = "Calibration: on the line, a chance comes true as often as it says."
    plots = {f"{caption} Each point is a tenth of the rows.": _calibration(chances, outcomes)}
    if is_binary and outcomes.any() and not outcomes.all():
        plots = {"The ROC curve. Guessing gives the diagonal.": _roc(chances, outcomes)} | plots
    return plots


@panel
def _roc(axes: Axes, chances: np.ndarray, outcomes: np.ndarray) -> None:
    steps = np.rint((1 - chances) * _ROC_STEPS).astype(int) + 1  # step 0 is the origin
    false, true = (np.bincount(steps, side).cumsum() for side in (1 - outcomes, outcomes))
    axes.plot(false / false[-1], true / true[-1], color=BLUE)
    _as_unit_square(axes, "false positives", "true positives")


@panel
def _calibration(axes: Axes, chances: np.ndarray, outcomes: np.ndarray) -> None:
    edges = np.quantile(chances, np.arange(1, 10) / 10)
    bins: Any = pd.DataFrame({"said": chances, "true": outcomes}).groupby(
        edges.searchsorted(chances)
    )
    axes.plot(*bins.mean().to_numpy(float).T, "o", color=BLUE)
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
        name_rows(axes, [effect.name for effect in effects])
        axes.set_xlabel("typical change in a pair's margin")

    return as_svg(draw, (WIDTH, 0.8 + ROW_HEIGHT * len(effects)))


def curves(effects: Sequence[Effect]) -> str:
    """Each feature's partial dependence, on one scale of scores."""
    columns = min(len(effects), 3)
    rows = math.ceil(len(effects) / columns)
    names = labels((effect.name for effect in effects), 30)

    def draw(panels: np.ndarray) -> None:
        for axes, effect, name in zip(panels.flat, effects, names, strict=False):
            axes.axhline(0, color=GREY, linewidth=0.6)
            axes.plot(effect.values, effect.scores, "o-", color=BLUE, markersize=3)
            axes.set_xlabel(name)
            axes.xaxis.set_major_locator(MaxNLocator(4))
        for axes in panels[:, 0]:
            axes.set_ylabel("change in score")
        for axes in panels.flat[len(effects) :]:
            axes.remove()

    return as_svg(draw, (WIDTH, 2.0 * rows), nrows=rows, ncols=columns, sharey=True, squeeze=False)
