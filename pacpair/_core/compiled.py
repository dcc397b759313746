"""A bound on the compiled code that pacpair's own loops over many shapes leave behind.

JAX keeps the program of every shape that it has met, and on a CPU each holds up to hundreds of
memory mappings. Linux allows a process 65,530 by default, and XLA aborts when they run out.
"""

import gc
from pathlib import Path

import jax

_LIMIT, _MAPPINGS = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
_USABLE_SHARE = 0.75  # the rest is for the programs that are compiled before the next call


def make_room_to_compile() -> None:
    """Empty JAX's caches if the mappings near their limit, which only Linux has.

    That changes no result: whatever is needed again is compiled again.
    """
    if _LIMIT.exists() and count_mappings() > _USABLE_SHARE * int(_LIMIT.read_text()):
        jax.clear_caches()
        gc.collect()


def count_mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")
