"""Guarantees as numbers, computed on the host in 64 bits."""

from pacpair.theory._certificate import Certificate
from pacpair.theory._held_out import (
    asymptotic_interval,
    certify_comparisons,
    certify_pair_list,
    certify_ranking,
    certify_sampled_pairs,
)
from pacpair.theory._pac_bayes import certify_linear_comparisons, certify_linear_ranking

__all__ = [
    "Certificate",
    "asymptotic_interval",
    "certify_comparisons",
    "certify_linear_comparisons",
    "certify_linear_ranking",
    "certify_pair_list",
    "certify_ranking",
    "certify_sampled_pairs",
]
