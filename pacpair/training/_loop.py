"""`train`, and the three pure functions that carry a run from its start to its end."""

import contextlib
import dataclasses
import functools
import warnings
from os import PathLike
from typing import Generic, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Real

from pacpair._core.arrays import length
from pacpair._core.checks import is_traced
from pacpair._core.descent import Projection, first_state, project, split_model
from pacpair._core.draws import as_words, key_of
from pacpair._core.parallel import Devices, copied_to, on_every_device, sharing
from pacpair._core.settings import Function, all_finite
from pacpair._core.status import Status, describe_failures, first_failure, unless
from pacpair._core.types import AnyModel, Model, Scalar
from pacpair.adversary import Adversary
from pacpair.losses import BatchLoss, logistic
from pacpair.losses._objective import Loss
from pacpair.pairs import Listed, Matched, Pairs
from pacpair.sampling import ItemSampler, Plan, Sampler, Tilted, Uniform, plan_for, plan_for_sets
from pacpair.training._algorithm import (
    History,
    Opening,
    State,
    candidate,
    epoch,
    first_mean,
    last_state,
    open_epoch,
    row_of,
    take_steps,
)
from pacpair.training._batches import frozen_in, with_fresh_statistics
from pacpair.training._checkpoint import Checkpoint
from pacpair.training._evaluation import Evaluate, Metrics, as_data, measure
from pacpair.training._guards import (
    checked_pairs,
    refuse_derivatives_of_draws,
    require_visible_weights,
)
from pacpair.training._seal import is_intact, resealed
from pacpair.training._settings import (
    Optimizer,
    PenaltyFunction,
    RunSettings,
    optimizer_of,
    require_steps_forward,
)

Number = Real[ArrayLike, ""] | float

_UNIFORM = Uniform()
_LAST_POOL = 2**14  # the most pairs in the pool after the last epoch, which only estimates the risk
_MANY_EPOCHS = 10  # beside which one more set of draws costs little


