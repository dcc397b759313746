"""A process that meets many shapes does not run out of memory mappings."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from pacpair._core import compiled as _compiled

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits mappings")

# In a process of its own, since emptying the caches would slow the other tests.
PROGRAM = """
import pathlib, sys
import jax
import numpy as np
from pacpair import metrics
from pacpair._core import compiled as _compiled

def auc(n):
    return float(metrics.auc(jax.device_put(np.arange(n)), np.arange(n) > 0))

assert _compiled.bound_compiled_code.cache_info().currsize == 0  # importing starts nothing
auc(2)
assert _compiled.bound_compiled_code.cache_info().currsize == 1
start = _compiled.count_mappings()
auc(3)
each = _compiled.count_mappings() - start
_compiled._LIMIT = pathlib.Path(sys.argv[1])
_compiled._LIMIT.write_text(str(start + 5 * each))
_compiled._COUNT_EVERY = 1
_compiled.bound_compiled_code.cache_clear()
for n in range(4, 12):
    assert abs(auc(n) - 1) < 1e-6
    print((_compiled.count_mappings() - start) / each)
"""


@pytest.mark.slow
def test_ten_shapes_fit_in_the_mappings_of_five(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path / "limit"])
    programs_held = np.array(output.split(), float)
    assert len(programs_held) == 8
    assert 2 < programs_held.max() < 5


def test_caches_are_emptied_near_the_limit_and_not_again_for_the_mappings_of_others(monkeypatch):
    mappings, emptied = [1000], []
    monkeypatch.setattr(_compiled, "count_mappings", lambda: mappings[-1])
    monkeypatch.setattr(jax, "clear_caches", lambda: emptied.append(mappings[-1]))
    bound = _compiled.CacheBound(limit=9000)
    for count in (2000, 6900, 7100, 7200, 8500, 8600):
        mappings.append(count)
        for _ in range(4):
            bound(_compiled._COMPILED, 0.1, fun_name="step")
            bound("/jax/another/event", 0.1)
    assert emptied == [7100, 8600]
