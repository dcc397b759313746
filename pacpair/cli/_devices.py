"""JAX settings that a program may choose, and a library may not."""

import contextlib


def use_every_core() -> None:
    """Give JAX one CPU device per core, unless it has started or the user chose a number."""
    import jax
    import joblib

    if jax.config.jax_num_cpu_devices < 1:  # pyright: ignore[reportAttributeAccessIssue]
        with contextlib.suppress(RuntimeError):  # raised once JAX is running
            jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