class Run(NamedTuple, Generic[AnyModel]):
    """A finished run. One that failed holds the last model that was still finite.

    Attributes:
        model: w; the mean of the iterates if `average` was set. Its statistics are up to date, and
            it is in the mode, training or inference, in which it was given. With `keep_best` it is
            the best epoch's, as are `v`, `q`, `risk`, `suspicion` and `memory`.
        v: the adversary's variable, or None.
        q: the final distribution over `pairs.table()`; None with a batch loss, or for more than
            2^20 pairs that are not listed (see `Trust`).
        risk: the final model's mean loss under the prior, and under attack if there is one;
            without a table, from a pool.
        history: one row per epoch.
        item_counts: how many of the drawn pairs contained each item.
        status: how the run ended, as a `Status`.
        trainer: the settings that produced the run, less `evaluate` and `devices`.
        suspicion: what an `ItemSampler` says of each item, or None. With `ItemGibbs` it is the
            item's loss above its class's median, in spreads, and 0 for an item in no pair. With
            `LabelPosterior` it is the log-odds that the item's label is wrong.
        memory: the sampler's last, or None. `LabelPosterior`'s has its confusion matrix.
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
    # From `Trainer.finish`, for the stability bounds: whether anything changed between epochs.
    has_changed: Bool[Array, ""] | None = None
    memory: PyTree = None

    def raise_if_failed(self) -> None:
        """On the host, for one run or many: raise a RuntimeError that names each failure."""
        if failures := describe_failures(self.status):
            raise RuntimeError(failures)


def train(
    key: PRNGKeyArray,
    model: AnyModel,
    pairs: Pairs,
    *,
    epochs: int,
    steps: int,
    batch_size: int = 1,
    batch_items: int | None = None,
    per_group: int | None = None,
    loss: Loss | BatchLoss = logistic,
    sampler: Sampler = _UNIFORM,
    step_size: Number | optax.Schedule | None = None,
    optimizer: Optimizer = optax.sgd,
    adversary: Adversary | None = None,
    projection: Projection | None = None,
    penalty: Number | PenaltyFunction | None = None,
    average: Number | None = None,
    evaluate: Evaluate | None = None,
    keep_best: str | None = None,
    keep_draws: bool = False,
    devices: Devices | None = None,
    progress: bool = False,
    checkpoint: str | PathLike[str] | None = None,
) -> Run[AnyModel]:
    """Run Algorithm 1 from `model`.

    It is pure, and works under `jit` and `vmap`; there, read `run.status`. Outside them a
    failed run also gives a RuntimeWarning. Counts fix shapes, so a new one compiles again. Every
    other number is traced.

    Args:
        epochs: how often q is computed.
        steps: the updates in each epoch.
        batch_size: the pairs in each update, whose gradients are averaged.
        batch_items: in place of `batch_size`, draw this many items for each update. Each is
            embedded once, and all the pairs among them count.
        per_group: with a `BatchLoss`, a batch is sets of this many items from one class, 4 by
            default, or from one group of a ranking, 16 by default.
        loss: a `MarginLoss`, a `BatchLoss`, or any function `loss(w, v, example)` of one example.
        sampler: which pair next; `Uniform()` by default.
        step_size: a number or an optax schedule.
        optimizer: an optax constructor such as `optax.adam`, which is given `step_size`, or a
            ready-made optimiser. Each new ready-made one compiles again. One that needs the loss
            gets the batch's; a line search needs the same batch in every step, so give it
            `method="weighted"` and `batch_size=pairs.size`. With a schedule-free one, `run.model`
            and `evaluate` get its weights for evaluation, and q uses those that it steps from.
        adversary: what is ascended; nothing by default.
        projection: applied to the parameters at the start and after every update.
        penalty: λ, for λ/2·‖w‖², or a function of the model. It is left out of q and the risk.
        average: return the mean of this last share of the iterates; 1 is all of them.
        evaluate: `evaluate(model)` gives a dict of numbers, which `history.metrics` records after
            each epoch. It is compiled with the run, and gets the model in inference mode.
        keep_best: return the model of the first epoch at which the number of this name was highest.
        keep_draws: record the drawn pairs in `history.draws`.
        devices: share each batch, and q's pass over the items, among these, as `jax.devices()`
            lists them. Each holds the whole model and data. The run is the same, up to rounding.
        progress: show a bar, with each epoch's risk, KL and metrics. Not under `jit` or `vmap`.
        checkpoint: a file that is written after each epoch. The same call resumes from it, and
            ends with the same result. Not under `jit` or `vmap`.

    >>> from pacpair import models, pairs, sampling
    >>> x = jax.random.normal(jax.random.key(0), (50, 2))
    >>> run = train(
    ...     jax.random.key(1), models.Linear(2), pairs.ranked(x, x[:, 0]),
    ...     sampler=sampling.Gibbs(nu=1.0), step_size=0.1, epochs=5, steps=200,
    ... )
    >>> bool(run.risk < 0.2), run.q.shape
    (True, (1225,))
    """
    trainer = Trainer(
        epochs=epochs,
        steps=steps,
        batch_size=batch_size,
        batch_items=batch_items,
        per_group=per_group,
        loss=loss,
        sampler=sampler,
        step_size=step_size,
        optimizer=optimizer,
        adversary=adversary,
        projection=projection,
        penalty=penalty,
        average=average,
        evaluate=None if evaluate is None else as_data(evaluate, model),
        keep_best=keep_best,
        keep_draws=keep_draws,
        devices=devices,
    )
    if progress or checkpoint is not None:
        run = _run_from_host(trainer, key, model, pairs, progress, checkpoint)
    else:
        source = checked_pairs(trainer, model, pairs, trainer._plan(pairs))
        run = run_epochs(*copied_to(trainer.devices, (trainer, key, model, source)))
    if not is_traced(run.status) and (failures := describe_failures(run.status)):
        if run.status == Status.BAD_INPUT:  # traced code could not say why
            require_steps_forward(trainer, int(np.argmax(run.history.status)))
        warnings.warn(failures, RuntimeWarning, stacklevel=2)
    return run


def _compiled(function: Function) -> Function:
    """`jit` for a function whose first argument is a trainer, on that trainer's devices."""

    @functools.wraps(function)
    def on_devices(trainer: RunSettings, /, *arguments: object, **named: object) -> object:
        with sharing(trainer.devices):
            return on_every_device(function(trainer, *arguments, **named))

    return cast(Function, eqx.filter_jit(on_devices))


