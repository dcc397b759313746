"""A projection and a penalty. Any function of the model can stand in for either."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from pacpair._core.arrays import squared_norm
from pacpair._core.checks import require, require_non_negative
from pacpair._core.settings import Checked, as_float
from pacpair._core.types import Flag, Scalar

__all__ = ["L2", "Ball"]


class Ball(Checked):
    """The projection onto ‖w‖ ≤ radius, over all parameters together.

    >>> Ball(1.0)(jnp.array([0.0, 2.0])).tolist()
    [0.0, 1.0]
    """

    radius: Scalar = eqx.field(converter=as_float)

    def _check(self) -> Flag:
        return require(self.radius >= 0, "radius must not be negative", self.radius)

    def __call__(self, parameters: PyTree) -> PyTree:
        # optax's projection is 0/0 at radius zero, which sweeps use to switch an attack off.
        norm = jnp.sqrt(squared_norm(parameters))
        scale = jnp.where(norm > self.radius, self.radius / norm, 1)
        scale = jnp.where(jnp.isinf(norm), jnp.nan, scale)  # overflow is divergence, not zero
        return jax.tree.map(lambda leaf: scale.astype(leaf.dtype) * leaf, parameters)


class L2(Checked):
    """The penalty strength/2 · ‖w‖², over all parameters."""

    strength: Scalar = eqx.field(converter=as_float)

    def _check(self) -> Flag:
        return require_non_negative("the penalty's strength", self.strength)

    def __call__(self, model: PyTree) -> Scalar:
        return self.strength / 2 * squared_norm(model)
