"""What is ascended: the three forms of SGDA."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, PyTree

from pacpair._core.arrays import length
from pacpair._core.checks import as_array, require, require_count, require_non_negative
from pacpair._core.descent import (
    Projection,
    Slope,
    StepSize,
    as_optional_function,
    as_step_size,
    ascend,
    check_step_size,
    descend,
    guarded,
    normalised,
    project,
)
from pacpair._core.settings import Checked, as_float, check_all
from pacpair._core.types import Flag, Items, Model, Parameters, Scalar
from pacpair.constraints import Ball
from pacpair.losses._objective import Loss, evaluate, risk_gradient
from pacpair.models import for_inference
from pacpair.pairs import Example, Listed, Match, Pairs

__all__ = ["Adversary", "InputAscent", "Simultaneous", "WeightAscent"]


class Adversary(Checked):
    """The base of the three below, with the five moves that `train` lets an adversary make.

    By itself it ascends nothing.

    Attributes:
        moves_inputs: whether `attack` changes items, so that no embedding can be used twice.
    """

    moves_inputs: ClassVar[bool] = False

    def init(
        self, w: Parameters, optimizer: optax.GradientTransformation
    ) -> tuple[PyTree, optax.OptState]:
        """The first v, and the state of its ascent. `optimizer` is the model's."""
        return None, ()

    def begin_epoch(
        self, key: PRNGKeyArray | None, loss: Loss, model: Model, v: PyTree, pairs: Pairs
    ) -> PyTree:
        """The v at which the epoch's q and first gradient are taken. No key means all pairs."""
        return v

    def perturb(self, model: Model, v: PyTree) -> tuple[Model, PyTree]:
        """The w and v that the loss is given."""
        return model, v

    def attack(self, loss: Loss, model: Model, example: Example) -> Example:
        """The example that the loss is given."""
        return example

    def step(
        self,
        v: PyTree,
        slope: Slope,
        state: optax.OptState,
        optimizer: optax.GradientTransformation,
    ) -> tuple[PyTree, optax.OptState]:
        """v and its state after one batch, whose loss has `slope.value` and `slope.gradient`."""
        return v, state


def _as_floats(tree: PyTree) -> PyTree:
    def convert(leaf: PyTree) -> PyTree:
        return as_float(leaf) if eqx.is_array_like(leaf) or isinstance(leaf, list) else leaf

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, list))


class Simultaneous(Adversary):
    """Algorithm 1's step on any `loss(w, v, example)`, with both gradients taken at (w, v).

        w ← w - η·∇_w loss,    v ← Project(v + η·∇_v loss)

    Args:
        start: the first v, a pytree of floats.
        projection: keeps v in its set, such as `Ball(1.0)`.
        step_size: v's own, for plain gradient ascent. By default v follows the model's optimiser.
    """

    start: PyTree = eqx.field(converter=_as_floats)
    projection: Projection | None = eqx.field(
        converter=as_optional_function, default=None, kw_only=True
    )
    step_size: StepSize | None = eqx.field(converter=as_step_size, default=None, kw_only=True)

    def _check(self) -> Flag:
        return check_all(self.projection) & check_step_size(self.step_size)

    def init(
        self, w: Parameters, optimizer: optax.GradientTransformation
    ) -> tuple[PyTree, optax.OptState]:
        v = project(self.start, self.projection)
        return v, self._optimizer(optimizer).init(v)

    def step(
        self,
        v: PyTree,
        slope: Slope,
        state: optax.OptState,
        optimizer: optax.GradientTransformation,
    ) -> tuple[PyTree, optax.OptState]:
        return descend(v, slope.negated(), state, self._optimizer(optimizer), self.projection)

    def _optimizer(self, of_model: optax.GradientTransformation) -> optax.GradientTransformation:
        optimizer = of_model if self.step_size is None else optax.sgd(guarded(self.step_size))
        return optax.chain(optax.identity(), optimizer)  # the form that pickled states have


def _as_int(value: ArrayLike) -> Int[Array, ""]:
    steps = as_array(value)
    require(steps % 1 == 0, "steps must be a whole number", steps)
    return steps.astype(np.int32)


_PAPER_STEP = 0.1
_PATH = 2.5  # radii that normalised steps cover: enough to cross the ball (Madry et al., 2018)


