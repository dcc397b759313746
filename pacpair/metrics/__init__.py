"""Exact metrics, in memory linear in the items.

All but `misranking_rate`, `item_misrankings` and `kendall_tau` work under `jit` and `vmap`. Those,
and NDCG and the retrieval metrics of arrays that are not traced, run on the host in 64 bits.
"""

import lazy_loader

# Names load on first use, so that the metrics on the host need no JAX.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# The stub's other names are for neighbouring packages.
# pyright: reportUnsupportedDunderAll=false
__all__ = [
    "alignment",
    "auc",
    "input_attack_error",
    "item_misrankings",
    "kendall_tau",
    "map_at_r",
    "misranking_rate",
    "ndcg",
    "pair_error",
    "partial_auc",
    "recall_at_k",
    "reciprocal_rank",
    "risk",
    "weight_attack_error",
]
