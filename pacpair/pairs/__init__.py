"""Pair sources: which comparisons exist, their targets, and the prior over them.

Data with no comparable pair is an error, and a group with none is skipped.

A source of traced labels has the same pairs and prior as one built outside `jit`, though a key may
draw others from it. Its `size` is the most pairs that any labels could give. Those beyond `count()`
are padding, which comes last in `table()` and `run.q`. Invalid traced labels make a risk NaN.
"""

from pacpair._core.draws import below as below
from pacpair._core.draws import random_bits as random_bits
from pacpair.pairs._batches import BatchLaw as BatchLaw
from pacpair.pairs._batches import batch_law as batch_law
from pacpair.pairs._batches import heads_of as heads_of
from pacpair.pairs._batches import items_per_draw as items_per_draw
from pacpair.pairs._batches import labelled as labelled
from pacpair.pairs._constructors import (
    all_pairs,
    listed,
    neighbours,
    positive_negative,
    ranked,
    same_class,
    triplets,
)
from pacpair.pairs._inputs import on_host
from pacpair.pairs._matched import Match as Match
from pacpair.pairs._matched import Matched as Matched
from pacpair.pairs._matched import matched
from pacpair.pairs._sets import SetLaw as SetLaw
from pacpair.pairs._sets import set_law as set_law
from pacpair.pairs._sets import set_shape as set_shape
from pacpair.pairs._source import BLOCK as BLOCK
from pacpair.pairs._source import Carry as Carry
from pacpair.pairs._source import Example, Listed, Pairs
from pacpair.pairs._source import gather as gather
from pacpair.pairs._spans import Spanned as Spanned
from pacpair.pairs._spans import starting_at as starting_at
from pacpair.pairs._spans import unpack as unpack

__all__ = [
    "Example",
    "Listed",
    "Pairs",
    "all_pairs",
    "listed",
    "matched",
    "neighbours",
    "on_host",
    "positive_negative",
    "ranked",
    "same_class",
    "triplets",
]