class Trainer(RunSettings):
    """The settings of a run, with the `init`, `step` and `finish` that `train` chains.

    Its arguments are those of `train`, less `progress` and `checkpoint`. It compiles `evaluate`
    once, with the data that it then reads; to change those, use `jax.tree_util.Partial(evaluate,
    x, y)`. It can be pickled if its parts can, which lambdas and ready-made optimisers cannot.
    """

    def init(self, key: PRNGKeyArray, model: Model, pairs: Pairs) -> State:
        """The state before the first epoch."""
        pairs = checked_pairs(self, model, pairs, self._plan(pairs))
        return self._init(*copied_to(self.devices, (key, model, pairs)))

    @_compiled
    def _init(self, key: PRNGKeyArray, model: Model, pairs: Pairs) -> State:
        return _start(self, key, model, pairs, self._plan(pairs))

    @_compiled
    def step(self, state: State, pairs: Pairs) -> tuple[State, History]:
        """One epoch: recompute q, draw all the epoch's pairs, and descend on them in turn."""
        plan = self._plan(pairs)
        refuse_derivatives_of_draws(self, pairs, plan)
        moved, row = epoch(self, state, pairs, plan, _table(pairs, plan))
        return resealed(self._recorded(), pairs, state, moved), row

    @_compiled
    def finish(self, state: State, pairs: Pairs, history: History) -> Run:
        """The run, from the last state and the rows that `step` gave, stacked."""
        run = _finish(self, state, pairs, self._plan(pairs), history)
        if state.seal is None and not _may_be_bounded(self, pairs):
            return run
        has_every_row = state.epoch == jnp.size(history.status)
        return run._replace(has_changed=~(is_intact(run.trainer, pairs, state) & has_every_row))

    def _plan(self, pairs: Pairs) -> Plan:
        if not isinstance(pairs, Pairs):
            raise TypeError(f"pairs must come from pacpair.pairs; got {type(pairs).__name__}")
        sampler, steps, batch_items = self.sampler, self.steps, self.batch_items
        if isinstance(self.loss, BatchLoss) and batch_items is not None:
            return plan_for_sets(sampler, pairs, steps, batch_items, self.per_group)
        if isinstance(pairs, Matched) and pairs.items.negatives is not None:
            raise ValueError("hard negatives need a BatchLoss, such as losses.InfoNCE()")
        return plan_for(sampler, pairs, steps, self.batch_size, batch_items)


@_compiled
def run_epochs(
    trainer: Trainer, key: PRNGKeyArray, model: AnyModel, source: Pairs
) -> Run[AnyModel]:
    """A whole run as one program."""
    plan = trainer._plan(source)
    refuse_derivatives_of_draws(trainer, source, plan)
    table, start = _table(source, plan), _start(trainer, key, model, source, plan)
    if _last_plan(trainer, source, plan) is plan:
        return _run_with_ending(trainer, start, source, plan, table)
    start, structure = eqx.partition(start, eqx.is_array)

    def advance(arrays: State, _: None) -> tuple[State, History]:
        state, row = epoch(trainer, eqx.combine(arrays, structure), source, plan, table)
        return eqx.filter(state, eqx.is_array), row

    end, history = jax.lax.scan(advance, start, length=trainer.epochs)
    return _finish(trainer, eqx.combine(end, structure), source, plan, history)


