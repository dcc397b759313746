"""Pairwise learning in JAX that learns which pairs to trust."""

import lazy_loader

from pacpair import _migrations

_migrations.find_moved_modules()

# Names load on first use, so that the command line starts without importing JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
