"""Strict, seeded and quick settings for every test."""

import os

import jax
import pytest
from hypothesis import HealthCheck, settings

from tests import shapes, speed

# The commands keep compiled code in a folder of the user's, which no test may touch.
os.environ["PACPAIR_NO_CACHE"] = "1"

shapes.install()

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as XLA does for users")


def pytest_configure(config):
    speed.configure(compiles_quickly=not config.getoption("--optimised"))


@pytest.fixture(autouse=True, scope="session")
def compile_once(tmp_path_factory):
    speed.cache_programs(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(autouse=True)
def room_to_compile():
    speed.make_room_now_and_then()
    with speed.older_objects_frozen():
        yield


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def no_plots(monkeypatch):
    """For tests that never look at a report's plots, which take most of a small run."""
    monkeypatch.setattr("pacpair._apps.report._plots._as_svg", lambda *_, **__: "<svg/>")
