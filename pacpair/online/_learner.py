"""The online learner: pair an item with the buffer, update the model, then update the buffer."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Real

from pacpair._core.arrays import select, take_rows
from pacpair._core.checks import (
    as_array,
    is_traced,
    require,
    require_finite,
    require_positive,
    require_shape,
)
from pacpair._core.descent import (
    Slope,
    descend,
    first_state,
    project,
    split_model,
    update_mean,
)
from pacpair._core.draws import Words, as_words, key_of
from pacpair._core.settings import all_finite, as_float, check_all
from pacpair._core.status import Status, describe_failures, first_failure, unless
from pacpair._core.types import Flag, Item, Items, Model, Scalar
from pacpair.losses import MarginLoss
from pacpair.losses._objective import evaluate, weighted_sum
from pacpair.models import has_random_layers, margins_against, needs_batches, require_untied
from pacpair.models._frozen import frozen_mask, held
from pacpair.online._buffers import Buffer, Count, FullHistory, Slots
from pacpair.online._leader import Leader
from pacpair.pairs import Example
from pacpair.pairs._inputs import read_arrays
from pacpair.training._settings import DescentSettings, optimizer_of

Pairing = Literal["ranked", "same_class"]
Labels = Float[Array, " items"]
PerSlot = Float[Array, " slots"]

# On the host, a chunk is learned in blocks of at most this many rows, and this many numbers.
_BLOCK_ROWS = 2**12
_BLOCK_VALUES = 2**17


class State(NamedTuple):
    """All that a learner keeps of a stream. Its size is fixed by `init`.

    Attributes:
        model: the latest iterate.
        average: the mean of the iterates, each from just before an update: the model to deploy.
        buffer: the remembered items, with their `labels` and times of `arrival`.
        seen: the number of items so far.
        updates: how many of them found something to be compared with.
        status: a `Status`. After a failure the state learns no more.
    """

    model: Model
    average: Model
    buffer: Slots
    seen: Int[Array, ""]
    updates: Int[Array, ""]
    status: Int[Array, ""]
    key: Words
    optimizer_state: optax.OptState
    rounding: PyTree  # the rounding error of `average`, for Kahan's compensated sum

    def raise_if_failed(self) -> None:
        """On the host, for one state or many: raise a RuntimeError that names each failure."""
        if failures := _describe_failures(self.status):
            raise RuntimeError(failures)


class Learner(DescentSettings):
    """The settings of an online learner, with its pure `init`, `step` and `feed`.

    Item t gives l_t(h), the mean over the filled slots of its loss against each, plus the penalty.
    The update is h ← Project(h - step_size · ∇l_t(h)). An item that finds nothing to be compared
    with makes no update, and does not advance the step size or the average.

    Args:
        buffer: which items to keep, such as `RSx(100)`.
        loss: a `MarginLoss`, or any function `loss(w, v, example)`; the arriving item is first.
        pairing: "ranked" has target 1 if the arriving label is higher and 0 if lower, and equal
            labels add no loss. "same_class" has target 1 for equal labels, and otherwise 0.
        step_size: a number or a schedule, such as `InverseSqrt(0.3)`.
        optimizer: an optax constructor, which is given `step_size`, or a ready-made optimiser.
        leader: follow the regularised leader, in place of gradient steps. It needs `FullHistory`.
        projection: applied to the parameters at the start and after every update.
        penalty: λ, for λ/2·‖w‖², or a function of the model.
        nu: multiply each pair's weight by exp(-loss/nu), held fixed during the update.
        average: "plain", or "weighted" for a weight of k on the iterate before update k.

    >>> from pacpair import metrics, models, online
    >>> x = np.random.default_rng(0).normal(size=(500, 2))
    >>> y = x[:, 0] > x[:, 1]
    >>> learner = Learner(buffer=online.RSx(20), step_size=online.InverseSqrt(0.3))
    >>> state = learner.init(jax.random.key(0), models.Linear(2), x[0])
    >>> state = learner.feed(state, x, y)
    >>> bool(metrics.auc(x @ state.average.weights, y) > 0.99)
    True
    """

    _: KW_ONLY
    buffer: Buffer
    pairing: Pairing = eqx.field(static=True, default="ranked")
    leader: Leader | None = None
    nu: Scalar | None = eqx.field(
        converter=lambda nu: None if nu is None else as_float(nu), default=None
    )
    average: Literal["plain", "weighted"] = eqx.field(static=True, default="weighted")

    def __check_init__(self) -> None:
        if not isinstance(self.buffer, Buffer):
            raise TypeError(f"buffer must be a rule such as RSx(100); got {self.buffer!r}")
        for name, choices in (
            ("pairing", ("ranked", "same_class")),
            ("average", ("plain", "weighted")),
        ):
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {choices}; got {given!r}")
        if self.leader is not None:
            self._require_leader_settings()
        else:
            optimizer_of(self)

    def _require_leader_settings(self) -> None:
        if not isinstance(self.leader, Leader):
            raise TypeError(f"leader must be a Leader, such as Leader(1.0); got {self.leader!r}")
        if not isinstance(self.buffer, FullHistory):
            raise ValueError("a leader minimises every past loss, so it needs buffer=FullHistory")
        if self.step_size is not None or self.optimizer is not optax.sgd or self.nu is not None:
            raise ValueError("a leader takes no step_size, optimizer or nu")
        constants = self.loss.constants if isinstance(self.loss, MarginLoss) else None
        if constants and constants(1.0).smoothness == np.inf:
            raise ValueError("a leader needs a smooth loss; use squared_hinge in place of hinge")

    def _check(self) -> Flag:
        is_valid = super()._check() & check_all(self.leader)
        return is_valid if self.nu is None else is_valid & require_positive("nu", self.nu)

    def init(self, key: PRNGKeyArray, model: Model, item: PyTree) -> State:
        """The state before the first item. Of `item`, only the shape and type are read."""
        if needs_batches(model) or has_random_layers(model):
            raise TypeError(
                "a Learner gives the model no key and no batch, so dropout and BatchNorm cannot "
                "train; put the model in inference mode, or use `train`"
            )
        item = read_arrays("items", item)
        require_untied(model, lambda: self._frozen(model, _empty(item, 1)))
        return self._init(key, model, item)

    def step(self, state: State, item: PyTree, label: Real[ArrayLike, ""]) -> tuple[State, Scalar]:
        """Learn from one item, and give its loss l_t under the model from before the update.

        This is the body for a `jax.lax.scan` that records a run. Failure sets `status`.
        """
        chunk = jax.tree.map(lambda leaf: leaf[None], (read_arrays("items", item), as_array(label)))
        return self._step(state, *self._read(state, *chunk))

    def feed(self, state: State, items: PyTree, labels: Real[ArrayLike, " items"]) -> State:
        """Learn from a chunk of any length, in order. Every chunking gives the same state.

        A bad chunk raises a ValueError or, if traced, sets `status` to `BAD_INPUT`. A chunk that
        fails changes nothing else; outside `jit` and `vmap` it also gives a RuntimeWarning.
        """
        x, y, is_valid = self._read(state, items, labels)
        if len(y) == 0:
            return state
        if is_traced((self, state, x, y)):
            return self._feed(state, x, y, len(y), is_valid)
        moved = state
        for block in _blocks(x, y):
            moved = self._feed(moved, *block, is_valid)
        if is_traced(moved):  # a loss or a schedule has closed over a traced value
            return self._commit(state, moved, is_valid)
        if failures := _describe_failures(moved.status):
            warnings.warn(failures, RuntimeWarning, stacklevel=2)
            return state._replace(status=moved.status)
        return moved

    def _read(self, state: State, items: Items, labels: ArrayLike) -> tuple[Items, Labels, Flag]:
        if state.buffer.labels.shape != (self.buffer.size,):
            raise ValueError(
                f"the state must be one run's, with {self.buffer.size} slots; "
                f"got slots of shape {state.buffer.labels.shape}"
            )
        items, labels, is_valid = _read_chunk(items, labels, state.buffer, self.pairing)
        remaining = self.buffer._capacity - as_array(state.seen)
        is_valid &= require(
            len(labels) <= remaining,
            f"a chunk of {len(labels)} would take the stream past its capacity of "
            f"{self.buffer._capacity} items",
        )
        return items, labels, is_valid

    @eqx.filter_jit
    def _init(self, key: PRNGKeyArray, model: Model, item: PyTree) -> State:
        (w, structure), buffer = split_model(model), _empty(item, self.buffer.size)
        w = project(w, self.projection, self._frozen(model, buffer))
        model = eqx.combine(w, structure)
        is_valid = self._check() & all_finite(w)
        return State(
            model=model,
            average=model,
            buffer=buffer,
            seen=jnp.int32(0),
            updates=jnp.int32(0),
            status=unless(is_valid, Status.BAD_INPUT),
            key=as_words(key),
            optimizer_state=first_state(optimizer_of(self), w) if self.leader is None else (),
            rounding=optax.tree.zeros_like(w),
        )

    @eqx.filter_jit
    def _step(
        self, state: State, items: PyTree, labels: Array, is_valid: Flag
    ) -> tuple[State, Scalar]:
        new = Slots(jax.tree.map(lambda leaf: leaf[0], items), labels[0], state.seen + 1)
        moved, loss = self._learn(state, new)
        moved = self._remember(moved, new, self._admits(state, new.arrival))
        return self._commit(state, moved, is_valid), loss

    @eqx.filter_jit
    def _feed(
        self, state: State, items: PyTree, labels: Labels, count: Int[ArrayLike, ""], is_valid: Flag
    ) -> State:
        """Learn from the first `count` rows."""
        chunk = Slots(items, labels, state.seen + 1 + jnp.arange(len(labels), dtype=jnp.int32))
        is_admitted = jax.vmap(lambda t: self._admits(state, t))(chunk.arrival)
        start, structure = eqx.partition(state, eqx.is_array)

        def remember_before(row: Count, state: State) -> State:
            new, admitted = take_rows((chunk, is_admitted), jnp.maximum(row - 1, 0))
            return self._remember(state, new, admitted & (row > 0))

        # A turn stores the previous item and then learns from this one. In the other order, the
        # buffer would be copied for every item, to be read while it is written.
        def turn(row: Count, arrays: State) -> State:
            current = remember_before(row, eqx.combine(arrays, structure))
            moved, _ = self._learn(current, take_rows(chunk, row))
            return eqx.filter(moved, eqx.is_array)

        end = eqx.combine(jax.lax.fori_loop(0, count, turn, start), structure)
        return self._commit(state, remember_before(jnp.asarray(count), end), is_valid)

    def _admits(self, state: State, t: Count) -> Bool[Array, ""]:
        """Each item's key comes from its place t in the stream, so chunking changes no draw."""
        return self.buffer._admits(key_of(state.key, t), t)

    def _remember(self, state: State, new: Slots, is_admitted: Flag) -> State:
        def admit() -> Slots:
            return self.buffer._admit(key_of(state.key, new.arrival), state.buffer, new)

        return state._replace(buffer=jax.lax.cond(is_admitted, admit, lambda: state.buffer))

    def _commit(self, state: State, moved: State, is_valid: Flag) -> State:
        """`moved` or, if anything has failed, `state` with the failure as its status."""
        status = first_failure(
            state.status,
            unless(is_valid & self._check(), Status.BAD_INPUT),
            unless(all_finite((moved.model, moved.average)), Status.DIVERGED),
            moved.status,
        )
        return select(status == Status.OK, moved, state)._replace(status=status)

    def _learn(self, state: State, new: Slots) -> tuple[State, Scalar]:
        """The state after the update on one item, and that item's loss. The buffer is only read."""
        slots = state.buffer
        w, structure = eqx.partition(state.model, eqx.is_inexact_array)
        is_frozen = self._frozen(state.model, slots)

        def objective(w: PyTree) -> Scalar:
            model = eqx.combine(held(w, is_frozen), structure)
            return self._instant(model, new, slots, weighed_by=state.model)

        loss, gradient = jax.value_and_grad(objective)(w)
        has_pairs = self._pair_weights(new, slots).any()

        state = state._replace(seen=new.arrival)
        # A margin can overflow while its gradient, and so the model, stays finite.
        status = first_failure(state.status, unless(jnp.isfinite(loss), Status.DIVERGED))
        moved = self._averaged(state._replace(updates=state.updates + 1, status=status))
        if self.leader is None:
            slope = Slope(loss, gradient, objective)
            w, optimizer_state = descend(
                w, slope, state.optimizer_state, optimizer_of(self), self.projection, is_frozen
            )
            moved = moved._replace(optimizer_state=optimizer_state)
        else:
            history = self.buffer._admit(key_of(state.key, new.arrival), slots, new)
            w, status = self.leader._follow(
                lambda w: self._total(eqx.combine(w, structure), history),
                moved.updates,
                w,
                self.projection,
                is_frozen,
            )
            moved = moved._replace(status=first_failure(moved.status, status))
        moved = moved._replace(model=eqx.combine(w, structure))
        return select(has_pairs, moved, state), loss

    def _pair_weights(self, new: Slots, slots: Slots) -> PerSlot:
        """1/m for each of the m items that came before `new`, but 0 where ranked labels tie."""
        is_paired = (slots.arrival > 0) & (slots.arrival < new.arrival)
        if self.pairing == "ranked":
            is_paired &= slots.labels != new.labels
        return is_paired / jnp.clip(new.arrival - 1, 1, len(slots.labels))

    def _pair_losses(self, model: Model, new: Slots, slots: Slots) -> PerSlot:
        """The loss of `new`, as the first item, against each slot."""
        is_ranked = self.pairing == "ranked"
        is_target = new.labels > slots.labels if is_ranked else new.labels == slots.labels
        targets = is_target.astype(slots.labels.dtype)
        if isinstance(self.loss, MarginLoss):
            return self.loss(margins_against(model, new.items, slots.items), targets)

        def against(item: Item, target: Scalar) -> Scalar:
            return evaluate(self.loss, model, None, Example((new.items, item), target))

        return jax.vmap(against)(slots.items, targets)

    def _frozen(self, model: Model, slots: Slots) -> PyTree[bool]:
        """Which arrays must not move. Only shapes are read, so a slot stands in for a new item."""
        (w, structure), new = split_model(model), take_rows(slots, jnp.int32(0))

        def loss(w: PyTree) -> Scalar:
            return self._pair_losses(eqx.combine(w, structure), new, slots).sum()

        return frozen_mask(loss, w)

    def _instant(
        self, model: Model, new: Slots, slots: Slots, weighed_by: Model | None = None
    ) -> Scalar:
        """l_t(model). With `nu`, it is the losses of `weighed_by` that weigh the pairs."""
        weights = self._pair_weights(new, slots)
        penalty = 0 if self.penalty is None else weights.any() * self.penalty(model)
        if self.nu is not None and weighed_by is not None:
            fixed_losses = self._pair_losses(weighed_by, new, slots)
            weights = jnp.where(weights > 0, weights * jnp.exp(-fixed_losses / self.nu), 0)
        losses = self._pair_losses(model, new, slots)
        return weighted_sum(losses, weights) + penalty

    def _total(self, model: Model, history: Slots) -> Scalar:
        """Σ l_τ(model) over a full history."""
        return jax.vmap(lambda new: self._instant(model, new, history))(history).sum()

    def _averaged(self, state: State) -> State:
        """Add the iterate from before update k to the average, with a weight of 1 or of k."""
        k = state.updates.astype(float)
        share = 1 / k if self.average == "plain" else 2 / (k + 1)
        w, mean = eqx.filter((state.model, state.average), eqx.is_inexact_array)
        moved, rounding = update_mean(mean, state.rounding, w, share)
        return state._replace(average=eqx.combine(moved, state.average), rounding=rounding)


