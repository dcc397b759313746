"""A run's settings, and the three pure functions that carry it from its start to its end."""

import warnings
from dataclasses import KW_ONLY

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from pacpair._core.arrays import length, select
from pacpair._core.checks import require, require_count
from pacpair._core.descent import project, split_model
from pacpair._core.draws import as_words, key_of
from pacpair._core.settings import all_finite, as_float, check_all
from pacpair._core.status import Status, first_failure, unless
from pacpair._core.types import AnyModel, Flag, Model, Scalar
from pacpair.adversary import Adversary, Simultaneous
from pacpair.losses import MarginLoss
from pacpair.models import normalises_by_batch, require_untied
from pacpair.pairs import Pairs
from pacpair.sampling import Sampler, Uniform, compute_q, losses_needed, plan_for
from pacpair.training._algorithm import begin_epoch, epoch
from pacpair.training._averaging import at_mean, first_mean
from pacpair.training._batches import frozen_in, sizes_of, with_fresh_statistics
from pacpair.training._records import History, Run, State
from pacpair.training._seal import is_intact, resealed
from pacpair.training._settings import DescentSettings, optimizer_of

_LAST_POOL = 2**14  # the most pairs in the pool after the last epoch, which only estimates the risk
_SETTLING_BATCHES = 500  # a momentum of 0.99 then keeps under 1% of the old statistics


class Trainer(DescentSettings):
    """The settings of a run, with the `init`, `step` and `finish` that `train` chains.

    Counts fix shapes, so a new one compiles again. Every other number is traced.

    Args:
        epochs: how often q is computed.
        steps: the updates in each epoch.
        batch_size: the pairs in each update, whose gradients are averaged.
        loss: a `MarginLoss`, or any function `loss(w, v, example)` of one example.
        sampler: which pair next; `Uniform()` by default.
        step_size: a number or an optax schedule.
        optimizer: an optax constructor such as `optax.adam`, which is given `step_size`, or a
            ready-made optimiser. Each new ready-made one compiles again.
        adversary: what is ascended; nothing by default.
        projection: applied to the parameters at the start and after every update.
        penalty: λ, for λ/2·‖w‖², or a function of the model. It is left out of q and the risk.
        average: return the mean of this last share of the iterates; 1 is all of them.
        keep_draws: record the drawn pairs in `history.draws`.
        batch_items: in place of `batch_size`, draw this many items for each update, as whole pairs
            or triplets. Each is embedded once, and all the pairs among them count.
    """

    _: KW_ONLY
    epochs: int = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True, default=1)
    sampler: Sampler = eqx.field(default_factory=Uniform)
    adversary: Adversary = eqx.field(converter=lambda given: given or Adversary(), default=None)
    average: Scalar | None = eqx.field(
        converter=lambda share: None if share is None or share is False else as_float(share),
        default=None,
    )
    keep_draws: bool = eqx.field(static=True, default=False)
    batch_items: int | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        for name in ("epochs", "steps", "batch_size"):
            require_count(name, getattr(self, name))
        for name, kind in (("sampler", Sampler), ("adversary", Adversary)):
            if not isinstance(given := getattr(self, name), kind):
                raise TypeError(f"{name} must be an instance of {kind.__name__}; got {given!r}")
        if self.batch_items is not None:
            require_count("batch_items", self.batch_items)
            if self.batch_size != 1:
                raise ValueError("give batch_size, in pairs, or batch_items, but not both")
        optimizer_of(self)
        if isinstance(self.adversary, Simultaneous) and isinstance(self.loss, MarginLoss):
            raise ValueError("Simultaneous needs a loss(w, v, example); a margin loss ignores v")

    def _check(self) -> Flag:
        is_valid = super()._check() & check_all((self.sampler, self.adversary))
        if self.average is not None:
            is_share = (self.average > 0) & (self.average <= 1)
            is_valid &= require(is_share, "average must lie in (0, 1]", self.average)
        return is_valid

    def init(self, key: PRNGKeyArray, model: Model, pairs: Pairs) -> State:
        """The state before the first epoch."""
        check_model(self, model)
        return self._init(key, model, pairs)

    @eqx.filter_jit
    def _init(self, key: PRNGKeyArray, model: Model, pairs: Pairs) -> State:
        if not isinstance(pairs, Pairs):
            raise TypeError(f"pairs must come from pacpair.pairs; got {type(pairs).__name__}")
        words, optimizer = as_words(key), optimizer_of(self)
        w, structure = split_model(model)
        v, v_state = self.adversary.init(w, optimizer)
        if self.projection is not None:
            w = project(w, self.projection, frozen_in(self, model, v, pairs))
        model = eqx.combine(w, structure)
        # Without statistics from one batch, the first q would divide by a variance of zero.
        model = with_fresh_statistics(self, model, v, pairs, key_of(words, -1), batches=1)
        is_valid = self._check() & pairs.is_valid & all_finite((w, v))
        return State(
            key=words,
            epoch=jnp.int32(0),
            model=model,
            v=v,
            memory=jax.tree.map(jnp.asarray, self.sampler.first_memory(pairs)),
            optimizer_states=(optimizer.init(w), v_state),
            average=None if self.average is None else first_mean((w, v)),
            item_counts=jnp.zeros(length(pairs.items), jnp.int32),
            status=unless(is_valid, Status.BAD_INPUT),
            seal=jnp.uint32(0) if pairs.label_blind else None,  # no bound covers other pairs
        )

    @eqx.filter_jit
    def step(self, state: State, pairs: Pairs) -> tuple[State, History]:
        """One epoch: recompute q, draw all the epoch's pairs, and descend on them in turn."""
        moved, row = _guarded_epoch(self, state, pairs, _tabled(self, pairs))
        return resealed(self, pairs, state, moved), row

    @eqx.filter_jit
    def finish(self, state: State, pairs: Pairs, history: History) -> Run:
        """The run, from the last state and the rows that `step` gave, stacked."""
        run = _finish(self, state, pairs, _tabled(self, pairs), history)
        if state.seal is None and not pairs.label_blind:
            return run
        has_every_row = state.epoch == jnp.size(history.status)
        return run._replace(has_changed=~(is_intact(self, pairs, state) & has_every_row))


