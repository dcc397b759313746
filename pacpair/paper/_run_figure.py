"""Figures 1 and 2, for any run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pacpair._core.checks import require_finite, require_shape
from pacpair._core.style import BLUE, GREY, ORANGE, RED, styled
from pacpair.pairs import Pairs
from pacpair.paper._projection import Projection, project
from pacpair.paper._run_table import RunTable, read_run
from pacpair.training import Run

_PAIRS_SHOWN = 20
_MANY_POINTS = 10_000  # beyond this a PDF holds them as an image, or it would be slow to open


def plot_run(
    run: Run,
    pairs: Pairs,
    *,
    scores: Float[ArrayLike, " items"] | Sequence[float] | None = None,
    true_weights: Float[ArrayLike, " features"] | Sequence[float] | None = None,
    title: str | None = None,
) -> Figure:
    """Figures 1 and 2: the items, q against the margin, and the pairs of lowest and highest q.

    A `Linear` model's w is drawn too. Items of more than two features are projected on a plane
    that holds w and `true_weights`, or else on their principal axes. Padding is left out.

    Args:
        run: one finished run, of any model, whose sampler had a table.
        pairs: the pairs that it was trained on.
        scores: what colours each item; by default the model's score.
        true_weights: a direction to draw beside the learned one.
        title: plain text above the panels.
    """
    table = read_run(run, pairs)
    scores = _read_vector("scores", scores, len(table.x), "item")
    true = _read_vector("true_weights", true_weights, table.x.shape[1], "feature")
    shown = np.unique(table.indices)
    plane = project(table.x[shown], table.outputs[shown], table.weights, true)
    meaning = "Learned score" if scores is None else "Preference score"
    if scores is None and table.outputs.shape[1] == 1:
        scores = table.outputs[:, 0]
    colours = GREY if scores is None else scores[shown]

    with styled((7.4, 6.8)) as canvas:
        if title:
            canvas.suptitle(title, parse_math=False)
        (items, margins), (lowest, highest) = canvas.subplots(2, 2)
        for axes in (items, lowest, highest):
            points = axes.scatter(*plane.points.T, c=colours, s=22, linewidths=0, zorder=3)
            _draw_directions(axes, plane, with_true=axes is items)
        if scores is not None:
            canvas.colorbar(points, ax=[margins, highest], label=meaning, shrink=0.5)
        items.set_title(
            "(a) Items" if plane.learned is None else "(a) Items and the learned direction"
        )
        if (entries := items.get_legend_handles_labels())[0]:
            canvas.legend(*entries, loc="outside lower center", ncols=3)

        _draw_margins(margins, table)
        by_q = _distinct_by_q(table)
        for axes, chosen, heading, colour in (
            (lowest, by_q[:_PAIRS_SHOWN], "(c) The {} pairs of lowest $q$", ORANGE),
            (highest, by_q[-_PAIRS_SHOWN:], "(d) The {} pairs of highest $q$", BLUE),
        ):
            _draw_pairs(axes, plane.points[np.searchsorted(shown, chosen)], colour)
            axes.set_title(heading.format(len(chosen)))
    return canvas


def _read_vector(name: str, values: Any, length: int, unit: str) -> np.ndarray | None:
    if values is None:
        return None
    values = np.asarray(values, float)
    require_shape(name, values, length, unit)
    require_finite(name, values)
    return values


def _distinct_by_q(table: RunTable) -> np.ndarray:
    """A pair may be listed more than once, and float32 ties q at wide margins."""
    rows = np.column_stack([table.indices, table.targets])
    distinct = np.unique(rows, axis=0, return_index=True)[1]
    return table.indices[distinct[np.lexsort((table.margins[distinct], table.q[distinct]))]]


def _draw_directions(axes: Axes, plane: Projection, *, with_true: bool) -> None:
    axes.set(xlabel=plane.names[0], ylabel=plane.names[1])
    if plane.learned is None and plane.true is None:
        axes.set_box_aspect(1)
        return
    low, high = plane.points.min(axis=0), plane.points.max(axis=0)
    # Seen from a distant origin, the items would be one dot.
    is_central = np.maximum(low, -high).max() <= (high - low).max()
    centre = np.zeros(2) if is_central else (low + high) / 2
    reach = 1.1 * np.abs(plane.points - centre).max() or 1.0
    if plane.learned is not None:
        unit = plane.learned / np.linalg.norm(plane.learned)
        (x, y), (dx, dy) = centre, 0.6 * reach * unit
        axes.arrow(x, y, dx, dy, color=RED, width=0.012 * reach, zorder=4, label="Learned $w$")
        label = r"$w^\top x=0$" if is_central else "Equal scores"
        axes.axline((x, y), (x - dy, y + dx), color="black", ls="--", lw=1, label=label)
    if with_true and plane.true is not None:
        end = centre + 2 * reach * plane.true / np.linalg.norm(plane.true)
        axes.plot(*np.column_stack([centre, end]), color=GREY, ls=":", label="True direction")
    xlim, ylim = ((middle - reach, middle + reach) for middle in centre)
    axes.set(xlim=xlim, ylim=ylim, aspect="equal")


def _draw_margins(axes: Axes, table: RunTable) -> None:
    margins, q, is_tie = table.margins, table.q, table.targets == 0.5
    kinds = [
        ((margins > 0) & ~is_tie, BLUE, "In order"),
        ((margins <= 0) & ~is_tie, RED, "Misranked"),
    ]
    if is_tie.any():
        kinds.append((is_tie, GREY, "Tied"))
    for chosen, colour, label in kinds:
        label = f"{label} ({chosen.sum()})"
        dots = axes.scatter(margins[chosen], q[chosen], s=9, color=colour, lw=0, label=label)
        dots.set_rasterized(len(q) > _MANY_POINTS)
    axes.axhline(1 / len(q), color=GREY, ls="--", lw=1, label="Uniform")
    axes.ticklabel_format(axis="y", style="sci", scilimits=(0, 0), useMathText=True)
    if table.weights is None:
        axes.set_xlabel("Margin, in favour of the target")
    else:
        axes.set_xlabel(r"Margin $w^\top(x_i-x_j)$, with $i$ preferred")
    axes.set_ylabel("$q(i,j)$")
    is_flat = q.min() > 0.9 * q.max()  # and would then hug the top
    axes.set_ylim(0, 1.2 * q.max() if is_flat else None)
    axes.set_box_aspect(1)
    axes.set_title("(b) $q$ against the margin")
    # The legend takes the corner that the widest margins leave free.
    axes.legend(loc="lower right" if q[margins.argmax()] > q.max() / 3 else "upper right")


def _draw_pairs(axes: Axes, ends: Float[np.ndarray, "pairs members 2"], colour: str) -> None:
    if ends.shape[1] == 3:  # a triplet's anchor goes between the other two
        ends = ends[:, [1, 0, 2]]
    axes.add_collection(LineCollection(list(ends), colors=colour, linewidths=1, alpha=0.8))
