"""A convex-concave ranking problem, to which Theorem 2 applies."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from pacpair._core.checks import require_non_negative
from pacpair._core.settings import Checked, as_float
from pacpair._core.types import Flag, Scalar
from pacpair.adversary import Simultaneous
from pacpair.constraints import Ball
from pacpair.losses import MarginLoss, logistic
from pacpair.models import Linear, margin
from pacpair.pairs import Example


class SaddleLoss(Checked):
    """φ(margin) + strength·(v·w + radius), for a `Linear` w with ‖w‖ ≤ radius and ‖v‖ ≤ 1.

    It is convex in w, linear in v, and never negative. The best v makes it φ plus the penalty
    strength·‖w‖, up to a constant.
    """

    strength: Scalar = eqx.field(converter=as_float)
    radius: Scalar = eqx.field(converter=as_float)
    margin_loss: MarginLoss = eqx.field(default=logistic, kw_only=True)

    def _check(self) -> Flag:
        is_valid = require_non_negative("strength", self.strength)
        return is_valid & require_non_negative("radius", self.radius)

    def __call__(self, model: Linear, v: Float[Array, " features"], example: Example) -> Scalar:
        fit = self.margin_loss(margin(model, example), example.target)
        return fit + self.strength * (jnp.sum(v * model.weights) + self.radius)

    def settings(self, features: int) -> dict[str, Any]:
        """The arguments of `train` that run SGDA on this loss."""
        adversary = Simultaneous(jnp.zeros(features), projection=Ball(1.0))
        return {"loss": self, "adversary": adversary, "projection": Ball(self.radius)}
