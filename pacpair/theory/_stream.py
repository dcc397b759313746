"""Guarantees for an online learner: a bound from its own stream, and the rates of Kar's slides."""

import copy
import math
from typing import Literal, Self, cast, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree, Real

from pacpair._core.arrays import length
from pacpair._core.checks import (
    is_traced,
    require,
    require_non_negative,
    require_positive,
    require_shape,
)
from pacpair._core.types import Model
from pacpair.losses import MarginLoss
from pacpair.models import Bilinear, Linear, margins_against
from pacpair.online import Learner, State
from pacpair.pairs._inputs import read_arrays
from pacpair.theory._assumptions import (
    Checklist,
    check_convex_model,
    check_inputs,
    largest_margin,
    norm_of,
    radius_of,
)
from pacpair.theory._tally import Labels, Losses, StreamBound, Tally, equal_labels

Case = Literal["convex", "strongly convex", "realisable"]

_BLOCKS_AT_ONCE = 64


class CertifiedStream:
    """A `Learner` and its state, with a bound that needs no held-out data.

    Each block of 8 items first tests a recent copy of `state.average`, and then trains. The bound
    is on the mean risk of the copies, one for each block, and **not on the last model**.

    Args:
        state: from `learner.init`, or from a stream so far. Only later items count.
        input_norm: the largest norm that any item could have. Without it the risk is the chance
            of a margin of the wrong sign, for any model. With it the risk is the learner's own
            loss, which must be convex, for `Linear` or `Bilinear` in a `Ball`. The bound then
            holds for one model too: the mean of the copies.

    Attributes:
        state: the learner's, just as `learner.feed` would have left it.

    >>> from pacpair import online
    >>> x = np.random.default_rng(0).normal(size=(4000, 2))
    >>> learner = Learner(buffer=online.RSx(20), step_size=online.InverseSqrt(0.3))
    >>> stream = CertifiedStream(learner, learner.init(jax.random.key(0), Linear(2), x[0]))
    >>> stream.feed(x, x[:, 0] > 0).bound().bound < 0.06
    True
    """

    state: State

    def __init__(self, learner: Learner, state: State, *, input_norm: float | None = None) -> None:
        self.state = state
        self._learner, self._input_norm = learner, input_norm
        self._loss_range = 1.0 if input_norm is None else _loss_range(learner, state, input_norm)
        self._tally, self._tested = Tally.empty(), state.average
        self._sum_of_tested = jax.tree.map(np.zeros_like, _parameters(state.average))

    def feed(self, items: PyTree, labels: Real[ArrayLike, " items"]) -> Self:
        """The stream after one more chunk. Every chunking gives the same bound.

        This one is untouched, so it can go on if the chunk raises. Not under `jit` or `vmap`.
        """
        if is_traced((self.state, items, labels)):
            raise ValueError("a CertifiedStream needs the host, so not under jit or vmap")
        items, labels = jax.tree.map(np.asarray, read_arrays("items", items)), np.asarray(labels)
        require_shape("labels", labels, length(items), "item")
        if self._input_norm is not None and len(labels):
            checks = Checklist()
            check_inputs(checks, items, self._input_norm)
            checks.raise_if_failed()
        stream = copy.copy(self)
        for rows, opens_stage in self._tally.stages(len(labels)):
            if opens_stage:
                stream._tested = stream.state.average
            stream._learn(jax.tree.map(lambda leaf, rows=rows: leaf[rows], items), labels[rows])
        return stream

    def bound(self, delta: float = 0.05) -> StreamBound:
        """The bound so far. It holds at all times at once, so one may stop when it is good."""
        is_ranked, model = self._learner.pairing == "ranked", None
        pair = "two new items whose labels differ" if is_ranked else "two new items"
        if self._input_norm is None:
            covered = (
                f"The risk is the chance of a margin of the wrong sign on {pair}, as a mean over "
                "the models that were tested along the stream. It is not that of the last model, "
                "nor of their average."
            )
        else:
            covered = (
                f"The risk is the learner's loss on {pair}, without its penalty, for `model`: the "
                "mean of the models that were tested along the stream. It is not that of the last "
                f"model, nor a misranking rate. No item's norm can exceed {self._input_norm:g}, "
                "which was fixed beforehand, with any scaling and the ball."
            )
            model = self._mean_model()
        return self._tally.bound(
            delta, covered, skips_ties=is_ranked, loss_range=self._loss_range, model=model
        )

    def _learn(self, items: PyTree, labels: Real[np.ndarray, " items"]) -> None:
        # The learner goes first, for its checks of the chunk. It does not move `_tested`.
        self.state = self._learner.feed(self.state, items, labels)
        self.state.raise_if_failed()
        before, is_ranked = self._tally.blocks, self._learner.pairing == "ranked"
        self._tally = self._tally.added(items, labels, self._losses, skips_ties=is_ranked)
        self._sum_of_tested = jax.tree.map(
            lambda total, tested: total + (self._tally.blocks - before) * tested,
            self._sum_of_tested,
            _parameters(self._tested),
        )

    def _losses(self, items: PyTree, labels: Labels) -> Losses:
        is_ranked = self._learner.pairing == "ranked"
        wins = labels[:, :, None] > labels[:, None] if is_ranked else equal_labels(labels)
        loss = None if self._input_norm is None else cast(MarginLoss, self._learner.loss)
        parts = []
        for start in range(0, len(labels), _BLOCKS_AT_ONCE):
            # The last part wraps round, so that all share one compilation.
            blocks = np.arange(start, start + _BLOCKS_AT_ONCE) % len(labels)
            part = jax.tree.map(lambda leaf, blocks=blocks: leaf[blocks], (items, wins))
            parts.append(np.asarray(_pair_losses(self._tested, loss, *part), float))
        return np.concatenate(parts)[: len(labels)] / self._loss_range

    def _mean_model(self) -> Model:
        if (blocks := self._tally.blocks) == 0:
            return self._tested
        mean = jax.tree.map(
            lambda total, like: (total / blocks).astype(like.dtype),
            self._sum_of_tested,
            eqx.filter(self._tested, eqx.is_inexact_array),
        )
        return eqx.combine(mean, self._tested)


