"""The manual's whole study: one short script, and one compilation for each sampler."""

import re

import jax
import numpy as np
import pytest

from experiments import digits_sweep

SCRIPT = digits_sweep.script()


def test_the_study_has_at_most_forty_lines():
    assert len(SCRIPT.splitlines()) <= 40


@pytest.mark.slow
def test_the_study_compiles_once_for_each_sampler(tmp_path, monkeypatch, caplog, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    with jax.log_compiles(), jax.numpy_rank_promotion("allow"):
        exec(SCRIPT.replace("epochs=8", "epochs=4"), names)  # to stay under a minute
    compiled = re.findall(r"Compiling (?:jit\()?(\w+)", caplog.text)
    assert compiled.count("call") == 3  # the function of `sharded`
    assert "run_epochs" not in compiled

    results = names["results"]
    assert results["validation"].shape == (3, 2, 3, 5, 4)
    assert not results["status"].any()
    gain = results.compare("test MAP@R", "sampler", "Uniform").loc[0.5, 0.2, "ItemGibbs"]
    assert gain["low"] > 0
    assert f"{gain['difference']:.3f}" in capsys.readouterr().out
    table = digits_sweep.gains(results).set_index("Test MAP@R")
    shown = table.loc["Gain of `ItemGibbs(0.5)`", "20% wrong"]
    assert shown == f"+{gain['difference']:.3f} ± {gain['standard_error']:.3f}"
    assert (tmp_path / "digits-sweep.png").exists()

    def stop(key, model, source, **settings):
        raise StopIteration(np.asarray(source.labels) != names["y"][names["fit"]])

    def wrong_labels(seed):
        with pytest.raises(StopIteration) as stopped:
            names["trial"](jax.random.key(seed), names["Gibbs"], 1.0, 0.4)
        return stopped.value.value

    names["train"] = stop
    first, second = map(wrong_labels, range(2))
    assert [first.mean(), (first & second).mean()] == pytest.approx([0.4, 0.4**2], abs=0.05)
