"""`LabelPosterior`: the evidence on each label, as a rule over items."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from pacpair._core.arrays import is_on_host, length, on_device, take_rows
from pacpair._core.checks import is_traced, require, require_positive, require_shape
from pacpair._core.labels import Ids, as_ids, is_missing, read_codes, read_traced_codes
from pacpair._core.settings import as_float
from pacpair._core.types import Flag, Scalar
from pacpair.models import embed
from pacpair.pairs import Listed, Pairs, Spanned
from pacpair.sampling._clues import Classes
from pacpair.sampling._evidence import Posterior, label_posterior
from pacpair.sampling._neighbours import Vectors
from pacpair.sampling._sampler import ItemSampler, PerItem, Snapshot, classes_of

_EVIDENCE = ("auto", "inputs", "embeddings")
_LIKELY = 0.3  # of the chance of the likeliest class
_LEAST_SHARE = 1 / 3
_TINY = 1e-30


class LabelPosterior(ItemSampler):
    """Draw each item by the chance that its label is right, given the other items.

    Its neighbours, a kernel ridge regression and the classes' centroids predict an item's class
    without its label, as p. A confusion matrix T, which is learned with them, says how often each
    class gets each label. Then

        Q_i = p_i(y_i)·T[y_i, y_i] / Σ_c p_i(c)·T[c, y_i],    a_i = Q_i^(1/nu),

    except that a class's mean a is raised to 1/3 if it is less, so that no class is lost.

    It serves `same_class` and `triplets`. `run.suspicion` is ln((1 - Q)/Q), and
    `run.memory.confusion(labels)` gives the classes and their confusion matrix. Neither measures
    the true rate of errors, since a wrong label that suits its item is invisible.

    Args:
        verified: for each item, its true label if that was checked, and else None or NaN; among
            labels that are never negative, -1 will do. Leave the source's labels uncorrected,
            since the differences show how labels go wrong. Each item is then drawn as its
            likeliest class.
        labels: with `verified`, the labels that the source was given, which keeps only codes.
        nu: the temperature. It is below 1, since a wrong label costs more than a right one gains.
        evidence: "inputs" judges once, from the items themselves. "embeddings" judges before each
            epoch, from the model's, and clears an item only once they predict its label. "auto"
            takes the inputs if each is one vector of floats on the device, else the embeddings.

    >>> sampler = LabelPosterior([None, "dog", None, None], labels=["cat", "cat", "dog", "dog"])
    """

    verified: Ids | None = None
    _: dataclasses.KW_ONLY
    labels: Ids | None = None
    nu: Scalar = eqx.field(converter=as_float, default=0.7)
    evidence: Literal["auto", "inputs", "embeddings"] = eqx.field(static=True, default="auto")

    def __post_init__(self) -> None:
        if self.evidence not in _EVIDENCE:
            raise ValueError(f"evidence must be one of {_EVIDENCE}; got {self.evidence!r}")
        if self.verified is None:
            self.labels = None
        elif self.labels is None:
            raise ValueError(
                "a source keeps only codes for its labels, so it cannot say which class a verified "
                "label names; give them too, as LabelPosterior(verified, labels=labels)"
            )
        else:
            self.verified, self.labels = _read_verified(self.verified, self.labels)

    def _check(self) -> Flag:
        return require_positive("nu", self.nu)

    def first_memory(self, pairs: Pairs) -> Posterior:
        if not (isinstance(pairs, Spanned) and pairs.has_classes):
            raise ValueError(
                "LabelPosterior judges class labels, so it needs `pairs.same_class` or "
                "`pairs.triplets`; for any other source use ItemGibbs"
            )
        if self._reads_inputs(pairs):
            every = jnp.arange(length(pairs.items))
            return self._judge(take_rows(pairs.items, every), pairs)
        form = jax.eval_shape(lambda: self._judge(jnp.zeros(length(pairs.items)), pairs))
        return jax.tree.map(jnp.zeros_like, form)

    def remember(self, snapshot: Snapshot, candidates: Listed) -> Posterior:
        source, embeddings = snapshot.source, snapshot.embeddings
        assert isinstance(source, Spanned)
        if self._reads_inputs(source):
            return snapshot.memory
        if embeddings is None:
            embeddings = embed(snapshot.model, source.items)
        fresh, last = self._judge(embeddings, source), snapshot.memory.suspicion
        # A model comes to confirm the wrong labels that it trains on, and then all errors look
        # rarer. So an item is cleared only once its label is among the likely classes.
        is_unlikely = fresh.predicted[:, 0] < _LIKELY * fresh.predicted[:, :-1].max(axis=1)
        least = jnp.where(is_unlikely & (snapshot.epoch > 0), last, -jnp.inf)
        return fresh.with_suspicion(jnp.maximum(fresh.suspicion, least))

    def factors(self, snapshot: Snapshot) -> PerItem:
        posterior: Posterior = snapshot.memory
        if (classes := self.classes(snapshot)) is None:
            classes, logs = posterior.classes[:, 0], jax.nn.log_sigmoid(-posterior.suspicion)
        else:
            logs = jnp.log(posterior.chances[:, :-1].max(axis=1) + _TINY)
        count = len(classes) + 1
        classes %= count  # padding is a class apart
        # A class's largest tilt is taken out, or all of them could underflow.
        best = jax.ops.segment_max(logs / self.nu, classes, count)
        trust = jnp.exp(logs / self.nu - best[classes])
        total, size = (
            jax.ops.segment_sum(each, classes, count) for each in (trust, jnp.ones_like(trust))
        )
        return trust * jnp.maximum(jnp.exp(best), _LEAST_SHARE * size / total)[classes]

    def classes(self, snapshot: Snapshot) -> Classes | None:
        if self.verified is None:
            return None
        posterior: Posterior = snapshot.memory
        likeliest = posterior.chances[:, :-1].argmax(axis=1, keepdims=True)
        return jnp.take_along_axis(posterior.classes, likeliest, axis=1)[:, 0]

    def suspicion(self, snapshot: Snapshot) -> PerItem:
        """The log-odds that each label is wrong."""
        return snapshot.memory.suspicion

    def _reads_inputs(self, source: Spanned) -> bool:
        if self.evidence != "auto":
            return self.evidence == "inputs"
        first, *others = jax.tree.leaves(source.items, is_leaf=is_on_host)
        return not others and eqx.is_inexact_array(first) and first.ndim <= 2

    def _judge(self, vectors: PyTree, source: Spanned) -> Posterior:
        x, classes = _flattened(vectors), classes_of(source)
        if self.verified is None:
            return label_posterior(x, classes)
        verified, labels = jnp.asarray(self.verified), jnp.asarray(self.labels)
        verified, is_valid = _renumbered(verified, labels, classes)
        posterior = label_posterior(x, classes, verified)
        return posterior.with_suspicion(jnp.where(is_valid, posterior.suspicion, jnp.nan))


def _flattened(tree: PyTree) -> Vectors:
    return jnp.hstack([leaf.reshape(len(leaf), -1).astype(float) for leaf in jax.tree.leaves(tree)])


def _read_verified(verified: Ids, labels: Ids) -> tuple[Array, Array]:
    """Both in the same codes. An unchecked item has -1, and a traced class that no item has, -2."""
    if isinstance(verified, Mapping):
        raise TypeError(
            "verified must hold one entry for each item, with None where it was not checked: "
            "[verified.get(row) for row in range(len(labels))]"
        )
    count = len(labels)  # pyright: ignore[reportArgumentType]
    if is_traced((verified, labels)):
        truth, given = jnp.asarray(verified), jnp.asarray(labels)
        require_shape("verified", truth, count, "item")
        _refuse_mask(truth.dtype == bool)
        codes = jnp.asarray(read_traced_codes("labels", given, count)[0])
        order = jnp.argsort(given)
        match = order[jnp.searchsorted(given[order], truth)]
        is_unchecked = (truth != truth) | ((truth == -1) & (given >= 0).all())
        return jnp.where(given[match] == truth, codes[match], -2 + is_unchecked), codes

    truth, codes = as_ids(verified), read_codes("labels", labels, count)
    require_shape("verified", truth, count, "item")
    _refuse_mask(all(isinstance(each, bool) for each in truth.tolist()))
    code_of = dict(zip(as_ids(labels).tolist(), codes.tolist(), strict=True))
    if all(isinstance(each, int | float | np.number) and each >= 0 for each in code_of):
        code_of[-1] = -1
    # JAX's scalars, which a list may hold, have no hash.
    values = [each.item() if isinstance(each, jax.Array) else each for each in truth.tolist()]
    found = np.array([-1 if is_missing(each) else code_of.get(each, -2) for each in values])
    require(found != -2, "a verified label must be one of labels, or None if unchecked", truth)
    return on_device(found.astype(np.int32)), on_device(codes.astype(np.int32))


def _refuse_mask(is_mask: bool) -> None:
    if is_mask:
        raise ValueError(
            "verified must hold true labels, not a mask; give np.where(is_checked, truth, None)"
        )


def _renumbered(
    verified: Int[Array, " given"], labels: Int[Array, " given"], classes: Classes
) -> tuple[Classes, Bool[Array, ""]]:
    """`verified` as the source numbers its classes, and whether `labels` are the source's own."""
    if (padding := len(classes) - len(labels)) < 0:
        raise ValueError(f"there are {len(labels)} labels, but the source has {len(classes)} items")
    verified, labels = (jnp.pad(a, (0, padding), constant_values=-1) for a in (verified, labels))

    def translation(old: Classes, new: Classes) -> Int[Array, " items+1"]:
        return jnp.full(len(old) + 1, -1, new.dtype).at[old].max(new)  # -1 has the last place

    to_class, to_label = translation(labels, classes), translation(classes, labels)
    is_same = (to_class[labels] == classes) & (to_label[classes] == labels)
    return to_class[verified], jnp.all(is_same & ((labels < 0) == (classes < 0)) & (verified >= -1))
