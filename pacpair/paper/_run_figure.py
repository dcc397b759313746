"""Figures 1 and 2, for any run."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pacpair._core.checks import require_finite, require_shape
from pacpair._core.style import BLUE, GREY, ORANGE, RED, styled
from pacpair._core.types import Model
from pacpair.adversary import Adversary
from pacpair.losses import MarginLoss
from pacpair.models import Linear, margin
from pacpair.pairs import Example, Listed, Pairs
from pacpair.training import Run

Direction = Float[np.ndarray, " features"]

_PAIRS_SHOWN = 20
_MANY_POINTS = 10_000  # beyond this a PDF holds them as an image, or it would be slow to open
_BLOCK = 4096  # pairs whose features are held at once
_OTHER_PAIRS = (
    "pass the pairs that the run was trained on. Those of paper.trial(key, ...) are "
    "paper.task(jax.random.split(key)[0], ...)[0]"
)


class _RunTable(NamedTuple):
    """A run's table on the host, without its padding.

    Attributes:
        x: each item's features, flattened.
        outputs: the model's score or embedding of each item.
        weights: w if the model is linear, else None.
        margins: positive where the model agrees with the target.
    """

    x: Float[np.ndarray, "items features"]
    outputs: Float[np.ndarray, "items outputs"]
    weights: Float[np.ndarray, " features"] | None
    indices: Int[np.ndarray, "pairs members"]
    targets: Float[np.ndarray, " pairs"]
    margins: Float[np.ndarray, " pairs"]
    q: Float[np.ndarray, " pairs"]


class _Projection(NamedTuple):
    """The items, the learned and true weights if they can be drawn, and the names of the axes."""

    points: Float[np.ndarray, "items 2"]
    learned: Direction | None
    true: Direction | None
    names: tuple[str, str]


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
    table = _read_run(run, pairs)
    scores = _read_vector("scores", scores, len(table.x), "item")
    true = _read_vector("true_weights", true_weights, table.x.shape[1], "feature")
    shown = np.unique(table.indices)
    plane = _project(table.x[shown], table.outputs[shown], table.weights, true)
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


def _read_run(run: Run, pairs: Pairs) -> _RunTable:
    _require_table(run, pairs)
    table = pairs.table()
    x, indices = _matrix(table.items), _matrix(table.indices.items)
    if type(run.model) is Linear:  # in NumPy, which spares a compilation
        weights = np.array(run.model.weights)
        if len(weights) != x.shape[1]:
            raise ValueError(f"the run has {len(weights)} features; {_OTHER_PAIRS}")
        scores = (x - x.mean(axis=0, dtype=float)) @ weights  # a large offset would cancel
        outputs, margins = (x @ weights)[:, None], scores[indices[:, 0]] - scores[indices[:, 1]]
    else:
        embedded, margins = jax.device_get(_evaluate(eqx.nn.inference_mode(run.model), table))
        weights, outputs = None, _matrix(embedded)

    prior = np.asarray(table.prior)
    indices, targets, margins, q, prior = (
        np.asarray(each)[prior > 0]
        for each in (indices, table.indices.target, margins, run.q, prior)
    )
    # Other pairs of the same shape would give a plausible, wrong figure; the risk tells them apart.
    if isinstance(run.trainer.loss, MarginLoss) and type(run.trainer.adversary) is Adversary:
        risk = prior @ np.asarray(run.trainer.loss(margins, targets))
        if not np.isclose(risk, run.risk, rtol=0.01, atol=1e-6):
            raise ValueError(
                f"the run's risk is {run.risk:.3g}, but {risk:.3g} on these pairs; {_OTHER_PAIRS}"
            )
    margins = np.where(targets < 0.5, -margins, margins)
    return _RunTable(x, outputs, weights, indices, targets, margins, q)


def _require_table(run: Run, pairs: Pairs) -> None:
    if not isinstance(run, Run):
        raise TypeError(f"run must be a Run, such as a trial's .run; got {type(run).__name__}")
    if not isinstance(pairs, Pairs):
        raise TypeError(f"pairs must be one source of pairs; got {type(pairs).__name__}")
    if np.ndim(run.status) > 0:
        raise ValueError(f"plot one run at a time; got runs of shape {np.shape(run.status)}")
    run.raise_if_failed()
    if run.q is None:
        raise ValueError("the run has no q to draw; train it with a sampler of method='table'")
    if len(run.q) != pairs.size:
        raise ValueError(f"the run has {len(run.q)} pairs, not {pairs.size}; {_OTHER_PAIRS}")


@eqx.filter_jit
def _evaluate(model: Model, table: Listed) -> tuple[PyTree, Float[Array, " pairs"]]:
    def one(pair: Example) -> Float[Array, ""]:
        items = (jax.tree.map(lambda leaf, i=i: leaf[i], table.items) for i in pair.items)
        return margin(model, pair._replace(items=tuple(items)))

    return jax.vmap(model)(table.items), jax.lax.map(one, table.indices, batch_size=_BLOCK)


def _matrix(tree: PyTree) -> np.ndarray:
    leaves = map(np.asarray, jax.tree.leaves(tree))
    return np.column_stack([leaf.reshape(len(leaf), -1) for leaf in leaves])


def _project(
    x: Float[np.ndarray, "items features"],
    outputs: Float[np.ndarray, "items outputs"],
    learned: Direction | None,
    true: Direction | None,
) -> _Projection:
    """Two features stay as they are, and a single one is drawn against the model's output.

    More are projected on a plane that holds both directions, so that their angle and every item's
    side of w·x = 0 are exact. The items' principal axes make up for a missing direction.
    """
    learned, true = (w if w is not None and w.any() else None for w in (learned, true))
    if x.shape[1] == 1:
        points = np.column_stack([x, outputs[:, 0]])
        return _Projection(points, None, None, ("$x$", "Model's output"))
    if x.shape[1] == 2:
        return _Projection(x, learned, true, ("$x_1$", "$x_2$"))

    given = [w for w in (learned, true) if w is not None]
    centred = x - x.mean(axis=0, dtype=float)
    if len(given) == 1:
        centred -= np.outer(centred @ given[0], given[0]) / (given[0] @ given[0])
    principal = np.linalg.svd(centred, full_matrices=False)[2][:2]
    basis, triangle = np.linalg.qr(np.column_stack([*given, *principal])[:, :2])
    basis *= np.where(np.diag(triangle) < 0, -1, 1)[None]  # QR may have reversed a direction
    if given:
        first = "the true direction" if learned is None else "$w$"
        names = (f"Along {first}", f"Across {first}")
    else:
        names = ("First principal axis", "Second principal axis")
    learned, true = (w if w is None else w @ basis for w in (learned, true))
    return _Projection(x @ basis, learned, true, names)


def _read_vector(
    name: str, values: ArrayLike | Sequence[float] | None, length: int, unit: str
) -> np.ndarray | None:
    if values is None:
        return None
    values = np.asarray(values, float)
    require_shape(name, values, length, unit)
    require_finite(name, values)
    return values


def _distinct_by_q(table: _RunTable) -> np.ndarray:
    """A pair may be listed more than once, and float32 ties q at wide margins."""
    rows = np.column_stack([table.indices, table.targets])
    distinct = np.unique(rows, axis=0, return_index=True)[1]
    return table.indices[distinct[np.lexsort((table.margins[distinct], table.q[distinct]))]]


def _draw_directions(axes: Axes, plane: _Projection, *, with_true: bool) -> None:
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


def _draw_margins(axes: Axes, table: _RunTable) -> None:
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
