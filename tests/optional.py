"""Libraries that some tests need, and that may not import."""

import os

import pytest


def flax_nnx():
    """Flax reads JAX's private names, so its newest release can fail under JAX's newest."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def keras_on_jax():
    os.environ["KERAS_BACKEND"] = "jax"
    return pytest.importorskip("keras", minversion="3", exc_type=ImportError)
