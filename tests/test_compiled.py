"""pacpair's own loops over many shapes do not run out of memory mappings."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from pacpair import models, pairs, sampling, sweep, train
from pacpair._core import compiled
from pacpair.estimators import OnlineRanker, PairwiseRanker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits mappings")

X = np.random.default_rng(0).normal(size=(40, 2))

# In a process of its own, since emptying the caches would slow the other tests.
PROGRAM = """
import pathlib, sys
import jax
import numpy as np
from pacpair import metrics
from pacpair._core import compiled

def auc(n):
    return float(metrics.auc(jax.device_put(np.arange(n)), np.arange(n) > 0))

auc(2)
start = compiled.count_mappings()
auc(3)
each = compiled.count_mappings() - start
compiled._LIMIT = pathlib.Path(sys.argv[1])
compiled._LIMIT.write_text(str(int((start + 3.5 * each) / 0.75)))
for n in range(4, 12):
    compiled.make_room_to_compile()
    assert abs(auc(n) - 1) < 1e-6
    print((compiled.count_mappings() - start) / each)
"""


@pytest.mark.slow
def test_ten_shapes_fit_in_the_mappings_of_five(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path / "limit"])
    programs_held = np.array(output.split(), float)
    assert len(programs_held) == 8
    assert 2 < programs_held.max() < 5


def one_run():
    settings = {"sampler": sampling.Gibbs(), "step_size": 0.1, "epochs": 1, "steps": 3}
    train(jax.random.key(0), models.Linear(2), pairs.ranked(X, X[:, 0]), **settings)


def many_shapes():
    sweep(lambda key, n: jax.random.normal(key, n).sum(), {"n": [2, 3]}, static=["n"])


def network():
    PairwiseRanker(hidden_layer_sizes=(2,), nu=np.inf, penalty=0.1, epochs=1).fit(X, X[:, 0])


def stream():
    OnlineRanker(buffer_size=3).fit(X, X[:, 0] > 0)


@pytest.mark.parametrize(
    ("work", "makes_room"), [(one_run, False), (many_shapes, True), (network, True), (stream, True)]
)
def test_only_sweeps_and_estimators_empty_the_caches(monkeypatch, work, makes_room):
    emptied = []
    monkeypatch.setattr(compiled, "count_mappings", lambda: 10**12)
    monkeypatch.setattr(jax, "clear_caches", lambda: emptied.append(True))
    work()
    assert bool(emptied) == makes_room
