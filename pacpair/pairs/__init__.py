"""Pair sources: which comparisons exist, their targets, and the prior over them."""

from pacpair.pairs._classes import neighbours, same_class, triplets
from pacpair.pairs._listed import listed
from pacpair.pairs._ranking import all_pairs, positive_negative, ranked
from pacpair.pairs._source import Example, Listed, Pairs

__all__ = [
    "Example",
    "Listed",
    "Pairs",
    "all_pairs",
    "listed",
    "neighbours",
    "positive_negative",
    "ranked",
    "same_class",
    "triplets",
]
