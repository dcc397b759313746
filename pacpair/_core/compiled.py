"""A bound on the compiled code that a long process keeps.

JAX keeps the program of every shape that it has met, and on a CPU each holds up to hundreds of
memory mappings. Linux allows a process 65,530 by default, and XLA aborts when they run out.
"""

import functools
import gc
from pathlib import Path
from typing import Any

import jax

_LIMIT, _MAPPINGS = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
_COMPILED = "/jax/core/compile/backend_compile_duration"
_USABLE_SHARE = 0.75  # of the free mappings; the rest is for the programs between two counts
_COUNT_EVERY = 4  # compilations, since a count takes as long as a small one


class CacheBound:
    """A listener to JAX's events, which empties its caches as the mappings near `limit`.

    That changes no result: whatever is needed again is compiled again.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._compilations = limit, 0
        self._set_threshold()

    def __call__(self, event: str, duration_secs: float, **_: Any) -> None:
        if event != _COMPILED:
            return
        self._compilations += 1
        if self._compilations % _COUNT_EVERY == 0 and count_mappings() > self._threshold:
            jax.clear_caches()
            gc.collect()
            self._set_threshold()

    def _set_threshold(self) -> None:
        """Above the mappings now held, so that those of other libraries cause no thrashing."""
        held = count_mappings()
        self._threshold = held + _USABLE_SHARE * (self._limit - held)


@functools.cache
def bound_compiled_code() -> None:
    """Start the bound, once. Only Linux has the limit, and the files that show it."""
    try:
        bound = CacheBound(int(_LIMIT.read_text()))
    except (OSError, ValueError):
        return
    jax.monitoring.register_event_duration_secs_listener(bound)


def count_mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")
