"""The one batch loop (Algorithm 1): draw pairs from q, step on their loss, recompute q."""

import warnings
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pacpair._arrays import Model, length, select
from pacpair._checks import (
    Flag,
    Scalar,
    all_finite,
    as_float,
    check_all,
    is_traced,
    require,
    require_count,
)
from pacpair._descent import (
    descend,
    starting_point,
    update_mean,
)
from pacpair._keys import as_key, as_words
from pacpair._settings import DescentSettings
from pacpair._status import Status, describe_failures, first_failure, unless
from pacpair.adversary import Adversary, Simultaneous
from pacpair.losses import MarginLoss
from pacpair.pairs import Example, Pairs
from pacpair.pairs._source import gather
from pacpair.sampling import Sampler, Snapshot, Uniform
from pacpair.sampling._sampler import Draws
from pacpair.training._records import History, Run, State


def train(key: PRNGKeyArray, model: Model, pairs: Pairs, **settings: Any) -> Run:
    """Run Algorithm 1 from `model`. `settings` are the arguments of `Trainer`.

    It is pure, and works under `jit` and `vmap`; there, read `run.status`. Outside them a
    failed run also gives a RuntimeWarning.

    >>> from pacpair import models, pairs, sampling
    >>> x = jax.random.normal(jax.random.key(0), (50, 2))
    >>> run = train(
    ...     jax.random.key(1), models.Linear(2), pairs.ranked(x, x[:, 0]),
    ...     sampler=sampling.Gibbs(nu=1.0), step_size=0.1, epochs=5, steps=200,
    ... )
    >>> bool(run.risk < 0.2), run.q.shape
    (True, (1225,))
    """
    run = run_epochs(Trainer(**settings), key, model, pairs)
    if not is_traced(run.status) and (failures := describe_failures(run.status)):
        warnings.warn(failures, RuntimeWarning, stacklevel=2)
    return run


