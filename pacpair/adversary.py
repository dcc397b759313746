"""What is ascended: the three forms of SGDA."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, PyTree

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
    project,
)
from pacpair._core.settings import Checked, as_float, check_all
from pacpair._core.types import Flag, Model, Parameters, Scalar
from pacpair.constraints import Ball
from pacpair.losses._objective import Loss, evaluate, risk_gradient
from pacpair.models import for_inference
from pacpair.pairs import Example, Listed, Pairs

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
        optimizer = of_model if self.step_size is None else optax.sgd(self.step_size)
        return optax.chain(optax.identity(), optimizer)  # the form that pickled states have


def _as_int(value: ArrayLike) -> Int[Array, ""]:
    steps = as_array(value)
    require(steps % 1 == 0, "steps must be a whole number", steps)
    return steps.astype(np.int32)


class _InnerAscent(Adversary):
    radius: Scalar = eqx.field(converter=as_float)
    steps: Int[Array, ""] = eqx.field(converter=_as_int, default=6, kw_only=True)
    step_size: Scalar = eqx.field(converter=as_float, default=0.1, kw_only=True)

    def _check(self) -> Flag:
        return (
            require_non_negative("radius", self.radius)
            & require_non_negative("steps", self.steps)
            & require_non_negative("step_size", self.step_size)
        )

    def _ascend(self, gradient: Callable[[PyTree], PyTree], like: PyTree) -> PyTree:
        ball = Ball(self.radius)
        return ascend(gradient, like, steps=self.steps, step_size=self.step_size, projection=ball)


class WeightAscent(_InnerAscent):
    """The SGDA of the paper's experiments: min_w max_{‖v‖ ≤ radius} mean loss(w + v).

    Each epoch starts with `steps` projected ascent steps of `step_size` from v = 0. Its q and
    gradients are then taken at w + v. The mean is over all pairs while their table is small,
    and over `samples` fresh pairs beyond that.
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
        zero = optax.tree.zeros_like(eqx.filter(model, eqx.is_inexact_array))

        def gradient(v: PyTree) -> PyTree:
            def add(total: PyTree, block: Listed) -> PyTree:
                return optax.tree.add(total, risk_gradient(loss, self.perturb(model, v)[0], block))

            return pairs.fold(add, zero)

        return self._ascend(gradient, zero)

    def perturb(self, model: Model, v: PyTree) -> tuple[Model, PyTree]:
        # By position, since inference mode changes the static part of a Flax model's tree.
        form = jax.tree.structure(eqx.filter(model, eqx.is_inexact_array))
        return eqx.apply_updates(model, jax.tree.unflatten(form, jax.tree.leaves(v))), None


class InputAscent(_InnerAscent):
    """Adversarial training: each pair's difference x_i - x_j moves by up to `radius`.

    For every example, `steps` projected ascent steps of `step_size` from δ = 0 raise the loss
    of (x_i + δ/2, x_j - δ/2). A triplet's third item stays in place.
    """

    moves_inputs: ClassVar[bool] = True

    def attack(self, loss: Loss, model: Model, example: Example) -> Example:
        first, second, *rest = example.items
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(first))):
            raise ValueError("InputAscent needs items with float features")
        # Danskin's theorem: the gradient of a maximum needs no gradient of the maximiser.
        w, structure = eqx.partition(for_inference(model), eqx.is_inexact_array)
        model = eqx.combine(jax.lax.stop_gradient(w), structure)

        def moved(shift: PyTree) -> Example:
            forward, back = (jax.tree.map(lambda x, s=s: s * x, shift) for s in (0.5, -0.5))
            items = (eqx.apply_updates(first, forward), eqx.apply_updates(second, back), *rest)
            return example._replace(items=items)

        gradient = jax.grad(lambda shift: evaluate(loss, model, None, moved(shift)))
        return moved(self._ascend(gradient, first))