def _run_with_ending(
    trainer: Trainer, start: State, source: Pairs, plan: Plan, table: Listed | None
) -> Run:
    """The same run, whose last q comes from one more turn of the loop, without steps.

    The pass for q is most of the code, and is then compiled once.
    """

    opened = eqx.filter_jit(open_epoch)  # so that `shapes` does not trace it a second time

    def turn(carry: tuple[State, _Ending], is_last: Array) -> tuple[tuple[State, _Ending], History]:
        state, ending = eqx.combine(carry[0], start), carry[1]

        def as_returned() -> tuple[State, Array]:
            return eqx.filter(last_state(trainer, state, source, plan), eqx.is_array)

        arrays, age = jax.lax.cond(is_last, as_returned, lambda: (carry[0], state.epoch))
        state = eqx.combine(arrays, start)
        opening = opened(trainer, state, source, plan, table, age)

        def stop() -> tuple[State, _Ending, Metrics]:
            return arrays, _ending_of(trainer, opening, plan), optax.tree.zeros_like(blank_metrics)

        def go_on() -> tuple[State, _Ending, Metrics]:
            end, metrics = take_steps(trainer, state, source, plan, opening)
            return eqx.filter(end, eqx.is_array), ending, metrics

        end, last, metrics = jax.lax.cond(is_last, stop, go_on)
        return (end, last), row_of(trainer, opening.draws, end.status, metrics)

    def shapes() -> tuple[_Ending, Metrics]:
        opening = opened(trainer, start, source, plan, table, start.epoch)
        metrics = {} if trainer.evaluate is None else measure(trainer.evaluate, start.model)
        return _ending_of(trainer, opening, plan), metrics

    blank, blank_metrics = jax.eval_shape(shapes)
    first = (eqx.filter(start, eqx.is_array), optax.tree.zeros_like(blank))
    (end, ending), rows = jax.lax.scan(turn, first, np.arange(trainer.epochs + 1) == trainer.epochs)
    history = jax.tree.map(lambda column: column[:-1], rows)
    return _run_of(trainer, eqx.combine(end, start), ending, history)


def _run_from_host(
    trainer: Trainer,
    key: PRNGKeyArray,
    model: AnyModel,
    pairs: Pairs,
    progress: bool,
    path: str | PathLike[str] | None,
) -> Run[AnyModel]:
    from tqdm import tqdm

    # Nothing can change between these epochs, so they need no seal.
    state, rows = trainer.init(key, model, pairs)._replace(seal=None), []
    if is_traced((state, trainer)):
        raise ValueError("progress and checkpoint need the host, so not under jit, vmap or sweep")
    # A run may resume on other devices.
    anywhere = trainer if trainer.devices is None else dataclasses.replace(trainer, devices=None)
    checkpoint = (
        None if path is None else Checkpoint(path, Trainer.step, anywhere, model, state, pairs)
    )
    pairs = copied_to(trainer.devices, pairs)
    with checkpoint.locked() if checkpoint else contextlib.nullcontext():
        if checkpoint:
            state, rows = checkpoint.resume()
            _require_same_epoch(trainer.devices, len(rows))
        remaining = range(len(rows), trainer.epochs)
        bar = tqdm(
            remaining, total=trainer.epochs, initial=len(rows), unit="epoch", disable=not progress
        )
        for _ in bar:
            state, row = trainer.step(state, pairs)
            rows.append(row := jax.device_get(row))
            if checkpoint:
                checkpoint.save(state, rows)
            # The user's numbers come first, since a narrow terminal cuts off the end.
            shown = {name: f"{value:.4g}" for name, value in row.metrics.items()}
            shown.setdefault("risk", f"{row.risk:.4f}")
            shown.setdefault("kl", f"{row.kl:.3f}")
            bar.set_postfix(shown, refresh=False)
    history = jax.tree.map(lambda *each: np.stack(each), *rows)
    return trainer.finish(state, pairs, history)._replace(has_changed=None)


def _require_same_epoch(devices: Devices | None, epoch: int) -> None:
    """Processes that resumed at different epochs would wait for each other for ever."""
    try:
        copied_to(devices, np.asarray(epoch))
    except AssertionError as error:
        raise ValueError(
            "the processes' checkpoints are of different epochs; copy one over the others"
        ) from error


def _may_be_bounded(trainer: Trainer, pairs: Pairs) -> bool:
    """No stability bound covers other runs, which are spared the checksum of their whole state."""
    return pairs.label_blind and trainer.batch_size == 1 and trainer.batch_items is None


def _table(source: Pairs, plan: Plan) -> Listed | None:
    """Built outside the loop over epochs, since it never changes."""
    return source.table() if plan.has_table else None


