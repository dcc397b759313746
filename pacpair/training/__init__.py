"""The parts of `train`: its settings, the state between epochs, and its result."""

from pacpair.training._loop import Trainer
from pacpair.training._loop import train as train
from pacpair.training._records import History, Run, State

__all__ = ["History", "Run", "State", "Trainer"]
