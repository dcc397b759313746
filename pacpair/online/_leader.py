"""Follow the regularised leader."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int, PyTree

from pacpair._core.arrays import squared_norm
from pacpair._core.checks import require, require_positive, require_scalar
from pacpair._core.descent import Projection, project
from pacpair._core.settings import Checked, as_float, as_number_or_schedule
from pacpair._core.status import Status, first_failure, unless
from pacpair._core.types import Flag, Scalar
from pacpair.models._frozen import held


class _Search(NamedTuple):
    """An iterate of the search for the leader.

    Attributes:
        growth: θ, the ratio of this step size to the last.
        residual: the norm of the projected gradient, ‖w - last w‖ / last step size.
    """

    w: PyTree
    gradient: PyTree
    step_size: Scalar
    growth: Scalar
    residual: Scalar
    steps: Int[Array, ""]


class Leader(Checked):
    """Move to argmin Σ_(τ≤t) l_τ(h) + σ_t·‖h‖² over the feasible set, after each item.

    Each search starts from the last leader, and needs a smooth loss.

    Args:
        sigma: the strength of the regulariser: a number, or a schedule of the updates finished
            before this one. `lambda k: c * (k + 1) ** 0.5` needs no horizon to be tuned for.
        tolerance: a search ends once the projected gradient, per update so far, is this small.
        max_steps: a search that needs more steps ends the run with `Status.STALLED`.
    """

    sigma: Scalar | optax.Schedule = eqx.field(converter=as_number_or_schedule)
    tolerance: Scalar = eqx.field(converter=as_float, default=1e-5, kw_only=True)
    max_steps: Scalar = eqx.field(converter=as_float, default=1000, kw_only=True)

    def _check(self) -> Flag:
        first = self._sigma_at(0)
        require_scalar("sigma", first)
        is_valid = require(_is_usable(first), "sigma must be positive and finite", first)
        is_valid &= require_positive("tolerance", self.tolerance)
        return is_valid & require_positive("max_steps", self.max_steps)

    def _sigma_at(self, finished: Int[ArrayLike, ""] | int) -> Scalar:
        return as_float(self.sigma(finished)) if callable(self.sigma) else self.sigma

    def _follow(
        self,
        total_loss: Callable[[PyTree], Scalar],
        updates: Int[Array, ""],
        start: PyTree,
        projection: Projection | None,
        is_frozen: PyTree[bool],
    ) -> tuple[PyTree, Int[Array, ""]]:
        """The leader, and the search's `Status`.

        The step size η follows Malitsky and Mishchenko's rule, from the curvature
        L = ‖∇ - last ∇‖ / ‖w - last w‖: it is multiplied by θ ← min(√(2/3 + θ), 1/√(2η²L² - 1)).
        A line search would compare losses, whose differences near the minimum vanish in float32
        long before the gradient does.
        """
        sigma = self._sigma_at(updates - 1)
        is_usable = _is_usable(sigma)
        sigma = jnp.where(is_usable, sigma, 1)  # or the failure would be taken for divergence

        @jax.grad
        def gradient(w: PyTree) -> Scalar:
            w = held(w, is_frozen)
            return (total_loss(w) + sigma * squared_norm(w)) / updates

        def advance(last: _Search) -> _Search:
            step = optax.tree.scale(-last.step_size, last.gradient)
            w = project(optax.apply_updates(last.w, step), projection, is_frozen)
            slope, moved = gradient(w), _distance(w, last.w)
            curvature = _distance(slope, last.gradient) / jnp.where(moved > 0, moved, 1)
            overshoot = jnp.maximum(2 * (last.step_size * curvature) ** 2 - 1, 0)
            growth = jnp.minimum(jnp.sqrt(2 / 3 + last.growth), jax.lax.rsqrt(overshoot))
            residual = moved / last.step_size
            return _Search(w, slope, growth * last.step_size, growth, residual, last.steps + 1)

        one = jnp.ones(())
        end = jax.lax.while_loop(
            lambda search: (search.residual > self.tolerance) & (search.steps < self.max_steps),
            advance,
            _Search(start, gradient(start), one, one / 3, one * jnp.inf, jnp.int32(0)),
        )
        has_stalled = end.residual > self.tolerance
        return end.w, first_failure(
            unless(is_usable, Status.BAD_INPUT), unless(~has_stalled, Status.STALLED)
        )


def _is_usable(sigma: Scalar) -> Flag:
    return (sigma > 0) & (sigma < jnp.inf)


def _distance(a: PyTree, b: PyTree) -> Scalar:
    return optax.tree.norm(optax.tree.sub(a, b))