def _start(trainer: Trainer, key: PRNGKeyArray, model: Model, pairs: Pairs, plan: Plan) -> State:
    words, optimizer = as_words(key), optimizer_of(trainer)
    w, structure = split_model(model)
    require_visible_weights(trainer, model, pairs)
    v, v_state = trainer.adversary.init(w, optimizer)
    if trainer.projection is not None:
        w = project(w, trainer.projection, frozen_in(trainer, model, v, pairs, plan))
    model = eqx.combine(w, structure)
    # Without statistics from one batch, the first q would divide by a variance of zero.
    keys = jax.random.split(key_of(words, -1), 1)
    model = with_fresh_statistics(trainer, model, v, pairs, plan, keys)
    is_valid = trainer._check() & pairs.is_valid & all_finite((w, v))
    state = State(
        key=words,
        epoch=jnp.int32(0),
        model=model,
        v=v,
        memory=jax.tree.map(jnp.asarray, trainer.sampler.first_memory(pairs)),
        optimizer_states=(first_state(optimizer, w), v_state),
        average=None if trainer.average is None else first_mean((w, v)),
        item_counts=jnp.zeros(length(pairs.items), jnp.int32),
        status=unless(is_valid, Status.BAD_INPUT),
        seal=jnp.uint32(0) if _may_be_bounded(trainer, pairs) else None,
    )
    if trainer.keep_best is None:
        return state
    return state._replace(best=candidate(state, jnp.full((), jnp.nan, float)))


class _Ending(NamedTuple):
    """What a run keeps of the q for the model that it returns."""

    v: PyTree
    q: Float[Array, " pairs"] | None
    risk: Scalar
    status: Int[Array, ""]
    suspicion: Float[Array, " items"] | None
    memory: PyTree


def _last_plan(trainer: Trainer, source: Pairs, plan: Plan) -> Plan:
    """For the q after the last epoch: the epochs' own plan, if that serves and wastes little."""
    is_cheap = plan.draws <= _LAST_POOL or trainer.epochs >= _MANY_EPOCHS
    # A step on one pair takes nanoseconds, and half as long again behind that loop's branch.
    is_cheap &= plan.pairs_per_step > 1
    has_same_table = plan.ends_with_table == (plan.has_table and plan.way != "within")
    if plan.way == "sets" or (is_cheap and has_same_table and plan.way != "rejection"):
        return plan
    size = plan.size if trainer.sampler.pool_size else min(plan.size, _LAST_POOL)
    size = source.size if plan.ends_with_table else size
    pairs_read = max(size, plan.pairs_read)
    return plan._replace(
        way="none", has_table=plan.ends_with_table, size=size, pairs_read=pairs_read
    )


def _finish(trainer: Trainer, state: State, source: Pairs, plan: Plan, history: History) -> Run:
    """The run, with one more q for its final model."""
    state, age = last_state(trainer, state, source, plan)
    plan = _last_plan(trainer, source, plan)
    opening = open_epoch(trainer, state, source, plan, _table(source, plan), age)
    return _run_of(trainer, state, _ending_of(trainer, opening, plan), history)


def _ending_of(trainer: Trainer, opening: Opening, plan: Plan) -> _Ending:
    tilted, sampler = opening.draws.tilted, trainer.sampler
    return _Ending(
        v=tilted.snapshot.v,
        q=tilted.q if plan.has_table and isinstance(tilted, Tilted) else None,
        risk=tilted.summary.risk,
        status=tilted.status,
        suspicion=sampler.suspicion(tilted.snapshot) if isinstance(sampler, ItemSampler) else None,
        memory=tilted.snapshot.memory,
    )


def _run_of(trainer: Trainer, state: State, ending: _Ending, history: History) -> Run:
    return Run(
        model=state.model,
        v=ending.v,
        q=ending.q,
        risk=ending.risk,
        history=history,
        item_counts=state.item_counts,
        status=first_failure(state.status, ending.status),
        trainer=trainer._recorded(),
        suspicion=ending.suspicion,
        memory=ending.memory,
    )
