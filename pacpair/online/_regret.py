"""Regret against the best fixed model in hindsight, and its explicit bounds. Both on the host."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree, Real

from pacpair._core.arrays import length, squared_norm, take_rows
from pacpair._core.checks import require, require_non_negative
from pacpair._core.types import Model, Scalar
from pacpair.constraints import L2, Ball
from pacpair.losses import MarginLoss
from pacpair.models import Bilinear, KernelSum, Linear, Ratings
from pacpair.online._buffers import Slots
from pacpair.online._leader import Leader
from pacpair.online._learner import Learner, State
from pacpair.online._schedules import InverseSqrt, InverseTime
from pacpair.pairs._inputs import read_arrays

Values = Float[np.ndarray, "*horizons"]
Point = Float[np.ndarray, " parameters"]

_RESTARTS = 50


class Regret(NamedTuple):
    """Σ l_t(h_(t-1)) - min_h Σ l_t(h) over the items up to each horizon, for two kinds of l_t.

    Attributes:
        buffer: for the losses that drove the updates, which `regret_bound` covers.
        all_pairs: for each item's mean loss against every earlier one, without the weights of `nu`.
        updates: the number of updates.
        gradient_norm: the largest norm of an update's gradient.
        best: the model that minimises the all-pairs losses.
    """

    buffer: Values
    all_pairs: Values
    updates: Int[np.ndarray, "*horizons"]
    gradient_norm: Values
    best: Model


class _Record(NamedTuple):
    """A run, with one row per item.

    Attributes:
        stream: the items themselves.
        iterates: the flattened trained parameters, before the item's update.
        partners: the buffer's arrival times, likewise.
        updates: their number, that item's included.
    """

    stream: Slots
    iterates: Float[Array, "items parameters"]
    partners: Int[Array, "items slots"]
    updates: Int[Array, " items"]


def regret(
    learner: Learner,
    key: PRNGKeyArray,
    model: Model,
    items: PyTree,
    labels: Real[ArrayLike, " items"],
    *,
    horizons: Int[ArrayLike, "*horizons"] | None = None,
) -> Regret:
    """Run `learner` from `model`, and measure its regret after each number of items in `horizons`.

    The default is the whole stream. Time is quadratic in its length. The best model is sought
    within the learner's `Ball`, if it has one; unless the losses are convex, it is a local best.
    It is found numerically, so the regret can err low: by up to about 0.001 per item, for the
    hinge loss on nearly separable data.
    """
    if not isinstance(ball := learner.projection, Ball | None):
        raise ValueError("the best model in hindsight needs a Ball as projection, or none")
    radius = np.inf if ball is None else float(ball.radius)
    items = read_arrays("items", items)
    horizons = np.asarray(length(items) if horizons is None else horizons)
    if horizons.size == 0 or horizons.dtype.kind not in "iu":
        raise ValueError(f"horizons must be numbers of items; got {horizons}")
    is_inside = (horizons >= 1) & (horizons <= length(items))
    require(is_inside, f"horizons must lie between 1 and the {length(items)} items", horizons)
    state = learner.init(key, model, jax.tree.map(lambda leaf: leaf[0], items))
    is_frozen = learner._frozen(model, state.buffer)
    state, record = _run(learner, state, is_frozen, *learner._read(state, items, labels)[:2])
    state.raise_if_failed()
    iterates, updates = np.asarray(record.iterates), np.asarray(record.updates)

    def measure(horizon: int, on_buffer: bool) -> tuple[Values, Values, Point]:
        """The regret, the largest gradient norm, and the best parameters in hindsight."""

        def losses_and_gradients(points: Float[np.ndarray, "... parameters"]) -> list[np.ndarray]:
            points = np.broadcast_to(points.astype(iterates.dtype), iterates.shape)
            found = _losses(learner, model, is_frozen, record, points, np.int32(horizon), on_buffer)
            return [np.asarray(part, float)[:horizon] for part in found]

        def mean_loss_and_gradient(w: Point) -> list[np.ndarray]:
            return [part.mean(axis=0) for part in losses_and_gradients(w)]

        best = _minimise(mean_loss_and_gradient, iterates[0], radius)
        losses, gradients = losses_and_gradients(iterates)
        best_losses, _ = losses_and_gradients(best)
        return (losses - best_losses).sum(), np.linalg.norm(gradients, axis=1).max(), best

    def at(horizon: int) -> Regret:
        on_buffer, gradient_norm, _ = measure(horizon, on_buffer=True)
        on_all_pairs, _, best = measure(horizon, on_buffer=False)
        best = _flatten(model, is_frozen)[1](jnp.asarray(best, iterates.dtype))
        return Regret(on_buffer, on_all_pairs, updates[horizon - 1], gradient_norm, best)

    found = jax.tree.map(
        lambda *rows: np.reshape(rows, horizons.shape + np.shape(rows[0])),
        *map(at, horizons.flat),
    )
    return found._replace(best=eqx.combine(found.best, model))


def _flatten(
    model: Model, is_frozen: PyTree[bool]
) -> tuple[Float[Array, " parameters"], Callable[[Array], PyTree]]:
    """The trained parameters, and a function from other values of them to all the float arrays."""
    frozen, trained = eqx.partition(eqx.filter(model, eqx.is_inexact_array), is_frozen)
    point, unflatten = ravel_pytree(trained)
    return point, lambda point: eqx.combine(unflatten(point), frozen)


@eqx.filter_jit
def _run(
    learner: Learner, state: State, is_frozen: PyTree[bool], items: PyTree, labels: Array
) -> tuple[State, _Record]:
    start, structure = eqx.partition(state, eqx.is_array)

    def step(before: State, row: tuple[PyTree, Scalar]) -> tuple[State, tuple[Array, ...]]:
        after, _ = learner.step(eqx.combine(before, structure), *row)
        recorded = (_flatten(before.model, is_frozen)[0], before.buffer.arrival, after.updates)
        return eqx.filter(after, eqx.is_array), recorded

    end, recorded = jax.lax.scan(step, start, (items, labels))
    return end, _Record(Slots(items, labels, jnp.arange(1, len(labels) + 1)), *recorded)


@eqx.filter_jit
def _losses(
    learner: Learner,
    model: Model,
    is_frozen: PyTree[bool],
    record: _Record,
    points: Float[ArrayLike, "items parameters"],
    horizon: Int[ArrayLike, ""],
    on_buffer: bool,
) -> tuple[Float[Array, " items"], Float[Array, "items parameters"]]:
    """Each l_t and its gradient, at row t of `points`. Rows past the horizon cost nothing."""

    def build(point: Array) -> Model:
        return eqx.combine(_flatten(model, is_frozen)[1](point), model)

    def loss(point: Array, row: _Record) -> Scalar:
        if not on_buffer:
            return learner._instant(build(point), row.stream, record.stream)
        slots = take_rows(record.stream, jnp.maximum(row.partners - 1, 0))
        slots = slots._replace(arrival=row.partners)
        return learner._instant(build(point), row.stream, slots, weighed_by=build(row.iterates))

    def fill(t: Int[Array, ""], found: tuple[Array, Array]) -> tuple[Array, Array]:
        values = jax.value_and_grad(loss)(*take_rows((points, record), t))
        return jax.tree.map(lambda rows, value: rows.at[t].set(value), found, values)

    empty = jnp.zeros_like(points)
    return jax.lax.fori_loop(0, horizon, fill, (empty[:, 0], empty))


def _minimise(
    value_and_gradient: Callable[[Point], list[np.ndarray]], start: Point, radius: float
) -> Point:
    """The minimiser within ‖w‖ ≤ radius.

    The search is unconstrained, over w = radius·sin(‖u‖/radius)·u/‖u‖, which covers the ball
    smoothly. SciPy's constrained methods circle its edge when the losses carry float32 rounding.
    """
    from scipy.optimize import minimize  # slow to import, and a learner does not need it

    def shrinkage(u: Point) -> float:
        return np.sinc(np.linalg.norm(u) / radius / np.pi).item()

    def objective(u: Point) -> tuple[np.ndarray, Point]:
        value, gradient = value_and_gradient(shrinkage(u) * u)
        radial = u * (u @ gradient) / (u @ u or 1)
        across = shrinkage(u) * (gradient - radial)
        return value, across + np.cos(np.linalg.norm(u) / radius) * radial

    if radius == 0:
        return start
    search = partial(minimize, objective, jac=True, method="BFGS", tol=1e-5)
    best = search(start.astype(float))
    for _ in range(_RESTARTS):
        # BFGS reports failure both when rounding hides any progress and when it is stuck at a
        # kink. A restart nearby tells them apart: only after a kink does it find a lower loss.
        found = best if best.success else search(0.9 * best.x)
        if found.fun > best.fun - 1e-7:
            return shrinkage(best.x) * best.x
        best = found
    raise RuntimeError("the search for the best model in hindsight did not settle")


def regret_bound(
    learner: Learner,
    model: Model,
    *,
    updates: Int[ArrayLike, "*horizons"],
    gradient_norm: Float[ArrayLike, "*horizons"],
) -> Values:
    """The most that `Regret.buffer` can be after T updates whose gradients have norm up to G.

    With a `Ball` of radius R and diameter D:

    - a constant step η gives D²/(2η) + η·G²·T/2;
    - `InverseSqrt(c)` gives (D²/(2c) + c·G²)·√T, which is 1.5·G·D·√T at c = D/G;
    - `InverseTime(c)` with a penalty λ ≥ 1/c gives c·G²·(1 + ln T)/2, and needs no ball;
    - `Leader(σ)`, from a model of zeros and up to its tolerance, gives σ·R² + G²·T/(2σ);
    - a σ_k that never falls gives σ_T·R² + G²/2·Σ_k 1/σ_(k-1), with σ_0 = σ_1.

    A learner and starting model that are not known to meet the assumptions raise a ValueError.

    >>> from pacpair.online import RSx
    >>> learner = Learner(buffer=RSx(100), step_size=InverseSqrt(1.5), projection=Ball(1.5))
    >>> float(regret_bound(learner, Linear(2), updates=100, gradient_norm=2.0))
    90.0
    """
    _require_convex(learner, model)
    t, g = np.asarray(updates, float), np.asarray(gradient_norm, float)
    require_non_negative("updates", t)
    require_non_negative("gradient_norm", g)
    step, ball = learner.step_size, learner.projection
    if isinstance(step, InverseTime):
        strength = learner.penalty.strength if isinstance(learner.penalty, L2) else 0
        require(step.scale * strength > 1 - 1e-6, "InverseTime(c) needs a penalty of 1/c or more")
        return float(step.scale) * g**2 * (1 + np.log(np.maximum(t, 1))) / 2
    if not isinstance(ball, Ball):
        raise ValueError("this bound needs a bounded set: give the learner projection=Ball(radius)")
    radius = float(ball.radius)
    if learner.leader is not None:
        require(squared_norm(model) == 0, "the leader's bound needs a model that starts at zero")
        return _leader_bound(learner.leader, radius, *np.broadcast_arrays(t, g))
    scale = step.scale if isinstance(step, InverseSqrt) else step
    if scale is None or callable(scale) or scale == 0:
        raise ValueError("the bounds need a positive step: a constant, InverseSqrt or InverseTime")
    scale = float(scale)
    if isinstance(step, InverseSqrt):
        return (2 * radius**2 / scale + scale * g**2) * np.sqrt(t)
    return 2 * radius**2 / scale + scale * g**2 * t / 2


def _leader_bound(leader: Leader, radius: float, t: Values, g: Values) -> Values:
    if not callable(leader.sigma):
        return float(leader.sigma) * radius**2 + g**2 * t / (2 * float(leader.sigma))
    updates = np.ceil(t).astype(int)
    sigmas = np.asarray(jax.vmap(leader._sigma_at)(jnp.arange(updates.max(initial=1))), float)
    require(np.diff(sigmas) >= 0, "the leader's bound needs a sigma that never falls")
    sigmas = np.append(sigmas[0], sigmas)  # σ_0 = σ_1, then σ_1, ..., σ_T
    return sigmas[updates] * radius**2 + g**2 / 2 * np.append(0, np.cumsum(1 / sigmas))[updates]


def _require_convex(learner: Learner, model: Model) -> None:
    constants = learner.loss.constants if isinstance(learner.loss, MarginLoss) else None
    require(
        constants is not None and constants(1.0).convex,
        "the bounds need a MarginLoss whose constants say that it is convex",
    )
    require(
        type(model) in (Linear, Ratings, Bilinear, KernelSum),
        "the bounds need a margin linear in the parameters: Linear, Ratings, Bilinear or KernelSum",
    )
    require(
        isinstance(learner.penalty, L2 | None) and isinstance(learner.projection, Ball | None),
        "the bounds cover no penalty but L2, and no projection but Ball",
    )
    require(learner.optimizer is optax.sgd, "the bounds cover plain gradient steps only")
