"""The paper's three figures."""

from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullFormatter

from pacpair.paper._task import TRUE_WEIGHTS, Task
from pacpair.report._style import BLUE, GREEN, GREY, ORANGE, RED, figure
from pacpair.training import Run

_FORMATS = ("png", "pdf")
_PAIRS_SHOWN = 20

_CURVES = {
    ("uniform", "standard"): ("Uniform SGD", GREY, "s", "--"),
    ("sgd-q", "standard"): ("SGD-Q", BLUE, "o", "-"),
    ("sgda-q", "standard"): ("SGDA-Q", RED, "o", "-"),
    ("sgda-q", "weight_attack"): ("SGDA-Q, weights attacked", ORANGE, "^", ":"),
    ("sgda-q", "input_attack"): ("SGDA-Q, inputs attacked", GREEN, "v", "-."),
}


def draw_run(stem: Path, title: str, task: Task, n: int, run: Run) -> None:
    """Figure 1 or 2: the learned direction, q against the margin, and the extremes of q."""
    x = np.stack(task.pairs.items, axis=1)[:n]
    indices = np.stack(task.pairs.indices.items, axis=1)
    w, q = np.array(run.model.weights), np.asarray(run.q)
    margin = (x[indices[:, 0]] - x[indices[:, 1]]) @ w
    # A pair may be listed more than once, and float32 ties q at wide margins.
    distinct = np.unique(indices, axis=0, return_index=True)[1]
    by_q = distinct[np.lexsort((margin[distinct], q[distinct]))]

    with figure(stem, size=(7.4, 6.8), formats=_FORMATS) as canvas:
        canvas.suptitle(title)
        (items, margins), (lowest, highest) = canvas.subplots(2, 2)
        for axes in (items, lowest, highest):
            points = axes.scatter(*x.T, c=task.scores[:n], s=22, linewidths=0, zorder=3)
            _draw_direction(axes, w, reach=1.1 * np.abs(x).max())
        canvas.colorbar(points, ax=[margins, highest], label="Preference score", shrink=0.5)
        items.set_title("(a) Items and the learned direction")
        items.plot(*np.outer(TRUE_WEIGHTS, [0, 9]), color=GREY, ls=":", label="True direction")
        canvas.legend(*items.get_legend_handles_labels(), loc="outside lower center", ncols=3)

        _draw_margins(margins, margin, q)
        _draw_pairs(lowest, x, indices[by_q[:_PAIRS_SHOWN]], "(c)", "lowest", ORANGE)
        _draw_pairs(highest, x, indices[by_q[-_PAIRS_SHOWN:]], "(d)", "highest", BLUE)


def draw_learning_curves(stem: Path, curves: pd.DataFrame) -> None:
    """Figure 3, with uniform SGD in every panel for comparison."""
    with figure(stem, size=(7.4, 5.8), formats=_FORMATS) as canvas:
        grid = canvas.subplots(2, 2, sharex=True, sharey="row")
        handles = {}
        for noise, row in enumerate(grid):
            for axes, shown in zip(row, ("sgd-q", "sgda-q"), strict=True):
                axes.set_title(
                    f"{_CURVES[shown, 'standard'][0]}, {('clean', 'noisy')[noise]} scores"
                )
                for (algorithm, metric), (label, colour, marker, line) in _CURVES.items():
                    if algorithm in (shown, "uniform"):
                        keys = curves[["algorithm", "metric", "noise"]]
                        rows = curves[(keys == [algorithm, metric, noise]).all(axis=1)]
                        handles[label] = axes.errorbar(
                            rows["n"], rows["mean"], rows["stderr"],
                            color=colour, marker=marker, ls=line, capsize=2, elinewidth=0.8,
                        )  # fmt: skip
                _label_errors(axes)
            row[0].set_ylabel("Misranked test pairs")
        for axes in grid[1]:
            axes.set_xlabel("Training items $n$")
        canvas.legend(handles.values(), handles, loc="outside upper center", ncols=len(handles))
        trials = curves["trials"].iloc[0]
        canvas.supxlabel(f"Mean and standard error of {trials} trials", fontsize=8, color=GREY)


def _draw_direction(axes: Axes, w: Float[np.ndarray, "2"], reach: float) -> None:
    unit = w / np.linalg.norm(w)
    axes.arrow(
        0, 0, *(0.6 * reach * unit), color=RED, width=0.012 * reach, zorder=4, label="Learned $w$"
    )
    axes.axline((0, 0), (-unit[1], unit[0]), color="black", ls="--", lw=1, label=r"$w^\top x=0$")
    limits = (-reach, reach)
    axes.set(xlim=limits, ylim=limits, aspect="equal", xlabel="$x_1$", ylabel="$x_2$")


def _draw_margins(
    axes: Axes, margins: Float[np.ndarray, " pairs"], q: Float[np.ndarray, " pairs"]
) -> None:
    for chosen, colour, label in (
        (margins > 0, BLUE, "In order"),
        (margins <= 0, RED, "Misranked"),
    ):
        label = f"{label} ({chosen.sum()})"
        axes.scatter(margins[chosen], q[chosen], s=9, color=colour, linewidths=0, label=label)
    axes.axhline(1 / len(q), color=GREY, ls="--", lw=1, label="Uniform")
    axes.ticklabel_format(axis="y", style="sci", scilimits=(0, 0), useMathText=True)
    axes.set(xlabel=r"Margin $w^\top(x_i-x_j)$, with $i$ preferred", ylabel="$q(i,j)$")
    axes.set_ylim(bottom=0)
    axes.set_box_aspect(1)
    axes.set_title("(b) $q$ against the margin")
    axes.legend(loc="lower right")


def _draw_pairs(
    axes: Axes,
    x: Float[np.ndarray, "items 2"],
    indices: Int[np.ndarray, "pairs 2"],
    letter: str,
    extreme: str,
    colour: str,
) -> None:
    axes.add_collection(LineCollection(list(x[indices]), colors=colour, linewidths=1, alpha=0.8))
    axes.set_title(f"{letter} The {len(indices)} pairs of {extreme} $q$")


def _label_errors(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(axis="y", color="0.92")
