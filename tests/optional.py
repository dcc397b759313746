"""Libraries that some tests need, and that may not import."""

import pytest


def flax_nnx():
    """Flax reads JAX's private names, so its newest release can fail under JAX's newest."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)
