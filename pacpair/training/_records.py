"""What the batch loop hands on, and what it returns."""

from typing import TYPE_CHECKING, Generic, NamedTuple

import optax
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from pacpair._core.draws import Words
from pacpair._core.status import describe_failures
from pacpair._core.types import AnyModel, Model, Scalar
from pacpair.pairs import Example

if TYPE_CHECKING:
    from pacpair.training._loop import Trainer


class History(NamedTuple):
    """One row per epoch: the q that it drew from, and the model with which it started.

    The first five fields are exact from a table, and otherwise estimated from a pool.

    Attributes:
        risk: the mean loss under the prior.
        q_risk: the mean loss under q.
        entropy: H(q), in nats. Without a table it is ln(pairs) - kl, as for a uniform prior.
        kl: KL(q ‖ prior) of one draw, in nats.
        effective_size: 1 / Σq² over the table or pool: how many of its pairs q really uses.
        log_ratio: Σ ln(q/prior) over the epoch's draws; None unless they come from a table, the
            prior or rejection. By rejection it is Jensen's upper bound, with the prior's mean tilt
            estimated from one pool.
        status: the run's `Status` once the epoch had ended.
        draws: with `keep_draws`, the epoch's pairs in order, with indices in place of the items.
    """

    risk: Float[Array, "*epochs"]
    q_risk: Float[Array, "*epochs"]
    entropy: Float[Array, "*epochs"]
    kl: Float[Array, "*epochs"]
    effective_size: Float[Array, "*epochs"]
    log_ratio: Float[Array, "*epochs"] | None
    status: Int[Array, "*epochs"]
    draws: Example | None


class State(NamedTuple):
    """All that one epoch hands to the next.

    Attributes:
        epoch: the number of epochs finished so far.
        model, v: the latest iterate.
        memory: the sampler's.
        item_counts, status: as in `Run`, so far.
    """

    key: Words
    epoch: Int[Array, ""]
    model: Model
    v: PyTree
    memory: PyTree
    optimizer_states: tuple[optax.OptState, optax.OptState]
    average: tuple[PyTree, PyTree] | None  # the mean (w, v), and what it has lost to rounding
    item_counts: Int[Array, " items"]
    status: Int[Array, ""]
    seal: UInt32[Array, ""] | None = None  # see `_seal.py`; None if no record is kept


class Run(NamedTuple, Generic[AnyModel]):
    """A finished run. One that failed holds the last model that was still finite.

    Attributes:
        model: w; the mean of the iterates if `average` was set. Its statistics are up to date, and
            it is in the mode, training or inference, in which it was given.
        v: the adversary's variable, or None.
        q: the final distribution over `pairs.table()`; None without a table (see `Trust`).
        risk: the final model's mean loss under the prior, and under attack if there is one;
            without a table, from a pool.
        history: one row per epoch.
        item_counts: how many of the drawn pairs contained each item.
        status: how the run ended, as a `Status`.
        trainer: the settings that produced the run.
        suspicion: with `ItemGibbs`, each item's loss above its class's median, in spreads, and 0
            for an item in no pair. Otherwise None.
    """

    model: AnyModel
    v: PyTree
    q: Float[Array, " pairs"] | None
    risk: Scalar
    history: History
    item_counts: Int[Array, " items"]
    status: Int[Array, ""]
    trainer: "Trainer"
    suspicion: Float[Array, " items"] | None = None
    # From `Trainer.finish` on label-blind pairs: whether anything may have changed between epochs.
    has_changed: Bool[Array, ""] | None = None

    def raise_if_failed(self) -> None:
        """On the host, for one run or many: raise a RuntimeError that names each failure."""
        if failures := describe_failures(self.status):
            raise RuntimeError(failures)
