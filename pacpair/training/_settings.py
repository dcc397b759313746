"""The settings that the batch loop and the online step share."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from pacpair._core.descent import (
    Projection,
    StepSize,
    as_optional_function,
    as_step_size,
    check_step_size,
)
from pacpair._core.settings import Checked, check_all
from pacpair._core.types import Flag, Model, Scalar
from pacpair.constraints import L2
from pacpair.losses import logistic
from pacpair.losses._objective import Loss, as_loss

Optimizer = optax.GradientTransformation | Callable[[Any], optax.GradientTransformation]


def _as_penalty(penalty: Any) -> Any:
    return as_optional_function(penalty) if penalty is None or callable(penalty) else L2(penalty)


class DescentSettings(Checked):
    """What is minimised, and by which steps."""

    _: KW_ONLY
    loss: Loss = eqx.field(converter=as_loss, default=logistic)
    step_size: StepSize | None = eqx.field(converter=as_step_size, default=None)
    optimizer: Optimizer = eqx.field(static=True, default=optax.sgd)
    projection: Projection | None = eqx.field(converter=as_optional_function, default=None)
    penalty: Callable[[Any], Scalar] | None = eqx.field(converter=_as_penalty, default=None)

    def _check(self) -> Flag:
        is_valid = check_all((self.loss, self.projection, self.penalty))
        return is_valid & check_step_size(self.step_size)


def optimizer_of(settings: DescentSettings) -> optax.GradientTransformation:
    optimizer, step_size = settings.optimizer, settings.step_size
    if callable(optimizer) == (step_size is None):
        raise ValueError(
            "give either step_size, alone or with a constructor such as optimizer=optax.adam, "
            "or a ready-made optimizer such as optax.adam(0.01)"
        )
    return optimizer(step_size) if callable(optimizer) else optimizer


def penalty_of(settings: DescentSettings, model: Model, is_frozen: PyTree[bool]) -> Scalar:
    """L2 leaves frozen arrays out, as their constant would mislead a rule such as Polyak's."""
    if settings.penalty is None:
        return jnp.zeros(())
    if isinstance(settings.penalty, L2):
        model = eqx.filter(eqx.filter(model, eqx.is_inexact_array), is_frozen, inverse=True)
    value = settings.penalty(model)
    if jnp.shape(value) != ():
        raise ValueError(f"penalty must give one number; got shape {jnp.shape(value)}")
    return value