@eqx.filter_jit
def _pair_losses(
    model: Model, loss: MarginLoss | None, items: PyTree, wins: Array
) -> Float[Array, "blocks block block"]:
    def within(block: PyTree) -> Float[Array, "block block"]:
        return jax.vmap(lambda item: margins_against(model, item, block))(block)

    margins = jax.vmap(within)(items)
    if loss is None:
        return (1 - jnp.sign(margins) * (2 * wins - 1)) / 2
    return loss(margins, wins.astype(margins.dtype))


def _parameters(model: Model) -> PyTree:
    return jax.tree.map(lambda a: np.asarray(a, float), eqx.filter(model, eqx.is_inexact_array))


def _loss_range(learner: Learner, state: State, input_norm: float) -> float:
    """M, if the risk is bounded and convex in the parameters; else an `AssumptionError`."""
    require_non_negative("input_norm", input_norm)
    checks, model, radius = Checklist(), state.average, radius_of(learner.projection)
    constants = learner.loss.constants if isinstance(learner.loss, MarginLoss) else None
    checks.assume(
        constants and constants(1.0).convex,
        "convex loss",
        "use a `MarginLoss` whose constants say that it is convex",
    )
    check_convex_model(checks, model, (Linear, Bilinear))
    checks.assume(
        math.isfinite(radius) and norm_of(model, state.model) <= radius,
        "projection",
        "a convex loss is bounded only on a bounded set; give the learner "
        "projection=Ball(radius), from the start of its stream",
    )
    checks.raise_if_failed()
    assert constants is not None
    return constants(largest_margin(model, radius, float(input_norm))).bound


def regret_rate(
    regret: float,
    items: int,
    slots: int,
    *,
    case: Case = "convex",
    best_loss: float = 0.0,
    epsilon: float = 1.0,
) -> float:
    """The all-pairs regret per item with s RS-x slots. Not a bound: it hides a factor.

    With R the regret on the buffer's losses after T items, such as `online.regret_bound` gives:

    - convex losses: R/T + 1/√s;
    - strongly convex ones: R/T + ε·(best_loss + R/T) + 1/(εs), for any ε > 0;
    - realisable ones, for which some model has no loss: R/T + √R/s.

    Args:
        best_loss: the mean all-pairs loss of the best model in hindsight.

    >>> regret_rate(25, 100, 16), regret_rate(25, 100, 20, case="realisable")
    (0.5, 0.5)
    """
    require(case in get_args(Case), f"case must be one of {get_args(Case)}; got {case!r}")
    require_positive("slots", slots)
    require_positive("epsilon", epsilon)
    require_non_negative("best_loss", best_loss)
    mean = _per_item(regret, items)
    if case == "strongly convex":
        return mean + epsilon * (best_loss + mean) + 1 / (epsilon * slots)
    return mean + (1 / math.sqrt(slots) if case == "convex" else math.sqrt(regret) / slots)


def excess_risk_rate(regret: float, items: int, *, strongly_convex: bool = False) -> float:
    """The iterates' mean risk less the best model's. Not a bound: it hides a factor.

    For an all-pairs regret of R after T items it is R/T + 1/√T, and for strongly convex losses
    R/T + √R/T.

    >>> excess_risk_rate(4, 16), excess_risk_rate(4, 16, strongly_convex=True)
    (0.5, 0.375)
    """
    mean = _per_item(regret, items)
    return mean + (math.sqrt(regret) / items if strongly_convex else 1 / math.sqrt(items))


def _per_item(regret: float, items: int) -> float:
    require_non_negative("regret", regret)
    require_positive("items", items)
    return regret / items
