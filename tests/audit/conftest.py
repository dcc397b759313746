import pytest


@pytest.fixture(autouse=True)
def without_plots(no_plots):
    """Drawing a report's plots would take longer than most of these audits."""