def _by_item(function: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """`function` for each row; in a matched row, for the query and the document apart."""

    def mapped(rows: PyTree) -> PyTree:
        if isinstance(rows, Match):  # its negatives are no anchors, and get no gradient
            return rows._replace(query=mapped(rows.query), document=mapped(rows.document))
        return jax.vmap(function)(rows)

    return mapped


class _InnerAscent(Adversary):
    radius: Scalar = eqx.field(converter=as_float)
    steps: Int[Array, ""] = eqx.field(converter=_as_int, default=6, kw_only=True)
    step_size: Scalar | None = eqx.field(
        converter=lambda size: None if size is None else as_float(size), default=None, kw_only=True
    )

    def _check(self) -> Flag:
        is_valid = require_non_negative("radius", self.radius)
        is_valid &= require_non_negative("steps", self.steps)
        return is_valid & check_step_size(self.step_size)

    def _ascend(
        self,
        gradient: Callable[[PyTree], PyTree],
        like: PyTree,
        step_size: Scalar | float | None,
        by_row: bool = False,
    ) -> PyTree:
        """Without a `step_size`, by normalised steps. With `by_row`, each row has its own ball."""
        ball, unit = (_by_item(f) if by_row else f for f in (Ball(self.radius), normalised))
        direction = gradient if step_size is not None else lambda v: unit(gradient(v))
        if step_size is None:
            step_size = _PATH * self.radius / jnp.maximum(self.steps, 1)
        return ascend(direction, like, steps=self.steps, step_size=step_size, projection=ball)


class WeightAscent(_InnerAscent):
    """The SGDA of the paper's experiments: min_w max_{‖v‖ ≤ radius} mean loss(w + v).

    Each epoch starts with `steps` projected ascent steps from v = 0, of `step_size` times the
    gradient; by default of the paper's 0.1. Its q and gradients are then taken at w + v. The mean
    is over all pairs while their table is small, and over `samples` fresh pairs beyond that.
    """

    samples: int = eqx.field(static=True, default=2**14, kw_only=True)

    def __check_init__(self) -> None:
        require_count("samples", self.samples)

    def init(
        self, w: Parameters, optimizer: optax.GradientTransformation
    ) -> tuple[PyTree, optax.OptState]:
        return optax.tree.zeros_like(w), ()

    def begin_epoch(
        self, key: PRNGKeyArray | None, loss: Loss, model: Model, v: PyTree, pairs: Pairs
    ) -> PyTree:
        if key is not None and not pairs.has_small_table:
            pairs = pairs.sample(key, self.samples)
        step_size = _PAPER_STEP if self.step_size is None else self.step_size
        return self._shift(loss, model, pairs, step_size)

    def _shift(
        self, loss: Loss, model: Model, pairs: Pairs, step_size: Scalar | float | None
    ) -> PyTree:
        """The v that ascent on all the pairs finds; with no `step_size`, by normalised steps."""
        zero = optax.tree.zeros_like(eqx.filter(model, eqx.is_inexact_array))

        def gradient(v: PyTree) -> PyTree:
            def add(total: PyTree, block: Listed) -> PyTree:
                return optax.tree.add(total, risk_gradient(loss, self.perturb(model, v)[0], block))

            return pairs.fold(add, zero)

        return self._ascend(gradient, zero, step_size)

    def perturb(self, model: Model, v: PyTree) -> tuple[Model, PyTree]:
        # By position, since inference mode changes the static part of a Flax model's tree.
        form = jax.tree.structure(eqx.filter(model, eqx.is_inexact_array))
        return eqx.apply_updates(model, jax.tree.unflatten(form, jax.tree.leaves(v))), None


class InputAscent(_InnerAscent):
    """Adversarial training: inputs move by up to `radius`, in `steps` of projected ascent from 0.

    A step goes 2.5·radius/steps along the gradient, whatever the gradient's size. With a
    `step_size`, it is that times the gradient.

    - With `batch_size`, δ raises the loss of (x_i + δ/2, x_j - δ/2). A triplet's third item stays.
    - With `batch_items`, each anchor has its own δ, and the items that it meets stay. In a
      ranking's list every item moves by δ/2. q and the history then see the items unmoved.
    """

    moves_inputs: ClassVar[bool] = True

    def attack(self, loss: Loss, model: Model, example: Example) -> Example:
        (first, second, *rest), model = example.items, _held(model)
        _require_floats(first)

        def moved(shift: PyTree) -> Example:
            forward, back = (jax.tree.map(lambda x, s=s: s * x, shift) for s in (0.5, -0.5))
            items = (eqx.apply_updates(first, forward), eqx.apply_updates(second, back), *rest)
            return example._replace(items=items)

        gradient = jax.grad(lambda shift: evaluate(loss, model, None, moved(shift)))
        return moved(self._ascend(gradient, first, self.step_size))

    def _attack_batch(
        self, loss: Callable[[Model, Items], Scalar], model: Model, items: Items, share: float = 1.0
    ) -> Items:
        """The items, each moved by `share` of its own δ so as to raise `loss(model, items)`."""
        _require_floats(items)
        model = _held(model)

        def moved(shift: PyTree) -> Items:
            return eqx.apply_updates(items, optax.tree.scale(share, shift))

        # The loss is a mean, and `step_size` is meant for the gradient of one item's own.
        gradient = jax.grad(lambda shift: length(items) * loss(model, moved(shift)))
        return moved(jax.lax.stop_gradient(self._ascend(gradient, items, self.step_size, True)))


def _require_floats(items: Items) -> None:
    if not any(map(eqx.is_inexact_array, jax.tree.leaves(items))):
        raise ValueError("InputAscent needs items with float features")


def _held(model: Model) -> Model:
    """Danskin's theorem: the gradient of a maximum needs no gradient of the maximiser."""
    w, structure = eqx.partition(for_inference(model), eqx.is_inexact_array)
    return eqx.combine(jax.lax.stop_gradient(w), structure)