@eqx.filter_jit
def run_epochs(trainer: "Trainer", key: PRNGKeyArray, model: Model, pairs: Pairs) -> Run:
    start, structure = eqx.partition(trainer.init(key, model, pairs), eqx.is_array)
    pairs = trainer._prepared(pairs)

    def epoch(arrays: State, _: None) -> tuple[State, History]:
        state, row = trainer.step(eqx.combine(arrays, structure), pairs)
        return eqx.filter(state, eqx.is_array), row

    end, history = jax.lax.scan(epoch, start, length=trainer.epochs)
    return trainer.finish(eqx.combine(end, structure), pairs, history)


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

    def __check_init__(self) -> None:
        for name in ("epochs", "steps", "batch_size"):
            require_count(name, getattr(self, name))
        for name, kind in (("sampler", Sampler), ("adversary", Adversary)):
            if not isinstance(given := getattr(self, name), kind):
                raise TypeError(f"{name} must be an instance of {kind.__name__}; got {given!r}")
        self._descent()
        if isinstance(self.adversary, Simultaneous) and isinstance(self.loss, MarginLoss):
            raise ValueError("Simultaneous needs a loss(w, v, example); a margin loss ignores v")

    def _check(self) -> Flag:
        is_valid = super()._check() & check_all((self.sampler, self.adversary))
        if self.average is not None:
            is_share = (self.average > 0) & (self.average <= 1)
            is_valid &= require(is_share, "average must lie in (0, 1]", self.average)
        return is_valid

    @eqx.filter_jit
    def init(self, key: PRNGKeyArray, model: Model, pairs: Pairs) -> State:
        """The state before the first epoch."""
        if not isinstance(pairs, Pairs):
            raise TypeError(f"pairs must come from pacpair.pairs; got {type(pairs).__name__}")
        w, structure = starting_point(model, self.projection)
        v = self.adversary._first_v(w)
        descent, ascent = self._optimizers()
        is_valid = self._check() & pairs.is_valid & all_finite((w, v))
        return State(
            key=as_words(key),
            epoch=jnp.int32(0),
            model=eqx.combine(w, structure),
            v=v,
            memory=jax.tree.map(jnp.asarray, self.sampler.first_memory(pairs)),
            optimizer_states=(descent.init(w), ascent.init(v) if ascent else ()),
            average=None if self.average is None else _first_average((w, v)),
            item_counts=jnp.zeros(length(pairs.items), jnp.int32),
            status=unless(is_valid, Status.BAD_INPUT),
        )

    @eqx.filter_jit
    def step(self, state: State, pairs: Pairs) -> tuple[State, History]:
        """One epoch: recompute q, draw all the epoch's pairs, and descend on them in turn."""
        pairs = self._prepared(pairs)
        key, snapshot = self._snapshot(state, pairs, self._epoch_draws)
        draws = self.sampler._draw(key, snapshot, pairs, self._epoch_draws)
        moved = self._update(state._replace(v=snapshot.v, memory=draws.memory), pairs.items, draws)
        drawn_items = jnp.concatenate(draws.indices.items)
        moved = moved._replace(item_counts=state.item_counts.at[drawn_items].add(1))

        status = first_failure(
            state.status,
            # A loss that is not finite before any step is the input's fault.
            unless((state.epoch > 0) | (draws.status != Status.DIVERGED), Status.BAD_INPUT),
            draws.status,
            unless(all_finite((moved.model, moved.v)), Status.DIVERGED),
        )
        state = select(status == Status.OK, moved, state)
        kept = draws.indices if self.keep_draws else None
        row = History(*draws.summary, draws.log_ratio, status, kept)
        return state._replace(epoch=state.epoch + 1, status=status), row

    @eqx.filter_jit
    def finish(self, state: State, pairs: Pairs, history: History) -> Run:
        """The run, from the last state and the rows that `step` gave, stacked."""
        if state.average is not None:
            last = (eqx.filter(state.model, eqx.is_inexact_array), state.v)
            w, v = jax.tree.map(lambda mean, like: mean.astype(like.dtype), state.average[0], last)
            state = state._replace(model=eqx.combine(w, state.model), v=v)
        pairs = self._prepared(pairs)
        key, snapshot = self._snapshot(state, pairs, self._final_draws)
        tilted = self.sampler._tilted(key, snapshot, pairs, self._final_draws)
        return Run(
            model=state.model,
            v=snapshot.v,
            q=tilted.q if self.sampler._method_for(pairs) == "table" else None,
            risk=tilted.summary.risk,
            history=history,
            item_counts=state.item_counts,
            status=first_failure(state.status, tilted.status),
            trainer=self,
        )

    @property
    def _epoch_draws(self) -> int:
        return self.steps * self.batch_size

    @property
    def _final_draws(self) -> int:
        """The last pool is not drawn from: it only estimates the final risk."""
        return min(self._epoch_draws, 2**14)

    def _prepared(self, pairs: Pairs) -> Pairs:
        return pairs.table() if self.sampler._method_for(pairs) == "table" else pairs

    def _snapshot(self, state: State, pairs: Pairs, count: int) -> tuple[PRNGKeyArray, Snapshot]:
        """The adversary's move, and the sampler's key and view of the result."""
        attack_key, key = (
            jax.random.fold_in(as_key(state.key), 2 * state.epoch + k) for k in (1, 0)
        )
        v = self.adversary._begin_epoch(attack_key, self.loss, state.model, state.v, pairs)
        snapshot = Snapshot(
            model=state.model,
            v=v,
            loss=self.loss,
            adversary=self.adversary,
            epoch=state.epoch,
            epochs=self.epochs,
            total_draws=self.epochs * self._epoch_draws,
            memory=state.memory,
        )
        return key, snapshot._with_embeddings(
            pairs.items, self.sampler._candidate_count(pairs, count)
        )

    def _optimizers(self) -> tuple[Any, Any]:
        """For w, and for v if it moves at every step."""
        descent = self._descent()
        if not isinstance(self.adversary, Simultaneous):
            return descent, None
        own_step = self.adversary.step_size
        return descent, optax.chain(
            optax.scale(-1), descent if own_step is None else optax.sgd(own_step)
        )

    def _update(self, state: State, items: PyTree, draws: Draws) -> State:
        """The epoch's updates."""
        w, structure = eqx.partition(state.model, eqx.is_inexact_array)
        descent, ascent = self._optimizers()

        def batch_loss(w: PyTree, v: PyTree, examples: Example, weights: Any) -> Scalar:
            model = eqx.combine(w, structure)

            def loss(example: Example, weight: Any) -> Scalar:
                value = self.adversary._evaluate(self.loss, model, v, example)
                return value if weight is None else weight * value

            if self.batch_size == 1:
                mean = loss(examples, weights)
            else:
                mean = jax.vmap(loss)(examples, weights).mean()
            return mean if self.penalty is None else mean + self.penalty(model)

        def update(carry: Any, batch: Any) -> tuple[Any, None]:
            w, v, (w_state, v_state), average = carry
            indices, weights, share = batch
            examples = gather(items, indices)
            if isinstance(self.adversary, Simultaneous):
                w_gradient, v_gradient = jax.grad(batch_loss, (0, 1))(w, v, examples, weights)
                v, v_state = descend(v, v_gradient, v_state, ascent, self.adversary.projection)
            else:
                w_gradient = jax.grad(batch_loss)(w, v, examples, weights)
            w, w_state = descend(w, w_gradient, w_state, descent, self.projection)
            if average is not None:
                mean, lost = average
                average = update_mean(mean, lost, (w, v), share)
            return (w, v, (w_state, v_state), average), None

        shape = (self.steps,) if self.batch_size == 1 else (self.steps, self.batch_size)
        batches = jax.tree.map(
            lambda leaf: leaf.reshape(shape + leaf.shape[1:]), (draws.indices, draws.weights)
        )
        start = (w, state.v, state.optimizer_states, state.average)
        (w, v, optimizer_states, average), _ = jax.lax.scan(
            update, start, (*batches, self._average_shares(state.epoch))
        )
        return state._replace(
            model=eqx.combine(w, structure), v=v, optimizer_states=optimizer_states, average=average
        )

    def _average_shares(self, epoch: Int[Array, ""]) -> Float[Array, " steps"] | None:
        """Each iterate's share of the running mean: 1 until the tail begins, then 1/2, 1/3, ..."""
        if self.average is None:
            return None
        skipped = jnp.round((1 - self.average) * self.epochs * self.steps)
        before = epoch * float(self.steps) - skipped
        return 1 / jnp.maximum(before + jnp.arange(1, self.steps + 1), 1)


def _first_average(iterate: PyTree) -> tuple[PyTree, PyTree]:
    mean = jax.tree.map(lambda leaf: leaf.astype(jnp.promote_types(leaf.dtype, "float32")), iterate)
    return mean, optax.tree.zeros_like(mean)
