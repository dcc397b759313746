"""The parts of `train`: its settings, the state between epochs, and its result.

A checkpoint is a NumPy archive without pickle. It holds `version` (1), the hashes `inputs` and
`code`, `libraries`, and the arrays `state/N` and `history/N` in the order of their pytrees. It
resumes only with the same key, start, data, settings and code. After an upgrade of the libraries
the code cannot be compared, so the run resumes with a warning.
"""

from pacpair._core.status import describe_failures as describe_failures
from pacpair.training._algorithm import History, State
from pacpair.training._loop import Run, Trainer
from pacpair.training._loop import run_epochs as run_epochs
from pacpair.training._loop import train as train

__all__ = ["History", "Run", "State", "Trainer"]
