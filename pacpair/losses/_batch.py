"""Losses of a whole batch, in which each anchor meets all its candidates at once."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from pacpair._core.checks import require, require_positive
from pacpair._core.settings import Checked, as_float
from pacpair._core.types import Flag, Scalar
from pacpair.losses._margin import MarginLoss, Values, logistic

Scores = Float[Array, "anchors candidates"]
Targets = Real[Array, "anchors candidates"]
Mask = Bool[Array, "anchors candidates"]
PerAnchor = Float[Array, " anchors"]

_ABSENT = -1e30  # a logit that counts for nothing; -inf would make an empty row's gradient NaN


class BatchLoss(Checked):
    """One loss for each anchor, from a batch's scores, targets and mask. Define `__call__`.

    It is an Equinox module, so its fields can be swept. `train` needs `batch_items` for it, and
    takes the mean over the anchors whose candidates have at least two different targets.

    - Classes: every item is an anchor, and the others are its candidates. Scores are the model's
      similarities, and a target is 1 within the anchor's class, else 0.
    - Matched pairs: each query is an anchor against the documents, and each document against the
      queries. A target is 1 for its own match, else 0.
    - Rankings: an anchor is a list of items from one group, with their scores and labels. Labels
      that all exceed 2^24, such as timestamps, are counted from the lowest.

    A batch is made of sets. Each draws a class in proportion to its size, `balanced` or not, and
    then `per_group` of its items with replacement. An item never meets itself. The sets are a
    systematic sample, so a class repeats only if its share exceeds one set. No class gets over half
    of the sets, and nor do the classes of one item together. A step's loss is unbiased for its
    expectation over such batches. The stability bounds refuse batch losses.

    >>> class ListNet(BatchLoss):
    ...     def __call__(self, scores, targets, where):
    ...         wanted = jax.nn.softmax(targets, where=where)
    ...         return -jnp.sum(wanted * jax.nn.log_softmax(scores, where=where), 1, where=where)
    >>> scores, targets = jnp.zeros((1, 3)), jnp.array([[2.0, 0.0, 1.0]])
    >>> round(float(ListNet()(scores, targets, jnp.array([[True, True, False]]))[0]), 3)
    0.693
    """

    @abc.abstractmethod
    def __call__(self, scores: Scores, targets: Targets, where: Mask) -> PerAnchor:
        """A candidate counts only `where` the mask is True."""


class _Tempered(BatchLoss):
    temperature: Scalar = eqx.field(converter=as_float, default=0.1)

    def _check(self) -> Flag:
        return require_positive("temperature", self.temperature)


class InfoNCE(_Tempered):
    """Each positive p against the anchor's negatives n, at temperature T:

        mean_p -ln( exp(s_p/T) / (exp(s_p/T) + Σ_n exp(s_n/T)) ).

    The positives are the candidates with the anchor's highest target. It is also called NT-Xent.
    With M negatives that are independent of the anchor, ln(M + 1) less its expectation is a lower
    bound on mutual information. Negatives that are chosen by class are not independent.
    """

    def __call__(self, scores: Scores, targets: Targets, where: Mask) -> PerAnchor:
        positive, negative = _sides(targets, where)
        logits = jnp.where(where, scores, 0) / self.temperature
        return _mean(logistic(logits - _log_sum_exp(logits, negative)[:, None]), positive)


class SupCon(_Tempered):
    """Khosla et al.'s supervised contrastive loss: each positive p against all candidates c,

        mean_p -ln( exp(s_p/T) / Σ_c exp(s_c/T) ).

    With one positive it is `InfoNCE`, and with k it is at least ln k.
    """

    def __call__(self, scores: Scores, targets: Targets, where: Mask) -> PerAnchor:
        logits = jnp.where(where, scores, 0) / self.temperature
        return _mean(_log_sum_exp(logits, where)[:, None] - logits, _sides(targets, where)[0])


class MultiSimilarity(BatchLoss):
    """Wang et al.'s multi-similarity loss on cosines, without their miner:

    ln(1 + Σ_p exp(-alpha·(s_p - base))) / alpha + ln(1 + Σ_n exp(beta·(s_n - base))) / beta.
    """

    alpha: Scalar = eqx.field(converter=as_float, default=2.0)
    beta: Scalar = eqx.field(converter=as_float, default=50.0)
    base: Scalar = eqx.field(converter=as_float, default=0.5)

    def _check(self) -> Flag:
        return (
            require_positive("alpha", self.alpha)
            & require_positive("beta", self.beta)
            & require(abs(self.base) < jnp.inf, "base must be finite", self.base)
        )

    def __call__(self, scores: Scores, targets: Targets, where: Mask) -> PerAnchor:
        positive, negative = _sides(targets, where)
        pull = jax.nn.softplus(_log_sum_exp(-self.alpha * (scores - self.base), positive))
        push = jax.nn.softplus(_log_sum_exp(self.beta * (scores - self.base), negative))
        return pull / self.alpha + push / self.beta


def has_contrast(targets: Targets, where: Mask) -> Bool[Array, " anchors"]:
    """Whether an anchor's candidates have two different targets."""
    lowest, highest = _extremes(targets, where)
    return lowest < highest


def _extremes(targets: Targets, where: Mask) -> tuple[PerAnchor, PerAnchor]:
    lowest = jnp.where(where, targets, jnp.inf).min(axis=1)
    return lowest, jnp.where(where, targets, -jnp.inf).max(axis=1)


def _sides(targets: Targets, where: Mask) -> tuple[Mask, Mask]:
    """The positives and the negatives. A row of zeros has only negatives."""
    lowest, highest = _extremes(targets, where)
    has_positive = (lowest < highest) | (highest > 0)
    positive = where & (targets == highest[:, None]) & has_positive[:, None]
    return positive, where & ~positive


def _log_sum_exp(logits: Scores, where: Mask) -> PerAnchor:
    return jax.nn.logsumexp(jnp.where(where, logits, _ABSENT), axis=1)


def _mean(values: Scores, where: Mask) -> PerAnchor:
    return jnp.where(where, values, 0).sum(axis=1) / jnp.maximum(where.sum(axis=1), 1)


class OfOnePair(MarginLoss):
    """A batch loss as samplers see it, who judge pairs: its value for just two candidates.

    φ(m) is the loss of a positive that scores m above a negative. Two items of a class, or of two
    classes, have only one similarity s, so there m = s - threshold.
    """

    threshold: Scalar = eqx.field(kw_only=True)

    @staticmethod
    def of_batch(loss: BatchLoss, threshold: Float[ArrayLike, ""] = 0.0) -> "OfOnePair":
        level = jnp.asarray(threshold, float)
        return OfOnePair(jax.tree_util.Partial(_of_two, loss, level), threshold=level)

    def __call__(
        self, margin: Float[ArrayLike, "*pairs"], target: Float[ArrayLike, "*pairs"] = 1.0
    ) -> Values:
        return super().__call__(margin - self.threshold, target)


def _of_two(loss: BatchLoss, level: Scalar, margin: Values) -> Values:
    targets = jnp.tile(jnp.array([1.0, 0.0]), (margin.size, 1))
    scores = level + margin.reshape(-1, 1) * targets
    return loss(scores, targets, jnp.ones(targets.shape, bool)).reshape(margin.shape)
