"""Settings under which the tests run quickly. Each yields to a variable that is already set.

The tests spend most of their time compiling programs that then run for milliseconds.
"""

import contextlib
import gc
import os
import subprocess
import sys
import time

import jax
from jax.experimental.compilation_cache import compilation_cache

from pacpair._core.compiled import make_room_to_compile

# XLA's older code generator, on one thread, compiles in about a third of the processor time.
XLA_FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"

_last_count = 0.0


def configure(*, compiles_quickly):
    """Call this before JAX starts. Workers and subprocesses inherit the variables."""
    if compiles_quickly:
        jax.config.update("jax_disable_most_optimizations", True)
        if "XLA_FLAGS" not in os.environ:
            os.environ["XLA_FLAGS"] = XLA_FLAGS if xla_accepts(XLA_FLAGS) else ""
    # Every core has a worker, so the threads of BLAS and OpenMP would only spin for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Tracing makes millions of objects, and a full collection visits all that JAX has cached.
    gc.set_threshold(50_000, 20, 20)


def xla_accepts(flags):
    """Flags come and go with jaxlib's versions, and XLA ends a process that has an unknown one."""
    program = "import jax; jax.devices('cpu')"
    variables = os.environ | {"XLA_FLAGS": flags}
    probe = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    return probe.returncode == 0


def cache_programs(folder):
    """Different functions often lower to one program, which loads far sooner than it compiles."""
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # collection has compiled, so JAX has decided on no cache


def make_room_now_and_then():
    """The tests are a loop over many shapes, too.

    Counting the mappings takes longer than many a test, and a second adds only hundreds of them.
    """
    global _last_count
    if time.process_time() > _last_count + 1:
        make_room_to_compile()
        _last_count = time.process_time()


@contextlib.contextmanager
def older_objects_frozen():
    """Keep a test's collections to its own objects. `jax.checking_leaks` makes one per trace."""
    gc.freeze()
    yield
    gc.collect()
    gc.unfreeze()
