"""Thousands of runs in one call, on every device."""

from pacpair.sweeps._result import Sweep
from pacpair.sweeps._run import sweep as sweep

__all__ = ["Sweep"]
