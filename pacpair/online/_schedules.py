"""The step sizes of the regret bounds, as optax schedules whose constant is traced."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import ArrayLike, Int

from pacpair._core.checks import require_non_negative
from pacpair._core.settings import Checked, as_float
from pacpair._core.types import Flag, Scalar


class _Decay(Checked):
    scale: Scalar = eqx.field(converter=as_float)

    def _check(self) -> Flag:
        return require_non_negative("the step size's scale", self.scale)


class InverseSqrt(_Decay):
    """scale/√k at update k = 1, 2, ..., for convex losses.

    The textbook scale is D/G, for a feasible set of diameter D and gradient norms up to G.

    >>> float(InverseSqrt(3.0)(3))
    1.5
    """

    def __call__(self, finished: Int[ArrayLike, ""]) -> Scalar:
        return self.scale / jnp.sqrt(finished + 1)


class InverseTime(_Decay):
    """scale/k at update k = 1, 2, ...; take scale = 1/σ for σ-strongly convex losses."""

    def __call__(self, finished: Int[ArrayLike, ""]) -> Scalar:
        return jnp.divide(self.scale, finished + 1)
