"""The instantaneous loss l_t: an arriving item, paired with remembered ones."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pacpair._core.types import Model
from pacpair.losses import MarginLoss
from pacpair.losses._objective import Loss, evaluate
from pacpair.models import margins_against
from pacpair.online._buffers import Slots
from pacpair.pairs import Example

Pairing = Literal["ranked", "same_class"]
Values = Float[Array, " slots"]


def pair_weights(pairing: Pairing, new: Slots, slots: Slots) -> Values:
    """1/m for each of the m items that came before `new`, but 0 where ranked labels tie."""
    is_earlier = (slots.arrival > 0) & (slots.arrival < new.arrival)
    counts = is_earlier & (slots.labels != new.labels) if pairing == "ranked" else is_earlier
    return counts / jnp.clip(new.arrival - 1, 1, len(slots.labels))


def has_weight(weights: Values) -> Bool[Array, ""]:
    return weights @ weights > 0  # on a CPU, faster than `any`


def pair_losses(loss: Loss, pairing: Pairing, model: Model, new: Slots, slots: Slots) -> Values:
    """The loss of `new`, as the first item, against each slot."""
    is_target = new.labels > slots.labels if pairing == "ranked" else new.labels == slots.labels
    targets = is_target.astype(slots.labels.dtype)
    if not isinstance(loss, MarginLoss):
        return jax.vmap(
            lambda item, target: evaluate(loss, model, None, Example((new.items, item), target))
        )(slots.items, targets)
    return loss(margins_against(model, new.items, slots.items), targets)
