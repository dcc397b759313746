"""How a run ended. Compiled code cannot raise, so failure is data."""

from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int


class Status(IntEnum):
    """The values of `run.status`. The first failure stands, and the run stops changing.

    Attributes:
        OK: nothing failed.
        DIVERGED: the model or its loss stopped being finite.
        BAD_INPUT: a traced value is invalid, a schedule of `step_size` turned negative, or the
            first loss is not finite.
        STALLED: rejection sampling accepted too few pairs, or the search for a leader did not end.
        NEGATIVE_LOSS: rejection sampling met a negative loss.
        BAD_TILT: the losses were finite, but the sampler gave no distribution.
        NO_BEST: the number that `keep_best` names was NaN after every epoch.
    """

    OK = 0
    DIVERGED = 1
    BAD_INPUT = 2
    STALLED = 3
    NEGATIVE_LOSS = 4
    BAD_TILT = 5
    NO_BEST = 6


_CAUSES = {
    Status.DIVERGED: "the model or its loss stopped being finite; lower the step size, "
    "scale the features or add a projection. A schedule whose step turns negative ends so too",
    Status.BAD_INPUT: "the first loss is not finite, as with an id that `Ratings` lacks, or a "
    "traced value is invalid, such as nu <= 0, a NaN feature, an index out of range, a schedule "
    "that turns negative, or pairs of only one target for a similarity; outside jit and vmap, an "
    "error names the value. A batch loss also needs a class of two items",
    Status.STALLED: "rejection sampling accepted too few pairs; raise nu or max_rounds, "
    "or use method='pool'",
    Status.NEGATIVE_LOSS: "rejection sampling needs a loss that is never negative; "
    "shift the loss, or use method='table' or 'pool'",
    Status.BAD_TILT: "the losses were finite, but the sampler's tilt was NaN, +inf, or -inf for "
    "every pair. It runs before each epoch, and once after the last. A rule that can exclude every "
    "pair should then return zeros, and none may give an item a negative factor. "
    "GradientProportional needs finite gradients, TopNegatives needs targets of 1, LabelPosterior "
    "needs the source's own labels, with every verified one among them, and a schedule of nu must "
    "stay positive",
    Status.NO_BEST: "the number that keep_best names was NaN after every epoch, so the model is "
    "the last one; call evaluate on it to see why",
}


def describe_failures(status: Int[ArrayLike, "*runs"]) -> str:
    """One line for each kind of failure; empty if there is none."""
    status = np.asarray(status)
    subject = "the run" if status.ndim == 0 else f"{{}} of {status.size} runs"
    return "\n".join(
        f"{subject.format(count)} ended with {kind.name}: {cause}"
        for kind, cause in _CAUSES.items()
        if (count := np.count_nonzero(status == kind))
    )


def unless(is_fine: Bool[ArrayLike, ""], failure: Status) -> Int[Array, ""]:
    return jnp.where(is_fine, Status.OK, failure).astype(jnp.int32)


def first_failure(status: Array, *later: Array) -> Int[Array, ""]:
    for candidate in later:
        status = jnp.where(status == Status.OK, candidate, status)
    return status.astype(jnp.int32)
