"""Questions about the Gibbs q of a model, answered without a table."""

from pacpair.trust._trust import RankedPairs, Trust

__all__ = ["RankedPairs", "Trust"]