@eqx.filter_jit
def run_epochs(
    trainer: Trainer, key: PRNGKeyArray, model: AnyModel, source: Pairs
) -> Run[AnyModel]:
    """A whole run as one program."""
    start, structure = eqx.partition(trainer._init(key, model, source), eqx.is_array)
    pairs = _tabled(trainer, source)

    def advance(arrays: State, _: None) -> tuple[State, History]:
        state, row = _guarded_epoch(trainer, eqx.combine(arrays, structure), source, pairs)
        return eqx.filter(state, eqx.is_array), row

    end, history = jax.lax.scan(advance, start, length=trainer.epochs)
    return _finish(trainer, eqx.combine(end, structure), source, pairs, history)


def check_model(trainer: Trainer, model: Model) -> None:
    """Before `jit`, which hides tied parameters and would warn only as it compiles."""
    require_untied(model)
    if trainer.batch_size == 1 and trainer.batch_items is None and normalises_by_batch(model):
        warnings.warn(
            "BatchNorm sees only the items of one pair, which leaves little to learn from; "
            "give batch_size or batch_items",
            stacklevel=3,
        )


def _tabled(trainer: Trainer, source: Pairs) -> Pairs:
    return source.table() if sizes_of(trainer, source).has_table else source


def _guarded_epoch(
    trainer: Trainer, state: State, source: Pairs, pairs: Pairs
) -> tuple[State, History]:
    """An epoch and its row of the history. If it fails, only the status and the count change."""
    moved, draws = epoch(trainer, state, source, pairs)
    status = first_failure(
        state.status,
        # A loss that is not finite before any step is the input's fault.
        unless((state.epoch > 0) | (draws.tilted.status != Status.DIVERGED), Status.BAD_INPUT),
        draws.tilted.status,
        unless(all_finite((moved.model, moved.v)), Status.DIVERGED),
    )
    state = select(status == Status.OK, moved, state)
    kept = draws.indices if trainer.keep_draws else None
    row = History(*draws.tilted.summary, draws.log_ratio, status, kept)
    return state._replace(epoch=state.epoch + 1, status=status), row


def _finish(trainer: Trainer, state: State, source: Pairs, pairs: Pairs, history: History) -> Run:
    """The run, with one more q for its final model."""
    state, sampler = at_mean(state), trainer.sampler
    if trainer.average is not None:  # no batch has met the mean yet
        key, batches = key_of(state.key, -2), min(trainer.epochs * trainer.steps, _SETTLING_BATCHES)
        model = with_fresh_statistics(trainer, state.model, state.v, source, key, batches)
        state = state._replace(model=model)
    draws = trainer.steps * sizes_of(trainer, source).pairs_per_step
    plan = plan_for(sampler, source, min(draws, _LAST_POOL))
    read = losses_needed(sampler, source, plan.size)
    key, _, snapshot = begin_epoch(trainer, state, source, pairs, read)
    tilted = compute_q(sampler, key, snapshot, pairs, plan)
    return Run(
        model=state.model,
        v=snapshot.v,
        q=tilted.q if plan.has_table else None,
        risk=tilted.summary.risk,
        history=history,
        item_counts=state.item_counts,
        status=first_failure(state.status, tilted.status),
        trainer=trainer,
        suspicion=tilted.suspicion,
    )
