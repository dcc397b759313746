"""Refusals of runs that would end with a wrong answer, and with nothing to show it."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, PyTree

from pacpair._core.arrays import equations, take_rows
from pacpair._core.checks import as_array, is_traced, require
from pacpair._core.types import Flag, Model
from pacpair.constraints import L2, Ball
from pacpair.losses import BatchLoss, MarginLoss
from pacpair.models import (
    Bilinear,
    Cosine,
    KernelSum,
    Metric,
    compare,
    embed,
    normalises_by_batch,
    require_untied,
    similarity_of,
)
from pacpair.pairs import Listed, Match, Pairs, Spanned
from pacpair.sampling import Plan
from pacpair.training._batches import frozen_in
from pacpair.training._seal import closed_over
from pacpair.training._settings import RunSettings, optimizer_of

_PROBES = 16  # the pairs on which a user's `compare` is tried both ways round
_DEEPEST_CLOSURE = 4


def checked_pairs(settings: RunSettings, model: Model, pairs: Pairs, plan: Plan) -> Pairs:
    """The pairs, marked invalid if a traced value fails a check that would otherwise raise.

    It runs before `jit`, which hides tied parameters and would warn only as it compiles.
    """
    if settings.keep_best is not None and settings.evaluate is None:
        raise ValueError("keep_best needs evaluate, a function that gives a number of that name")

    def is_frozen() -> PyTree[bool]:
        w = eqx.filter(model, eqx.is_inexact_array)
        return frozen_in(
            settings, model, settings.adversary.init(w, optimizer_of(settings))[0], pairs, plan
        )

    require_untied(model, is_frozen)
    if settings.batch_size == 1 and settings.batch_items is None and normalises_by_batch(model):
        warnings.warn(
            "BatchNorm sees only the items of one pair, which leaves little to learn from; "
            "give batch_size or batch_items",
            stacklevel=3,
        )
    is_valid = _has_both_kinds(settings, model, pairs)
    return (
        pairs
        if is_valid is True
        else dataclasses.replace(pairs, is_valid=pairs.is_valid & is_valid)
    )


def _has_both_kinds(settings: RunSettings, model: Model, pairs: Pairs) -> Flag:
    """A symmetric similarity can fit pairs of one kind by ignoring the items."""
    similarity = similarity_of(model)
    # A penalty or a projection of the user's own may be there to prevent just that.
    is_plain = isinstance(settings.penalty, L2 | None) and isinstance(
        settings.projection, Ball | None
    )
    is_plain &= isinstance(settings.loss, MarginLoss) and not isinstance(pairs.items, Match)
    if similarity is None or not is_plain:
        return True
    if isinstance(pairs, Listed) and len(pairs.indices.items) == 2:
        target, is_padding = as_array(pairs.indices.target), as_array(pairs.prior) == 0
        is_one_kind = ((target == 1) | is_padding).all() | ((target == 0) | is_padding).all()
    else:
        is_one_kind = isinstance(pairs, Spanned) and pairs.relation == "wins" and pairs.arity == 2
    if not (is_traced(is_one_kind) or is_one_kind):
        return True
    if type(similarity) not in (Metric, Cosine, Bilinear, KernelSum):
        is_one_kind &= _seems_symmetric(model, pairs)
    return require(
        is_one_kind == 0,
        f"every pair has the same target, which a {type(similarity).__name__} fits by ignoring the "
        "items. For positive pairs alone use `pairs.matched(first, second)`, whose other rows are "
        "the negatives; or list pairs of targets 1 and 0. A ranking needs a scorer",
    )


@eqx.filter_jit
def _seems_symmetric(model: Model, pairs: Pairs) -> Flag:
    """A `compare` that says which item wins changes when they swap, unless it is constant."""
    drawn = pairs.sample(jax.random.key(0), _PROBES).indices
    first, second = (embed(model, take_rows(pairs.items, index)) for index in drawn.items)
    margins = jax.vmap(lambda *each: compare(model, *each))
    forth, back = (margins(two, drawn.covariates) for two in ((first, second), (second, first)))
    return abs(forth - back).max() < 1e-3 * jnp.ptp(forth)


def require_visible_weights(settings: RunSettings, model: Model, pairs: Pairs) -> None:
    """Refuse a network whose weights lie inside a function, leaving only a threshold to train."""
    weights, rest = eqx.partition(model, eqx.is_inexact_array)
    has_margin = isinstance(settings.loss, MarginLoss | BatchLoss)
    if not has_margin or any(leaf.size > 1 for leaf in jax.tree.leaves(weights)):
        return
    one = jax.eval_shape(lambda: take_rows(pairs.items, jnp.zeros(1, jnp.int32)))
    program = jax.make_jaxpr(lambda w, x: embed(eqx.combine(w, rest), x))(weights, one)
    if any(jnp.issubdtype(a.dtype, jnp.floating) and a.size > 1 for a in _constants(program)):
        raise ValueError(
            "the model's arrays are hidden in a function, such as a functools.partial or a lambda, "
            "so only its scalars would be trained; use models.Functional(apply, params). "
            "To keep them fixed, read them there through jax.lax.stop_gradient"
        )


def _constants(program: PyTree) -> Iterator[Array]:
    """At any depth. Some releases of JAX write them into the equations."""
    yield from program.consts
    for equation in equations(program):
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from getattr(inner, "consts", ())
        values = (getattr(each, "val", None) for each in equation.invars)
        yield from (cast(Array, value) for value in values if eqx.is_array(value))


def refuse_derivatives_of_draws(settings: RunSettings, source: Pairs, plan: Plan) -> None:
    """A draw is a whole number, so JAX would find no derivative in whatever shapes its law."""
    sampler = settings.sampler
    if plan.method != "weighted" and plan.way != "within":
        methods = [getattr(type(sampler), name, None) for name in ("tilt", "factors", "remember")]
        _refuse_derivative(
            f"a number of {type(sampler).__name__} reaches the model through random draws, which "
            f"have no derivative; use {type(sampler).__name__}(..., method='weighted')",
            _traced_floats([sampler, methods], _DEEPEST_CLOSURE),
        )
    if not (plan.way == "weights" and plan.has_table and plan.pairs_per_step % plan.size == 0):
        _refuse_derivative(
            "the pairs' weights reach the model through random draws, which have no derivative; "
            "use a sampler with method='weighted', and batch_size=pairs.size",
            [getattr(source, name, None) for name in ("prior", "row_prior")],
        )


def _traced_floats(tree: PyTree, depth: int) -> list[Array]:
    """Those of a pytree, and those that its functions close over."""
    found = []
    for leaf in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, partial)):
        if isinstance(leaf, partial):
            found += _traced_floats([leaf.func, leaf.args, leaf.keywords], depth)
        elif isinstance(leaf, FunctionType) and depth:
            for held in (*closed_over(leaf), leaf.__defaults__):
                with contextlib.suppress(ValueError, TypeError):  # a dict may be no pytree
                    found += _traced_floats(held, depth - 1)
        elif is_traced(leaf) and eqx.is_inexact_array(leaf):
            found.append(leaf)
    return found


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refuse_derivative(message: str, arrays: PyTree) -> PyTree:
    return arrays


@partial(_refuse_derivative.defjvp, symbolic_zeros=True)
def _raise(message: str, primals: tuple[PyTree], tangents: tuple[PyTree]) -> tuple[PyTree, PyTree]:
    if not all(isinstance(each, SymbolicZero) for each in jax.tree.leaves(tangents)):
        raise ValueError(message)
    return primals[0], tangents[0]