def _empty(item: PyTree, size: int) -> Slots:
    items = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), item)
    return Slots(items, jnp.zeros(size), jnp.zeros(size, jnp.int32))


def _describe_failures(status: Int[Array, "*runs"]) -> str:
    """As in the batch loop, except that here only a leader's search can stall."""
    has_stalled = np.asarray(status) == Status.STALLED
    lines = [describe_failures(np.where(has_stalled, Status.OK, status))]
    if has_stalled.any():
        lines.append("a search for the leader STALLED: raise its sigma, tolerance or max_steps")
    return "\n".join(filter(None, lines))


def _read_chunk(
    items: Items, given: ArrayLike, slots: Slots, pairing: Pairing
) -> tuple[Items, Labels, Flag]:
    """Finite items and labels, in the shapes and types that `slots` holds."""
    items, labels = read_arrays("items", items), as_array(given)
    if jax.tree.structure(items) != (expected := jax.tree.structure(slots.items)):
        raise ValueError(f"items must form {expected}; got {jax.tree.structure(items)}")
    for leaf, stored in zip(jax.tree.leaves(items), jax.tree.leaves(slots.items), strict=True):
        if leaf.shape == labels.shape == (0,):  # an empty list has no width to check
            continue
        if leaf.ndim != stored.ndim or leaf.shape[1:] != stored.shape[1:]:
            raise ValueError(
                f"items must be rows of shape {stored.shape[1:]}; got an array of {leaf.shape}"
            )
        if not jnp.can_cast(leaf.dtype, stored.dtype, "same_kind"):
            raise ValueError(f"the stream began with {stored.dtype} items; got {leaf.dtype}")
        require_shape("labels", labels, len(leaf), "item")
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"labels must be numbers; got dtype {labels.dtype}")
    items = jax.tree.map(
        lambda leaf, stored: leaf.astype(stored.dtype, copy=False), items, slots.items
    )
    with np.errstate(over="ignore"):  # the check for finite values reports it
        float_labels = as_float(labels)
    is_valid = require_finite("items", items) & require_finite("labels", float_labels)
    # Rounding would merge classes, also where pandas has turned their ids into floats.
    if (labels.dtype.kind in "iu" or pairing == "same_class") and not is_traced(labels):
        require(
            (float_labels == labels) | (labels % 1 != 0),
            f"integer labels must be exact in {float_labels.dtype}; number them from 0",
            labels,
        )
    if labels.dtype == np.float64 != float_labels.dtype and not is_traced(labels):
        _require_resolved(labels, np.asarray(float_labels, float), slots)
    return items, float_labels, is_valid


