"""Which matched pairs are mismatched: those that the model likes no better than strangers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacpair._core.arrays import length, map_rows, take_rows
from pacpair._core.types import Embedding, Scalar
from pacpair.models import compare, embed
from pacpair.pairs import Matched
from pacpair.sampling._sampler import PerItem, Snapshot

_STRANGERS = 512
_NEWEST = 0.3  # an epoch's share of the moving average
# The share of rows that may be distrusted, as a multiple of the share that looks mismatched. It is
# above 1 because the model memorises some wrong pairs, and finite so that hard clean ones stay.
_MOST_DISTRUSTED = 3
_LEAST_TRUSTED = 0.05


def ranks_among_strangers(snapshot: Snapshot, source: Matched) -> PerItem:
    """For each row, the share of re-pairings of its query or its document that score higher.

    That is uniform on [0, 1] for a mismatched pair that the model has not memorised. Ties count
    half, a re-pairing with a copy of the row's own item not at all, and padding gets NaN.
    """
    assert snapshot.key is not None
    model, count = snapshot.model, length(source.items)
    embedded = embed(model, source.items) if snapshot.embeddings is None else snapshot.embeddings
    chosen = source.sample(snapshot.key, min(_STRANGERS, 8 * count)).indices.items[0]
    strangers, ids = take_rows((embedded, source.ids), chosen)

    def score(query: Embedding, document: Embedding) -> Array:
        return compare(model, (query, document))

    def rank(row: Int[Array, ""]) -> Float[Array, ""]:
        own, own_ids = take_rows((embedded, source.ids), row)
        documents = jax.vmap(score, (None, 0))(own.query, strangers.document)
        queries = jax.vmap(score, (0, None))(strangers.query, own.document)
        is_other = (ids.query != own_ids.query) & (ids.document != own_ids.document)
        level = score(own.query, own.document)
        above = jnp.sign(documents - level) + jnp.sign(queries - level)
        return 0.5 + jnp.sum(above, where=is_other) / (4 * jnp.maximum(is_other.sum(), 1))

    is_real = jnp.zeros(count, bool).at[source.order].set(True)
    return jnp.where(is_real, map_rows(rank, jnp.arange(count)), jnp.nan)


def judge_matches(
    snapshot: Snapshot, source: Matched, last: PerItem, nu: Scalar, least_threshold: Scalar
) -> tuple[PerItem, PerItem]:
    """Each row's moving average of `ranks_among_strangers`, and its factor."""
    fresh = ranks_among_strangers(snapshot, source)
    # Before the first epoch the model has learned nothing, so those ranks are not kept.
    ranks = jnp.where(snapshot.epoch <= 1, fresh, (1 - _NEWEST) * last + _NEWEST * fresh)
    mismatched = 2 * jnp.mean(ranks > 0.5, where=~jnp.isnan(ranks))
    trusted = jnp.maximum(1 - _MOST_DISTRUSTED * mismatched, _LEAST_TRUSTED)
    threshold = jnp.maximum(jnp.nanquantile(ranks, trusted), least_threshold)
    tilt = -jnp.maximum(jnp.nan_to_num(ranks) / threshold - 1, 0) / nu
    return ranks, jnp.exp(tilt)
