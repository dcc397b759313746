import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from pacpair import models, online

pytestmark = pytest.mark.slow


def test_the_numba_peer_makes_the_same_updates(key):
    pytest.importorskip("numba")
    from benchmarks.online import stream
    from benchmarks.online_numba import learn

    x, y = stream(100)
    learner = online.Learner(buffer=online.RSx(100), step_size=online.InverseSqrt(0.3))
    state = learner.feed(learner.init(key, models.Linear(32), x[0]), x, y)
    peer = learn(np.random.default_rng(0), x, y, 100, 0.3, True)
    np.testing.assert_allclose(state.average.weights, peer, atol=1e-5)


def test_the_regret_study_runs_and_keeps_under_its_bounds(tmp_path, monkeypatch):
    from experiments import online_regret

    monkeypatch.setattr(online_regret, "SIZES", (4,))
    arguments = ["--out", tmp_path, "--items", 32, "--seeds", 2]
    CliRunner().invoke(online_regret.main, list(map(str, arguments)), catch_exceptions=False)
    table = pd.read_csv(tmp_path / "online_regret.csv")
    assert len(table) == 5 * 2 * 2
    assert (table.buffer <= table.bound).all()
    assert (tmp_path / "online_regret.png").exists()