def _require_resolved(labels: np.ndarray, rounded: np.ndarray, slots: Slots) -> None:
    """Refuse labels, such as timestamps, if rounding would tie about a tenth of their pairs."""
    if not (error := abs(labels - rounded).max(initial=0)):
        return
    kept = [] if is_traced(slots) else np.asarray(slots.labels)[np.asarray(slots.arrival) > 0]
    spread = np.ptp(np.append(rounded, kept)) or np.ptp(labels)
    # A spread far below the error is that of 0.3 and 0.1 + 0.2, which are meant to tie.
    require(
        not 1e-6 * error < spread < 20 * error,
        f"labels near {labels[0]:.6g} lie too close together for {slots.labels.dtype} to order "
        "them; subtract a constant, such as the stream's first label, from all of them",
    )


def _blocks(items: Items, labels: Labels) -> Iterator[tuple[Items, Labels, np.int32]]:
    """On the host: (items, labels, rows in use), padded so that all chunks share a compilation."""
    width = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(items))
    size = min(max(_BLOCK_VALUES // width, 1), _BLOCK_ROWS)

    def cut(leaf: np.ndarray, start: int) -> np.ndarray:
        part = leaf[start : start + size]
        if len(part) == size:
            return part
        return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])

    for start in range(0, len(labels), size):
        block = jax.tree.map(lambda leaf, start=start: cut(leaf, start), (items, labels))
        yield *block, np.int32(min(size, len(labels) - start))
