"""What Figures 1 and 2 show of a run: its pairs with their margins and q, and its items."""

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pacpair._core.types import Model
from pacpair.adversary import Adversary
from pacpair.losses import MarginLoss
from pacpair.models import Linear, margin
from pacpair.pairs import Example, Listed, Pairs
from pacpair.paper._task import Plane
from pacpair.training import Run

_BLOCK = 4096  # pairs whose features are held at once
_OTHER_PAIRS = (
    "pass the pairs that the run was trained on. Those of paper.trial(key, ...) are "
    "paper.task(jax.random.split(key)[0], ...)[0]"
)


class RunTable(NamedTuple):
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


def read_run(run: Run, pairs: Pairs) -> RunTable:
    _require_table(run, pairs)
    table = pairs.table()
    x, indices = _matrix(table.items), _matrix(table.indices.items)
    if type(run.model) in (Linear, Plane):  # in NumPy, which spares a compilation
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
    return RunTable(x, outputs, weights, indices, targets, margins, q)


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
