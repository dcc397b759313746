"""`python -m benchmarks.accelerator`, as far as a CPU can show."""

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import accelerator
from benchmarks.timing import Timing


def run_with_error(monkeypatch, name, error):
    """The command on a pretended GPU, which is off by `error` tolerances in one result."""

    def measure(check, is_small):
        wrong = np.array([0.5, 0.5 + (error * check.tolerance if check.name == name else 0)])
        return [Timing(*[1.0] * 6, accelerator.Results(v)) for v in (wrong, np.full(2, 0.5))]

    monkeypatch.setattr(accelerator, "default_devices", lambda: ("gpu", "a GPU"))
    monkeypatch.setattr(accelerator, "measure", measure)
    return CliRunner().invoke(accelerator.main, [])


@pytest.mark.parametrize("name", [check.name for check in accelerator.CHECKS])
@pytest.mark.parametrize("error", [1.1, -1.1, np.nan])
def test_one_result_that_differs_fails_the_command_and_is_named(monkeypatch, name, error):
    result = run_with_error(monkeypatch, name, error)
    assert result.exit_code == 1
    assert result.output.endswith(f"results differ from the CPU's: {name}\n")


def test_a_difference_within_the_tolerance_passes(monkeypatch):
    result = run_with_error(monkeypatch, "Figure 3", 0.9)
    assert result.exit_code == 0
    assert "| 0.0018 | 0.002 |" in result.output


def test_a_cpu_is_not_taken_for_an_accelerator(monkeypatch):
    monkeypatch.setattr(accelerator, "default_devices", lambda: ("cpu", "a CPU"))
    result = CliRunner().invoke(accelerator.main, [])
    assert result.exit_code == 2
    assert "no GPU or TPU" in result.output


@pytest.mark.slow
def test_the_small_work_runs_and_learns_on_a_cpu(monkeypatch):
    found, measure = {}, accelerator.measure

    def recorded(check, is_small):
        timings = measure(check, is_small)
        found[check.name] = timings[0].result.values
        return timings

    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(accelerator, "measure", recorded)
    result = CliRunner().invoke(accelerator.main, ["--small"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "No accelerator was checked" in result.output
    assert ((found["Figure 3"] > 0) & (found["Figure 3"] < 0.3)).all()
    assert found["Sweep"].shape == (5, 5, 4, 8)
    assert (found["Sweep"].argmax(axis=-1) == 0).all()  # the labels follow the first feature
    assert (found["Noisy-label network"] > 0.7).all()
    assert not np.allclose(*found["Batch losses"][:2], atol=1e-3)
    assert np.allclose(found["One run on every device"][0], found["Batch losses"][0], atol=1e-4)
