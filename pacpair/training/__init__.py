"""The parts of `train`: its settings, the state between epochs, and its result."""

from pacpair._core.status import describe_failures as describe_failures
from pacpair.training._algorithm import History, State
from pacpair.training._loop import Run, Trainer
from pacpair.training._loop import run_epochs as run_epochs
from pacpair.training._loop import train as train

__all__ = ["History", "Run", "State", "Trainer"]
