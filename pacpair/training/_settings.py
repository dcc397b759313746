"""What a run is told: what is minimised, by which steps, and on which pairs."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Int, PyTree

from pacpair import _migrations
from pacpair._core.checks import require, require_count
from pacpair._core.descent import (
    Projection,
    StepSize,
    as_optional_function,
    as_step_size,
    check_step_size,
    guarded,
    is_backward,
    with_extras,
)
from pacpair._core.parallel import Devices
from pacpair._core.settings import Checked, as_float, check_all
from pacpair._core.types import Flag, Model, Scalar
from pacpair.adversary import Adversary, Simultaneous, WeightAscent
from pacpair.constraints import L2
from pacpair.losses import BatchLoss, MarginLoss, logistic
from pacpair.losses._objective import Loss, as_loss
from pacpair.sampling import Sampler, Uniform
from pacpair.training._evaluation import Evaluate

Optimizer = optax.GradientTransformation | Callable[..., optax.GradientTransformation]
PenaltyFunction = Callable[[Any], Scalar]  # of the user's own kind of model


def _as_penalty(penalty: PenaltyFunction | ArrayLike | None) -> PenaltyFunction | None:
    return as_optional_function(penalty) if penalty is None or callable(penalty) else L2(penalty)


def _as_devices(devices: Devices | None) -> Devices | None:
    if devices is None:
        return None
    given = tuple(np.ravel(np.array(devices, object)))
    if not given or not all(isinstance(each, jax.Device) for each in given):  # pyright: ignore[reportArgumentType]
        raise TypeError(
            f"devices must be a list of devices, such as jax.devices(); got {devices!r}"
        )
    if len(set(given)) < len(given):
        raise ValueError("devices must not name a device twice")
    return given


class DescentSettings(Checked):
    """What is minimised, and by which steps. The online step shares these."""

    _: KW_ONLY
    loss: Loss = eqx.field(converter=as_loss, default=logistic)
    step_size: StepSize | None = eqx.field(converter=as_step_size, default=None)
    optimizer: Optimizer = eqx.field(static=True, default=optax.sgd)
    projection: Projection | None = eqx.field(converter=as_optional_function, default=None)
    penalty: PenaltyFunction | None = eqx.field(converter=_as_penalty, default=None)

    def _check(self) -> Flag:
        is_valid = check_all((self.loss, self.projection, self.penalty))
        return is_valid & check_step_size(self.step_size)


class RunSettings(DescentSettings):
    """The arguments of `train`, checked."""

    _: KW_ONLY
    loss: Loss | BatchLoss = eqx.field(  # pyright: ignore[reportIncompatibleVariableOverride]
        converter=lambda loss: loss if isinstance(loss, BatchLoss) else as_loss(loss),
        default=logistic,
    )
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
    per_group: int | None = eqx.field(static=True, default=None)
    evaluate: Evaluate | None = eqx.field(converter=as_optional_function, default=None)
    keep_best: str | None = eqx.field(static=True, default=None)
    devices: Devices | None = eqx.field(converter=_as_devices, static=True, default=None)

    __setstate__ = _migrations.upgrading(_migrations.trainer)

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
        if not isinstance(self.keep_best, str | None):
            raise TypeError(
                f"keep_best must be the name of one of evaluate's numbers; got {self.keep_best!r}"
            )
        if self.devices is not None and self.batch_size == 1 and self.batch_items is None:
            raise ValueError("devices share each batch, so give batch_size or batch_items")
        optimizer_of(self)
        self._check_batch_loss()
        if isinstance(self.adversary, Simultaneous) and isinstance(self.loss, MarginLoss):
            raise ValueError("Simultaneous needs a loss(w, v, example); a margin loss ignores v")

    def _recorded(self) -> Self:
        """What a run keeps. Devices do not pickle, and `evaluate` may hold traced values."""
        is_plain = self.evaluate is None and self.devices is None
        return self if is_plain else replace(self, evaluate=None, devices=None)

    def _check_batch_loss(self) -> None:
        if self.per_group is not None:
            require_count("per_group", self.per_group)
            if self.per_group == 1 or not isinstance(self.loss, BatchLoss):
                raise ValueError("per_group is for a BatchLoss, and must be at least 2")
        if not isinstance(self.loss, BatchLoss):
            return
        name = type(self.loss).__name__
        if self.batch_items is None:
            raise ValueError(f"{name} is a loss of a whole batch, so give batch_items")
        if isinstance(self.adversary, Simultaneous | WeightAscent):
            kind = type(self.adversary).__name__
            raise ValueError(f"{kind} needs a loss of one pair; {name} takes only InputAscent")

    def _check(self) -> Flag:
        is_valid = super()._check() & check_all((self.sampler, self.adversary))
        if self.average is not None:
            is_share = (self.average > 0) & (self.average <= 1)
            is_valid &= require(is_share, "average must lie in (0, 1]", self.average)
        return is_valid


def optimizer_of(settings: DescentSettings) -> optax.GradientTransformation:
    optimizer, step_size = settings.optimizer, settings.step_size
    if callable(optimizer) == (step_size is None):
        raise ValueError(
            "give either step_size, alone or with a constructor such as optimizer=optax.adam, "
            "or a ready-made optimizer such as optax.adam(0.01)"
        )
    if callable(optimizer):
        assert step_size is not None
        optimizer = optimizer(guarded(step_size))
    return with_extras(optimizer)


def require_steps_forward(settings: RunSettings, epoch: Int[Array, ""] | int) -> Flag:
    """That no schedule is negative in this epoch, which `guarded` would have made it fail."""
    is_valid: Flag = True
    of_ascent = (
        settings.adversary.step_size if isinstance(settings.adversary, Simultaneous) else None
    )
    for schedule in (settings.step_size, of_ascent):
        if callable(schedule):
            sizes = jax.vmap(schedule)(epoch * settings.steps + jnp.arange(settings.steps))
            is_valid &= require(
                ~is_backward(schedule, sizes),
                "a schedule of step_size must not turn negative; lengthen its horizon to "
                "epochs · steps, or clip it at 0",
                sizes,
            )
    return is_valid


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
