"""Pairwise learning in JAX that learns which pairs to trust."""

import lazy_loader

# Names load on first use, so that the command line starts without importing JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
