"""The settings that the batch loop and the online step share."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import optax

from pacpair._arrays import Model
from pacpair._checks import Checked, Flag, Scalar, check_all
from pacpair._descent import (
    Projection,
    StepSize,
    as_optional_function,
    as_step_size,
    check_step_size,
)
from pacpair._objective import Loss, as_loss
from pacpair.constraints import L2
from pacpair.losses import logistic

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
    penalty: Callable[[Model], Scalar] | None = eqx.field(converter=_as_penalty, default=None)

    def _check(self) -> Flag:
        return check_all((self.projection, self.penalty)) & check_step_size(self.step_size)

    def _descent(self) -> Any:
        if callable(self.optimizer) == (self.step_size is None):
            raise ValueError(
                "give either step_size, alone or with a constructor such as optimizer=optax.adam, "
                "or a ready-made optimizer such as optax.adam(0.01)"
            )
        return self.optimizer(self.step_size) if callable(self.optimizer) else self.optimizer
