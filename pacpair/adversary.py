"""What is ascended: the three forms of SGDA."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pacpair._arrays import Model
from pacpair._checks import (
    Checked,
    Flag,
    Scalar,
    as_array,
    as_float,
    check_all,
    require,
    require_count,
    require_non_negative,
)
from pacpair._descent import (
    Projection,
    StepSize,
    as_optional_function,
    as_step_size,
    ascend,
    check_step_size,
)
from pacpair._objective import Loss, evaluate, risk_gradient
from pacpair.constraints import Ball
from pacpair.pairs import Example, Pairs

__all__ = ["Adversary", "InputAscent", "Simultaneous", "WeightAscent"]


class Adversary(Checked):
    """The base of the three below. By itself it ascends nothing."""

    _moves_inputs: ClassVar[bool] = False

    def _first_v(self, model: Model) -> PyTree:
        return None

    def _begin_epoch(
        self, key: PRNGKeyArray | None, loss: Loss, model: Model, v: PyTree, pairs: Pairs
    ) -> PyTree:
        """The v at which the epoch's q and first gradient are taken."""
        return v

    def _perturb(self, model: Model, v: PyTree) -> Model:
        """The model as the loss sees it."""
        return model

    def _evaluate(self, loss: Loss, model: Model, v: PyTree, example: Example) -> Scalar:
        """The loss of one example under attack."""
        return evaluate(loss, self._perturb(model, v), v, example)


def _as_floats(tree: PyTree) -> PyTree:
    def convert(leaf: Any) -> Any:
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

    def _first_v(self, model: Model) -> PyTree:
        return self.start if self.projection is None else self.projection(self.start)


def _as_int(value: Any) -> Any:
    value = as_array(value)
    require(value % 1 == 0, "steps must be a whole number", value)
    return value.astype(np.int32)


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

    def _ascend(self, gradient: Any, like: PyTree) -> PyTree:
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

    def _first_v(self, model: Model) -> PyTree:
        return optax.tree.zeros_like(eqx.filter(model, eqx.is_inexact_array))

    def _begin_epoch(
        self, key: PRNGKeyArray | None, loss: Loss, model: Model, v: PyTree, pairs: Pairs
    ) -> PyTree:
        if key is not None and not pairs._has_small_table:
            pairs = pairs.sample(key, self.samples)
        zero = self._first_v(model)

        def gradient(v: PyTree) -> PyTree:
            def add(total: PyTree, block: Any) -> PyTree:
                part = risk_gradient(loss, self._perturb(model, v), block)
                return optax.tree.add(total, part)

            return pairs.fold(add, zero)

        return self._ascend(gradient, zero)

    def _perturb(self, model: Model, v: PyTree) -> Model:
        return eqx.apply_updates(model, v)

    def _evaluate(self, loss: Loss, model: Model, v: PyTree, example: Example) -> Scalar:
        return evaluate(loss, self._perturb(model, v), None, example)


class InputAscent(_InnerAscent):
    """Adversarial training: each pair's difference x_i - x_j moves by up to `radius`.

    For every example, `steps` projected ascent steps of `step_size` from δ = 0 raise the loss
    of (x_i + δ/2, x_j - δ/2). A triplet's third item stays in place.
    """

    _moves_inputs: ClassVar[bool] = True

    def _attack(self, loss: Loss, model: Model, example: Example) -> Example:
        """The example after the ascent."""
        first, second, *rest = example.items
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(first))):
            raise ValueError("InputAscent needs items with float features")

        def moved(shift: PyTree) -> Example:
            forward, back = (jax.tree.map(lambda x, s=s: s * x, shift) for s in (0.5, -0.5))
            items = (eqx.apply_updates(first, forward), eqx.apply_updates(second, back), *rest)
            return example._replace(items=items)

        gradient = jax.grad(lambda shift: evaluate(loss, model, None, moved(shift)))
        return moved(self._ascend(gradient, first))

    def _evaluate(self, loss: Loss, model: Model, v: PyTree, example: Example) -> Scalar:
        # Danskin's theorem: the gradient of a maximum needs no gradient of the maximiser.
        parameters, structure = eqx.partition(model, eqx.is_inexact_array)
        frozen = eqx.combine(jax.lax.stop_gradient(parameters), structure)
        return evaluate(loss, model, None, self._attack(loss, frozen, example))
