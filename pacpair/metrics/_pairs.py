"""Means over every pair of a source. Pass `pairs.sample` or `Listed.subset` for fewer pairs."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pacpair._core.types import Model, Scalar
from pacpair.adversary import Adversary, InputAscent, WeightAscent
from pacpair.losses import MarginLoss, logistic
from pacpair.losses._objective import Loss, as_loss, weighted_sum
from pacpair.models import margin
from pacpair.pairs import Example, Listed, Pairs
from pacpair.sampling import take_snapshot
from pacpair.training import Run

_zero_one = MarginLoss(lambda m: (1 - jnp.sign(m)) / 2)


@eqx.filter_jit
def risk(model: Model, pairs: Pairs, *, loss: Loss = logistic, v: PyTree = None) -> Scalar:
    """The empirical risk R_S: the mean loss under the source's prior, a U-statistic."""
    if isinstance(model, Run):
        raise TypeError("pass run.model, not the run")
    snapshot = take_snapshot(model, v, as_loss(loss), Adversary(), pairs, pairs.size)
    return _mean(snapshot.losses, pairs)


def pair_error(model: Model, pairs: Pairs) -> Scalar:
    """The chance that the margin has the wrong sign. A zero margin, or a tie, counts 1/2."""
    return risk(model, pairs, loss=_zero_one)


@eqx.filter_jit
def weight_attack_error(
    model: Model, pairs: Pairs, attack: WeightAscent, *, loss: Loss = logistic
) -> Scalar:
    """`pair_error` at w + v, where v is the attack's ascent on the risk over all of `pairs`."""
    v = attack.begin_epoch(None, loss, model, None, pairs)
    return pair_error(attack.perturb(model, v)[0], pairs)


@eqx.filter_jit
def input_attack_error(
    model: Model, pairs: Pairs, attack: InputAscent, *, loss: Loss = logistic
) -> Scalar:
    """`pair_error` after the attack's ascent on each pair's own loss.

    An ascent may stop short of the worst case, so this bounds the robust error from below.
    """

    def error(model: Model, _: None, example: Example) -> Scalar:
        return _zero_one(margin(model, attack.attack(loss, model, example)), example.target)

    return risk(model, pairs, loss=error)


@eqx.filter_jit
def alignment(model: Model, pairs: Pairs) -> Scalar:
    """Kernel-target alignment E[K·Y] / √(E[K²]·E[Y²]), for margin K and Y = 2·target - 1.

    It is 0 if either is zero on every pair.
    """
    product = risk(model, pairs, loss=MarginLoss(lambda m: m))
    kernel_norm = risk(model, pairs, loss=MarginLoss(jnp.square))
    target_norm = _mean(lambda block: (2 * block.indices.target - 1) ** 2, pairs)
    norms = jnp.sqrt(kernel_norm * target_norm)
    return product / jnp.where(norms == 0, 1, norms)


def _mean(values: Callable[[Listed], Float[Array, " pairs"]], pairs: Pairs) -> Scalar:
    def add(carry: tuple[Scalar, Scalar], block: Listed) -> tuple[Scalar, Scalar]:
        # Kahan's sum: over millions of blocks, a plain float32 total would stop growing.
        total, residual = carry
        part = weighted_sum(values(block), block.prior) + residual
        new_total = total + part
        return new_total, jnp.where(jnp.isfinite(new_total), part - (new_total - total), 0)

    total, _ = pairs.fold(add, (jnp.zeros(()), jnp.zeros(())))
    return jnp.where(pairs.is_valid, total, jnp.nan)
