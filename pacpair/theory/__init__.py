"""Guarantees as numbers, computed on the host in 64 bits."""

import lazy_loader

# Names load on first use, so that certificates from scores need no JAX.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# The stub's other names are for neighbouring packages.
# pyright: reportUnsupportedDunderAll=false
__all__ = [
    "AssumptionError",
    "Certificate",
    "CertifiedStream",
    "Difference",
    "GapBound",
    "SaddleLoss",
    "Stability",
    "StreamBound",
    "Trajectory",
    "asymptotic_interval",
    "certify_comparisons",
    "certify_linear_comparisons",
    "certify_linear_ranking",
    "certify_mean",
    "certify_metric",
    "certify_ndcg",
    "certify_pair_list",
    "certify_posterior",
    "certify_ranking",
    "certify_sampled_pairs",
    "compare_means",
    "compare_ndcg",
    "compare_rankings",
    "comparisons_needed",
    "excess_risk_rate",
    "items_needed",
    "lemma_rate",
    "regret_rate",
    "schedule",
    "stability_bound",
    "theorem_rate",
    "trajectory",
    "uniform_bound",
]
